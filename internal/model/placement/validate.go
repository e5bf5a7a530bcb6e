package placement

import (
	"fmt"
	"slices"
)

// Conflict is a pair of rules that contradict each other whatever tables exist.
type Conflict struct {
	// Earlier and Later are indexes into the map.
	Earlier, Later int
	Problem        string
	Remedy         string
}

// Conflicts finds the contradictions that need no catalog to see. Other
// overlaps of wildcards are legal: the database that has the table is its primary.
func (m Map) Conflicts() []Conflict {
	var conflicts []Conflict
	claims := map[string][]int{} // for each pattern, the rules that claim it
	for later, rule := range m {
		for _, pattern := range sortedSet(slices.Clone(rule.Match)) {
			if !rule.claims(pattern) || rule.Projection != nil {
				continue
			}
			for _, earlier := range claims[pattern] {
				if problem, remedy := explainConflict(pattern, m[earlier], rule); problem != "" {
					conflicts = append(conflicts, Conflict{earlier, later, problem, remedy})
					break
				}
			}
			claims[pattern] = append(claims[pattern], later)
		}
	}
	return append(conflicts, m.projectionConflicts()...)
}

// claims reports whether the rule surely takes all that one of its patterns names.
func (r Rule) claims(pattern string) bool {
	if IsWildcard(pattern) {
		return len(r.Exclude) == 0
	}
	return !slices.ContainsFunc(r.Exclude, func(exclude string) bool { return Matches(exclude, pattern) })
}

// explainConflict says why two rules cannot both have a pattern, or returns "".
func explainConflict(pattern string, a, b Rule) (problem, remedy string) {
	if a.Primary == b.Primary {
		return "", ""
	}
	aFeedsB := slices.Contains(a.Replicas, b.Primary)
	bFeedsA := slices.Contains(b.Replicas, a.Primary)
	two := fmt.Sprintf("%q has two primaries, %s and %s", pattern, a.Primary, b.Primary)
	const onePrimary = "keep one primary for it, and list every database that reads it in that rule's replicas"
	switch {
	case IsWildcard(pattern):
		if aFeedsB && bFeedsA {
			return two + ", which feed each other", "name the tables that each one writes, or tell them apart with exclude"
		}
		return "", ""
	case aFeedsB:
		return fmt.Sprintf("%s, so it is both a primary and a replica in %s", two, b.Primary), onePrimary
	case bFeedsA:
		return fmt.Sprintf("%s, so it is both a primary and a replica in %s", two, a.Primary), onePrimary
	}
	for _, replica := range a.Replicas {
		if slices.Contains(b.Replicas, replica) {
			return fmt.Sprintf("%s, and both feed %s", two, replica), onePrimary
		}
	}
	return "", ""
}
