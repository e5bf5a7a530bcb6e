// Package verify compares replica tables with their primaries, under a snapshot at each end.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/applier/receive"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/replica"
)

// Session is one comparison of a stream's two ends. The origin takes its snapshot first.
// The replica is then brought exactly to that position, and takes its own.
type Session struct {
	route  wire.Route
	here   *pgx.Conn
	origin *receive.Conn
	tables catalog.ReplicaTables
}

// Open connects to the replica database.
func Open(ctx context.Context, url string, route wire.Route) (*Session, error) {
	conn, err := pg.Connect(ctx, url, "verify", nil)
	if err != nil {
		return nil, err
	}
	return &Session{route: route, here: conn}, nil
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
	conn, barrier, err := source.Compare(ctx, s.route)
	s.origin = conn
	return barrier.At, err
}

// SnapshotReplica must be called while the stream stands at that position, with the given tables.
func (s *Session) SnapshotReplica(ctx context.Context, tables catalog.ReplicaTables) error {
	s.tables = tables
	// It writes nothing that lasts, but generated columns cannot be read in a read-only transaction.
	_, err := s.here.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT`)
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
		if err := s.compareTable(ctx, t, &result); err != nil {
			return results, fmt.Errorf("%s: %w", result.Table, err)
		}
		results = append(results, result)
	}
	return results, nil
}

func (s *Session) compareTable(ctx context.Context, t *catalog.ReplicaTable, result *status.Comparison) error {
	here, err := s.lock(ctx, t)
	if err != nil {
		return err
	}
	source, missing := digest.Whole(&t.Table).AtReplica(t, here)
	for _, name := range missing {
		result.Differences = append(result.Differences, status.Difference{Key: "column " + name, Kind: status.Missing})
	}
	if len(missing) == 0 {
		if err := s.compareRows(ctx, t, here, source, result); err != nil {
			return err
		}
	}
	if err := s.compareParents(ctx, t, result); err != nil {
		return err
	}
	return pg.UnlockForSnapshot(ctx, s.here)
}

// compareParents finds a partition, or one above it, that was detached here. Its rows are then missing from its parent.
func (s *Session) compareParents(ctx context.Context, t *catalog.ReplicaTable, result *status.Comparison) error {
	for _, oid := range t.Table.Inherits {
		if t.Table.Bound == "" || !s.tables.IsLive(oid) {
			continue
		}
		parent := s.tables[oid]
		var attached bool
		err := s.here.QueryRow(ctx, `SELECT $2::oid IN (SELECT pg_partition_ancestors($1::oid)::oid)`, t.Local, parent.Local).Scan(&attached)
		if err != nil {
			return err
		}
		if !attached {
			result.Differences = append(result.Differences, status.Difference{Key: "parent " + parent.Table.String(), Kind: status.Missing})
		}
		if err := s.compareParents(ctx, parent, result); err != nil {
			return err
		}
	}
	return nil
}

// lock locks the table here, and describes it.
func (s *Session) lock(ctx context.Context, t *catalog.ReplicaTable) (*catalog.Table, error) {
	here, err := replica.Describe(ctx, s.here, t.Local)
	if err != nil {
		return nil, err
	}
	if here == nil {
		return nil, errors.New("it was dropped here, and is about to be copied again")
	}
	err = pg.LockForSnapshot(ctx, s.here, here.SQL(), t.Local, 0)
	if errors.Is(err, pg.ErrTableChanged) {
		return nil, errors.New("it was rewritten during the comparison; run the command again")
	}
	return here, err
}

// compareRows compares the sums of ranges of rows, and then the rows of some ranges that differ.
func (s *Session) compareRows(ctx context.Context, t *catalog.ReplicaTable, here *catalog.Table, source digest.Source, result *status.Comparison) error {
	sums := func() (digest.Answer, error) { return source.Sums(ctx, s.here.PgConn()) }
	ours, theirs, err := s.ask(wire.Question{OID: t.Table.OID, Generated: source.Generated, Unicode: true}, sums)
	if err == nil && source.Generated && !theirs.Generated { // the origin's release cannot read them
		source, _ = digest.SourceOf(&t.Table).AtReplica(t, here)
		ours, err = sums()
	}
	// The first release hashes values as they are printed, and its database may have the same encoding as this one.
	if err == nil && !theirs.Unicode && !digest.SortsAsUnicode(s.here.PgConn()) && len(digest.Differing(ours, theirs)) > 0 {
		source.AsPrinted = true
		ours, err = sums()
	}
	if err != nil {
		return err
	}
	result.Rows = theirs.Count
	ranges := digest.Differing(ours, theirs)
	if len(ranges) == 0 {
		return nil
	}
	sample := digest.Sample(ranges, ours, theirs)
	q := wire.Question{OID: t.Table.OID, Of: len(theirs.Sums), Ranges: sample, Generated: source.Generated, Unicode: true}
	ours, theirs, err = s.ask(q, func() (digest.Answer, error) { return source.Rows(ctx, s.here.PgConn(), q.Of, q.Ranges) })
	if err != nil {
		return err
	}
	result.Differences, result.More = source.Differences(ours, theirs)
	result.More = result.More || len(sample) < len(ranges)
	return nil
}

// ask sends the question before it reads here, so that both ends read at once.
func (s *Session) ask(q wire.Question, read func() (digest.Answer, error)) (ours, theirs digest.Answer, err error) {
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
