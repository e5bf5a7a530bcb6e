package differences

import (
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

func (t *Table) column(name string) *Column {
	return catalog.Find(t.Columns, func(c Column) bool { return c.Name == name })
}

func alterColumn(t *Table, column string) string {
	return "ALTER TABLE " + t.SQL() + " ALTER COLUMN " + pg.Ident(column)
}

// alterOwnColumn is like alterColumn, and leaves the table's children alone.
func alterOwnColumn(t *Table, column string) string {
	return "ALTER TABLE ONLY " + t.SQL() + " ALTER COLUMN " + pg.Ident(column)
}

func (c Column) typeClause() string {
	if c.Collation == "" {
		return c.Type
	}
	return c.Type + " COLLATE " + c.Collation
}

// compareColumns reports the columns that are missing, have another type, or are not generated alike.
func (c *comparison) compareColumns(theirs, ours *Table) {
	for _, want := range theirs.Columns {
		have := ours.column(want.Name)
		if have == nil {
			c.reportMissingColumn(theirs, want)
			continue
		}
		if canonical(want.Type) != canonical(have.Type) {
			c.reportType(theirs, want, *have)
		}
		if want.Generated != "" {
			c.compareGenerated(theirs, want, *have)
		}
	}
}

func (c *comparison) reportMissingColumn(t *Table, want Column) {
	if c.reportedAbove(t, KindColumn, want.Name) != nil {
		return
	}
	gap := newGap(t.Name, KindColumn, want.Name)
	gap.note("The new primary lacks the column and its values: let it catch up, or resync the table.")
	c.addInheritable(gap, want.Name)
}

func (c *comparison) reportType(t *Table, want, have Column) {
	if c.reportedAbove(t, KindColumn, want.Name) != nil {
		return
	}
	gap := newGap(t.Name, KindColumn, want.Name)
	using := ""
	if have.Generated == "" {
		using = "USING " + pg.Ident(want.Name) + "::" + want.Type
	}
	if have.Generated == "" && have.Default != "" && want.Default != "" && !c.sameDefault(want.Default, have.Default) {
		// It may not fit the type, and a later gap sets theirs.
		gap.sql(alterOwnColumn(t, want.Name), "DROP DEFAULT")
	}
	gap.sql(alterColumn(t, want.Name), "TYPE", want.typeClause(), using)
	gap.note("It is " + want.Type + " at the old primary and " + have.Type + " at the new one. Unless it is changed, the other replicas will need " + have.Type + ".")
	c.addInheritable(gap, want.Name)
}

// compareGenerated takes stored and virtual columns for alike, as they give the same values.
func (c *comparison) compareGenerated(t *Table, want, have Column) {
	gap := newGap(t.Name, KindGenerated, want.Name)
	if have.Generated != "" && (want.Default == "" || canonical(want.Default) == canonical(have.Default)) {
		c.updateFunctions(gap, want.Needs)
		c.add(gap)
		return
	}
	canSetExpression := have.Generated != "" && c.ours.found.Version >= 170000
	if want.Default != "" && !canSetExpression {
		c.recreated[t.Name] = append(c.recreated[t.Name], want.Name)
	}
	if c.reportedAbove(t, KindGenerated, want.Name) != nil {
		return
	}
	c.provide(gap, want.Needs)
	switch {
	case want.Default == "":
		gap.note("The old primary generated it, by an expression that is not known here: add the column again with that.")
	case canSetExpression:
		gap.sql(alterColumn(t, want.Name), "SET EXPRESSION AS ("+want.Default+")")
	default:
		storage := "STORED"
		if want.Generated == "v" && c.ours.found.Version >= 180000 {
			storage = "VIRTUAL"
		}
		name := pg.Ident(want.Name)
		gap.sql("ALTER TABLE", t.SQL(), "DROP COLUMN", name+", ADD COLUMN", name, want.typeClause(), "GENERATED ALWAYS AS ("+want.Default+")", storage)
		gap.note("This moves the column to the end and drops its indexes: create those that are not unique again.")
	}
	c.addInheritable(gap, want.Name)
}

func (c *comparison) isRecreated(t *Table, column string) bool {
	return slices.Contains(c.recreated[t.Name], column)
}

func notNullCheck(column string) string {
	return canonical("CHECK ((" + pg.Ident(column) + " IS NOT NULL))")
}

// refusesNull reports whether one of our columns does, be it by a check.
func (c *comparison) refusesNull(ours *Table, have Column) bool {
	if c.isRecreated(ours, have.Name) {
		return false
	}
	return have.NotNull || slices.ContainsFunc(ours.Objects, func(o Object) bool {
		return o.Kind == KindCheck && o.inForce() && canonical(o.Definition) == notNullCheck(have.Name)
	})
}

func (c *comparison) compareNotNull(theirs, ours *Table) {
	for _, want := range theirs.Columns {
		refuses := func(t *Table) bool {
			have := t.column(want.Name)
			return have == nil || c.refusesNull(t, *have)
		}
		if !want.NotNull || refuses(ours) || c.holdsBelow(theirs, refuses) {
			continue
		}
		if theirs.Partition && c.reportedAbove(theirs, KindNotNull, want.Name) != nil {
			continue
		}
		gap := newGap(theirs.Name, KindNotNull, want.Name)
		if theirs.Partitioned {
			gap.sql(alterColumn(theirs, want.Name), "SET NOT NULL")
		} else {
			// A table that inherits the column may allow NULLs.
			gap.sql(alterOwnColumn(theirs, want.Name), "SET NOT NULL")
		}
		c.addInheritable(gap, want.Name)
	}
}

// holdsBelow reports whether a partitioned table that stays needs no rule of its own, as each of its moving partitions has that here.
func (c *comparison) holdsBelow(theirs *Table, holds func(ours *Table) bool) bool {
	if theirs.Moving {
		return false
	}
	for _, child := range c.children[theirs.Name] {
		ours := c.ourTables[child.Name]
		if ours == nil || !holds(ours) && !c.holdsBelow(child, holds) {
			return false
		}
	}
	return true
}
