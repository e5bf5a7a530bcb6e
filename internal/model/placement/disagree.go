package placement

import (
	"fmt"
	"slices"
	"strings"
)

// Site is a node with the databases beside it and the map in its file.
type Site struct {
	Node      string
	Databases []string
	Tables    Map
}

// Disagreements gives one sentence for each difference between two nodes' maps
// that concerns a stream from a database of one to a database of the other. The
// order of the arguments, of rules and of names does not matter.
func Disagreements(a, b Site) []string {
	if a.Tables.Equal(b.Tables) {
		return nil
	}
	return sortedSet(append(disagreements(a, b), disagreements(b, a)...))
}

// disagreements covers the streams whose origin is at from.
func disagreements(from, to Site) []string {
	var sentences []string
	for _, origin := range from.Databases {
		for _, replica := range to.Databases {
			sent := from.Tables.terms(origin, replica)
			taken := to.Tables.terms(origin, replica)
			tell := func(has, lacks Site, terms, others []term) {
				if only := lacks.Tables.missing(origin, replica, terms, others); len(only) > 0 {
					sentences = append(sentences, fmt.Sprintf(
						"the file at %s sends %s from %s to %s, but the file at %s does not; make their [[tables]] the same and reload",
						has.Node, Brief(only), origin, replica, lacks.Node))
				}
			}
			tell(from, to, sent, taken)
			tell(to, from, taken, sent)
			sentences = append(sentences, missingProjections(from, to, origin, replica)...)
			sentences = append(sentences, missingProjections(to, from, origin, replica)...)
		}
	}
	return sentences
}

func missingProjections(has, lacks Site, origin, replica string) []string {
	taken := lacks.Tables.projectionsByTarget(origin, replica)
	var names []string
	for name := range has.Tables.projectionsByTarget(origin, replica) {
		if taken[name] == nil {
			names = append(names, name)
		}
	}
	if names == nil {
		return nil
	}
	return []string{fmt.Sprintf(
		"the file at %s sends %s from %s to %s, but the file at %s does not; make their [[projections]] the same and reload",
		has.Node, theProjections(names), origin, replica, lacks.Node)}
}

// DefinedOtherwise words an origin's IgnoredDefinitions for one replica. It passes over those that the replica's
// file no longer has, as a replica that takes nothing more from an origin does not tell it so.
func DefinedOtherwise(from, to Site, origin, replica string, ignored []string) []string {
	if len(ignored) == 0 {
		return nil
	}
	taken := to.Tables.projectionsByTarget(origin, replica)
	names := slices.DeleteFunc(slices.Clone(ignored), func(name string) bool { return taken[name] == nil })
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf(
		"the file at %s has another from, columns or where for %s from %s to %s than the file at %s, which decides; "+
			"make their [[projections]] the same and reload", to.Node, theProjections(names), origin, replica, from.Node)}
}

func theProjections(names []string) string {
	if len(names) == 1 {
		return "the projection " + names[0]
	}
	return "the projections " + Brief(sortedSet(names))
}

// term is one pattern that a map sends along a stream, with the names that it leaves out.
type term struct {
	pattern string
	except  string
}

func (t term) String() string {
	if t.except == "" {
		return t.pattern
	}
	return t.pattern + " (except " + t.except + ")"
}

func (m Map) terms(origin, replica string) []term {
	var terms []term
	for _, rule := range m {
		if !rule.sends(origin, replica) || rule.Projection != nil {
			continue
		}
		for _, pattern := range rule.Match {
			switch {
			case IsWildcard(pattern):
				terms = append(terms, term{pattern, strings.Join(m.notSent(origin, replica, rule, pattern), ", ")})
			case rule.claims(pattern):
				terms = append(terms, term{pattern: pattern})
			}
		}
	}
	return terms
}

// notSent lists what a wildcard does not send: what its rule excludes, and the exact names that other rules
// place elsewhere.
func (m Map) notSent(origin, replica string, rule Rule, pattern string) []string {
	var names []string
	for _, exclude := range rule.Exclude {
		if mayOverlap(pattern, exclude) {
			names = append(names, exclude)
		}
	}
	for _, other := range m.For(origin, replica) {
		for _, name := range other.Match {
			if !IsWildcard(name) && Matches(pattern, name) && rule.claims(name) && !m.Flows(origin, replica, Named(name)) {
				names = append(names, name)
			}
		}
	}
	return sortedSet(names)
}

// mayOverlap is false only if no name fits both patterns.
func mayOverlap(wildcard, other string) bool {
	if !IsWildcard(other) {
		return Matches(wildcard, other)
	}
	a, _, _ := strings.Cut(wildcard, "*")
	b, _, _ := strings.Cut(other, "*")
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// missing lists those of another map's terms that m, whose own terms are given, does not send.
func (m Map) missing(origin, replica string, terms, own []term) []string {
	has := make(map[term]bool, len(own))
	for _, t := range own {
		has[t] = true
	}
	var names []string
	for _, t := range terms {
		if !has[t] && (IsWildcard(t.pattern) || !m.Flows(origin, replica, Named(t.pattern))) {
			names = append(names, t.String())
		}
	}
	return sortedSet(names)
}

// Brief lists names for a sentence, and cuts a long list short.
func Brief(names []string) string {
	const shown = 8
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
