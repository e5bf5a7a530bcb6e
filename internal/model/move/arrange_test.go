package move_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
)

// rule takes patterns separated by spaces. Those that start with ! are excluded.
func rule(patterns, primary string, replicas ...string) placement.Rule {
	r := placement.Rule{Primary: primary, Replicas: replicas}
	for _, pattern := range strings.Fields(patterns) {
		if excluded, ok := strings.CutPrefix(pattern, "!"); ok {
			r.Exclude = append(r.Exclude, excluded)
		} else {
			r.Match = append(r.Match, pattern)
		}
	}
	return r
}

// projection makes s.p from s.t.
func projection(primary string, replicas ...string) placement.Rule {
	r := rule("s.p", primary, replicas...)
	r.Projection = &placement.Projection{From: "s.t"}
	return r
}

func only(r placement.Rule, patterns ...string) placement.Rule {
	r.Only = patterns
	return r
}

func idle(r placement.Rule) placement.Rule {
	r.Idle = true
	return r
}

func rules(list ...placement.Rule) placement.Map { return list }

func writtenAt(database string, path ...string) move.Table {
	return move.Table{Table: placement.Table{Path: path}, Published: true, Place: move.Place{Primary: database, Term: 1}}
}

func fedBy(origin string, path ...string) move.Table {
	return move.Table{Table: placement.Table{Path: path}, Origin: origin, Live: true, Place: move.Place{Primary: origin, Term: 1}}
}

func projectedBy(origin string) move.Table {
	t := fedBy(origin, "s.p")
	t.Projected = true
	return t
}

// handedToB is s.t in a database that has the hand-over of a.
func handedToB() move.Table {
	return move.Table{Table: placement.Named("s.t"), Origin: "b", Stopped: true, Place: move.Place{Primary: "a", Term: 1, Next: 5, Successor: "b"}}
}

func neededBy(replicas ...string) []move.HandedOver {
	return []move.HandedOver{{Table: placement.Named("s.t"), Term: 5, Successor: "b", Replicas: replicas}}
}

var (
	atA      = rules(rule("s.t", "a", "b", "c"))
	atB      = rules(rule("s.t", "b", "a", "c"))
	movedToB = move.History{}.With(move.Move{Table: "s.t", Term: 5, To: "b", Databases: []string{"a", "b", "c"}})
)

type arrangeCase struct {
	name, database string
	last, file     placement.Map
	tables         []move.Table
	handedOver     []move.HandedOver
	history        move.History

	// added has the rules that follow the file's, and idle the indexes of the file's rules that rest.
	added placement.Map
	idle  []int
	// notes has the rest of the arrangement, as notesOf words it.
	notes []string
	// private has tables that the database must send to nobody.
	private []string
}

var arrangeCases = []arrangeCase{
	{name: "nothing moves at the primary", database: "a", last: atA, file: atA, tables: []move.Table{writtenAt("a", "s.t")}},
	{name: "nothing moves at a replica", database: "b", last: atA, file: atA, tables: []move.Table{fedBy("a", "s.t")}},
	{
		name: "waiting at the old primary", database: "a", last: atA, file: atB, tables: []move.Table{writtenAt("a", "s.t")},
		added: rules(only(atA[0], "s.t")),
		notes: []string{"s.t waits to go from a to b", "s.t is expected from b"},
	},
	{
		name: "waiting at the new primary", database: "b", last: atA, file: atB, tables: []move.Table{fedBy("a", "s.t")},
		added: rules(only(atA[0], "s.t")),
		notes: []string{"s.t waits to go from a to b", "s.t is promotable"},
	},
	{
		name: "waiting at a third replica", database: "c", last: atA, file: atB, tables: []move.Table{fedBy("a", "s.t")},
		added: rules(only(atA[0], "s.t")),
		notes: []string{"s.t waits to go from a to b", "s.t is expected from b"},
	},
	{
		name: "the file is changed back", database: "a", last: rules(atB[0], only(atA[0], "s.t")), file: atA, tables: []move.Table{writtenAt("a", "s.t")},
	},
	{
		name: "a replica that is new gets nothing from the old primary", database: "a",
		last: atA, file: rules(rule("s.t", "b", "a", "c", "d")), tables: []move.Table{writtenAt("a", "s.t")},
		added: rules(only(atA[0], "s.t")),
		notes: []string{"s.t waits to go from a to b", "s.t is expected from b"},
	},
	{
		name: "a replica has heard of the move, and its file has not", database: "c",
		last: atA, file: atA, tables: []move.Table{fedBy("a", "s.t")}, history: movedToB,
		added: rules(only(atB[0], "s.t")),
		notes: []string{"s.t is to follow b", "s.t is expected from b"},
	},
	{
		name: "the successor has the hand-over", database: "b", last: atB, file: atB, tables: []move.Table{handedToB()}, history: movedToB,
		notes: []string{"s.t is to follow b", "s.t is promotable"},
	},
	{
		name: "the successor has the hand-over, and its file is changed back", database: "b",
		last: atB, file: atA, tables: []move.Table{handedToB()}, history: movedToB,
		added: rules(only(atB[0], "s.t")),
		notes: []string{"s.t is to follow b", "s.t is expected from a"},
	},
	{
		name: "a wildcard that the primary had is kept, with its excludes", database: "a",
		last: rules(rule("s.* !s.secret", "a", "b")), file: rules(rule("s.*", "b", "a")), tables: []move.Table{writtenAt("a", "s.t")},
		added:   rules(only(rule("s.* !s.secret", "a", "b"), "s.*")),
		notes:   []string{"s.t waits to go from a to b", "s.t is expected from b"},
		private: []string{"s.secret"},
	},
	{
		name: "a wildcard that is new is not given to the old primary", database: "a",
		last: rules(rule("s.t", "a", "b")), file: rules(rule("s.*", "b", "a")), tables: []move.Table{writtenAt("a", "s.t")},
		added:   rules(only(rule("s.*", "a", "b"), "s.t")),
		notes:   []string{"s.t waits to go from a to b", "s.t is expected from b"},
		private: []string{"s.secret"},
	},
	{
		name: "a wider wildcard is not given to the old primary", database: "a",
		last: rules(rule("s.t*", "a", "b")), file: rules(rule("s.*", "b", "a")), tables: []move.Table{writtenAt("a", "s.t")},
		added:   rules(only(rule("s.*", "a", "b"), "s.t")),
		notes:   []string{"s.t waits to go from a to b", "s.t is expected from b"},
		private: []string{"s.secret"},
	},
	{
		name: "only the wildcard that the primary had is kept of two", database: "a",
		last: rules(rule("s.*", "a", "b")), file: rules(rule("s.* hr.*", "b", "a")), tables: []move.Table{writtenAt("a", "s.t")},
		added:   rules(only(rule("s.* hr.*", "a", "b"), "s.*")),
		notes:   []string{"s.t waits to go from a to b", "s.t is expected from b"},
		private: []string{"hr.pay"},
	},
	{
		name: "an exact rule takes one table out of a wildcard", database: "a",
		last: rules(rule("s.*", "a", "b", "c")), file: rules(rule("s.*", "a", "b", "c"), atB[0]),
		tables: []move.Table{writtenAt("a", "s.t"), writtenAt("a", "s.u")},
		added:  rules(only(atA[0], "s.t")),
		notes:  []string{"s.t waits to go from a to b", "s.t is expected from b"},
	},
	{
		name: "an exact rule takes one table out of a wildcard, at the new primary", database: "b",
		last: rules(rule("s.*", "a", "b", "c")), file: rules(rule("s.*", "a", "b", "c"), atB[0]),
		tables: []move.Table{fedBy("a", "s.t"), fedBy("a", "s.u")},
		added:  rules(only(atA[0], "s.t")),
		notes:  []string{"s.t waits to go from a to b", "s.t is promotable"},
	},
	{
		name: "partitions wait with their table", database: "b", last: atA, file: atB,
		tables: []move.Table{fedBy("a", "s.t"), fedBy("a", "s.t1", "s.t")},
		added:  rules(only(atA[0], "s.t", "s.t1")),
		notes:  []string{"s.t waits to go from a to b", "s.t1 waits to go from a to b", "s.t is promotable", "s.t1 is promotable"},
	},
	{
		name: "one partition waits alone", database: "a", last: atA, file: rules(atA[0], rule("s.t1", "b", "a", "c")),
		tables: []move.Table{writtenAt("a", "s.t"), writtenAt("a", "s.t1", "s.t"), writtenAt("a", "s.t2", "s.t")},
		added:  rules(only(rule("s.t1", "a", "b", "c"), "s.t1")),
		notes:  []string{"s.t1 waits to go from a to b", "s.t1 is expected from b"},
	},
	{
		name: "after a hand-over an idle rule serves the replicas that lag", database: "a",
		last: rules(atB[0], only(atA[0], "s.t")), file: atB, tables: []move.Table{handedToB()}, handedOver: neededBy("c"), history: movedToB,
		added: rules(idle(only(rule("s.t", "a", "c"), "s.t"))),
		notes: []string{"s.t is to follow b", "s.t is expected from b"},
	},
	{
		name: "no idle rule is left once no replica lags", database: "a",
		last: rules(atB[0], idle(only(atA[0], "s.t"))), file: atB, tables: []move.Table{fedBy("b", "s.t")},
	},
	{
		name: "no idle rule serves a replica that the file has dropped", database: "a",
		last: atB, file: rules(rule("s.t", "b", "a")), tables: []move.Table{fedBy("b", "s.t")}, handedOver: neededBy("c"),
	},
	{
		name: "the old primary is left out of the new rule, and waits", database: "a",
		last: atA, file: rules(rule("s.t", "b", "c")), tables: []move.Table{writtenAt("a", "s.t")},
		added: rules(only(atA[0], "s.t")),
		notes: []string{"s.t waits to go from a to b", "s.t is expected from b"},
	},
	{
		name: "the old primary is left out of the new rule, and still feeds its successor", database: "b",
		last: atA, file: rules(rule("s.t", "b", "c")), tables: []move.Table{fedBy("a", "s.t")},
		added: rules(only(atA[0], "s.t")),
		notes: []string{"s.t waits to go from a to b", "s.t is promotable"},
	},
	{
		name: "the old primary is left out of the new rule, and has handed over", database: "a",
		last: atA, file: rules(rule("s.t", "b", "c")), tables: []move.Table{handedToB()}, handedOver: neededBy("b", "c"), history: movedToB,
		added: rules(idle(only(atA[0], "s.t"))),
	},
	{
		name: "the old primary goes on making a projection, for those that got it", database: "a",
		last: rules(atA[0], projection("a", "d")), file: rules(atB[0], projection("b", "d", "e")), tables: []move.Table{writtenAt("a", "s.t")},
		added: rules(only(atA[0], "s.t"), only(projection("a", "d"), "s.p")),
		notes: []string{"s.t waits to go from a to b", "s.t is expected from b"},
	},
	{
		name: "the new primary makes no projection yet", database: "b",
		last: rules(atA[0], projection("a", "d")), file: rules(atB[0], projection("b", "d")), tables: []move.Table{fedBy("a", "s.t")},
		added: rules(only(atA[0], "s.t")), idle: []int{1},
		notes: []string{"s.t waits to go from a to b", "s.t is promotable"},
	},
	{
		name: "the new primary makes the projection once it writes", database: "b",
		last: rules(atB[0], idle(projection("b", "d"))), file: rules(atB[0], projection("b", "d")), tables: []move.Table{writtenAt("b", "s.t")},
	},
	{
		name: "a projection's replica waits", database: "d",
		last: rules(projection("a", "d")), file: rules(projection("b", "d")), tables: []move.Table{projectedBy("a")},
		added: rules(only(projection("a", "d"), "s.p")),
		notes: []string{"s.p waits to go from a to b", "s.p is expected from b"},
	},
	{
		name: "a projection follows the move of its table", database: "d",
		last: rules(projection("a", "d")), file: rules(projection("a", "d")), tables: []move.Table{projectedBy("a")}, history: movedToB,
		added: rules(only(projection("b", "d"), "s.p")),
		notes: []string{"s.p is to follow b", "s.p is expected from b"},
	},
	{
		name: "overlapping wildcards are no move", database: "a",
		last: rules(rule("s.*", "a", "b"), rule("s.*", "b", "a")), file: rules(rule("s.*", "a", "b"), rule("s.*", "b", "a")),
		tables: []move.Table{writtenAt("a", "s.t"), fedBy("b", "s.u")},
	},
	{
		name: "the end of an overlap is no move", database: "a",
		last: rules(rule("s.*", "a", "b"), rule("s.*", "b", "a")), file: rules(rule("s.* !s.t", "a", "b"), rule("s.*", "b", "a")),
		tables:  []move.Table{writtenAt("a", "s.t")},
		private: []string{"s.t"},
	},
	{
		name: "a table that had a rule of its own is not lost to a wildcard's excludes", database: "a",
		last: rules(rule("s.* !s.u", "a", "b"), rule("s.u", "a", "b")), file: rules(rule("s.*", "b", "a")),
		tables: []move.Table{writtenAt("a", "s.t"), writtenAt("a", "s.u")},
		added:  rules(only(rule("s.*", "a", "b"), "s.u"), only(rule("s.* !s.u", "a", "b"), "s.*")),
		notes:  []string{"s.t waits to go from a to b", "s.u waits to go from a to b", "s.t is expected from b", "s.u is expected from b"},
	},
	{
		name: "tables that come under one rule keep their own replicas while they wait", database: "a",
		last: rules(atA[0], rule("s.u", "a", "b")), file: rules(rule("s.t s.u", "b", "a", "c")),
		tables: []move.Table{writtenAt("a", "s.t"), writtenAt("a", "s.u")},
		added:  rules(only(rule("s.t s.u", "a", "b"), "s.u"), only(rule("s.t s.u", "a", "b", "c"), "s.t")),
		notes:  []string{"s.t waits to go from a to b", "s.u waits to go from a to b", "s.t is expected from b", "s.u is expected from b"},
	},
}

// facts gives each table its index as its OID.
func (c arrangeCase) facts() move.Facts {
	tables := slices.Clone(c.tables)
	for i := range tables {
		tables[i].OID = uint32(i)
	}
	return move.Facts{Database: c.database, File: c.file, Last: c.last, Tables: tables, HandedOver: c.handedOver, History: c.history}
}

func notesOf(f move.Facts, arranged move.Arrangement) (notes []string) {
	for _, w := range arranged.Waiting {
		notes = append(notes, fmt.Sprintf("%s waits to go from %s to %s", w.Table.Name(), w.From, w.To))
	}
	for _, p := range arranged.Pending {
		notes = append(notes, fmt.Sprintf("%s is to follow %s", p.Table.Name(), p.Moves[len(p.Moves)-1].To))
	}
	for _, t := range arranged.Promotable {
		notes = append(notes, t.Name()+" is promotable")
	}
	for _, origin := range slices.Sorted(maps.Keys(arranged.Expected)) {
		for _, oid := range arranged.Expected[origin] {
			notes = append(notes, fmt.Sprintf("%s is expected from %s", f.Tables[oid].Name(), origin))
		}
	}
	return notes
}

func requireMap(t *testing.T, got, want placement.Map) {
	t.Helper()
	if !got.Equal(want) {
		t.Errorf("the map is\n%+v, want\n%+v", got, want)
	}
}

func TestArrange(t *testing.T) {
	for _, c := range arrangeCases {
		t.Run(c.name, func(t *testing.T) {
			f := c.facts()
			got := move.Arrange(f)
			want := slices.Concat(c.file, c.added)
			for _, i := range c.idle {
				want[i].Idle = true
			}
			requireMap(t, got.Map, want)
			requireMap(t, got.Map.FromFile(), c.file)
			if notes := notesOf(f, got); !slices.Equal(notes, c.notes) {
				t.Errorf("the arrangement says %q, want %q", notes, c.notes)
			}
			for _, name := range c.private {
				if role := got.Map.Role(c.database, placement.Named(name)); role.Primary || len(role.Replicas) > 0 {
					t.Errorf("%s is shared: %+v", name, role)
				}
			}
		})
	}
}

func TestArrangingAgainChangesNothing(t *testing.T) {
	for _, c := range arrangeCases {
		t.Run(c.name, func(t *testing.T) {
			f := c.facts()
			f.Last = move.Arrange(f).Map
			again := move.Arrange(f)
			requireMap(t, again.Map, f.Last)
			if notes := notesOf(f, again); !slices.Equal(notes, c.notes) {
				t.Errorf("the arrangement says %q, want %q", notes, c.notes)
			}
		})
	}
}

func TestArrangeUnseen(t *testing.T) {
	for _, c := range []struct {
		name, database    string
		last, file, added placement.Map
	}{
		{"nothing moves", "a", atA, atA, nil},
		{"the old primary's queue serves its replicas", "a", atA, atB, rules(idle(only(atA[0], "s.t")))},
		{"it serves no new replica", "a", atA, rules(rule("s.t", "b", "a", "c", "d")), rules(idle(only(atA[0], "s.t")))},
		{"it is left out of the new rule", "a", atA, rules(rule("s.t", "b", "c")), rules(idle(only(atA[0], "s.t")))},
		{"it was already waiting", "a", rules(atB[0], only(atA[0], "s.t")), atB, rules(idle(only(atA[0], "s.t")))},
		{"the new primary has no queue to keep", "b", atA, atB, nil},
		{"nor has a third replica", "c", atA, atB, nil},
		{"the table leaves the map", "a", atA, rules(rule("s.u", "b", "a")), nil},
		{
			"a wildcard keeps its excludes", "a", rules(rule("s.* !s.secret", "a", "b")), rules(rule("s.*", "b", "a")),
			rules(idle(only(rule("s.* !s.secret", "a", "b"), "s.*"))),
		},
		{
			"a wildcard that is new is narrowed", "a", rules(rule("s.t", "a", "b")), rules(rule("s.*", "b", "a")),
			rules(idle(only(rule("s.*", "a", "b"), "s.t"))),
		},
		{
			"an exact rule takes one table out of a wildcard", "a", rules(rule("s.*", "a", "b", "c")), rules(rule("s.*", "a", "b", "c"), atB[0]),
			rules(idle(only(atA[0], "s.t"))),
		},
		{"the end of an overlap is no move", "a", rules(rule("s.*", "a", "b"), rule("s.*", "b", "a")), rules(rule("s.*", "b", "a")), nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := move.ArrangeUnseen(c.database, c.file, c.last)
			requireMap(t, got, slices.Concat(c.file, c.added))
			requireMap(t, move.ArrangeUnseen(c.database, c.file, got), got)
		})
	}
}

func TestSuccessor(t *testing.T) {
	overlap := rules(rule("s.*", "a", "b"), rule("s.*", "b", "a"))
	for _, c := range []struct {
		name       string
		last, file placement.Map
		path, want string
	}{
		{"the primary stays", atA, atA, "s.t", ""},
		{"a replica is named", atA, atB, "s.t", "b"},
		{"the table was already waiting", rules(atB[0], only(atA[0], "s.t")), atB, "s.t", "b"},
		{"another replica is named instead", rules(atB[0], only(atA[0], "s.t")), rules(rule("s.t", "c", "a", "b")), "s.t", "c"},
		{"the old primary is left out", atA, rules(rule("s.t", "b", "c")), "s.t", "b"},
		{"a database that was no replica is named", atA, rules(rule("s.t", "d", "a", "b")), "s.t", ""},
		{"the table leaves the map", atA, nil, "s.t", ""},
		{"an exact rule overrides a wildcard", rules(rule("s.*", "a", "b")), rules(rule("s.*", "a", "b"), rule("s.t", "b", "a")), "s.t", "b"},
		{"an exact rule holds against a wildcard", atA, rules(rule("s.*", "b", "a"), atA[0]), "s.t", ""},
		{"a partition goes with its table", atA, atB, "s.t1 s.t", "b"},
		{"a partition's own rule holds", atA, rules(atB[0], rule("s.t1", "a", "b")), "s.t1 s.t", ""},
		{"wildcards begin to overlap", overlap[:1], overlap, "s.t", ""},
		{"wildcards cease to overlap", overlap, overlap[1:], "s.t", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := move.Facts{Database: "a", File: c.file, Last: c.last}
			if got := f.Successor(placement.Table{Path: strings.Fields(c.path)}); got != c.want {
				t.Errorf("the successor is %q, want %q", got, c.want)
			}
		})
	}
}
