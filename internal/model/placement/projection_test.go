package placement

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func project(from, as, primary string, replicas ...string) Rule {
	return Rule{Match: []string{as}, Primary: primary, Replicas: replicas, Projection: &Projection{From: from}}
}

func defined(r Rule, where string, columns ...string) Rule {
	r.Projection = &Projection{From: r.Projection.From, Where: where, Columns: columns}
	return r
}

func TestRolesBesideProjections(t *testing.T) {
	m := Map{
		project("s.person", "d.staff", "hr", "web"),
		project("s.grade", "s.grade", "hr", "web"),
		project("t.alone", "t.alone", "hr", "web"),
		rule("s.*", "hr", "lib", "web"),
		rule("t.alone_lib", "lib", "hr"),
	}
	for _, c := range []struct {
		name, database string
		table          Table
		want           Role
	}{
		{"a source needs no other rule", "hr", Named("t.alone"), Role{Primary: true}},
		{"a source keeps its whole replicas", "hr", Named("s.person"), Role{Primary: true, Replicas: []string{"lib", "web"}}},
		{"a source's partition", "hr", Table{Path: []string{"t.alone_1", "t.alone"}}, Role{Primary: true}},
		{"another's partition stays a replica", "hr", Table{Path: []string{"t.alone_lib", "t.alone"}}, Role{Origins: []string{"lib"}, Exact: true}},
		{"the new name means nothing at the origin", "hr", Named("d.staff"), Role{}},
		{"the new name at a replica", "web", Named("d.staff"), Role{Origins: []string{"hr"}, Exact: true}},
		{"a third database", "lib", Named("d.staff"), Role{}},
	} {
		if got := m.Role(c.database, c.table); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
	for _, c := range []struct {
		name, replica string
		table         Table
		want          bool
	}{
		{"a projection", "web", Projected("d.staff"), true},
		{"a projection to another database", "lib", Projected("s.grade"), false},
		{"a table that has a projection's name", "web", Named("d.staff"), false},
		{"a wildcard, where a projection has the name", "web", Named("s.grade"), false},
		{"a partition, where a projection has its parent's name", "web", Table{Path: []string{"s.grade_1", "s.grade"}}, false},
		{"a wildcard, where the projection has another name", "web", Named("s.person"), true},
		{"a wildcard to another database", "lib", Named("s.grade"), true},
	} {
		if got := m.Flows("hr", c.replica, c.table); got != c.want {
			t.Errorf("%s: Flows is %v", c.name, got)
		}
	}
}

func TestProjectionConflicts(t *testing.T) {
	staff := project("s.t", "d.staff", "a", "b")
	for _, c := range []struct {
		name  string
		other Rule
		want  string
	}{
		{"two of one name", project("s.u", "d.staff", "a", "b"), "in b is fed twice"},
		{"two origins", project("s.t", "d.staff", "c", "b"), "in b is fed twice"},
		{"a whole table of that name", rule("d.staff", "c", "b"), "in b is fed twice"},
		{"the replica writes that name", rule("d.staff", "b", "c"), "both a primary and a replica in b"},
		{"of a replica", rule("s.t", "c", "a"), "cannot be projected there"},
		{"of a projection", project("d.staff", "d.more", "b", "c"), "cannot be projected there"},
		{"one name at two replicas", project("s.u", "d.staff", "a", "c"), ""},
		{"beside the whole table", rule("s.t", "a", "b"), ""},
		{"under a wildcard", rule("d.*", "c", "b"), ""},
		{"excluded again", rule("d.staff d.u !d.staff", "c", "b"), ""},
	} {
		for _, m := range []Map{{staff, rule("x.y", "a", "b"), c.other}, {c.other, rule("x.y", "a", "b"), staff}} {
			got := m.Conflicts()
			ok := len(got) == 0
			if c.want != "" {
				ok = len(got) == 1 && got[0].Earlier == 0 && got[0].Later == 2 && strings.Contains(got[0].Problem, c.want)
			}
			if !ok {
				t.Errorf("%s: got %+v, want %q", c.name, got, c.want)
			}
		}
	}
}

func TestProjectionDisagreements(t *testing.T) {
	staff := project("s.t", "d.staff", "hr", "web")
	north := Site{"north", []string{"hr"}, Map{defined(staff, "is_public", "id")}}
	for _, c := range []struct {
		name  string
		south Map
		want  []string
	}{
		{"without columns and where", Map{staff}, nil},
		{"missing", nil, []string{"north sends the projection d.staff from hr to web, but the file at south does not; make their [[projections]]"}},
		{"two more", Map{staff, project("s.t", "d.b", "hr", "web"), project("s.t", "d.a", "hr", "web")}, []string{"south sends the projections d.a, d.b from"}},
		{"taken whole", Map{rule("d.staff", "hr", "web")}, []string{"north sends the projection d.staff", "south sends d.staff from"}},
	} {
		got := Disagreements(north, Site{"south", []string{"web"}, c.south})
		if !slices.EqualFunc(got, c.want, strings.Contains) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestIgnoredDefinitions(t *testing.T) {
	staff := project("s.t", "d.staff", "hr", "web")
	origin := Map{defined(staff, "is_public", "id", "name")}
	withLocal := defined(staff, "is_public", "id", "name")
	withLocal.Projection.LocalColumns = []string{"visits"}
	for _, c := range []struct {
		name      string
		atReplica Rule
		isIgnored bool
	}{
		{"the same", origin[0], false},
		{"neither columns nor where", staff, false},
		{"other local columns", withLocal, false},
		{"another name", project("s.u", "d.other", "hr", "web"), false},
		{"another table", project("s.u", "d.staff", "hr", "web"), true},
		{"other columns", defined(staff, "is_public", "id"), true},
		{"another filter", defined(staff, "true", "id", "name"), true},
		{"no filter", defined(staff, "", "id", "name"), true},
	} {
		got := origin.IgnoredDefinitions("hr", "web", Map{c.atReplica}.Between("hr", "web"))
		if slices.Equal(got, []string{"d.staff"}) != c.isIgnored {
			t.Errorf("%s: got %q", c.name, got)
		}
	}
	north := Site{"north", []string{"hr"}, origin}
	got := DefinedOtherwise(north, Site{"south", []string{"web"}, Map{staff}}, "hr", "web", []string{"d.staff", "d.gone"})
	if len(got) != 1 || !strings.Contains(got[0], "south has another from, columns or where for the projection d.staff from hr to web than the file at north") {
		t.Errorf("got %q", got)
	}
	if got := DefinedOtherwise(north, Site{Node: "south"}, "hr", "web", []string{"d.staff"}); got != nil {
		t.Errorf("a file without the projection gives %q", got)
	}
}

func TestEncodedMapsHaveNoSQL(t *testing.T) {
	m := Map{defined(project("s.t", "d.staff", "hr", "web"), "salary > 0", "salary / 1000 AS band")}
	for _, sent := range []Map{m, m.Between("hr", "web")} {
		if text, err := json.Marshal(sent); err != nil || strings.Contains(string(text), "salary") {
			t.Errorf("got %s, %v", text, err)
		}
	}
	if edited := (Map{defined(m[0], "salary > 1", "salary / 1000 AS band")}); m.Equal(edited) || m.Between("hr", "web").Equal(edited.Between("hr", "web")) {
		t.Error("an edit of where goes unnoticed")
	}
}

func TestBetweenKeepsOnlyTheNameOfAnotherOriginsProjection(t *testing.T) {
	part := Map{rule("a.t", "hr", "web"), project("a.secret", "a.parent", "lib", "web")}.Between("hr", "web")
	if part.Flows("hr", "web", Table{Path: []string{"a.t", "a.parent"}}) {
		t.Error("a partition flows into a table that a projection fills")
	}
	if text, err := json.Marshal(part); err != nil || strings.Contains(string(text), "secret") {
		t.Errorf("got %s, %v", text, err)
	}
}

// mapsWithProjections draws maps that a file may have.
func mapsWithProjections() *rapid.Generator[Map] {
	names := rapid.SampledFrom([]string{"a.t", "a.parent", "b.t"})
	rules := rapid.Custom(func(t *rapid.T) Rule {
		order := rapid.Permutation([]string{"hr", "web", "lib"}).Draw(t, "databases")
		replicas := order[1:rapid.IntRange(1, 3).Draw(t, "replicas")]
		if rapid.Bool().Draw(t, "projection") {
			return project(names.Draw(t, "from"), names.Draw(t, "as"), order[0], replicas...)
		}
		return rule(rapid.SampledFrom([]string{"a.t", "a.parent", "b.t", "a.*", "*.t", "a.* !a.t"}).Draw(t, "patterns"), order[0], replicas...)
	})
	return rapid.Custom(func(t *rapid.T) (m Map) {
		for _, r := range rapid.SliceOfN(rules, 1, 6).Draw(t, "rules") {
			if longer := append(slices.Clone(m), r); longer.Conflicts() == nil {
				m = longer
			}
		}
		return m
	})
}

func TestProjectionsFlowAlikeUnderBetweenAndInAnyOrder(t *testing.T) {
	tables := []Table{Named("a.t"), Named("a.u"), Named("b.t"), {Path: []string{"a.t", "a.parent"}}, Projected("a.t"), Projected("b.t")}
	rapid.Check(t, func(t *rapid.T) {
		m := mapsWithProjections().Draw(t, "map")
		shuffled := rapid.Permutation(m).Draw(t, "shuffled")
		if got := Disagreements(Site{"north", []string{"hr"}, m}, Site{"south", []string{"web"}, shuffled}); got != nil || shuffled.Conflicts() != nil {
			t.Fatalf("order matters: %q, %v", got, shuffled.Conflicts())
		}
		part := shuffled.Between("hr", "web")
		if got := m.IgnoredDefinitions("hr", "web", part); got != nil {
			t.Fatalf("equal files differ in %q", got)
		}
		for _, table := range tables {
			if m.Flows("hr", "web", table) != part.Flows("hr", "web", table) {
				t.Fatalf("%v fares otherwise under %v", table, part)
			}
		}
		for _, r := range m.Projections("hr", "web") {
			if !m.Flows("hr", "web", Projected(r.Target())) || m.Flows("hr", "web", Named(r.Target())) || m.Flows("lib", "web", Projected(r.Target())) {
				t.Fatalf("%s is not fed by its projection alone", r.Target())
			}
		}
	})
}
