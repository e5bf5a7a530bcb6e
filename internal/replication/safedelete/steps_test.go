package safedelete

import (
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// In any graph of rows, each goes once, and no earlier than those that reference it.
func TestOrderPutsChildrenFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		databases := rapid.IntRange(1, 3).Draw(t, "databases")
		rowSets := []*rowSet{{link: &link{}, outcome: deleted, root: true}}
		groups := []*keyGroup{{rowSet: rowSets[0]}}
		rowSets[0].groups = groups
		for i := range databases {
			rowSets = append(rowSets, &rowSet{link: &link{child: target{Database: strconv.Itoa(i)}}, outcome: deleted})
		}
		for i := range rapid.IntRange(1, 12).Draw(t, "rows") {
			b := &keyGroup{rowSet: rapid.SampledFrom(rowSets[1:]).Draw(t, "batch"), key: []string{strconv.Itoa(i)}}
			parentSet := groups[rapid.IntRange(0, i).Draw(t, "above")]
			parentSet.children = append(parentSet.children, b)
			groups = append(groups, b)
		}
		groups = groups[1:]
		pick := rapid.IntRange(0, len(groups)-1)
		for range rapid.IntRange(0, 6).Draw(t, "more references") {
			parentSet := groups[pick.Draw(t, "from")]
			parentSet.children = append(parentSet.children, groups[pick.Draw(t, "to")])
		}

		steps, err := sortSteps(rowSets)
		if want := circleSpansDatabases(groups); (err != nil) != want {
			t.Fatalf("got %v; a circle spans databases: %v", err, want)
		} else if want {
			return
		}
		place := map[string]int{}
		for i, s := range steps {
			for _, p := range s {
				for _, key := range p.keys {
					if place[key[0]] != 0 || p.link.child != s[0].link.child {
						t.Fatalf("row %s goes twice, or in another database's step", key)
					}
					place[key[0]] = i + 1
				}
			}
		}
		for _, b := range groups {
			if place[b.key[0]] == 0 {
				t.Fatalf("row %s never goes", b.key)
			}
			for _, below := range b.children {
				if place[below.key[0]] > place[b.key[0]] {
					t.Fatalf("row %s goes before its child %s", b.key, below.key)
				}
			}
		}
	})
}

func circleSpansDatabases(groups []*keyGroup) bool {
	for _, a := range groups {
		for _, b := range a.children {
			if a.link != b.link && reaches(b, a, map[*keyGroup]bool{}) {
				return true
			}
		}
	}
	return false
}

func reaches(from, to *keyGroup, seen map[*keyGroup]bool) bool {
	seen[from] = true
	for _, next := range from.children {
		if !seen[next] {
			reaches(next, to, seen)
		}
	}
	return seen[to]
}

// Each library cascades into its own table, and one or both also hold the other's.
func TestActionsThatWaitForEachOtherBlock(t *testing.T) {
	cascading := func(child string, declaredIn ...string) *rowSet {
		b := &rowSet{link: &link{parent: target{Database: "hr"}, child: target{Database: child}, declaredIn: declaredIn}, outcome: deleted}
		b.groups = []*keyGroup{{rowSet: b, rows: 1}}
		return b
	}
	for name, c := range map[string]struct {
		rowSets []*rowSet
		want    outcome
	}{
		"one waits":         {[]*rowSet{cascading("north", "north", "south"), cascading("south", "south")}, deleted},
		"both wait":         {[]*rowSet{cascading("north", "north", "south"), cascading("south", "south", "north")}, blocks},
		"the primary waits": {[]*rowSet{cascading("north", "north", "hr")}, blocks},
	} {
		blockDeadlocks(c.rowSets)
		for _, b := range c.rowSets {
			if b.outcome != c.want {
				t.Errorf("%s: the rows in %s are %q", name, b.link.child.Database, b.outcome.effect())
			}
		}
	}
}
