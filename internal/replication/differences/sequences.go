package differences

import (
	"slices"
	"strconv"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

const newSequenceNote = "The sequence is new here, and `satchel promote` sets it."

// counterparts returns our sequences by the names of theirs. That of a column is the one which
// belongs to the same column here, as a replica's may have another name.
func counterparts(theirs, ours []Sequence) map[Name]*Sequence {
	type place struct {
		table    Name
		column   string
		identity bool
	}
	placeOf := func(s Sequence) place { return place{s.Table, s.Column, s.Identity} }
	named := byKey(ours, func(s Sequence) Name { return s.Name })
	placed := byKey(ours, placeOf)
	matches := map[Name]*Sequence{}
	for _, s := range theirs {
		namesake := named[s.Name]
		switch {
		case namesake != nil && placeOf(*namesake) == placeOf(s):
			matches[s.Name] = namesake
		case s.Column != "" && placed[placeOf(s)] != nil:
			matches[s.Name] = placed[placeOf(s)]
		case namesake != nil && !s.Identity && !namesake.Identity:
			matches[s.Name] = namesake
		}
	}
	return matches
}

// nameHere returns the name that one of their sequences has here, or will have.
func nameHere(counterparts map[Name]*Sequence, theirs Name) Name {
	if ours := counterparts[theirs]; ours != nil {
		return ours.Name
	}
	return theirs
}

func (c *comparison) withOurSequences(expression string) string {
	return renameRelations(expression, func(name Name) Name { return nameHere(c.counterparts, name) })
}

func (c *comparison) identitySequence(t *Table, column string) *Sequence {
	return catalog.Find(c.theirs.Sequences, func(s Sequence) bool { return s.Identity && s.Table == t.Name && s.Column == column })
}

func (s Sequence) incrementClause() string {
	return "INCREMENT BY " + strconv.FormatInt(s.Increment, 10)
}

func (s Sequence) options() string { return s.incrementClause() + " " + s.Range }

// compareIncrements passes over partitions and the parents that stay, whose sites count in steps of their own.
func (c *comparison) compareIncrements(theirs, _ *Table) {
	if !theirs.Moving || theirs.Partition || c.theirs.Described {
		return
	}
	for _, column := range theirs.Columns {
		names := slices.Clone(column.Needs.Sequences)
		if column.Identity != "" {
			if s := c.identitySequence(theirs, column.Name); s != nil {
				names = append(names, s.Name)
			}
		}
		for _, name := range names {
			c.compareIncrement(theirs, c.theirSequences[name], c.counterparts[name])
		}
	}
}

func (c *comparison) compareIncrement(t *Table, want, have *Sequence) {
	if want == nil || have == nil || want.Increment == have.Increment || !c.firstTime("increment", want.SQL()) {
		return
	}
	gap := newGap(t.Name, KindSequence, want.String())
	if (want.Increment > 0) == (have.Increment > 0) {
		gap.sql("ALTER SEQUENCE", have.SQL(), want.incrementClause())
	} else {
		// Our range lies on the wrong side of the start.
		gap.sql("ALTER SEQUENCE", have.SQL(), want.options(), "RESTART")
		gap.note(newSequenceNote)
	}
	c.add(gap)
}

func (c *comparison) provideSequence(gap *draft, name Name) {
	s := c.theirSequences[name]
	if s == nil || c.counterparts[name] != nil || !c.firstTime("sequence", name.SQL()) {
		return
	}
	c.provideSchema(gap, s.Schema)
	if c.theirs.Described {
		gap.sql("CREATE SEQUENCE", s.SQL())
	} else {
		gap.sql("CREATE SEQUENCE", s.SQL(), "AS", s.Type, s.options())
	}
	if table := c.ourTables[s.Table]; table != nil && table.column(s.Column) != nil {
		// PostgreSQL links a sequence only to a table of the same owner.
		gap.sql("ALTER SEQUENCE", s.SQL(), "OWNER TO", pg.Ident(table.Owner))
		gap.sql("ALTER SEQUENCE", s.SQL(), "OWNED BY", table.SQL()+"."+pg.Ident(s.Column))
	}
	gap.note(newSequenceNote)
}
