package publisher

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// buildManifest lists the tables of a copy, as the snapshot sees them.
func (r *subscription) buildManifest(ctx context.Context, s *snapshot, request wire.CopyRequest, continues bool) (wire.Manifest, error) {
	m := wire.Manifest{ID: rand.Text(), At: s.at, FollowsRules: true, Unicode: request.Unicode}
	if request.Hashes {
		m.MostRanges = mostRanges
	}
	if r.guest != nil {
		m.MostRanges = min(m.MostRanges, mostGuestRanges)
	}
	tables, err := r.listTables(ctx, s.conn)
	if err != nil {
		return m, err
	}
	published := oids(tables)
	described, err := readDescriptions(ctx, s.conn, slices.DeleteFunc(slices.Clone(published), r.isWithheld))
	if err != nil {
		return m, err
	}
	projections, err := s.copiedProjections(ctx, request, continues)
	if err != nil {
		return m, err
	}
	m.Tables = append(chooseTables(described, request, continues), projections...)
	if ended := endedTables(published, request, s.at.Epoch); len(ended) > 0 {
		m.Ended, err = readTombstones(ctx, s.conn, ended)
	}
	if err != nil || len(request.Retired) == 0 || request.At.Epoch != s.at.Epoch {
		return m, err
	}
	retired, err := readTombstones(ctx, s.conn, request.Retired)
	for _, e := range retired {
		if e.Gone || e.Fate == catalog.Dropped {
			m.Ended = append(m.Ended, goneEntry(e))
		}
	}
	return m, err
}

// chooseTables decides which of the described tables are copied, and which the replica keeps.
// It can keep a table only if the stream continues from its position to the snapshot. A table
// that was altered in any way since that position is copied too, so that the replica can skip
// every description on its way to the snapshot.
func chooseTables(described []catalog.Entry, request wire.CopyRequest, continues bool) []wire.Copied {
	versions := versionsOf(request.Tables)
	wanted := setOf(request.Want)
	var tables []wire.Copied
	for _, e := range described {
		unaltered := versions[e.Table.OID] == e.Version
		if columns := request.Values[e.Table.SQL()]; e.Table.SendsGenerated && columns != nil {
			e.Table = e.Table.WithValues(columns)
		}
		tables = append(tables, wire.Copied{Entry: e, Kept: continues && unaltered && !wanted[e.Table.OID]})
	}
	recopyDefaults(tables, request.Tables)
	return tables
}

func versionsOf(tables []wire.ReplicaTable) map[uint32]uint64 {
	versions := make(map[uint32]uint64, len(tables))
	for _, t := range tables {
		versions[t.OID] = t.Version
	}
	return versions
}

func setOf(tables []uint32) map[uint32]bool {
	set := make(map[uint32]bool, len(tables))
	for _, oid := range tables {
		set[oid] = true
	}
	return set
}

// recopyDefaults has a default partition copied whenever another partition of its root is
// copied or has gone. The stream may hold rows for the default partition that, at the replica,
// still fall within the bounds of that other partition.
func recopyDefaults(tables []wire.Copied, replicaTables []wire.ReplicaTable) {
	kept := map[uint32]bool{}
	for _, t := range tables {
		kept[t.Table.OID] = t.Kept
	}
	changedRoots := map[string]bool{}
	for _, t := range replicaTables {
		if !kept[t.OID] && len(t.Path) > 1 {
			changedRoots[t.Path[len(t.Path)-1]] = true
		}
	}
	isDefault := func(t catalog.Table) bool { return t.Bound == "DEFAULT" }
	for i, t := range tables {
		path := t.Table.Path
		inDefault := isDefault(t.Table) || slices.ContainsFunc(t.Table.Parents, isDefault)
		if inDefault && changedRoots[path[len(path)-1]] {
			tables[i].Kept = false
		}
	}
}

// endedTables lists the replica's tables that are no longer published to it. It lists none for
// a replica in another epoch, where the same OID may have meant another table. A projection never ends so.
func endedTables(published []uint32, request wire.CopyRequest, epoch uint64) []uint32 {
	if request.At.Epoch != epoch {
		return nil
	}
	var ended []uint32
	isPublished := setOf(published)
	for _, t := range request.Tables {
		if !isPublished[t.OID] && !t.Projected {
			ended = append(ended, t.OID)
		}
	}
	return ended
}

// readTombstones says what became of the ended tables. One that no longer exists is reported
// only if its removal was recorded. Without such a record, the replica keeps its table.
func readTombstones(ctx context.Context, db pg.Querier, ended []uint32) ([]catalog.Entry, error) {
	rows, _ := db.Query(ctx, `
		SELECT jsonb_strip_nulls(jsonb_build_object('table', jsonb_build_object(
			'oid', c.oid::bigint, 'schema', n.nspname, 'name', c.relname, 'unlogged', c.relpersistence = 'u',
			'path', satchel_private.path(c.oid), 'bound', pg_get_expr(c.relpartbound, c.oid),
			'inherits', (SELECT jsonb_agg(inhparent::bigint ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = c.oid))))
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY ($1)
		UNION ALL
		SELECT entry FROM satchel_private.unpublished WHERE rel = ANY ($1) AND NOT EXISTS (SELECT FROM pg_class WHERE oid = rel)`, ended)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (catalog.Entry, error) {
		e, err := pgx.RowTo[catalog.Entry](row)
		return tombstone(e), err
	})
}
