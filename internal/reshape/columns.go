package reshape

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/catalog"
	"satchel/internal/pg"
	"satchel/internal/status"
)

type addedColumn struct {
	table uint32
	name  string
}

// followColumns drops, renames, retypes and adds columns. Tables with rows go
// first, as only they know the value that an added column has in old rows.
func (c *Change) followColumns(ctx context.Context) error {
	for _, partitioned := range []bool{false, true} {
		for _, t := range c.targets {
			if t.created || t.now.Partitioned() != partitioned {
				continue
			}
			root, err := c.root(ctx, t)
			if err != nil {
				return err
			}
			m := &columnChange{Change: c, t: t, root: root}
			if err := each(ctx, m.drop, m.rename, m.retype, m.add); err != nil {
				return err
			}
		}
	}
	return nil
}

// columnChange makes one table's changes on the root of its partition tree.
type columnChange struct {
	*Change
	t, root *target
}

func (m *columnChange) alter(ctx context.Context, words ...string) (statement, error) {
	top, err := m.look(ctx, m.root)
	if err != nil {
		return statement{}, err
	}
	return m.root.on(append([]string{"ALTER TABLE", top.SQL()}, words...)...), nil
}

func (m *columnChange) do(ctx context.Context, words ...string) error {
	s, err := m.alter(ctx, words...)
	if err != nil {
		return err
	}
	return m.exec(ctx, s)
}

func (m *columnChange) oldColumns() []catalog.Column {
	if m.t.was == nil {
		return nil
	}
	return m.t.was.Columns
}

// successor reports whether the column here with an old one's name is already the new one of that name.
func (m *columnChange) successor(old, here catalog.Column) bool {
	return m.added[addedColumn{m.t.local, here.Name}] || m.t.held != nil && m.t.held.Replaced(old, here)
}

// regenerated reports whether a column must be made anew, for its new expression.
func regenerated(old, now catalog.Column, t *target) bool {
	renames := slices.ContainsFunc(t.was.Columns, func(c catalog.Column) bool {
		return t.now.Column(c.Num) != nil && t.now.Column(c.Num).Name != c.Name
	})
	return old.Generated != "" && now.Generated != "" && old.Default != now.Default && !renames && !now.HasCode &&
		old.TypeOID == now.TypeOID && slices.EqualFunc(t.was.Types, t.now.Types, func(a, b catalog.Type) bool {
		return a.SQL() == b.SQL() && slices.Equal(a.Labels, b.Labels)
	})
}

func (m *columnChange) drop(ctx context.Context) error {
	// A generated column goes before those that it is computed from.
	for _, generated := range []bool{true, false} {
		for _, old := range m.oldColumns() {
			now := m.t.now.Column(old.Num)
			if (old.Generated != "") != generated || now != nil && !regenerated(old, *now, m.t) {
				continue
			}
			here, err := m.look(ctx, m.t)
			if err != nil {
				return err
			}
			local := here.ColumnNamed(old.Name)
			if local == nil || m.t.now.ColumnNamed(old.Name) != nil && (m.successor(old, *local) || m.t.ancestor) {
				continue
			} else if err := m.do(ctx, "DROP COLUMN", pg.Ident(old.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *columnChange) rename(ctx context.Context) error {
	aside := map[string]string{}
	for _, old := range m.oldColumns() {
		now := m.t.now.Column(old.Num)
		if now == nil || now.Name == old.Name {
			continue
		}
		here, err := m.look(ctx, m.t)
		if err != nil {
			return err
		}
		from := old.Name
		if aside[from] != "" {
			from = aside[from]
		}
		local, taken := here.ColumnNamed(from), here.ColumnNamed(now.Name) != nil
		if local == nil || taken && from == old.Name && (m.successor(old, *local) || m.t.ancestor) {
			continue
		}
		if other := m.t.was.ColumnNamed(now.Name); taken && other != nil { // its own turn is still to come
			aside[now.Name] = fmt.Sprintf("satchel_moving_%d", other.Num)
			if err := m.do(ctx, "RENAME COLUMN", pg.Ident(now.Name), "TO", aside[now.Name]); err != nil {
				return err
			}
		}
		if err := m.do(ctx, "RENAME COLUMN", pg.Ident(from), "TO", pg.Ident(now.Name)); err != nil {
			return err
		}
	}
	return nil
}

func typeClause(c catalog.Column) string {
	if c.Collation != "" {
		return c.Type + " COLLATE " + c.Collation
	}
	return c.Type
}

func (m *columnChange) retype(ctx context.Context) error {
	here, err := m.look(ctx, m.t)
	if err != nil {
		return err
	}
	var clauses, types []string
	converts := true
	for _, now := range m.t.now.Columns {
		local := here.ColumnNamed(now.Name)
		if local == nil || typeClause(*local) == typeClause(now) {
			continue
		}
		var old *catalog.Column
		if m.t.was != nil {
			old = m.t.was.Column(now.Num)
		}
		if old == nil || old.TypeOID == now.TypeOID && old.TypeMod == now.TypeMod && old.Collation == now.Collation {
			continue // the DBA's choice, which the applier checks
		}
		name := pg.Ident(now.Name)
		clause := fmt.Sprintf("ALTER COLUMN %s TYPE %s", name, typeClause(now))
		// Without a copy the origin did not rewrite the table, so its values stand as they are.
		if now.Generated == "" && m.Copying && !Holds(now, *local) {
			converts, clause = false, clause+" USING NULL"
		} else if now.Generated == "" && local.TypeOID != now.TypeOID {
			clause += fmt.Sprintf(" USING %s::%s", name, now.Type)
		}
		if local.Default != "" && local.Generated == "" && local.TypeOID != now.TypeOID && now.Sequence == "" {
			clause = fmt.Sprintf("ALTER COLUMN %s DROP DEFAULT, %s", name, clause)
		}
		clauses, types = append(clauses, clause), append(types, now.Type)
	}
	if len(clauses) == 0 {
		return nil
	}
	s, err := m.alter(ctx, strings.Join(clauses, ", "))
	if err != nil {
		return err
	}
	if other, err := m.foreignPartition(ctx, m.root.local); err != nil {
		return err
	} else if other != "" {
		s.sql = strings.ReplaceAll(s.sql, " USING NULL", "") // this is for the DBA to run, on rows that stay
	} else if !converts {
		if err := m.empty(ctx); err != nil {
			return err
		}
	}
	return m.exec(ctx, s.evaluating(types...))
}

// empty removes rows that cannot be converted, since the USING clause is not
// carried; the copy brings their successors. Foreign keys are set aside until
// then, and PostgreSQL checks them when they return.
func (m *columnChange) empty(ctx context.Context) error {
	rows, _ := m.Conn.Query(ctx, `
		WITH RECURSIVE family(rel) AS (SELECT $1::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = rel)
		SELECT conrelid, conrelid::regclass::text, quote_ident(conname), pg_get_constraintdef(oid) FROM pg_constraint
		WHERE contype = 'f' AND conparentid = 0 AND (confrelid IN (TABLE family) OR conrelid IN (TABLE family))`, m.root.local)
	var child uint32
	var table, name, definition string
	var drops []statement
	_, err := pgx.ForEachRow(rows, []any{&child, &table, &name, &definition}, func() error {
		s := statement{about: m.t.name(), table: child, merges: true, sql: "ALTER TABLE " + table + " DROP CONSTRAINT " + name}
		drops = append(drops, s)
		s.sql = "ALTER TABLE " + table + " ADD CONSTRAINT " + name + " " + definition
		m.postponed = append(m.postponed, s.evaluating())
		return nil
	})
	if err != nil {
		return err
	}
	top, err := m.look(ctx, m.root)
	if err != nil {
		return err
	}
	if !top.Partitioned() {
		if err := m.refuseLocalHeirs(ctx); err != nil {
			return err
		}
	}
	return m.exec(ctx, append(drops, m.root.on("TRUNCATE", top.SQL()))...)
}

// refuseLocalHeirs protects the rows of the DBA's own tables that inherit from a replica.
func (m *columnChange) refuseLocalHeirs(ctx context.Context) error {
	var heir *string
	err := m.Conn.QueryRow(ctx, `
		WITH RECURSIVE family(member) AS (SELECT $1::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = member)
		SELECT min(member::regclass::text) FROM family
		WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = member AND origin = $2 AND live)`, m.root.local, m.Origin).Scan(&heir)
	if err != nil || heir == nil {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("a column of %s changed its type, and %s, which is not from %q, inherits it", m.t.now, *heir, m.Origin),
		Remedy: "run the same ALTER TABLE in this database too",
	}
}

func (m *columnChange) add(ctx context.Context) error {
	for _, now := range m.t.now.Columns {
		here, err := m.look(ctx, m.t)
		if err != nil {
			return err
		}
		var old *catalog.Column
		if m.t.was != nil {
			old = m.t.was.Column(now.Num)
		}
		isNew := old == nil || regenerated(*old, now, m.t)
		switch local := here.ColumnNamed(now.Name); {
		case local == nil && !isNew:
			err = m.restore(ctx, now)
		case local == nil:
			err = m.addColumn(ctx, now)
		case isNew && m.t.was != nil:
			err = m.fill(ctx, now, *local)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restore handles a column that is missing although the origin has long had it.
// Under a shared parent the DBA has run a migration here first, and it stays away.
func (m *columnChange) restore(ctx context.Context, now catalog.Column) error {
	if other, err := m.foreignPartition(ctx, m.root.local); err != nil || other != "" || m.t.ancestor {
		return err
	} else if !m.Copying {
		return ErrNeedCopy
	}
	return m.addColumn(ctx, now)
}

func (m *columnChange) addColumn(ctx context.Context, now catalog.Column) error {
	other, err := m.foreignPartition(ctx, m.root.local)
	if err != nil {
		return err
	}
	column := now
	switch {
	case now.Generated != "":
	case now.Missing != nil:
		column.Default, column.HasCode = pg.Literal(*now.Missing), false
	case other == "" || !m.Copying: // old rows are NULL, or about to be replaced
		column.Default, column.NotNull = "", column.NotNull && other != ""
	}
	s, err := m.alter(ctx, "ADD COLUMN", m.columnDefinition(column))
	if err != nil {
		return err
	} else if now.Generated != "" && now.HasCode {
		return byHand(m.t.now, "the generated column "+now.Name, s.sql)
	}
	// Other sites' rows get the value that the migration would give them, or wait for it.
	s.merges = now.Missing != nil || !m.Copying || !now.HasCode && now.Identity == ""
	statements := []statement{s.evaluating(now.Type)}
	if now.Missing != nil && now.Generated == "" {
		if s, err = m.alter(ctx, "ALTER COLUMN", pg.Ident(now.Name), defaultAction(now)); err != nil {
			return err
		}
		s.merges = true
		statements = append(statements, s)
	}
	if err := m.exec(ctx, statements...); err != nil {
		return err
	}
	rows, _ := m.Conn.Query(ctx, `
		WITH RECURSIVE family(rel) AS (SELECT $1::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = rel) TABLE family`, m.root.local)
	family, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	for _, table := range family {
		m.added[addedColumn{table, now.Name}] = true
	}
	return err
}

// fill gives the origin's value to old rows whose new column was added here by hand, or by another origin.
func (m *columnChange) fill(ctx context.Context, now, local catalog.Column) error {
	if m.Copying || m.t.now.Partitioned() || local.Generated != "" || m.added[addedColumn{m.t.local, now.Name}] {
		return nil
	}
	name := pg.Ident(now.Name)
	s := m.t.on("UPDATE ONLY", m.t.here.SQL(), "SET", name, "= NULL WHERE num_nulls(", name, ") = 0")
	if now.Missing != nil {
		value := pg.Literal(*now.Missing)
		s = m.t.on("UPDATE ONLY", m.t.here.SQL(), "SET", name, "=", value, "WHERE num_nulls(", name, ") = 1 OR concat(", name, ") <>", value)
	}
	return m.exec(ctx, s.evaluating())
}
