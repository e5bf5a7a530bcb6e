package ddlsync

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// A table that leaves the stream is the DBA's from then on, with one exception. A job that swaps tables
// by rename drops the old one afterwards, and a replica that kept it would gain a copy every night. So a table
// that leaves under another name is "retired", and its drop is followed if another table has taken its
// name, it has no columns of this database's own, it has not been written or altered here, and nothing here depends on it.

// retireTables notes the tables that leave under another name, and the retired ones that the origin has
// dropped. It reads their rows, so it comes before any exclusive lock.
func (m *Migration) retireTables(ctx context.Context) error {
	for _, t := range m.ended {
		if t.entry.Fate != catalog.Left || !t.leavesRenamed() {
			continue
		}
		_, err := m.Conn.Exec(ctx, `
			INSERT INTO satchel_private.retired SELECT oid, $2, $3, $4, $5, satchel_private.sum_contents(oid), false FROM pg_class
			WHERE oid = $1 AND (SELECT count(*) FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped) <= $6
			ON CONFLICT (rel) DO NOTHING`, t.local, m.Origin, m.Epoch, t.now.OID, t.was.SQL(), len(t.was.Columns))
		if err != nil {
			return statement{about: t.name()}.fault(err)
		}
	}
	return nil
}

// leavesRenamed reports whether a table leaves under another name, or below a parent that does.
func (t *target) leavesRenamed() bool {
	return t.was.SQL() != t.now.SQL() || t.now.Bound != "" && !slices.Equal(t.was.Path, t.now.Path)
}

// retiredTable is a retired table that the origin has dropped.
type retiredTable struct {
	Local uint32
	// FormerName is the one that it was replicated under, and Name the one that it has here.
	FormerName, Name string
	// Family has the table and those below it, and Parent is 0 unless it is a partition.
	Family []uint32
	Parent uint32
}

// dropRetired follows the origin's drop of retired tables, where that is safe, and forgets those that stay.
func (m *Migration) dropRetired(ctx context.Context) error {
	gone, err := m.markGone(ctx)
	if err != nil || len(gone) == 0 {
		return err
	}
	var droppable []retiredTable
	var settled []uint32
	for _, table := range gone {
		if table.Parent != 0 {
			continue // it shares its parent's fate
		}
		settled = append(settled, table.Family...)
		if !m.isNameInUse(table.FormerName) {
			continue
		}
		unwritten, err := m.isGoneAndUnwritten(ctx, table)
		if err != nil {
			return err
		}
		if unwritten {
			droppable = append(droppable, table)
		}
	}
	if err := m.dropUnlessNeeded(ctx, droppable); err != nil {
		return err
	}
	_, err = m.Conn.Exec(ctx, `DELETE FROM satchel_private.retired WHERE rel = ANY ($1::oid[]::regclass[])`, settled)
	return err
}

// markGone notes the retired tables that the entries say are dropped, and returns them.
func (m *Migration) markGone(ctx context.Context) ([]retiredTable, error) {
	var oids []uint32
	for _, entry := range m.Entries {
		if entry.Gone {
			oids = append(oids, entry.Table.OID)
		}
	}
	if len(oids) == 0 {
		return nil, nil
	}
	rows, _ := m.Conn.Query(ctx, `
		UPDATE satchel_private.retired SET gone = true
		WHERE origin = $1 AND epoch = $2 AND origin_oid = ANY ($3) AND EXISTS (SELECT FROM pg_class WHERE oid = rel)
		RETURNING rel::oid, name, rel::text, satchel_private.family(ARRAY[rel::oid]), coalesce(nullif(pg_partition_root(rel), rel)::oid, 0)`,
		m.Origin, m.Epoch, oids)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[retiredTable])
}

// isNameInUse reports whether one of the origin's tables flows under a name after this migration.
func (m *Migration) isNameInUse(name string) bool {
	isUnchanged := func(rt *catalog.ReplicaTable) bool { return m.byOID[rt.Table.OID] == nil && rt.Table.SQL() == name }
	return slices.ContainsFunc(m.targets, func(t *target) bool { return t.now.SQL() == name }) ||
		slices.ContainsFunc(m.Later, func(t *catalog.Table) bool { return t.SQL() == name }) ||
		slices.ContainsFunc(m.Tables.Live(), isUnchanged)
}

// isGoneAndUnwritten reports whether the origin has dropped a table's whole family, and that is here as it
// was when it left, and has not become a primary. It keeps writers out from then on.
func (m *Migration) isGoneAndUnwritten(ctx context.Context, table retiredTable) (unwritten bool, _ error) {
	if err := m.exec(ctx, statement{sql: "LOCK TABLE " + table.Name + " IN SHARE MODE", about: table.Name}); err != nil {
		return false, err
	}
	err := m.Conn.QueryRow(ctx, `
		SELECT bool_and(CASE WHEN r.gone AND p.rel IS NULL THEN r.contents = satchel_private.sum_contents(member) ELSE false END)
		FROM unnest(satchel_private.family(ARRAY[$1::oid])) AS member
		LEFT JOIN satchel_private.retired r ON r.rel = member::regclass LEFT JOIN satchel_private.published p ON p.rel = member::regclass`, table.Local).Scan(&unwritten)
	if err != nil {
		return false, statement{about: table.Name}.fault(err)
	}
	return unwritten, nil
}

// dropUnlessNeeded drops those of the tables that nothing else here depends on. They may depend on each other.
func (m *Migration) dropUnlessNeeded(ctx context.Context, tables []retiredTable) error {
	if len(tables) == 0 {
		return nil
	}
	dropped, err := m.tryDrop(ctx, tables)
	if err != nil || dropped || len(tables) == 1 {
		return err
	}
	for _, table := range tables {
		if _, err := m.tryDrop(ctx, []retiredTable{table}); err != nil {
			return err
		}
	}
	return nil
}

func (m *Migration) tryDrop(ctx context.Context, tables []retiredTable) (dropped bool, _ error) {
	var names []string
	var family []uint32
	for _, table := range tables {
		names = append(names, table.Name)
		family = append(family, table.Family...)
	}
	if _, err := m.Conn.Exec(ctx, "SAVEPOINT retired"); err != nil {
		return false, err
	}
	err := m.exec(ctx, statement{sql: "DROP TABLE IF EXISTS " + strings.Join(names, ", "), about: names[0]})
	if pg.Code(err) == pgerrcode.DependentObjectsStillExist {
		_, err := m.Conn.Exec(ctx, "ROLLBACK TO retired; RELEASE retired")
		return false, err
	}
	if err != nil {
		return false, err
	}
	m.Dropped = append(m.Dropped, names...)
	m.droppedHere = append(m.droppedHere, family...)
	// A copy may pass over both a table's leaving and its drop.
	m.ended = slices.DeleteFunc(m.ended, func(t *target) bool { return slices.Contains(family, t.local) })
	_, err = m.Conn.Exec(ctx, "RELEASE retired")
	return true, err
}
