package receive

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"satchel/applier/progress"
	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
	"satchel/internal/replication/spool"
)

// leastLifetime is how long a copy that cannot be loaded is tried, before it is made again.
const leastLifetime = 5 * time.Second

// Download has the origin make a copy, and fetches it. One that was cut short goes on
// from where it was, also after a restart, if it is for the same request.
type Download struct {
	Source   Source
	Files    spool.Files
	Progress *progress.Tracker
	Log      *slog.Logger

	// HasRows says that some of the stream's tables have rows here, so that patches may do.
	HasRows    bool
	Own        OwnRows
	Comparison *Comparison
	// Scratch is a folder for files without a name.
	Scratch string

	// From is where the replica is, and Commits the count of its commits. A copy is of use only from there.
	From    wire.Subscription
	Commits int64
	// WrittenLSN is the position past which the replica holds no commit.
	WrittenLSN uint64
	// Want has tables to copy although their descriptions have not changed, by the origin's OIDs.
	Want []uint32
	// Values has the generated columns whose values the copy must have.
	Values catalog.Values
	// Lost names the losses of tables here that the copy must make up for.
	Lost []string
	// Resync names the resync that the copy is for, if any.
	Resync string
	// MayStart is as in wire.CopyRequest.
	MayStart bool
}

// downloadHeader is stored beside a copy's rows.
type downloadHeader struct {
	RequestID  string        `json:"request_id"`
	ManifestID string        `json:"manifest_id"`
	Commits    int64         `json:"batch"`
	Rules      placement.Map `json:"rules"`
	Want       []uint32      `json:"want"`
	Resync     string        `json:"order"`
	Lost       []string      `json:"lost,omitempty"`
	Patching   patchProgress `json:"patching,omitzero"`
	// Manifest is set once all rows have arrived. It has the tables' places in the replica's file.
	Manifest *wire.Manifest `json:"manifest,omitempty"`
}

func (h downloadHeader) asksTheSameAs(other downloadHeader) bool {
	sameTables := slices.Equal(h.Want, other.Want) && slices.Equal(h.Lost, other.Lost)
	return sameTables && h.Commits == other.Commits && h.Resync == other.Resync
}

// Run returns the copy once all of it is on disk.
func (d Download) Run(ctx context.Context) (*Copy, error) {
	began := time.Now()
	if rest := d.rest(); rest != nil {
		d.Log.Info("going on with a copy that is partly loaded")
		return &Copy{Manifest: *rest, path: d.Files.Rows(), expires: began.Add(leastLifetime)}, nil
	}
	header, err := d.header()
	if err != nil {
		return nil, transferFault(d.From.Origin, err)
	}
	request := wire.CopyRequest{Subscription: d.From, ID: header.RequestID, Want: header.Want, Values: d.Values, Unicode: true, Packed: true, Hashes: d.HasRows}
	request.WrittenLSN = d.WrittenLSN
	request.MayStart = d.MayStart
	manifest, err := d.awaitManifest(ctx, request)
	if err != nil {
		return nil, err
	}
	// An origin starts no epoch for a guest that is ahead of it, so such a copy takes the guest back.
	if manifest.At.Before(d.From.At) && !manifest.Unrelated || !manifest.FollowsRules && !header.Rules.Equal(d.From.Rules) {
		return nil, ErrUnusableCopy
	}
	if err := d.fetchRows(ctx, &header, manifest); err != nil {
		return nil, transferFault(d.From.Origin, err)
	}
	header.ManifestID = manifest.ID
	header.Manifest = manifest
	header.Rules = d.From.Rules
	if err := spool.WriteHeader(d.Files, header); err != nil {
		return nil, transferFault(d.From.Origin, err)
	}
	d.Progress.SetCopyProgress(&status.Progress{Step: "waiting to load the copy"})
	expires := time.Now().Add(max(leastLifetime, 20*time.Since(began)))
	return &Copy{Manifest: *manifest, path: d.Files.Rows(), expires: expires, patches: header.Patching.patches(), rewritten: header.Patching.rewritten}, nil
}

// IsUnfinished reports whether the stream has committed since a copy arrived in the files, and still lacks some of its tables.
func IsUnfinished(files spool.Files, commits int64, tables catalog.ReplicaTables) bool {
	stored, err := spool.ReadHeader[downloadHeader](files)
	if err != nil || stored.Manifest == nil || commits <= stored.Commits {
		return false
	}
	return slices.ContainsFunc(stored.Manifest.Tables, func(t wire.Copied) bool { return !tables.IsLive(t.Table.OID) })
}

// rest returns what is left of a copy whose first rounds were committed, if the stream still stands at its position.
func (d Download) rest() *wire.Manifest {
	stored, err := spool.ReadHeader[downloadHeader](d.Files)
	rest := stored.Manifest
	if err != nil || rest == nil || rest.At != d.From.At || !stored.Rules.Equal(d.From.Rules) || d.Resync != "" || len(d.Lost) > 0 {
		return nil
	}
	if info, err := os.Stat(d.Files.Rows()); err != nil || info.Size() != rest.Size {
		return nil
	}
	isLive := map[uint32]bool{}
	for _, t := range d.From.Tables {
		isLive[t.OID] = true
	}
	for i, t := range rest.Tables {
		if t.Kept && !isLive[t.Table.OID] {
			return nil
		}
		rest.Tables[i].Kept = isLive[t.Table.OID]
	}
	rest.Ended = nil
	return rest
}

// header returns the stored one if that is for the same request, and otherwise stores a new one.
func (d Download) header() (downloadHeader, error) {
	wanted := downloadHeader{
		RequestID: rand.Text(),
		Commits:   d.Commits,
		Rules:     d.From.Rules,
		Want:      slices.Sorted(slices.Values(d.Want)),
		Resync:    d.Resync,
		Lost:      slices.Sorted(slices.Values(d.Lost)),
	}
	stored, err := spool.ReadHeader[downloadHeader](d.Files)
	if err == nil && stored.RequestID != "" && stored.asksTheSameAs(wanted) {
		return stored, nil
	}
	return wanted, spool.WriteHeader(d.Files, wanted)
}

func (d Download) awaitManifest(ctx context.Context, request wire.CopyRequest) (*wire.Manifest, error) {
	for {
		state, err := d.Source.Copy(ctx, request)
		if err != nil {
			return nil, err
		}
		d.Progress.Connected(0)
		if state.Failover != nil {
			return nil, FailoverError{*state.Failover}
		}
		if state.Start != nil {
			return nil, StartError{*state.Start}
		}
		if state.Moves != nil {
			return nil, MovesError{*state.Moves}
		}
		manifest, err := state.Ready()
		if manifest != nil || err != nil {
			return manifest, unreachable(d.From.Origin, err)
		}
		d.Progress.SetCopyProgress(state.Progress)
	}
}

// fetchRows completes the file of rows, and makes the manifest that file's. It starts over if the origin has made the copy anew.
func (d Download) fetchRows(ctx context.Context, header *downloadHeader, manifest *wire.Manifest) (err error) {
	file, err := os.OpenFile(d.Files.Rows(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if header.ManifestID != manifest.ID || !header.Patching.fits(size) {
		d.Log.Info("receiving a copy", "bytes_if_sent_whole", manifest.Size)
		if err := file.Truncate(0); err != nil {
			return err
		}
		header.ManifestID = manifest.ID
		header.Manifest = nil
		header.Patching = patchProgress{}
		if err := spool.WriteHeader(d.Files, header); err != nil {
			return err
		}
	}
	if err := d.patchTables(ctx, file, header, manifest); err != nil {
		return err
	}
	request := wire.SpoolRequest{Route: d.From.Route, ID: manifest.ID, Without: header.Patching.relocate(manifest)}
	return d.appendRows(ctx, file, manifest, request, header.Patching.end())
}

// appendRows fetches the tables that are sent whole, which begin at start in the file.
func (d Download) appendRows(ctx context.Context, file *os.File, manifest *wire.Manifest, request wire.SpoolRequest, start int64) error {
	have, err := file.Seek(0, io.SeekEnd)
	if err != nil || have >= manifest.Size {
		return err
	}
	if err := disk.RequireRoom(file, have, manifest.Size-have); err != nil {
		return err
	}
	request.Offset = have - start
	rest, err := d.Source.Spool(ctx, request)
	if err != nil {
		return err
	}
	defer rest.Close()
	for have < manifest.Size {
		d.Progress.SetCopyProgress(&status.Progress{Step: "receiving the copy from " + d.From.Origin, Done: have - start, Total: manifest.Size - start})
		n, err := io.CopyN(disk.WithinRoom(file), rest, min(64<<10, manifest.Size-have))
		if err != nil {
			return err
		}
		have += n
	}
	return nil
}
