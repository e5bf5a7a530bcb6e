package ddlsync

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/xmltext"
	"satchel/internal/platform/pg"
)

type addedColumn struct {
	table uint32
	name  string
}

// addColumns adds the missing columns. Leaf tables come before partitioned ones, as only their descriptions
// have a new column's value for existing rows. Generated columns come after the others, which they may use.
func (m *Migration) addColumns(ctx context.Context) error {
	for _, partitioned := range []bool{false, true} {
		for _, t := range m.targets {
			for _, generated := range []bool{false, true} {
				for _, now := range t.now.Columns {
					if t.created || t.now.Partitioned() != partitioned || (now.Generated != "") != generated {
						continue
					}
					if err := m.ensureColumn(ctx, t, now); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

// ensureColumn adds one of the origin's columns if it is missing here, or fills it if something else has
// added it.
func (m *Migration) ensureColumn(ctx context.Context, t *target, now catalog.Column) error {
	here, err := m.describe(ctx, t)
	if err != nil {
		return err
	}
	local := t.column(now, here)
	old := t.oldColumn(now)
	switch {
	case local != nil && (t.was == nil || local.Num == t.numbers[now.Num] || local.Generated != ""):
		return nil // it is here, and has its values
	case local != nil && old == nil:
		if err := m.refuseOwnColumn(ctx, t, now, *local); err != nil {
			return err
		}
		return m.backfill(ctx, t, now, local.Name)
	case old != nil && local == nil && t.shared:
		return nil // the DBA has run a migration here first
	case old != nil && now.Generated == "" && !m.Copying:
		return catalog.ErrNeedCopy // it was dropped by hand, or has not been receiving its values
	case local != nil:
		return nil
	}
	if seen, err := m.sawForeignAddition(ctx, t, now); err != nil || seen {
		return err
	}
	return m.addColumn(ctx, t, now)
}

// refuseOwnColumn keeps the origin's new column from taking over one of the replica's own, and overwriting
// its values. One with the origin's default, or with none, is taken for the same migration run here first.
func (m *Migration) refuseOwnColumn(ctx context.Context, t *target, now, local catalog.Column) error {
	if local.Default == "" || local.Default == now.Default || m.added[addedColumn{t.local, local.Name}] {
		return nil
	}
	shared, err := m.isShared(ctx, t)
	if err != nil || shared {
		return err
	}
	return &status.Fault{
		Cause: fmt.Sprintf("%q has added the column %s to %s, and this database has a column of that name with a default of its own", m.Origin, now.Name, t.now),
		Remedy: fmt.Sprintf("to keep its values, run ALTER TABLE %s RENAME COLUMN %s TO %s; or drop it",
			t.here.SQL(), pg.Ident(local.Name), pg.Ident(local.Name+"_local")),
	}
}

// sawForeignAddition reports whether the origin got the column from another site's migration, which this
// database has applied too. The column is then missing here because a later migration has renamed or
// dropped it, and must not be added back.
func (m *Migration) sawForeignAddition(ctx context.Context, t *target, column catalog.Column) (seen bool, err error) {
	for _, other := range m.targets {
		addition := catalog.Find(other.now.ForeignAddedColumns, func(e catalog.ForeignAddedColumn) bool { return e.Column == column.Name })
		above := catalog.Find(other.now.Parents, func(p catalog.Table) bool { return p.OID == t.now.OID })
		if addition == nil || other != t && above == nil {
			continue
		}
		err := m.Conn.QueryRow(ctx, `
			SELECT EXISTS (
				SELECT FROM pg_partition_tree(pg_partition_root($1::oid)) p WHERE
				EXISTS (SELECT FROM satchel_private.published, satchel_private.database WHERE rel = relid AND name = $2) OR
				EXISTS (SELECT FROM satchel_private.replica WHERE rel = relid AND origin = $2 AND (held ->> 'version')::bigint >= $3))`,
			t.local, addition.Origin, addition.Version).Scan(&seen)
		return seen, err
	}
	return false, nil
}

// volatile finds the carried defaults that give each row a value of its own.
var volatile = regexp.MustCompile(`\b(random|gen_random_uuid|uuidv[47]|clock_timestamp)\(`)

func (m *Migration) addColumn(ctx context.Context, t *target, now catalog.Column) error {
	shared, err := m.isShared(ctx, t)
	if err != nil {
		return err
	}
	if n := len(t.now.Parents); n > 0 && t.now.Parents[n-1].ColumnNamed(now.Name) != nil {
		// Only the root of a partition tree has the column's identity or sequence.
		top := t.now.Parents[n-1].ColumnNamed(now.Name)
		now.Identity = top.Identity
		now.Sequence = top.Sequence
	}
	if now, err = m.asCarried(ctx, t, now); err != nil {
		return err
	}
	column, known, err := m.columnToAdd(ctx, now, shared)
	if err != nil {
		return err
	}
	alter, err := m.alterRoot(ctx, t)
	if err != nil {
		return err
	}
	s := alter.using(now.Operators).evaluating(now.Type)
	s.sql = alter.sql + " ADD COLUMN " + m.columnDefinition(column)
	s.manual = alter.sql + " ADD COLUMN " + m.manualDefinition(now)
	s.sharedAllowed = known
	if now.Generated != "" && now.HasCode {
		return missingFunctionFault(t.now, "the generated column "+now.Name, s)
	}
	if err := m.noteAdded(ctx, t, s.table, now.Name, shared); err != nil {
		return err
	}
	if err := m.execOnOldRows(ctx, t, s); err != nil {
		return err
	}
	if now.Missing == nil || now.Generated != "" {
		return nil
	}
	// The default so far was the value for existing rows. Now set the real one.
	if t.here.Bound == "" && !t.here.Partitioned() { // a table that inherits may have had the column, with its own default
		alter = t.ddl("ALTER TABLE ONLY", t.here.SQL())
	}
	alter.sql += " ALTER COLUMN " + pg.Ident(now.Name) + " " + defaultAction(now)
	return m.exec(ctx, alter.using(now.Operators).allowShared())
}

// columnToAdd returns the definition that gives existing rows the right value in a new column.
// known says whether that value is also right for other sites' rows in a shared tree.
func (m *Migration) columnToAdd(ctx context.Context, now catalog.Column, shared bool) (column catalog.Column, known bool, err error) {
	column = now
	switch {
	case now.Generated != "":
		return column, true, nil
	case now.Missing != nil:
		column.HasCode = false
		column.Default, err = m.missingValue(ctx, now)
		return column, true, err
	case shared && m.Copying:
		// A constant default may have been set after the column was added, and then is not the value of old rows.
		known = !now.HasCode && now.Identity == "" && (now.Default == "" || volatile.MatchString(now.Default))
		return column, known, nil
	}
	// Existing rows have NULL, or are about to be replaced.
	column.Default = ""
	column.NotNull = column.NotNull && shared
	return column, true, nil
}

// missingValue is a literal for the value that a new column has in the origin's old rows.
func (m *Migration) missingValue(ctx context.Context, column catalog.Column) (string, error) {
	var layout *xmltext.Layout
	if strings.Contains(*column.Missing, "\n") {
		err := m.Conn.QueryRow(ctx, `SELECT satchel_private.xml_layout(to_regtype($1))`, column.Type).Scan(&layout)
		if err != nil {
			return "", err
		}
	}
	return pg.Literal(string(layout.Input([]byte(*column.Missing)))), nil
}

// noteAdded records a column that root and the tables below it are about to gain. In a shared tree it also
// stores which site's migration the column came from, for catalog.Table.ForeignAddedColumns.
func (m *Migration) noteAdded(ctx context.Context, t *target, root uint32, name string, shared bool) error {
	var family []uint32
	if err := m.Conn.QueryRow(ctx, `SELECT satchel_private.family(ARRAY[$1::oid])`, root).Scan(&family); err != nil {
		return err
	}
	for _, table := range family {
		m.added[addedColumn{table, name}] = true
	}
	if !shared {
		return nil
	}
	source := catalog.ForeignAddedColumn{Origin: m.Origin, Version: t.entry.Version}
	if addition := catalog.Find(t.now.ForeignAddedColumns, func(e catalog.ForeignAddedColumn) bool { return e.Column == name }); addition != nil {
		source = *addition
	}
	_, err := m.Conn.Exec(ctx, `INSERT INTO satchel_private.merged VALUES ($1::oid, $2, $3, $4) ON CONFLICT DO NOTHING`, root, name, source.Origin, source.Version)
	return err
}

// backfill gives the origin's value to old rows whose new column was added here by hand, or by another origin.
func (m *Migration) backfill(ctx context.Context, t *target, now catalog.Column, column string) error {
	if m.Copying || t.now.Partitioned() || m.added[addedColumn{t.local, column}] {
		return nil
	}
	name := pg.Ident(column)
	s := t.ddl("UPDATE ONLY", t.here.SQL(), "SET", name, "= NULL WHERE num_nulls(", name, ") = 0")
	if now.Missing != nil {
		value, err := m.missingValue(ctx, now)
		if err != nil {
			return err
		}
		s = t.ddl("UPDATE ONLY", t.here.SQL(), "SET", name, "=", value, "WHERE num_nulls(", name, ") = 1 OR concat(", name, ") <>", pg.Literal(*now.Missing))
	}
	return m.exec(ctx, s.evaluating())
}
