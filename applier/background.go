package applier

import (
	"context"
	"path/filepath"
	"slices"

	"satchel/applier/verify"
	"satchel/internal/replication/spool"
)

// The folders in VerifyDir.
const roundsDir, scansDir = "rounds", "scans"

// VerifiedStreams returns the streams for the background verification, by origin.
func (db *Database) VerifiedStreams() map[string]*verify.Stream {
	streams := map[string]*verify.Stream{}
	for _, s := range db.list() {
		streams[s.origin] = &verify.Stream{
			Target:         db.Target,
			DB:             db.DB,
			Route:          s.route,
			Source:         s.source,
			Progress:       s.progress,
			CatchUp:        s.wait,
			CompareBriefly: s.compareBriefly,
			RoundFiles:     spool.Files{Dir: filepath.Join(db.VerifyDir, roundsDir), Name: s.origin},
			ScanFiles:      spool.Files{Dir: filepath.Join(db.VerifyDir, scansDir), Name: s.origin},
			Log:            s.log,
		}
	}
	return streams
}

func (s *stream) compareBriefly(ctx context.Context, oid uint32, keys [][]string) (differs bool, _ error) {
	session, err := verify.Open(ctx, s.db.Target, s.db.Scratch, s.route())
	if err != nil {
		return false, err
	}
	defer session.Close()
	session.Within = briefSnapshot
	limited, cancel := context.WithTimeout(ctx, briefSnapshot)
	defer cancel()
	// A batch that has begun is not given up for this, but the snapshots are.
	limited, err = s.takeSnapshotsWithin(limited, briefPause, snapshotRequest{applying: ctx, session: session})
	if err != nil {
		return false, err
	}
	return session.Differs(limited, oid, keys)
}

// removeOtherFiles removes the copies and comparisons of the streams that are gone.
func (db *Database) removeOtherFiles(origins []string) {
	for _, dir := range []string{db.CopyDir, filepath.Join(db.VerifyDir, roundsDir), filepath.Join(db.VerifyDir, scansDir)} {
		for _, files := range spool.List(dir) {
			if slices.Contains(origins, files.Name) {
				continue
			}
			if err := files.Remove(); err != nil {
				db.Log.Warn("cannot remove the files of a stream that is gone", "error", err)
			}
		}
	}
}
