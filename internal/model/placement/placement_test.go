package placement

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// rule takes patterns separated by spaces; those that start with ! are excluded.
func rule(patterns, primary string, replicas ...string) Rule {
	r := Rule{Primary: primary, Replicas: replicas}
	for _, pattern := range strings.Fields(patterns) {
		if excluded, ok := strings.CutPrefix(pattern, "!"); ok {
			r.Exclude = append(r.Exclude, excluded)
		} else {
			r.Match = append(r.Match, pattern)
		}
	}
	return r
}

func TestMatchesAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab.*?]{0,6}`).Draw(t, "pattern")
		name := rapid.StringMatching(`[ab.?\n]{0,7}`).Draw(t, "name")
		want := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString(name)
		if got := Matches(pattern, name); got != want {
			t.Fatalf("Matches(%q, %q) = %v", pattern, name, got)
		}
	})
}

func TestRole(t *testing.T) {
	m := Map{
		rule("s.* !s.tmp_*", "hr", "lib", "fin"),
		rule("s.budget s.history", "fin", "hr"),
		rule("p.grade", "hr", "lib"),
		rule("p.grade_lib", "lib", "hr"),
	}
	for _, c := range []struct {
		name, database string
		table          Table
		want           Role
	}{
		{"wildcard at its primary", "hr", Named("s.a"), Role{Primary: true, Replicas: []string{"fin", "lib"}}},
		{"wildcard at a replica", "lib", Named("s.a"), Role{Origins: []string{"hr"}}},
		{"excluded", "hr", Named("s.tmp_1"), Role{}},
		{"database in no rule", "other", Named("s.a"), Role{}},
		{"case matters", "hr", Named("S.a"), Role{}},
		{"exact beats wildcard", "hr", Named("s.budget"), Role{Origins: []string{"fin"}, Exact: true}},
		{"wildcards pass over tables with SkipWildcards", "hr", Table{Path: []string{"s.a"}, SkipWildcards: true}, Role{}},
		{"exact names take tables with SkipWildcards", "hr", Table{Path: []string{"s.history"}, SkipWildcards: true}, Role{Origins: []string{"fin"}, Exact: true}},
		{"a parent covers its partition", "lib", Table{Path: []string{"p.grade_1", "p.grade"}}, Role{Origins: []string{"hr"}, Exact: true}},
		{"a partition beats its parent", "lib", Table{Path: []string{"p.grade_lib", "p.grade"}}, Role{Primary: true, Replicas: []string{"hr"}, Exact: true}},
	} {
		if got := m.Role(c.database, c.table); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
	if m.Flows("hr", "lib", Named("s.budget")) || !m.Flows("hr", "lib", Named("s.a")) {
		t.Error("a wildcard must pass on its primary's own tables, and no replica of another's")
	}
}

func TestStreamsOfAMap(t *testing.T) {
	m := Map{rule("s.a", "hr", "lib", "fin"), rule("s.b", "hr", "lib"), rule("s.c", "fin", "lib"), rule("s.d", "solo")}
	if got := m.Origins("lib"); !slices.Equal(got, []string{"fin", "hr"}) {
		t.Errorf("origins: %v", got)
	}
	if got := m.Replicas("hr"); !slices.Equal(got, []string{"fin", "lib"}) {
		t.Errorf("replicas: %v", got)
	}
	if !m.IsOrigin("solo") || m.IsOrigin("lib") {
		t.Error("IsOrigin must follow the primaries")
	}
	if got := m.For("fin"); !reflect.DeepEqual(got, Map{m[0], m[2]}) {
		t.Errorf("rules for fin: %v", got)
	}
}

func TestConflicts(t *testing.T) {
	for _, c := range []struct {
		name string
		a, b Rule
		want string
	}{
		{"swapped", rule("s.t", "a", "b"), rule("s.t", "b", "a"), "both a primary and a replica in b"},
		{"chained", rule("s.t", "b", "c"), rule("s.t", "a", "b"), "both a primary and a replica in b"},
		{"two origins", rule("s.t", "a", "c"), rule("s.t", "b", "c"), "both feed c"},
		{"wildcards in a loop", rule("s.*", "a", "b"), rule("s.*", "b", "a"), "feed each other"},
		{"namesakes that never meet", rule("s.t", "a", "b"), rule("s.t", "c", "d"), ""},
		{"one primary in two rules", rule("s.t", "a", "b"), rule("s.t", "a", "c"), ""},
		{"exact beats wildcard", rule("s.*", "a", "b"), rule("s.t", "b", "a"), ""},
		{"excluded again", rule("s.t s.u !s.t", "a", "b"), rule("s.t", "b", "a"), ""},
		{"wildcards told apart", rule("s.* !s.b_*", "a", "b"), rule("s.*", "b", "a"), ""},
		{"wildcards into one replica", rule("s.*", "a", "c"), rule("s.*", "b", "c"), ""},
	} {
		got := Map{c.a, rule("x.y", "a", "b"), c.b}.Conflicts()
		ok := len(got) == 0
		if c.want != "" {
			ok = len(got) == 1 && got[0].Earlier == 0 && got[0].Later == 2 && strings.Contains(got[0].Problem, c.want)
		}
		if !ok {
			t.Errorf("%s: got %+v, want %q", c.name, got, c.want)
		}
	}
}

func TestDisagreements(t *testing.T) {
	base := Map{rule("s.a s.b t.* !t.x !t.y", "hr", "lib", "fin")}
	for _, c := range []struct {
		name  string
		south Map
		want  []string
	}{
		{"reordered and split", Map{rule("t.* !t.y !t.x", "hr", "fin", "lib"), rule("s.b s.a", "hr", "lib")}, nil},
		{"another site's streams", append(Map{rule("u.*", "fin", "hr")}, base...), nil},
		{"a name that the wildcard covers", append(Map{rule("t.z", "hr", "lib")}, base...), nil},
		{"a table left out", Map{rule("s.a t.* !t.x !t.y", "hr", "lib")}, []string{"north sends s.b from hr to lib, but the file at south does not"}},
		{"a stream added", append(Map{rule("u.loan", "lib", "hr")}, base...), []string{"south sends u.loan from lib to hr, but the file at north does not"}},
		{"other exclusions", Map{rule("s.a s.b t.* !t.x", "hr", "lib")}, []string{"north sends t.* (except t.x, t.y) from", "south sends t.* (except t.x) from"}},
		{"a wildcard beaten at one end", append(Map{rule("t.own", "lib")}, base...), []string{"north sends t.* (except t.x, t.y)", "south sends t.* (except t.own, t.x, t.y)"}},
	} {
		north := Site{"north", []string{"hr"}, base}
		south := Site{"south", []string{"lib"}, c.south}
		got := Disagreements(north, south)
		if !slices.EqualFunc(got, c.want, strings.Contains) || !slices.Equal(got, Disagreements(south, north)) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestMapsThatAgreeSendTheSameTables(t *testing.T) {
	databases := []string{"a", "b", "c"}
	names := []string{"s.x", "s.y", "t.x"}
	anyMap := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Rule {
		order := rapid.Permutation(databases).Draw(t, "databases")
		patterns := rapid.SampledFrom([]string{"s.x", "s.y t.x", "s.*", "s.* !s.x", "*.x", "*.* !t.*"}).Draw(t, "patterns")
		return rule(patterns, order[0], order[1:rapid.IntRange(1, 3).Draw(t, "replicas")]...)
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		m := anyMap.Draw(t, "map")
		shuffled := rapid.Permutation(m).Draw(t, "shuffled")
		north := Site{"north", []string{"a"}, m}
		if got := Disagreements(north, Site{"south", []string{"b"}, shuffled}); got != nil {
			t.Fatalf("order matters: %q", got)
		}
		edited := Map(append(shuffled, anyMap.Draw(t, "added")...))
		if len(edited.Conflicts()) > 0 || Disagreements(north, Site{"south", []string{"b"}, edited}) != nil {
			return
		}
		for _, name := range names {
			if Map(m).Flows("a", "b", Named(name)) != edited.Flows("a", "b", Named(name)) {
				t.Fatalf("%s flows under one map only, and nothing is reported", name)
			}
		}
	})
}
