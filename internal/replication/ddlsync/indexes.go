package ddlsync

import (
	"context"
	"maps"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

func indexNamed(t *catalog.Table, name string) *catalog.Index {
	return catalog.Find(t.Indexes, func(i catalog.Index) bool { return i.Name == name })
}

// localIndex finds the index that stood here, before any step, for one that the origin had.
func (t *target) localIndex(old catalog.Index) *catalog.Index {
	ours := t.withOriginNumbers()
	rule := normalize(old.Definition, t.was)
	// A predicate is not printed as it was parsed, so it is left out.
	keys := func(rule string) string { keys, _, _ := strings.Cut(rule, " WHERE "); return keys }
	named := indexNamed(t.initial, t.replica.IndexName(old.Name))
	// A namesake that differs is the DBA's own, unless it could refuse the origin's rows.
	if named != nil && (keys(normalize(named.Definition, ours)) == keys(rule) && named.Unique == old.Unique || !t.shared && (named.Unique || named.Constraint) && (old.Unique || old.Constraint)) {
		return named
	}
	// An index of the same shape may be the DBA's own; a constraint of the same shape is the same rule.
	return catalog.Find(t.initial.Indexes, func(i catalog.Index) bool {
		return (old.Constraint || old.Inherited && i.Inherited) && normalize(i.Definition, ours) == rule && indexNamed(t.was, i.Name) == nil
	})
}

// syncIndexes drops indexes, and has those with a new name step aside, as others may take their old one.
func (m *Migration) syncIndexes(ctx context.Context, t *target) error {
	if t.initial == nil {
		return nil
	}
	for i, place := range matchParts(indexParts(t.was), indexParts(t.now)) {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		old := t.was.Indexes[i]
		original := t.localIndex(old)
		if original == nil {
			if place >= 0 {
				t.omittedIndexes = append(t.omittedIndexes, t.now.Indexes[place].Name)
			}
			continue
		}
		if place >= 0 && t.now.Indexes[place].Constraint && !old.Constraint {
			t.promoted = append(t.promoted, t.now.Indexes[place].Name)
		}
		switch local := catalog.Find(here.Indexes, func(i catalog.Index) bool { return i.OID == original.OID }); {
		case local == nil, place < 0 && local.Inherited: // its parent's goes or went, and takes it along
		case place < 0:
			err = m.dropIndex(ctx, t, *local)
		case t.now.Indexes[place].Name == old.Name:
			t.indexes[old.Name] = local.Name
		default:
			t.indexes[t.now.Indexes[place].Name] = tempName(local.OID)
			err = m.exec(ctx, t.ddl("ALTER INDEX", pg.Ident(here.Schema, local.Name), "RENAME TO", tempName(local.OID)).allowShared())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Migration) dropIndex(ctx context.Context, t *target, index catalog.Index) error {
	s := t.ddl("DROP INDEX", pg.Ident(t.here.Schema, index.Name))
	if index.Constraint {
		s = t.ddl("ALTER TABLE", t.here.SQL(), "DROP CONSTRAINT", pg.Ident(index.Name))
	}
	err := m.Conn.QueryRow(ctx, `
		SELECT coalesce(string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), ' '), '')
		FROM pg_constraint WHERE contype = 'f' AND conindid = $1 AND conparentid = 0`, index.OID).Scan(&s.dropDependents)
	if err != nil {
		return err
	}
	return m.exec(ctx, s)
}

// addIndexes visits partitions before their parents, whose indexes then take the partitions' over.
func (m *Migration) addIndexes(ctx context.Context, t *target) error {
	for _, index := range t.now.Indexes {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		if local := indexNamed(here, t.indexes[index.Name]); local != nil {
			err = m.finishIndex(ctx, t, index, *local)
		} else if delete(t.indexes, index.Name); index.Carried && !slices.Contains(t.omittedIndexes, index.Name) &&
			(t.created || t.was != nil || index.IsKey && !t.ancestor) {
			err = m.addIndex(ctx, t, index)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Migration) addIndex(ctx context.Context, t *target, index catalog.Index) error {
	here := t.here
	claimed := slices.Collect(maps.Values(t.indexes))
	primary := func(i catalog.Index) bool { return strings.HasPrefix(i.Definition, "PRIMARY KEY") }
	same := catalog.Find(here.Indexes, func(i catalog.Index) bool {
		sameRule := i.Definition == index.Definition && i.Unique == index.Unique
		return !slices.Contains(claimed, i.Name) && (sameRule && (i.Name == index.Name || i.Constraint || i.Inherited && index.Inherited) ||
			t.shared && i.Name == index.Name)
	})
	if same != nil {
		t.indexes[index.Name] = same.Name
		return nil
	}
	if primary(index) && slices.ContainsFunc(here.Indexes, primary) {
		return nil // the DBA gave the table another
	}
	name, err := m.freeName(ctx, here.Schema, index.Name)
	if err != nil {
		return err
	}
	t.indexes[index.Name] = name
	s := t.ddl("CREATE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition)
	if index.Constraint {
		s = t.ddl("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(name), index.Definition)
	} else if index.Unique {
		s = t.ddl("CREATE UNIQUE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition)
	}
	// PostgreSQL builds an index as the table's owner, which must be no superuser if the types have code.
	if len(s.types) > 0 {
		if _, err := m.runner(ctx, s); err != nil {
			return s.fault(err)
		}
	}
	return m.exec(ctx, s.using(index.Operators))
}

// finishIndex gives an index its new name, and follows a constraint that has taken it over.
func (m *Migration) finishIndex(ctx context.Context, t *target, index, local catalog.Index) (err error) {
	name := local.Name
	table := t.here
	if strings.HasPrefix(name, tempNamePrefix) {
		if name, err = m.freeName(ctx, table.Schema, index.Name); err != nil {
			return err
		}
		if err := m.exec(ctx, t.ddl("ALTER INDEX", pg.Ident(table.Schema, local.Name), "RENAME TO", pg.Ident(name)).allowShared()); err != nil {
			return err
		}
	}
	t.indexes[index.Name] = name
	if !slices.Contains(t.promoted, index.Name) || local.Constraint {
		return nil
	}
	kind, _, _ := strings.Cut(index.Definition, " (")
	_, timing, deferrable := strings.Cut(index.Definition, " DEFERRABLE")
	if deferrable {
		timing = "DEFERRABLE" + timing
	}
	return m.exec(ctx, t.ddl("ALTER TABLE", table.SQL(), "ADD", strings.TrimSuffix(kind, " NULLS NOT DISTINCT"), "USING INDEX", pg.Ident(name), timing))
}
