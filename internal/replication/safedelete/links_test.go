package safedelete

import (
	"slices"
	"testing"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
)

// staff is a projection of person that renames team, and computes code.
var staff = source{
	projectionID: projectionID{"web", "public.staff"},
	From:         "public.person",
	Columns:      map[string]provenance{"unit": {Column: "team"}, "code": {Rule: 1, Output: "code"}},
}

// linkFrom is a key from one column of person, or of a projection of it, as a database declares it.
func linkFrom(in source, name, database string, action constraint.Action) *link {
	key := &foreignKey{Name: database + "_fkey", Columns: []column{{Name: name}}, OnDelete: action}
	l := &link{child: target{Database: "hr", Table: "public.person"}, childIn: in.projectionID, childFrom: in.provenances([]string{name}), constraint: key.Name}
	l.declare(database, key)
	return l
}

func TestAKeyOnAProjectionFollowsThePrimarysOnTheSameColumns(t *testing.T) {
	atPrimary := linkFrom(source{}, "team", "hr", constraint.SetNull)
	renamed := linkFrom(staff, "unit", "web", constraint.Cascade)
	computed := linkFrom(staff, "code", "web", "")
	links := []*link{renamed, computed, atPrimary}
	addEchoes(links)
	if links[0] != atPrimary || len(renamed.echoes) != 1 || len(computed.echoes) != 0 {
		t.Fatalf("the primary's key must lead the renamed one alone: %+v", links)
	}

	w := &walker{seen: map[keyGroupID]*keyGroup{}}
	parents := &rowSet{}
	lost := []lostKey{{from: &keyGroup{}, key: []string{"1"}}, {from: &keyGroup{}, key: []string{"2"}}}
	w.queue(parents, atPrimary, lost[:1])
	w.queue(parents, renamed, lost)
	for _, b := range w.rowSets {
		b.outcome = b.decide(false)
		b.groups[0].rows = 1
	}
	found := listReferences(w.rowSets)
	if len(found) != 2 || found[0].Rows != 1 || found[0].Effect != control.SetNull || !slices.Equal(found[0].DeclaredIn, []string{"hr", "web"}) {
		t.Fatalf("the rows that the primary's action reaches must be listed once: %+v", found)
	}
	if found[1].Effect != control.Blocks {
		t.Errorf("the rows that it does not reach must block: %+v", found[1])
	}
	if sets := w.rowSets[1].asPart().edit().Sets; !slices.Equal(sets, []string{"team"}) {
		t.Errorf("the action sets %q in the table", sets)
	}
}

func TestAKeyWithLocalColumnsKeepsOnlyActionsThatSetThem(t *testing.T) {
	both := []column{{Name: "sent"}, {Name: "own"}}
	for _, c := range []struct {
		name string
		key  foreignKey
		want outcome
	}{
		{"cascade", foreignKey{Columns: both[1:], OnDelete: constraint.Cascade}, blocks},
		{"set default", foreignKey{Columns: both[1:], OnDelete: constraint.SetDefault}, defaulted},
		{"set both", foreignKey{Columns: both, OnDelete: constraint.SetNull}, blocks},
		{"set the local one", foreignKey{Columns: both, OnDelete: constraint.SetNull, Sets: []string{"own"}}, nulled},
	} {
		c.key.makeLocal("web", []string{"own"})
		l := &link{child: c.key.Homes[0], childFrom: source{}.provenances(names(c.key.Columns))}
		l.declare("web", &c.key)
		rows := &rowSet{link: l}
		if got := rows.decide(false); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got.effect(), c.want.effect())
		}
		if sets := l.reset(rows.decide(true)).Sets; !slices.Equal(sets, []string{"own"}) {
			t.Errorf("%s: --cascade sets %q", c.name, sets)
		}
	}
}

// The first release ignores fields that it does not know, and would answer for the whole table.
func TestRequestsThatUseProjectionsAreToldApart(t *testing.T) {
	through := selection{Through: staff.projectionID}
	for _, r := range []request{
		staff.projectionID, declareRequest{Projected: true}, declareRequest{target: target{Local: true}},
		findRequest{selection: through}, findRequest{WantedIn: staff.projectionID}, findRequest{Except: []selection{through}},
		changeRequest{Edits: []edit{{}, {selection: through}}}, saveRequest{Edit: edit{selection: through}}, saveRequest{Except: []selection{through}},
	} {
		if !r.usesProjections() {
			t.Errorf("%+v would be sent to a node that misreads it", r)
		}
	}
	for _, r := range []request{tableName("public.person"), declareRequest{FollowsProjections: true}, findRequest{}, changeRequest{Edits: []edit{{}}}, saveRequest{}} {
		if r.usesProjections() {
			t.Errorf("%+v would be refused by the first release", r)
		}
	}
}

func TestTheCommandForAProjectionsTable(t *testing.T) {
	request := control.DeleteRequest{Cascade: true, Key: []control.Term{{Column: "unit", Value: "o'hara x"}}}
	if got, want := commandAt("hr", staff, request), `satchel delete --cascade --database hr public.person 'team=o'"'"'hara x'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
