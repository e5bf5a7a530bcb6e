package ddlsync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Own is the columns that a table has only at this replica. A copy replaces whole rows, so their values are
// saved in a temporary table meanwhile, and put back in the row with the same key.
type Own struct {
	table   uint32
	sql     string
	Columns []catalog.Column
	// Key has the names here of the origin's key or, if that has none, of the primary key here.
	Key []string
}

// OwnOf returns nil if the table has no replica-only columns, or no key to identify a row by.
func OwnOf(rt *catalog.ReplicaTable, here *catalog.Table) *Own {
	o := &Own{table: rt.Local, sql: here.SQL(), Columns: here.Stored()}
	for _, theirs := range rt.Table.Columns {
		ours := rt.Column(theirs, here)
		if ours == nil {
			continue
		}
		o.Columns = slices.DeleteFunc(o.Columns, func(c catalog.Column) bool { return c.Num == ours.Num })
		if slices.Contains(rt.Table.Key, theirs.Num) {
			o.Key = append(o.Key, ours.Name)
		}
	}
	if primary := catalog.Find(here.Indexes, isPrimaryKey); primary != nil && len(rt.Table.Key) == 0 {
		columns, _, _ := strings.Cut(primary.Definition, ") INCLUDE (")
		o.Key = here.ColumnsIn(columns)
	}
	isOwn := func(name string) bool {
		return slices.Contains(catalog.Names(o.Columns), name) || here.ColumnNamed(name).Generated != ""
	}
	if len(o.Columns) == 0 || len(o.Key) == 0 || len(o.Key) < len(rt.Table.Key) || slices.ContainsFunc(o.Key, isOwn) {
		return nil
	}
	return o
}

// Stash is the name of the temporary table. It has the key as the text of a row and as an array of texts, and then own_0, own_1 and so on.
func (o *Own) Stash() string { return fmt.Sprintf("pg_temp.satchel_own_%d", o.table) }

// HoldLocalWrites returns the SQL that keeps the application from updating a table's local columns until the
// transaction ends. A copy runs it before it reads rows that it may replace.
func HoldLocalWrites(table uint32) string {
	return fmt.Sprintf("SELECT satchel_private.hold_local_writes(%d)", table)
}

// Create returns the SQL that makes the temporary table, unless this transaction has done so.
func (o *Own) Create() string {
	definitions := []string{"key text", "key_texts text[]"}
	for i, c := range o.Columns {
		definitions = append(definitions, fmt.Sprintf("own_%d %s", i, c.Type))
	}
	return fmt.Sprintf("CREATE TEMP TABLE IF NOT EXISTS %s (%s) ON COMMIT DROP; GRANT ALL ON %[1]s TO PUBLIC", o.Stash(), strings.Join(definitions, ", "))
}

// Keep returns the SQL that saves the values in the temporary table. The caller may append an alias and a
// WHERE clause.
func (o *Own) Keep() string {
	var texts []string
	for _, name := range o.Key {
		texts = append(texts, pg.TextOf(pg.Ident(name)))
	}
	return fmt.Sprintf("INSERT INTO %s SELECT ROW(%s)::text, ARRAY[%s], %s FROM ONLY %s",
		o.Stash(), pg.Idents(o.Key), strings.Join(texts, ", "), pg.Idents(catalog.Names(o.Columns)), o.sql)
}

// prepareTruncate announces that of the tables under root, and stashes their replica-only columns.
func (m *Migration) prepareTruncate(ctx context.Context, root uint32) error {
	var family []uint32
	if err := m.Conn.QueryRow(ctx, `SELECT satchel_private.family(ARRAY[$1::oid])`, root).Scan(&family); err != nil {
		return err
	}
	for _, t := range m.targets {
		if t.replica == nil || t.now.Partitioned() || !slices.Contains(family, t.local) {
			continue
		}
		if err := m.BeforeTruncate(ctx, t.now, t.local); err != nil {
			return err
		}
		rt, err := m.replicaTable(ctx, t)
		if err != nil {
			return err
		}
		own := OwnOf(rt, t.here)
		if own == nil {
			continue
		}
		t.stashedBy = own.Key
		create := statement{sql: own.Create(), about: t.name(), skipEventTriggers: true}
		if err := m.exec(ctx, t.ddl(HoldLocalWrites(t.local)), create, t.ddl(own.Keep()).evaluating()); err != nil {
			return err
		}
	}
	return nil
}

// Stashed reports whether the entry's table was truncated, and the copy must restore its replica-only
// columns.
func (m *Migration) Stashed(oid uint32) bool { return m.byOID[oid].stashedBy != nil }

// retyping is how a DBA can give a column the origin's new type.
type retyping struct {
	clause string
	// usesZone is set if the result may depend on the session's time zone.
	usesZone bool
}

// noteRetypedKeys follows the truncation of the tables under a root, whose columns get other types.
func (m *Migration) noteRetypedKeys(ctx context.Context, root uint32, columns map[string]retyping) error {
	for _, t := range m.targets {
		var ofKey []string
		usesZone := false
		for _, name := range t.stashedBy {
			if r, isRetyped := columns[name]; isRetyped {
				ofKey = append(ofKey, r.clause)
				usesZone = usesZone || r.usesZone
			}
		}
		if ofKey == nil {
			continue
		}
		s, err := m.alterRoot(ctx, t, strings.Join(ofKey, ", "))
		if err != nil {
			return err
		}
		if s.table != root {
			continue
		}
		t.keyRetyping = s.sql
		// In another zone the keys would become those of other rows, so the statement must fail until the zone is filled in.
		if usesZone {
			t.keyRetyping = "BEGIN; SET LOCAL timezone = 'ZONE OF THE MIGRATION'; " + s.sql + "; COMMIT"
		}
	}
	return nil
}

// KeyRetyping returns the statement that converts the key of a stashed table by hand, or "" if the key has kept its type.
func (m *Migration) KeyRetyping(oid uint32) string { return m.byOID[oid].keyRetyping }
