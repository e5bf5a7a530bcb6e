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
		batches := []*batch{{link: &link{}, fate: deleted, root: true}}
		bundles := []*bundle{{batch: batches[0]}}
		batches[0].bundles = bundles
		for i := range databases {
			batches = append(batches, &batch{link: &link{child: target{Database: strconv.Itoa(i)}}, fate: deleted})
		}
		for i := range rapid.IntRange(1, 12).Draw(t, "rows") {
			b := &bundle{batch: rapid.SampledFrom(batches[1:]).Draw(t, "batch"), key: []string{strconv.Itoa(i)}}
			above := bundles[rapid.IntRange(0, i).Draw(t, "above")]
			above.below, bundles = append(above.below, b), append(bundles, b)
		}
		bundles = bundles[1:]
		pick := rapid.IntRange(0, len(bundles)-1)
		for range rapid.IntRange(0, 6).Draw(t, "more references") {
			above := bundles[pick.Draw(t, "from")]
			above.below = append(above.below, bundles[pick.Draw(t, "to")])
		}

		steps, err := order(batches)
		if want := circleSpansDatabases(bundles); (err != nil) != want {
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
		for _, b := range bundles {
			if place[b.key[0]] == 0 {
				t.Fatalf("row %s never goes", b.key)
			}
			for _, below := range b.below {
				if place[below.key[0]] > place[b.key[0]] {
					t.Fatalf("row %s goes before its child %s", b.key, below.key)
				}
			}
		}
	})
}

func circleSpansDatabases(bundles []*bundle) bool {
	for _, a := range bundles {
		for _, b := range a.below {
			if a.link != b.link && reaches(b, a, map[*bundle]bool{}) {
				return true
			}
		}
	}
	return false
}

func reaches(from, to *bundle, seen map[*bundle]bool) bool {
	seen[from] = true
	for _, next := range from.below {
		if !seen[next] {
			reaches(next, to, seen)
		}
	}
	return seen[to]
}

// Each library cascades into its own table, and one or both also hold the other's.
func TestActionsThatWaitForEachOtherBlock(t *testing.T) {
	cascading := func(child string, declaredIn ...string) *batch {
		b := &batch{link: &link{parent: target{Database: "hr"}, child: target{Database: child}, declaredIn: declaredIn}, fate: deleted}
		b.bundles = []*bundle{{batch: b, rows: 1}}
		return b
	}
	for name, c := range map[string]struct {
		batches []*batch
		want    fate
	}{
		"one waits":         {[]*batch{cascading("north", "north", "south"), cascading("south", "south")}, deleted},
		"both wait":         {[]*batch{cascading("north", "north", "south"), cascading("south", "south", "north")}, blocks},
		"the primary waits": {[]*batch{cascading("north", "north", "hr")}, blocks},
	} {
		blockStandoffs(c.batches)
		for _, b := range c.batches {
			if b.fate != c.want {
				t.Errorf("%s: the rows in %s are %q", name, b.link.child.Database, b.fate.effect())
			}
		}
	}
}
