package placement

import "slices"

// maxComparedWildcards is how many of a guest's wildcards each offered name is tried against.
const maxComparedWildcards = 100

// Mismatch is how a guest's rules for one stream differ from its origin's. Each list is sorted.
type Mismatch struct {
	// Unoffered are the patterns and projections that the guest asks for, and that the origin's rules do not match.
	// That follows from what is offered alone, so the guest may be told.
	Unoffered []string
	// Withheld are the tables that it asks for, and that the origin leaves out of a wildcard. Telling the guest
	// would let it try out names.
	Withheld []string
	// Untaken is what the origin offers, and the guest does not ask for.
	Untaken []string
}

// MismatchWith compares an origin's map with a guest's, which has passed CheckReceived. Unlike Disagreements it
// takes time in proportion to the guest's map, and passes over the guest's exclusions, so that its file need
// not name what it is not sent.
func (m Map) MismatchWith(atGuest Map, origin, replica string) (found Mismatch) {
	offered := m.patterns(origin, replica)
	asked := atGuest.patterns(origin, replica)
	withheld := m.withheld(origin, replica)
	for name := range asked.all {
		if !offered.covers(name) {
			found.Unoffered = append(found.Unoffered, name)
		} else if withheld.covers(name) && !offered.all[name] {
			found.Withheld = append(found.Withheld, name)
		}
	}
	if len(asked.wildcards) <= maxComparedWildcards {
		for name := range offered.all {
			if !asked.covers(name) {
				found.Untaken = append(found.Untaken, name)
			}
		}
	}
	made := m.projectionsByTarget(origin, replica)
	taken := atGuest.projectionsByTarget(origin, replica)
	found.Unoffered = append(found.Unoffered, namesOnlyIn(taken, made)...)
	found.Untaken = append(found.Untaken, namesOnlyIn(made, taken)...)
	return Mismatch{sortedSet(found.Unoffered), sortedSet(found.Withheld), sortedSet(found.Untaken)}
}

func namesOnlyIn(has, lacks map[string]*Projection) (names []string) {
	for name := range has {
		if lacks[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

type patternSet struct {
	all       map[string]bool
	wildcards []string
}

func newPatternSet(patterns []string) patternSet {
	set := patternSet{all: map[string]bool{}}
	for _, pattern := range patterns {
		if IsWildcard(pattern) && !set.all[pattern] {
			set.wildcards = append(set.wildcards, pattern)
		}
		set.all[pattern] = true
	}
	return set
}

// covers reports whether the set matches a name, or all that a pattern does.
func (s patternSet) covers(name string) bool {
	return s.all[name] || slices.ContainsFunc(s.wildcards, func(pattern string) bool { return Matches(pattern, name) })
}

// patterns has what the [[tables]] rules of a stream match.
func (m Map) patterns(origin, replica string) patternSet {
	var patterns []string
	for _, rule := range m {
		if rule.Projection == nil && rule.sends(origin, replica) {
			patterns = append(patterns, rule.Match...)
		}
	}
	return newPatternSet(patterns)
}

// withheld has what the wildcards of a stream leave out.
func (m Map) withheld(origin, replica string) patternSet {
	var patterns []string
	for _, rule := range m {
		if rule.Projection != nil || !rule.sends(origin, replica) {
			continue
		}
		for _, pattern := range rule.Match {
			if IsWildcard(pattern) {
				patterns = append(patterns, m.notSent(origin, replica, rule, pattern)...)
			}
		}
	}
	return newPatternSet(patterns)
}
