// Package homes says which lock keys belong to which database, as the [[locks]] entries of a file do. It does no I/O.
package homes

import (
	"cmp"
	"slices"
	"strings"
)

// Rule is one [[locks]] entry.
type Rule struct {
	Match []Pattern `toml:"match"`
	Home  string    `toml:"home"`
}

// Entry gives the keys of one pattern a home.
type Entry struct {
	Pattern Pattern `json:"pattern"`
	Home    string  `json:"home"`
}

// Conflicts reports whether two entries give a key two homes. They do not if one pattern lies within the other.
func (e Entry) Conflicts(other Entry) bool {
	isNested := e.Pattern.Covers(other.Pattern) != other.Pattern.Covers(e.Pattern)
	return e.Home != other.Home && e.Pattern.Overlaps(other.Pattern) && !isNested
}

// Map has entries that do not conflict. Of those that match a key, the narrowest gives its home.
type Map []Entry

// NewMap gives the same map for the same patterns, however they are ordered and grouped.
func NewMap(rules []Rule) (m Map) {
	for _, rule := range rules {
		for _, pattern := range rule.Match {
			m = append(m, Entry{Pattern: pattern, Home: rule.Home})
		}
	}
	slices.SortFunc(m, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Home, b.Home), cmp.Compare(a.Pattern, b.Pattern)) })
	return slices.Compact(m)
}

// Homes lists the databases that have keys, sorted.
func (m Map) Homes() (names []string) {
	for _, e := range m {
		names = append(names, e.Home)
	}
	return slices.Compact(names)
}

// KeysOf returns the keys of one home.
func (m Map) KeysOf(home string) (keys KeySet) {
	for _, own := range m {
		if own.Home != home {
			continue
		}
		part := Part{Pattern: own.Pattern}
		for _, other := range m {
			if other.Home != home && own.Pattern.Covers(other.Pattern) {
				part.Except = append(part.Except, other.Pattern)
			}
		}
		slices.Sort(part.Except)
		keys = append(keys, part)
	}
	return keys
}

// KeySet is the keys of all its parts.
type KeySet []Part

// Part is the keys of a pattern, without those of some narrower ones.
type Part struct {
	Pattern Pattern   `json:"pattern"`
	Except  []Pattern `json:"except,omitempty"`
}

// excludes reports whether an exception stands for all keys of a pattern.
func (p Part) excludes(pattern Pattern) bool {
	return slices.ContainsFunc(p.Except, func(except Pattern) bool { return except.Covers(pattern) })
}

func (p Part) contains(key string) bool {
	return p.Pattern.Matches(key) && !slices.ContainsFunc(p.Except, func(except Pattern) bool { return except.Matches(key) })
}

func (p Part) String() string {
	text := string(p.Pattern)
	for _, except := range p.Except {
		text += " but not " + string(except)
	}
	return text
}

// Contains reports whether a key is in the set.
func (s KeySet) Contains(key string) bool {
	return slices.ContainsFunc(s, func(p Part) bool { return p.contains(key) })
}

// MayOverlap is false only if no key is in both sets. It is false for any two homes of one map.
func (s KeySet) MayOverlap(other KeySet) bool {
	for _, p := range s {
		for _, q := range other {
			if p.Pattern.Overlaps(q.Pattern) && !p.excludes(q.Pattern) && !q.excludes(p.Pattern) {
				return true
			}
		}
	}
	return false
}

// Equal reports whether two sets are written alike.
func (s KeySet) Equal(other KeySet) bool {
	return slices.EqualFunc(s, other, func(p, q Part) bool { return p.Pattern == q.Pattern && slices.Equal(p.Except, q.Except) })
}

// Texts has each part in words.
func (s KeySet) Texts() (texts []string) {
	for _, p := range s {
		texts = append(texts, p.String())
	}
	return texts
}

func (s KeySet) String() string { return strings.Join(s.Texts(), ", ") }
