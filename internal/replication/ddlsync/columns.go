package ddlsync

import (
	"context"
	"fmt"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// alterRoot makes a statement that changes t's columns, and so those of its whole partition tree.
func (m *Migration) alterRoot(ctx context.Context, t *target, words ...string) (statement, error) {
	root, err := m.root(ctx, t)
	if err != nil {
		return statement{}, err
	}
	return root.ddl(append([]string{"ALTER TABLE", root.here.SQL()}, words...)...), nil
}

// regenerated reports whether the origin has given a generated column another expression,
// so that the column here must be dropped and added again.
func (t *target) regenerated(old, now, local catalog.Column) bool {
	if now.Generated == "" || local.Generated == "" || old.ExpressionOID == now.ExpressionOID {
		return false
	}
	if normalize(old.Default, t.was) == normalize(now.Default, t.now) {
		return false
	}
	// Where Satchel cannot make the change itself, the same text shows that the DBA has made it.
	madeByHand := t.shared || now.HasCode
	return !madeByHand || local.Default != now.Default
}

// dropColumns drops the columns that the origin has dropped, and the generated ones that addColumns must
// make anew.
func (m *Migration) dropColumns(ctx context.Context, t *target) error {
	if t.initial == nil {
		return nil
	}
	// A generated column goes before those that it is computed from.
	for _, generated := range []bool{true, false} {
		for _, old := range t.was.Columns {
			here, err := m.describe(ctx, t)
			if err != nil {
				return err
			}
			now := t.now.Column(old.Num)
			local := here.Column(t.numbers[old.Num])
			if (old.Generated != "") != generated || local == nil {
				continue
			}
			if now != nil && !t.regenerated(old, *now, *local) {
				continue
			}
			if now != nil && now.HasCode && (t.shared || now.Generated != "s" || !t.ancestor && !t.now.SendsGenerated) {
				s := t.ddl("ALTER TABLE", here.SQL(), "DROP COLUMN", pg.Ident(local.Name)+", ADD COLUMN", m.columnDefinition(*now))
				return missingFunctionFault(t.now, "the generated column "+now.Name, s.using(now.Operators))
			}
			if err := m.dropColumn(ctx, t, local.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Migration) dropColumn(ctx context.Context, t *target, name string) error {
	s, err := m.alterRoot(ctx, t, "DROP COLUMN", pg.Ident(name))
	if err != nil {
		return err
	}
	if t.here.Bound == "" && !t.here.Partitioned() { // a table that inherits the column may keep it
		s = t.ddl("ALTER TABLE ONLY", t.here.SQL(), "DROP COLUMN", pg.Ident(name))
	}
	if s.dropDependents, err = m.dropDependentsSQL(ctx, []uint32{s.table}, name, true); err != nil {
		return err
	}
	return m.exec(ctx, s)
}

func (m *Migration) renameColumns(ctx context.Context, t *target) error {
	return m.eachKeptColumn(ctx, t, func(old, now, local catalog.Column) error {
		if old.Name == now.Name || local.Name == now.Name {
			return nil
		}
		// In a shared tree the DBA may be several migrations ahead, and have given it a later name.
		if t.shared && local.Name != old.Name && local.Name != tempName(uint32(now.Num)) {
			return nil
		}
		here := t.here
		renames := [][2]string{{local.Name, now.Name}}
		if other := here.ColumnNamed(now.Name); other != nil {
			theirs := catalog.Find(t.now.Columns, func(c catalog.Column) bool { return t.numbers[c.Num] == other.Num })
			if theirs == nil {
				return m.columnTaken(ctx, t, now.Name)
			}
			// The column that has the name now is renamed later in this loop, and needs a temporary one until then.
			renames = [][2]string{{now.Name, tempName(uint32(theirs.Num))}, renames[0]}
		}
		for _, names := range renames {
			s, err := m.alterRoot(ctx, t, "RENAME COLUMN", pg.Ident(names[0]), "TO", pg.Ident(names[1]))
			if err != nil {
				return err
			}
			if err := m.exec(ctx, s); err != nil {
				return err
			}
		}
		return nil
	})
}

// columnTaken returns the fault for a rename to the name of a column that exists only here.
func (m *Migration) columnTaken(ctx context.Context, t *target, name string) error {
	s, err := m.alterRoot(ctx, t, "RENAME COLUMN", pg.Ident(name), "TO", pg.Ident("local_"+name))
	if err != nil {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("a column of %s is now named %s at %q, and another has that name here", t.now, name, m.Origin),
		Remedy: "its values may exist only here; to keep them, run " + s.sql + ";",
	}
}

func typeClause(c catalog.Column) string {
	if c.Collation != "" {
		return c.Type + " COLLATE " + c.Collation
	}
	return c.Type
}

// retypeColumns changes the types that the origin has changed. Any other difference is the DBA's choice, which the applier checks.
func (m *Migration) retypeColumns(ctx context.Context, t *target) error {
	var clauses, manual, types, retyped []string
	var dropDependents string
	blanked := map[string]retyping{}
	err := m.eachKeptColumn(ctx, t, func(old, now, local catalog.Column) (err error) {
		unchanged := old.TypeOID == now.TypeOID && old.TypeMod == now.TypeMod && old.Collation == now.Collation
		retypedByHand := t.shared && typeClause(local) != typeClause(old)
		staysWider := t.hasOwnModel() && catalog.Holds(local, now)
		if unchanged || retypedByHand || staysWider || typeClause(local) == typeClause(now) {
			return nil
		}
		// Without a copy the origin did not rewrite the table, so its values stand as they are.
		blank := local.Generated == "" && m.Copying && !catalog.Holds(now, local)
		clause, manualClause := retypeClauses(old, now, local, blank)
		clauses = append(clauses, clause)
		manual = append(manual, manualClause)
		types = append(types, now.Type)
		if blank {
			blanked[local.Name] = retyping{manualClause, strings.Contains(old.Type+now.Type, "with time zone")}
		}
		retyped = append(retyped, local.Name)
		if dropDependents == "" {
			dropDependents, err = m.dropDependentsSQL(ctx, []uint32{t.local}, local.Name, false)
		}
		return err
	})
	if err != nil || len(clauses) == 0 {
		return err
	}
	s, err := m.alterRoot(ctx, t)
	if err != nil {
		return err
	}
	alter := s.sql + " "
	s.sql = alter + strings.Join(clauses, ", ")
	s.manual = alter + strings.Join(manual, ", ")
	s.dropDependents = dropDependents
	if len(blanked) > 0 && !t.shared {
		if err := m.truncate(ctx, t, s); err != nil {
			return err
		}
		if err := m.noteRetypedKeys(ctx, s.table, blanked); err != nil {
			return err
		}
	}
	return m.execOnOldRows(ctx, t, s.retyping(t.here, retyped).evaluating(types...))
}

// retypeClauses returns the ALTER COLUMN clause that Satchel runs, and the one to suggest to a DBA, which
// keeps the values. The origin's USING expression is not known here, so with blank the column is set to
// NULL and the copy fills it.
func retypeClauses(old, now, local catalog.Column, blank bool) (clause, manual string) {
	name := pg.Ident(local.Name)
	alter := "ALTER COLUMN " + name + " "
	clause = alter + "TYPE " + typeClause(now)
	manual = clause
	if local.Generated == "" && old.TypeOID != now.TypeOID {
		manual += " USING " + name + "::" + now.Type
	}
	if blank {
		clause += " USING NULL"
	} else {
		clause = manual
	}
	// PostgreSQL casts the default without the USING expression, which may fail, so it is dropped first.
	if local.Default != "" && local.Generated == "" && old.TypeOID != now.TypeOID && now.Sequence == "" {
		clause = alter + "DROP DEFAULT, " + clause
		manual = alter + "DROP DEFAULT, " + manual
		if now.Default != "" {
			manual += ", " + alter + "SET DEFAULT " + now.Default
		}
	}
	return clause, manual
}
