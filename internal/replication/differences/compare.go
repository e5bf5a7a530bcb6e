package differences

import (
	"cmp"
	"slices"
	"strings"

	"satchel/internal/model/status"
)

// comparison is the state of one call of compare.
type comparison struct {
	theirs, ours Inventory

	theirTables, ourTables       map[Name]*Table
	theirFunctions, ourFunctions map[string]*Function
	theirSequences               map[Name]*Sequence
	// counterparts has our sequences, by the names of theirs.
	counterparts map[Name]*Sequence
	// children has their tables, by the names of their parents.
	children map[Name][]*Table

	// The following say what the new primary will have once the SQL so far has run.
	relations map[Name]bool
	held      map[Grant]bool
	// provided has the functions, sequences, schemas, extensions and roles that need no more SQL.
	provided map[string]bool
	// recreated has the columns that are dropped and added again, and so lose their constraints and grants.
	recreated map[Name][]string
	// reported has places in gaps.
	reported map[finding]int

	gaps []status.Gap
}

// finding identifies a gap by what is missing, so that tables need not repeat their parents' gaps.
type finding struct {
	table         Name
	kind, meaning string
}

// compare returns the gaps between two inventories, which it does not change.
func compare(theirs, ours Inventory) []status.Gap {
	c := newComparison(theirs, ours)
	var tables []*Table
	for _, t := range c.parentsFirst() {
		if c.ourTables[t.Name] != nil {
			tables = append(tables, t)
			continue
		}
		gap := newGap(t.Name, KindTable, t.Name.Name)
		gap.note("The new primary has no such table: it must first be made a replica there.")
		c.add(gap)
	}
	for _, d := range theirs.Domains {
		c.compareDomain(d)
	}
	// Each step is done for all tables before the next, as a foreign key needs another table's
	// unique index. Grants come last, so that no writer is let in before the rules hold.
	for _, step := range []func(theirs, ours *Table){
		c.compareColumns,
		c.compareNotNull,
		c.compareDefaults,
		c.compareIncrements,
		c.compareObjects(KindCheck),
		c.compareObjects(KindUnique),
		c.compareObjects(KindExclusion),
		c.compareObjects(KindForeignKey),
		c.compareObjects(KindTrigger),
		c.compareObjects(KindRule),
		c.compareObjects(KindPolicy),
		c.compareRowSecurity,
		c.compareGrants,
	} {
		for _, t := range tables {
			step(t, c.ourTables[t.Name])
		}
	}
	return c.gaps
}

func newComparison(theirs, ours Inventory) *comparison {
	tableName := func(t Table) Name { return t.Name }
	signature := func(f Function) string { return canonical(f.Signature) }
	c := &comparison{
		theirs:         theirs,
		ours:           ours,
		theirTables:    byKey(theirs.Tables, tableName),
		ourTables:      byKey(ours.Tables, tableName),
		theirFunctions: byKey(theirs.Functions, signature),
		ourFunctions:   byKey(ours.Functions, signature),
		theirSequences: byKey(theirs.Sequences, func(s Sequence) Name { return s.Name }),
		counterparts:   counterparts(theirs.Sequences, ours.Sequences),
		children:       map[Name][]*Table{},
		relations:      setOf(ours.found.Relations),
		held:           setOf(ours.found.Grants),
		provided:       map[string]bool{},
		recreated:      map[Name][]string{},
		reported:       map[finding]int{},
	}
	for i, t := range theirs.Tables {
		for _, parent := range t.Parents {
			c.children[parent] = append(c.children[parent], &theirs.Tables[i])
		}
	}
	return c
}

func byKey[K comparable, T any](items []T, key func(T) K) map[K]*T {
	index := make(map[K]*T, len(items))
	for i, item := range items {
		index[key(item)] = &items[i]
	}
	return index
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

// ancestors returns those of their tables that one inherits from, at any depth.
func (c *comparison) ancestors(t *Table) (above []*Table) {
	for _, name := range t.Parents {
		if parent := c.theirTables[name]; parent != nil {
			above = append(above, parent)
			above = append(above, c.ancestors(parent)...)
		}
	}
	return above
}

func (c *comparison) parentsFirst() (tables []*Table) {
	for i := range c.theirs.Tables {
		tables = append(tables, &c.theirs.Tables[i])
	}
	slices.SortStableFunc(tables, func(a, b *Table) int { return cmp.Compare(len(c.ancestors(a)), len(c.ancestors(b))) })
	return tables
}

// reportedAbove returns the gap in which a table above t lacks the same thing, or nil. It is valid until the next gap is added.
func (c *comparison) reportedAbove(t *Table, kind, meaning string) *status.Gap {
	for _, above := range c.ancestors(t) {
		if i, ok := c.reported[finding{above.Name, kind, meaning}]; ok {
			return &c.gaps[i]
		}
	}
	return nil
}

// draft is a gap that is being written.
type draft struct {
	status.Gap
	table Name
}

func newGap(table Name, kind, name string) *draft {
	return &draft{Gap: status.Gap{Table: table.String(), Kind: kind, Name: name}, table: table}
}

// sql adds a statement, made of the parts that are not empty.
func (d *draft) sql(parts ...string) {
	d.SQL = append(d.SQL, words(parts...)+";")
}

func words(parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), " ")
}

func (d *draft) note(sentence string) {
	if !strings.Contains(d.Note, sentence) {
		d.Note = words(d.Note, sentence)
	}
}

// add lists a gap, unless it has nothing to say.
func (c *comparison) add(d *draft) {
	if len(d.SQL) > 0 || d.Note != "" {
		c.gaps = append(c.gaps, d.Gap)
	}
}

// addInheritable lists a gap that reportedAbove can find.
func (c *comparison) addInheritable(d *draft, meaning string) {
	c.reported[finding{d.table, d.Kind, meaning}] = len(c.gaps)
	c.gaps = append(c.gaps, d.Gap)
}
