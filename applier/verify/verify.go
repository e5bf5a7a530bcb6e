// Package verify compares replica tables with their primaries: on request under a snapshot at each end, and in
// the background by scans.
package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/applier/receive"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/replica"
)

// Session is one comparison of a stream's two ends. The origin takes its snapshot first.
// The replica is then brought exactly to that position, and takes its own.
type Session struct {
	// Within, unless it is 0, bounds how long the origin keeps its snapshot.
	Within time.Duration

	route   wire.Route
	scratch string
	here    *pgx.Conn
	origin  *receive.Conn
	tables  catalog.ReplicaTables
	// keys are those of the rows that Differs compares, or nil for all.
	keys [][]string
	// began is the time of the snapshot here. equal and differing have the compared tables' OIDs here.
	began            time.Time
	equal, differing []uint32
}

// mostNamed is how many of a table's differing ranges have their rows listed.
const mostNamed = 128

// Open connects to the replica database. Scratch is a folder for files without a name.
func Open(ctx context.Context, target *pg.Target, scratch string, route wire.Route) (*Session, error) {
	conn, err := target.Connect(ctx, "verify", nil)
	if err != nil {
		return nil, err
	}
	return &Session{route: route, scratch: scratch, here: conn}, nil
}

// Close ends both snapshots.
func (s *Session) Close() {
	if s.origin != nil {
		_ = s.origin.Close() // it was only read
	}
	pg.Close(s.here)
}

// SnapshotOrigin returns the position of the origin's snapshot, which lasts no longer than ctx.
func (s *Session) SnapshotOrigin(ctx context.Context, source receive.Source) (change.Position, error) {
	conn, barrier, err := source.Compare(ctx, wire.CompareRequest{Route: s.route, Within: s.Within})
	s.origin = conn
	return barrier.At, err
}

// SnapshotReplica must be called while the stream stands at that position, with the given tables.
func (s *Session) SnapshotReplica(ctx context.Context, tables catalog.ReplicaTables) error {
	s.tables = tables
	// It writes nothing that lasts, but generated columns cannot be read in a read-only transaction.
	_, err := s.here.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ`)
	if err == nil {
		s.began, err = replica.Now(ctx, s.here)
	}
	return err
}

// Compare compares the selected tables. After an error, it returns the results so far.
func (s *Session) Compare(ctx context.Context, selection placement.Selection, watch status.Watcher) (results []status.Comparison, _ error) {
	tables := slices.DeleteFunc(s.tables.Live(), func(t *catalog.ReplicaTable) bool {
		return t.Table.Partitioned() || !selection.Covers(t.Table.Table)
	})
	slices.SortFunc(tables, func(a, b *catalog.ReplicaTable) int { return cmp.Compare(a.Table.String(), b.Table.String()) })
	for i, t := range tables {
		watch(status.Progress{Step: s.route.Replica + ": comparing with " + s.route.Origin, Done: int64(i), Total: int64(len(tables))})
		result := status.Comparison{Origin: s.route.Origin, Replica: s.route.Replica, Table: t.Table.String()}
		if err := s.compareTable(ctx, t, &result, true); err != nil {
			return results, fmt.Errorf("%s: %w", result.Table, err)
		}
		results = append(results, result)
		if result.Differs() {
			s.differing = append(s.differing, t.Local)
		} else {
			s.equal = append(s.equal, t.Local)
		}
	}
	return results, nil
}

// Record stores what Compare has found, for `satchel status`.
func (s *Session) Record(ctx context.Context, db pg.Querier) error {
	_, err := replica.RecordVerdicts(ctx, db, s.began, s.equal, s.differing)
	return err
}

// Differs compares one table, given by the origin's OID, and names no rows. With keys it compares only those.
func (s *Session) Differs(ctx context.Context, oid uint32, keys [][]string) (bool, error) {
	s.keys = keys
	if !s.tables.IsLive(oid) {
		return false, errSuperseded
	}
	var result status.Comparison
	err := s.compareTable(ctx, s.tables[oid], &result, false)
	return result.Differs(), err
}

func (s *Session) compareTable(ctx context.Context, t *catalog.ReplicaTable, result *status.Comparison, namesRows bool) error {
	here, err := s.lock(ctx, t)
	if err != nil {
		return err
	}
	_, result.Differences = sourceHere(t, here)
	if len(result.Differences) == 0 {
		if err := s.compareRows(ctx, t, here, result, namesRows); err != nil {
			return err
		}
	}
	parents, err := missingParents(ctx, s.here, t, s.tables)
	if err != nil {
		return err
	}
	result.Differences = append(result.Differences, parents...)
	return pg.UnlockForSnapshot(ctx, s.here)
}

// lock locks the table here, and describes it.
func (s *Session) lock(ctx context.Context, t *catalog.ReplicaTable) (*catalog.Table, error) {
	here, err := describe(ctx, s.here, t)
	if err != nil {
		return nil, err
	}
	err = pg.LockForSnapshot(ctx, s.here, here.SQL(), t.Local, 0)
	if errors.Is(err, pg.ErrTableChanged) {
		return nil, errors.New("it was rewritten during the comparison; run the command again")
	}
	return here, err
}

// compareRows compares the totals, narrows a difference down, and then lists the rows of some ranges.
func (s *Session) compareRows(ctx context.Context, t *catalog.ReplicaTable, here *catalog.Table, result *status.Comparison, namesRows bool) error {
	source, _ := sourceHere(t, here)
	if len(s.keys) > 0 {
		var fits bool
		if source, fits = source.Only(here, s.keys); !fits {
			return errors.New("its rows cannot be looked up by their keys")
		}
	}
	conn := s.here.PgConn()
	q := wire.Question{OID: t.Table.OID, Salt: rand.Text(), Keys: s.keys, Generated: source.Generated, Unicode: true}
	hashes, theirs, err := ask(s, q, func() (*digest.Hashes, error) { return source.Hashes(ctx, conn, s.scratch, q.Salt) })
	if err != nil {
		hashes.Close() // the origin may have failed after they were made
		return err
	}
	defer hashes.Close()
	if theirs.Total == nil {
		return s.compareFixedRanges(ctx, t, here, theirs, result)
	}
	result.Rows = theirs.Total.Rows
	result.More = hashes.Total != *theirs.Total
	if !result.More || !namesRows {
		return nil
	}
	ends := ranges.Ends{Here: hashes.Answer, There: s.askSums}
	differing, isAll, err := ranges.Locate(ctx, ends, max(hashes.Total.Rows, result.Rows), mostNamed)
	if err != nil {
		return err
	}
	q.RowsIn = &differing
	ours, theirs, err := ask(s, q, func() (digest.Answer, error) { return source.RowsIn(ctx, conn, q.Salt, differing) })
	if err != nil {
		return err
	}
	result.Differences, result.More = source.Differences(ours, theirs)
	result.More = result.More || !isAll
	return nil
}

func (s *Session) askSums(_ context.Context, q ranges.Question) (ranges.Sums, error) {
	if err := wire.Send(s.origin, wire.MessageFrame, wire.Question{Sums: &q}); err != nil {
		return ranges.Sums{}, err
	}
	return wire.Receive[ranges.Sums](s.origin.Reader)
}

// ask sends the question before it reads here, so that both ends read at once.
func ask[T any](s *Session, q wire.Question, read func() (T, error)) (ours T, theirs digest.Answer, err error) {
	if err := wire.Send(s.origin, wire.MessageFrame, q); err != nil {
		return ours, theirs, err
	}
	ours, err = read()
	if err != nil {
		return ours, theirs, err
	}
	theirs, err = wire.Receive[digest.Answer](s.origin.Reader)
	return ours, theirs, err
}
