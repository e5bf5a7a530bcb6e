package placement

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestBetweenKeepsWhatDecidesAStream(t *testing.T) {
	databases := rapid.SampledFrom([]string{"hr", "library", "finance", "web"})
	patterns := rapid.SampledFrom([]string{"a.*", "*.t", "a.t", "a.parent", "b.t"})
	rules := rapid.Custom(func(t *rapid.T) Rule {
		return Rule{
			Match:    rapid.SliceOfN(patterns, 1, 2).Draw(t, "match"),
			Exclude:  rapid.SliceOfN(patterns, 0, 1).Draw(t, "exclude"),
			Primary:  databases.Draw(t, "primary"),
			Replicas: rapid.SliceOfN(databases, 0, 3).Draw(t, "replicas"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		whole := Map(rapid.SliceOfN(rules, 0, 8).Draw(t, "rules"))
		part := whole.Between("hr", "library")
		for _, table := range []Table{Named("a.t"), Named("a.u"), Named("b.t"), {Path: []string{"a.t", "a.parent"}}} {
			accepts := func(m Map) bool { return slices.Contains(m.Role("library", table).Origins, "hr") }
			if whole.Flows("hr", "library", table) != part.Flows("hr", "library", table) || accepts(whole) != accepts(part) {
				t.Fatalf("%v fares otherwise under %v", table, part)
			}
		}
	})
}
