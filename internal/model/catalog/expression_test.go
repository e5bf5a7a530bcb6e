package catalog

import (
	"encoding/json"
	"testing"
)

func TestDisagree(t *testing.T) {
	upper := func(setting, mark string) []Dependency {
		return []Dependency{{Kind: OnLocale, Name: "upper()", Setting: setting, Digest: mark}}
	}
	function := func(mark string) []Dependency { return []Dependency{{Kind: OnFunction, Name: "f()", Digest: mark}} }
	none := []Dependency{}
	for name, c := range map[string]struct {
		there, here []Dependency
		disagree    bool
	}{
		"an origin that does not say":         {nil, upper("C", "1"), false},
		"other locales that act alike":        {upper("en_US", "1"), upper("de_DE", "1"), false},
		"one name for two behaviours":         {upper("en_US", "1"), upper("en_US", "2"), true},
		"untried, and named alike":            {upper("'de_DE.ISO-8859-1'", ""), upper("'de_DE.utf8'", "1"), false},
		"untried, and named otherwise":        {upper("C", ""), upper("de_DE", "1"), true},
		"a locale that matters only there":    {upper("C", "1"), none, true},
		"a locale that matters only here":     {none, upper("C", "1"), true},
		"another body":                        {function("1"), function("2"), true},
		"a namesake that only the origin has": {function("1"), none, false},
	} {
		if got := Disagree(Column{Dependencies: c.there}, Column{Dependencies: c.here}); (got != nil) != c.disagree {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// A replica stores descriptions, and must still tell "relies on nothing" from "does not say".
func TestNoDependenciesSurviveStorage(t *testing.T) {
	for _, dependencies := range [][]Dependency{nil, {}} {
		text, err := json.Marshal(Column{Dependencies: dependencies})
		if err != nil {
			t.Fatal(err)
		}
		var read Column
		if err := json.Unmarshal(text, &read); err != nil || (read.Dependencies == nil) != (dependencies == nil) {
			t.Errorf("%#v was read back as %#v: %v", dependencies, read.Dependencies, err)
		}
	}
}
