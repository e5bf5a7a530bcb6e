package reshape

import (
	"context"
	"slices"
	"strings"

	"satchel/internal/catalog"
	"satchel/internal/pg"
)

// A rename changes an object's text and keeps its OID; a change of a column's type does the opposite.
func sameIndex(a catalog.Index) func(catalog.Index) bool {
	return func(b catalog.Index) bool {
		return a.OID == b.OID || a.Name == b.Name && a.Definition == b.Definition && a.Unique == b.Unique
	}
}

func sameCheck(a catalog.Check) func(catalog.Check) bool {
	return func(b catalog.Check) bool { return a.OID == b.OID || a.Name == b.Name && a.Definition == b.Definition }
}

func checkNamed(checks []catalog.Check, name string) *catalog.Check {
	return catalog.Find(checks, func(k catalog.Check) bool { return k.Name == name })
}

func noInherit(k catalog.Check) bool { return strings.HasSuffix(k.Definition, " NO INHERIT") }

// twin finds the index here that stands for one of the origin's.
func twin(here *catalog.Table, index catalog.Index, name string) *catalog.Index {
	if named := catalog.Find(here.Indexes, func(i catalog.Index) bool { return i.Name == name }); named != nil {
		return named
	}
	// An index of the same shape may be the DBA's own; a constraint of the same shape is the same rule.
	return catalog.Find(here.Indexes, func(i catalog.Index) bool {
		return index.Constraint && i.Definition == index.Definition
	})
}

// dropConstraints drops what the origin has dropped, while columns still have their old names.
func (c *Change) dropConstraints(ctx context.Context, t *target) error {
	if t.was == nil || t.local == 0 {
		return nil
	}
	here, err := c.look(ctx, t)
	if err != nil {
		return err
	}
	drop := func(name string) statement {
		return t.on("ALTER TABLE", here.SQL(), "DROP CONSTRAINT IF EXISTS", pg.Ident(name))
	}
	var statements []statement
	for _, key := range t.was.ForeignKeys {
		kept := slices.ContainsFunc(t.now.ForeignKeys, func(k catalog.ForeignKey) bool {
			return k.Parent == key.Parent && slices.Equal(k.Columns, key.Columns)
		})
		if mirror := c.mirror(t, here, key); mirror != nil && !kept {
			statements = append(statements, drop(mirror.Name))
		}
	}
	for _, check := range t.was.Checks {
		kept := catalog.Find(t.now.Checks, sameCheck(check))
		if checkNamed(here.Checks, check.Name) == nil {
			continue
		} else if kept == nil {
			statements = append(statements, drop(check.Name))
		} else if kept.Name != check.Name && checkNamed(here.Checks, kept.Name) == nil {
			statements = append(statements, t.on("ALTER TABLE", here.SQL(), "RENAME CONSTRAINT", pg.Ident(check.Name), "TO", pg.Ident(kept.Name)))
		}
	}
	return c.exec(ctx, statements...)
}

// dropIndexes follows dropConstraints for every table, as a foreign key holds on to an index.
func (c *Change) dropIndexes(ctx context.Context, t *target) error {
	if t.was == nil || t.local == 0 {
		return nil
	}
	for _, index := range t.was.Indexes {
		if slices.ContainsFunc(t.now.Indexes, sameIndex(index)) {
			continue
		}
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		local := twin(here, index, t.held.index(index.Name))
		// The DBA may have run the migration here, and made the index that replaces it.
		if local == nil || local.Inherited || slices.ContainsFunc(t.now.Indexes, func(i catalog.Index) bool {
			return i.Name == local.Name && i.Definition == local.Definition && i.Unique == local.Unique
		}) {
			continue
		}
		s := t.on("DROP INDEX", pg.Ident(here.Schema, local.Name))
		if local.Constraint {
			s = t.on("ALTER TABLE", here.SQL(), "DROP CONSTRAINT", pg.Ident(local.Name))
		}
		if err := c.exec(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// mirror finds the foreign key here that repeats one between two of the origin's tables.
func (c *Change) mirror(t *target, here *catalog.Table, key catalog.ForeignKey) *catalog.ForeignKey {
	parent := c.Held[key.Parent]
	return catalog.Find(here.ForeignKeys, func(k catalog.ForeignKey) bool {
		return parent != nil && k.Parent == parent.Local && !k.Inherited && slices.EqualFunc(k.Columns, key.Columns, func(a, b int16) bool {
			return here.Column(a).Name == t.was.Column(b).Name
		})
	})
}

func (c *Change) addChecks(ctx context.Context, t *target) error {
	for _, check := range t.now.Checks {
		if !check.Carried || !t.created && t.was == nil {
			continue
		} else if t.was != nil && slices.ContainsFunc(t.was.Checks, func(k catalog.Check) bool { return sameCheck(check)(k) && k.Carried }) {
			continue
		}
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		if checkNamed(here.Checks, check.Name) == nil {
			if err := c.exec(ctx, t.on("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(check.Name), check.Definition).evaluating()); err != nil {
				return err
			}
		}
	}
	return nil
}

// addIndexes visits partitions before their parents, whose indexes then take the partitions' over.
func (c *Change) addIndexes(ctx context.Context, t *target) error {
	for _, index := range t.now.Indexes {
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		var before *catalog.Index
		if t.was != nil {
			before = catalog.Find(t.was.Indexes, sameIndex(index))
		}
		if before != nil {
			err = c.followIndex(ctx, t, here, *before, index)
		} else if index.Carried && (t.created || t.was != nil || index.IsKey && !t.ancestor) {
			err = c.addIndex(ctx, t, here, index)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Change) addIndex(ctx context.Context, t *target, here *catalog.Table, index catalog.Index) error {
	primary := func(i catalog.Index) bool { return strings.HasPrefix(i.Definition, "PRIMARY KEY") }
	same := catalog.Find(here.Indexes, func(i catalog.Index) bool {
		return i.Definition == index.Definition && i.Unique == index.Unique && (i.Name == index.Name || i.Constraint || i.Inherited && index.Inherited)
	})
	if same != nil {
		t.noteIndex(index.Name, same.Name)
		return nil
	} else if primary(index) && slices.ContainsFunc(here.Indexes, primary) {
		return nil // the DBA gave the table another
	}
	name, err := c.freeName(ctx, here.Schema, index.Name)
	if err != nil {
		return err
	}
	t.noteIndex(index.Name, name)
	switch {
	case index.Constraint:
		return c.exec(ctx, t.on("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(name), index.Definition))
	case index.Unique:
		return c.exec(ctx, t.on("CREATE UNIQUE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition))
	}
	return c.exec(ctx, t.on("CREATE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition))
}

// followIndex follows an index that is renamed, or that a constraint takes over.
func (c *Change) followIndex(ctx context.Context, t *target, here *catalog.Table, before, index catalog.Index) error {
	name := t.held.index(before.Name)
	if moved := t.indexes[name]; moved != "" {
		name = moved
	}
	local := twin(here, before, name)
	if local == nil {
		return nil
	}
	name = local.Name
	if before.Name != index.Name && name != index.Name {
		var err error
		if name, err = c.freeName(ctx, here.Schema, index.Name); err != nil {
			return err
		} else if err := c.exec(ctx, t.on("ALTER INDEX", pg.Ident(here.Schema, local.Name), "RENAME TO", pg.Ident(name))); err != nil {
			return err
		}
	}
	t.noteIndex(index.Name, name)
	if !index.Constraint || local.Constraint || before.Constraint {
		return nil
	}
	kind, _, _ := strings.Cut(index.Definition, " (")
	_, timing, deferrable := strings.Cut(index.Definition, " DEFERRABLE")
	if deferrable {
		timing = "DEFERRABLE" + timing
	}
	return c.exec(ctx, t.on("ALTER TABLE", here.SQL(), "ADD", strings.TrimSuffix(kind, " NULLS NOT DISTINCT"), "USING INDEX", pg.Ident(name), timing))
}

func (t *target) noteIndex(theirs, ours string) {
	if delete(t.indexes, theirs); theirs != ours {
		t.indexes[theirs] = ours
	}
}
