package differences

import (
	"slices"
)

func (c *comparison) compareDefaults(theirs, ours *Table) {
	for _, want := range theirs.Columns {
		have := ours.column(want.Name)
		switch {
		case have == nil || want.Generated != "":
		case want.Identity != "":
			c.compareIdentity(theirs, want, *have)
		case want.Default != "":
			c.compareDefault(theirs, want, *have)
		}
	}
}

func (c *comparison) sameDefault(theirs, ours string) bool {
	ours = renameRelations(ours, func(name Name) Name { return name })
	return canonical(c.withOurSequences(theirs)) == canonical(ours)
}

func (c *comparison) compareDefault(t *Table, want, have Column) {
	gap := newGap(t.Name, KindDefault, want.Name)
	if have.Generated == "" && c.sameDefault(want.Default, have.Default) {
		c.updateFunctions(gap, want.Needs)
		c.add(gap)
		return
	}
	meaning := want.Name + " " + want.Default
	above := c.reportedAbove(t, KindDefault, meaning)
	// These come first, as an identity's sequence may have the name that theirs needs. At a partitioned table they reach the partitions.
	if above == nil && have.Identity != "" {
		gap.sql(alterColumn(t, want.Name), "DROP IDENTITY")
	}
	if above == nil && have.Generated != "" {
		gap.sql(alterColumn(t, want.Name), "DROP EXPRESSION")
	}
	c.provide(gap, want.Needs)
	// Each table is altered by itself, as other children may have defaults of their own.
	gap.sql(alterOwnColumn(t, want.Name), "SET DEFAULT", c.withOurSequences(want.Default))
	if above != nil {
		above.SQL = append(above.SQL, gap.SQL...)
		return
	}
	c.addInheritable(gap, meaning)
}

func (c *comparison) compareIdentity(t *Table, want, have Column) {
	// From 17 on, partitions show their parent's identity as their own.
	isParents := t.Partition && slices.ContainsFunc(c.ancestors(t), func(above *Table) bool {
		column := above.column(want.Name)
		return column != nil && column.Identity != ""
	})
	if isParents || have.Identity == want.Identity {
		return
	}
	when := "BY DEFAULT"
	if want.Identity == "a" {
		when = "ALWAYS"
	}
	gap := newGap(t.Name, KindIdentity, want.Name)
	if have.Identity != "" {
		gap.sql(alterColumn(t, want.Name), "SET GENERATED", when)
		c.add(gap)
		return
	}
	if have.Generated != "" {
		gap.sql(alterColumn(t, want.Name), "DROP EXPRESSION")
	} else if have.Default != "" {
		gap.sql(alterColumn(t, want.Name), "DROP DEFAULT")
	}
	// A check does not do for an identity.
	if _, isReported := c.reported[finding{t.Name, KindNotNull, want.Name}]; !have.NotNull && !isReported {
		gap.sql(alterColumn(t, want.Name), "SET NOT NULL")
	}
	options := ""
	if s := c.identitySequence(t, want.Name); s != nil {
		options = "(" + s.options() + ")"
	}
	gap.sql(alterColumn(t, want.Name), "ADD GENERATED", when, "AS IDENTITY", options)
	gap.note(newSequenceNote)
	c.add(gap)
}
