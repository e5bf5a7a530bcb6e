package ddlsync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Own is the columns that a table has only here. A copy replaces whole rows, so their
// values wait in a temporary table meanwhile, and return to the row with the same key.
type Own struct {
	table   uint32
	sql     string
	Columns []catalog.Column
	// Key has the names here of the origin's key.
	Key []string
}

// OwnOf returns nil if the table has no columns of its own, or no key to know a row by.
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
	if len(o.Columns) == 0 || len(o.Key) == 0 || len(o.Key) < len(rt.Table.Key) {
		return nil
	}
	return o
}

// Stash is the name of the temporary table. It has the key as the text of a row, and then own_0, own_1 and so on.
func (o *Own) Stash() string { return fmt.Sprintf("pg_temp.satchel_own_%d", o.table) }

// Create makes the temporary table, unless this transaction has done so.
func (o *Own) Create() string {
	definitions := []string{"key text"}
	for i, c := range o.Columns {
		definitions = append(definitions, fmt.Sprintf("own_%d %s", i, c.Type))
	}
	return fmt.Sprintf("CREATE TEMP TABLE IF NOT EXISTS %s (%s) ON COMMIT DROP; GRANT ALL ON %[1]s TO PUBLIC", o.Stash(), strings.Join(definitions, ", "))
}

// Keep copies the values of the table's rows there. An alias and a condition may follow it.
func (o *Own) Keep() string {
	return fmt.Sprintf("INSERT INTO %s SELECT ROW(%s)::text, %s FROM ONLY %s", o.Stash(), pg.Idents(o.Key), pg.Idents(catalog.Names(o.Columns)), o.sql)
}

// stashOwnColumns saves the own columns of the tables under root, which are about to be emptied.
func (m *Migration) stashOwnColumns(ctx context.Context, root uint32) error {
	var family []uint32
	if err := m.Conn.QueryRow(ctx, `SELECT satchel_private.family(ARRAY[$1::oid])`, root).Scan(&family); err != nil {
		return err
	}
	for _, t := range m.targets {
		if t.replica == nil || t.now.Partitioned() || !slices.Contains(family, t.local) {
			continue
		}
		rt, err := m.replicaTable(ctx, t)
		if err != nil {
			return err
		}
		own := OwnOf(rt, t.here)
		if own == nil {
			continue
		}
		t.stashed = true
		create := statement{sql: own.Create(), about: t.name(), skipEventTriggers: true}
		if err := m.exec(ctx, create, t.ddl(own.Keep()).evaluating()); err != nil {
			return err
		}
	}
	return nil
}

// Stashed reports whether the entry's table was emptied, and its own columns' values wait for the copy.
func (m *Migration) Stashed(oid uint32) bool { return m.byOID[oid].stashed }
