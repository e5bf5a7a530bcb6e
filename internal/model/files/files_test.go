package files

import (
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/placement"
)

// after returns a running node whose secret file has had some versions, each with a letter for each line.
func after(name string, versions ...string) Node {
	n := Node{Name: name, IsAlive: true}
	for _, version := range versions {
		n.Keys = n.Keys.Then(strings.Split(version, ""))
	}
	return n
}

func away(n Node) Node {
	n.IsAlive = false
	return n
}

func requireNotes(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("got %q, want notes with %q", got, want)
	}
}

func TestEveryNodeTellsTheSameOfAChange(t *testing.T) {
	for name, c := range map[string]struct {
		nodes []Node
		want  []string
	}{
		"none":     {[]Node{after("a", "o"), after("b", "o")}, nil},
		"adding":   {[]Node{after("a", "o", "on"), after("b", "o")}, []string{"missing at b;", "in use at a, b; leave"}},
		"added":    {[]Node{after("a", "o", "on"), after("b", "o", "on")}, []string{"in use at a, b; make"}},
		"swapping": {[]Node{after("a", "o", "on", "no"), after("b", "o", "on")}, []string{"in use at b; make"}},
		"removing": {[]Node{after("a", "o", "on", "no", "n"), after("b", "o", "on", "no")}, []string{"accepted at b;"}},
		"complete": {[]Node{after("a", "o", "on", "no", "n"), after("b", "n")}, nil},
		"again":    {[]Node{after("a", "o", "on", "n"), after("b", "o", "on", "n", "nx")}, []string{"missing at a;", "in use at a, b;"}},
		"joined":   {[]Node{after("a", "on"), after("b", "o", "no")}, []string{"in use at a; make"}},
		"put back": {[]Node{after("a", "o", "on", "no", "n", "no"), after("b", "n")}, []string{"accepted at a;"}},
		"mended":   {[]Node{after("a", "o", "n", "no"), after("b", "o", "no"), after("c", "o", "no")}, []string{"accepted at a, b, c;"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, self := range c.nodes {
				requireNotes(t, ChangeOf(self, c.nodes).Notes(nil), c.want...)
			}
		})
	}
}

func TestNodesThatAreAwayDuringAChange(t *testing.T) {
	a, b := after("a", "x"), after("b", "x")
	stale := away(after("c", "o", "on"))
	requireNotes(t, ChangeOf(a, []Node{a, b, stale}).Notes(nil), "missing at c (when last seen); copy the secret file")
	last, again := away(after("a", "o", "on", "no")), after("b", "o", "on", "no", "n", "nx")
	requireNotes(t, ChangeOf(again, []Node{last, again}).Notes(nil), "missing at a (when last seen); add", "in use at a (when last seen), b;")
	behind, ahead := after("d", "o"), away(after("e", "o", "no"))
	requireNotes(t, ChangeOf(behind, []Node{behind, after("f", "o"), ahead}).Notes(nil), "missing at d, f; copy the secret file")
}

func TestAChangeWaitsForGuestsAndEarlierReleases(t *testing.T) {
	a, earlier := after("a", "o", "on"), after("b")
	guests := []Guest{{"dmz", []string{"o"}}, {"dmz", nil}, {"shop", []string{"o", "n"}}}
	requireNotes(t, ChangeOf(a, []Node{a, earlier}).Notes(guests), "release at b ", "guest_of at dmz; add n ", "in use at a; leave")
	a = after("a", "o")
	requireNotes(t, ChangeOf(a, []Node{a, earlier}).Notes(guests), "guest_of at shop has a key that no member uses; leave only o ")
}

func TestSkippingARoundDropsAnUnusedSecret(t *testing.T) {
	added, used := after("a", "o", "on").Keys, after("a", "o", "on", "no").Keys
	if !added.DropsUnused(after("a", "o").Keys) || added.DropsUnused(used) || used.DropsUnused(after("a", "n").Keys) {
		t.Error("want only the first of these")
	}
}

func TestCutOffNeedsBothEndsToAccept(t *testing.T) {
	self := after("a", "no")
	nodes := []Node{after("a", "o"), after("b", "on"), after("c", "o"), after("d", "xn"), away(after("e", "o"))}
	if got := CutOff(self, nodes); !slices.Equal(got, []string{"c", "d"}) {
		t.Errorf("got %q", got)
	}
}

func TestRulesHaveOneSumInAnyOrder(t *testing.T) {
	sum := func(m ...placement.Rule) string {
		tables, projections := SumRules(m)
		return tables + projections
	}
	pay := placement.Rule{Match: []string{"pay.a", "pay.b"}, Primary: "hr", Replicas: []string{"x", "y"}}
	reordered := placement.Rule{Match: []string{"pay.b", "pay.a"}, Primary: "hr", Replicas: []string{"y", "x"}}
	staff := func(where string) placement.Rule {
		return placement.Rule{Match: []string{"s.t"}, Primary: "hr", Projection: &placement.Projection{From: "s.t", Where: where}}
	}
	if sum(pay, staff("a")) != sum(staff("a"), reordered) {
		t.Error("the order counts")
	}
	excluding := placement.Rule{Match: pay.Match[:1], Exclude: pay.Match[1:], Primary: "hr", Replicas: pay.Replicas}
	if sum(pay) == sum(excluding) || sum(staff("a")) == sum(staff("b")) {
		t.Error("two maps have one sum")
	}
}

func TestMapNotesGroupTheNodesByTheirMaps(t *testing.T) {
	own, edited, third := Sums{Tables: "1"}, Sums{Tables: "2", Voters: "2"}, Sums{Tables: "1", Locks: "3"}
	nodes := []Node{{"a", true, own, Keys{}}, {"b", true, edited, Keys{}}, {"c", true, third, Keys{}}, {"d", false, edited, Keys{}}, {Name: "earlier"}}
	requireNotes(t, MapNotes(nodes[0], nodes), "than a's is in force at b, d (when last seen), with other [[tables]] and voters;", "at c, with other [[locks]];")
}
