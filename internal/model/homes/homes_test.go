package homes

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// texts returns every text of some letters, up to a length.
func texts(letters string, length int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < length; i++ {
		for _, letter := range letters {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

func TestPatternsAgreeWithRegularExpressions(t *testing.T) {
	keys, patterns := texts("abc", 6), texts("ab*", 4)
	matched := map[Pattern][]bool{}
	for _, text := range patterns {
		p := Pattern(text)
		expression := regexp.MustCompile("^" + strings.ReplaceAll(text, "*", ".*") + "$")
		for _, key := range keys {
			matched[p] = append(matched[p], expression.MatchString(key))
			if p.Matches(key) != expression.MatchString(key) {
				t.Fatalf("%q matches %q: %t", p, key, p.Matches(key))
			}
		}
	}
	for p := range matched {
		for q := range matched {
			var overlaps, exceeds bool
			for i := range keys {
				overlaps = overlaps || matched[p][i] && matched[q][i]
				exceeds = exceeds || !matched[p][i] && matched[q][i]
			}
			if p.Overlaps(q) != overlaps || p.Covers(q) == exceeds {
				t.Fatalf("%q overlaps %q: %t, and covers it: %t", p, q, p.Overlaps(q), p.Covers(q))
			}
		}
	}
}

func TestLikeKeepsOtherCharactersPlain(t *testing.T) {
	if got := Pattern(`50%_\*`).Like(); got != `50\%\_\\%` {
		t.Errorf("got %s", got)
	}
}

func TestNarrowestPatternDecides(t *testing.T) {
	m := NewMap([]Rule{{[]Pattern{"abc*", "a*"}, "hr"}, {[]Pattern{"ab*"}, "web"}})
	for key, want := range map[string]string{"a": "hr", "ab": "web", "abc": "hr", "b": ""} {
		for _, home := range m.Homes() {
			if got := m.KeysOf(home).Contains(key); got != (home == want) {
				t.Errorf("%q belongs to %s: %t", key, home, got)
			}
		}
	}
	if regrouped := NewMap([]Rule{{[]Pattern{"a*"}, "hr"}, {[]Pattern{"ab*"}, "web"}, {[]Pattern{"abc*", "a*"}, "hr"}}); !slices.Equal(m, regrouped) {
		t.Errorf("%v differs from %v", regrouped, m)
	}
}

func TestNoKeyHasTwoHomes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	keys, patterns := texts("ab", 6), texts("ab*", 4)[1:]
	randomMap := func() (m Map) {
		for range 6 {
			e := Entry{Pattern(patterns[random.IntN(len(patterns))]), string(rune('x' + random.IntN(3)))}
			if !slices.ContainsFunc(m, e.Conflicts) {
				m = append(m, e)
			}
		}
		return m
	}
	for range 2000 {
		m, other := randomMap(), randomMap()
		x, y, later := m.KeysOf("x"), m.KeysOf("y"), other.KeysOf("y")
		if x.MayOverlap(y) {
			t.Fatalf("x and y of %v would wait for each other for good", m)
		}
		for _, key := range keys {
			if x.Contains(key) && (y.Contains(key) || later.Contains(key) && !x.MayOverlap(later)) {
				t.Fatalf("%q has two homes in %v and %v", key, m, other)
			}
			isMatched := slices.ContainsFunc(m, func(e Entry) bool { return e.Pattern.Matches(key) })
			if isMatched != (x.Contains(key) || y.Contains(key) || m.KeysOf("z").Contains(key)) {
				t.Fatalf("%q has no home in %v", key, m)
			}
		}
	}
}
