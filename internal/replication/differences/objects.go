package differences

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

func replacesNote(o Object) string {
	return "This replaces the new primary's " + o.Name + ", which acts otherwise."
}

// meaning returns a text that is the same for objects of one kind that do the same, on a table or on its partition.
func (c *comparison) meaning(t *Table, o Object) string {
	switch {
	case o.Kind == KindUnique || o.Kind == KindExclusion:
		return uniqueness(o.Definition)
	case o.Kind == KindForeignKey && c.theirs.Described:
		return withoutActions(o.Definition)
	case o.Kind == KindTrigger:
		return strings.Replace(canonical(o.Definition), " ON "+canonical(t.SQL())+" ", " ", 1)
	}
	return canonical(o.Definition)
}

// passesDown reports whether a partition gets the object from its parent.
func (o Object) passesDown() bool {
	switch o.Kind {
	case KindCheck:
		return !strings.HasSuffix(o.Definition, " NO INHERIT")
	case KindTrigger:
		return strings.Contains(o.Definition, " FOR EACH ROW ")
	}
	return o.Kind != KindRule && o.Kind != KindPolicy
}

// compareObjects returns the step for one kind of object.
func (c *comparison) compareObjects(kind string) func(theirs, ours *Table) {
	return func(theirs, ours *Table) {
		for _, want := range theirs.Objects {
			if want.Kind == kind && want.inForce() {
				c.compareObject(theirs, ours, want)
			}
		}
	}
}

func (c *comparison) compareObject(theirs, ours *Table, want Object) {
	meaning := c.meaning(theirs, want)
	isInherited := want.passesDown() && (theirs.Partition || want.Kind == KindCheck)
	if isInherited && c.reportedAbove(theirs, want.Kind, meaning) != nil {
		return
	}
	gap := newGap(theirs.Name, want.Kind, want.Name)
	enforces := func(t *Table) bool { return c.enforces(t, want.Kind, meaning) }
	if enforces(ours) || want.passesDown() && c.holdsBelow(theirs, enforces) {
		c.updateFunctions(gap, want.Needs)
		c.add(gap)
		return
	}
	c.provide(gap, want.Needs)
	if idle := c.alike(ours, want.Kind, meaning); len(idle) > 0 && (want.Kind == KindTrigger || want.Kind == KindRule) {
		enable(gap, ours, idle[0])
	} else {
		c.create(gap, theirs, ours, want)
	}
	c.addInheritable(gap, meaning)
}

// alike returns the objects of one of our tables that have a meaning, be they in force or not.
func (c *comparison) alike(ours *Table, kind, meaning string) (objects []Object) {
	for _, o := range ours.Objects {
		if o.Kind == kind && c.meaning(ours, o) == meaning && !c.goesWithColumn(ours, o) {
			objects = append(objects, o)
		}
	}
	return objects
}

func (c *comparison) enforces(ours *Table, kind, meaning string) bool {
	if slices.ContainsFunc(c.alike(ours, kind, meaning), Object.inForce) {
		return true
	}
	return kind == KindCheck && strings.HasSuffix(meaning, " IS NOT NULL))") && slices.ContainsFunc(ours.Columns, func(column Column) bool {
		return meaning == notNullCheck(column.Name) && c.refusesNull(ours, column)
	})
}

// goesWithColumn reports whether an earlier gap's SQL drops one of our constraints or indexes.
func (c *comparison) goesWithColumn(ours *Table, o Object) bool {
	var dropped catalog.Table
	for _, name := range c.recreated[ours.Name] {
		dropped.Columns = append(dropped.Columns, catalog.Column{Name: name})
	}
	if dropped.Columns == nil || o.Kind == KindTrigger || o.Kind == KindRule || o.Kind == KindPolicy {
		return false
	}
	own, _, _ := strings.Cut(o.Definition, ") REFERENCES ")
	return len(dropped.ColumnsIn(own)) > 0
}

// enable makes a trigger or a rule fire for applications. One that fires for streams goes on doing so.
func enable(gap *draft, ours *Table, o Object) {
	always := ""
	if o.Mode == replicaOnly {
		always = "ALWAYS"
	}
	gap.sql("ALTER TABLE", ours.SQL(), "ENABLE", always, strings.ToUpper(o.Kind), pg.Ident(o.Name))
	gap.note("The new primary has it, but it does not fire for applications.")
}

func (c *comparison) create(gap *draft, theirs, ours *Table, want Object) {
	name := pg.Ident(c.claimName(gap, theirs, ours, want))
	switch {
	case want.Kind == KindTrigger && want.Constraint:
		gap.sql("CREATE CONSTRAINT TRIGGER", name, want.Definition)
	case want.Kind == KindTrigger || want.Kind == KindRule:
		gap.sql("CREATE", strings.ToUpper(want.Kind), name, want.Definition)
	case want.Kind == KindPolicy:
		gap.sql("CREATE POLICY", name, "ON", ours.SQL(), want.Definition)
	case !want.Constraint:
		gap.sql("CREATE UNIQUE INDEX", name, "ON", ours.SQL(), want.Definition)
	default:
		gap.sql("ALTER TABLE", ours.SQL(), "ADD CONSTRAINT", name, c.constraintClause(theirs, ours, want))
	}
	if want.Kind == KindForeignKey && c.theirs.Described {
		gap.note("Its ON DELETE and ON UPDATE actions are unknown, and so is whether it was deferrable: add those that it had.")
	}
}

func (c *comparison) constraintClause(theirs, ours *Table, want Object) string {
	isPrimaryKey := func(o Object) bool { return strings.HasPrefix(o.Definition, "PRIMARY KEY ") }
	keepsOwnKey := slices.ContainsFunc(ours.Objects, func(o Object) bool {
		return isPrimaryKey(o) && !c.goesWithColumn(ours, o) && !c.replaces(theirs, ours, want, o)
	})
	// Before 18, a partitioned table's foreign key cannot be NOT VALID.
	mustValidate := want.Kind == KindForeignKey && ours.Partitioned && c.ours.found.Version < 180000
	switch {
	case isPrimaryKey(want) && keepsOwnKey:
		return "UNIQUE" + strings.TrimPrefix(want.Definition, "PRIMARY KEY")
	case want.Unproven && !mustValidate:
		return want.Definition + " NOT VALID"
	}
	return want.Definition
}

// replaces reports whether one of our objects is another version of a wanted one, and must go.
func (c *comparison) replaces(theirs, ours *Table, want, have Object) bool {
	if have.Kind != want.Kind || have.Inherited || c.goesWithColumn(ours, have) {
		return false
	}
	meaning := c.meaning(ours, have)
	standsForAnother := have.inForce() && slices.ContainsFunc(theirs.Objects, func(o Object) bool {
		return o.Kind == have.Kind && o.inForce() && c.meaning(theirs, o) == meaning
	})
	if standsForAnother {
		return false
	}
	switch want.Kind {
	case KindUnique, KindExclusion:
		// Foreign keys and the replica identity may rest on an index, so it stays unless it checks too early or too late.
		return have.Name == want.Name && have.Constraint && withoutDeferral(meaning) == withoutDeferral(c.meaning(theirs, want))
	case KindForeignKey:
		// Left in place, a key with other actions would act as well.
		return have.Name == want.Name || withoutActions(have.Definition) == withoutActions(want.Definition)
	}
	return have.Name == want.Name
}

func withoutDeferral(meaning string) string {
	meaning = strings.TrimSuffix(meaning, " INITIALLY DEFERRED")
	return strings.TrimSpace(strings.TrimSuffix(meaning, " DEFERRABLE"))
}

// claimName drops what the object replaces, and returns its own name if that is then free, or else a similar one.
func (c *comparison) claimName(gap *draft, theirs, ours *Table, want Object) string {
	hasIndex := func(o Object) bool { return o.Kind == KindUnique || o.Kind == KindExclusion }
	key := func(o Object, name string) string { return ours.SQL() + " " + o.Kind + " " + name }
	taken := map[string]bool{}
	for _, have := range ours.Objects {
		isReplaced := c.replaces(theirs, ours, want, have)
		if isReplaced && c.firstTime("drop", key(have, have.Name)) {
			drop(gap, ours, have)
		}
		if isReplaced || c.goesWithColumn(ours, have) {
			if hasIndex(have) && have.Name == want.Name {
				delete(c.relations, Name{ours.Schema, have.Name})
			}
		} else if have.Kind == want.Kind || have.Constraint && want.Constraint {
			taken[have.Name] = true
		}
	}
	name := freeName(want.Name, func(name string) bool {
		return taken[name] || hasIndex(want) && c.relations[Name{ours.Schema, name}] || !c.firstTime("name", key(want, name))
	})
	if hasIndex(want) {
		c.relations[Name{ours.Schema, name}] = true
	}
	return name
}

func drop(gap *draft, ours *Table, o Object) {
	switch o.Kind {
	case KindTrigger, KindRule, KindPolicy:
		gap.sql("DROP", strings.ToUpper(o.Kind), pg.Ident(o.Name), "ON", ours.SQL())
	default:
		gap.sql("ALTER TABLE", ours.SQL(), "DROP CONSTRAINT", pg.Ident(o.Name))
	}
	gap.note(replacesNote(o))
}

// freeName returns the name, with a number if it is taken.
func freeName(name string, isTaken func(string) bool) string {
	// PostgreSQL cuts a name off after 63 bytes, and would lose the number.
	const room = 58
	stem := name
	for len(stem) > room || !utf8.ValidString(stem) {
		stem = stem[:len(stem)-1]
	}
	for n := 1; isTaken(name); n++ {
		name = stem + "_" + strconv.Itoa(n)
	}
	return name
}

func (c *comparison) compareRowSecurity(theirs, ours *Table) {
	gap := newGap(theirs.Name, KindRowSecurity, theirs.Name.Name)
	if theirs.RowSecurity && !ours.RowSecurity {
		gap.sql("ALTER TABLE", ours.SQL(), "ENABLE ROW LEVEL SECURITY")
		if c.theirs.Described {
			gap.note("The old primary's policies are unknown: add those that it had.")
		}
	}
	if theirs.RowSecurity && theirs.ForceRowSecurity && !ours.ForceRowSecurity {
		gap.sql("ALTER TABLE", ours.SQL(), "FORCE ROW LEVEL SECURITY")
	}
	c.add(gap)
}
