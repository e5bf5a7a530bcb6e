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

// twin finds the index that stood here, before any step, for one that the origin had.
func (t *target) twin(old catalog.Index) *catalog.Index {
	ours := t.asOrigin()
	rule := numbered(old.Definition, t.was)
	// A predicate is not printed as it was parsed, so it is left out.
	keys := func(rule string) string { keys, _, _ := strings.Cut(rule, " WHERE "); return keys }
	named := indexNamed(t.first, t.held.IndexName(old.Name))
	// A namesake that differs is the DBA's own, unless it could refuse the origin's rows.
	if named != nil && (keys(numbered(named.Definition, ours)) == keys(rule) && named.Unique == old.Unique || !t.shared && (named.Unique || named.Constraint) && (old.Unique || old.Constraint)) {
		return named
	}
	// An index of the same shape may be the DBA's own; a constraint of the same shape is the same rule.
	return catalog.Find(t.first.Indexes, func(i catalog.Index) bool {
		return (old.Constraint || old.Inherited && i.Inherited) && numbered(i.Definition, ours) == rule && indexNamed(t.was, i.Name) == nil
	})
}

// followIndexes drops indexes, and has those with a new name step aside, as others may take their old one.
func (c *Change) followIndexes(ctx context.Context, t *target) error {
	if t.first == nil {
		return nil
	}
	for i, place := range pair(indexParts(t.was), indexParts(t.now)) {
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		old := t.was.Indexes[i]
		twin := t.twin(old)
		if twin == nil {
			if place >= 0 {
				t.declinedIndexes = append(t.declinedIndexes, t.now.Indexes[place].Name)
			}
			continue
		}
		if place >= 0 && t.now.Indexes[place].Constraint && !old.Constraint {
			t.promoted = append(t.promoted, t.now.Indexes[place].Name)
		}
		switch local := catalog.Find(here.Indexes, func(i catalog.Index) bool { return i.OID == twin.OID }); {
		case local == nil, place < 0 && local.Inherited: // its parent's goes or went, and takes it along
		case place < 0:
			err = c.dropIndex(ctx, t, *local)
		case t.now.Indexes[place].Name == old.Name:
			t.indexes[old.Name] = local.Name
		default:
			t.indexes[t.now.Indexes[place].Name] = aside(local.OID)
			err = c.exec(ctx, t.on("ALTER INDEX", pg.Ident(here.Schema, local.Name), "RENAME TO", aside(local.OID)).harmless())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Change) dropIndex(ctx context.Context, t *target, index catalog.Index) error {
	s := t.on("DROP INDEX", pg.Ident(t.here.Schema, index.Name))
	if index.Constraint {
		s = t.on("ALTER TABLE", t.here.SQL(), "DROP CONSTRAINT", pg.Ident(index.Name))
	}
	err := c.Conn.QueryRow(ctx, `
		SELECT coalesce(string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), ' '), '')
		FROM pg_constraint WHERE contype = 'f' AND conindid = $1 AND conparentid = 0`, index.OID).Scan(&s.obstacles)
	if err != nil {
		return err
	}
	return c.exec(ctx, s)
}

// addIndexes visits partitions before their parents, whose indexes then take the partitions' over.
func (c *Change) addIndexes(ctx context.Context, t *target) error {
	for _, index := range t.now.Indexes {
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		if local := indexNamed(here, t.indexes[index.Name]); local != nil {
			err = c.settleIndex(ctx, t, index, *local)
		} else if delete(t.indexes, index.Name); index.Carried && !slices.Contains(t.declinedIndexes, index.Name) &&
			(t.created || t.was != nil || index.IsKey && !t.ancestor) {
			err = c.addIndex(ctx, t, index)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Change) addIndex(ctx context.Context, t *target, index catalog.Index) error {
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
	name, err := c.freeName(ctx, here.Schema, index.Name)
	if err != nil {
		return err
	}
	t.indexes[index.Name] = name
	s := t.on("CREATE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition)
	if index.Constraint {
		s = t.on("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(name), index.Definition)
	} else if index.Unique {
		s = t.on("CREATE UNIQUE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition)
	}
	// PostgreSQL builds an index as the table's owner, which must be no superuser if the types have code.
	if len(s.types) > 0 {
		if _, err := c.runner(ctx, s); err != nil {
			return s.fault(err)
		}
	}
	return c.exec(ctx, s.using(index.Operators))
}

// settleIndex gives an index its new name, and follows a constraint that has taken it over.
func (c *Change) settleIndex(ctx context.Context, t *target, index, local catalog.Index) (err error) {
	name := local.Name
	table := t.here
	if strings.HasPrefix(name, asidePrefix) {
		if name, err = c.freeName(ctx, table.Schema, index.Name); err != nil {
			return err
		}
		if err := c.exec(ctx, t.on("ALTER INDEX", pg.Ident(table.Schema, local.Name), "RENAME TO", pg.Ident(name)).harmless()); err != nil {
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
	return c.exec(ctx, t.on("ALTER TABLE", table.SQL(), "ADD", strings.TrimSuffix(kind, " NULLS NOT DISTINCT"), "USING INDEX", pg.Ident(name), timing))
}
