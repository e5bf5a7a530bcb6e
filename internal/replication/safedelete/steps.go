package safedelete

import (
	"fmt"
	"slices"
	"strings"
)

// part is the rows of one link that have the same outcome.
type part struct {
	link    *link
	outcome outcome
	keys    [][]string
	rows    int64
	// cycle is set if the rows of its step reference each other in a cycle.
	cycle bool
}

func (p part) edit() edit {
	return edit{selection: p.link.selection(p.keys), reset: p.link.reset(p.outcome)}
}

// step is what one statement changes, in one database.
type step []part

// with adds a key group to the step.
func (s step) with(b *keyGroup) step {
	i := slices.IndexFunc(s, func(p part) bool { return p.link == b.link && p.outcome == b.outcome })
	if i < 0 {
		i = len(s)
		s = append(s, part{link: b.link, outcome: b.outcome})
	}
	s[i].keys = append(s[i].keys, b.key)
	s[i].rows += b.rows
	s[i].cycle = s[i].cycle || slices.Contains(b.children, b)
	return s
}

// collectParts joins the chosen row sets, link by link.
func collectParts(rowSets []*rowSet, chosen func(*rowSet) bool) (parts step) {
	for _, b := range rowSets {
		if chosen(b) {
			for _, group := range b.groups {
				parts = parts.with(group)
			}
		}
	}
	return parts
}

func (b *rowSet) asPart() part {
	return collectParts([]*rowSet{b}, func(*rowSet) bool { return true })[0]
}

// sortSteps arranges all but the roots into steps, so that no row is deleted before one that references it.
// Tables may reference each other freely, since it is rows that are sorted. Rows that form a cycle share a
// step, so it fails if they are not all in one database.
func sortSteps(rowSets []*rowSet) ([]step, error) {
	s := sorter{vertices: map[*keyGroup]*vertex{}}
	for _, b := range rowSets {
		if b.root {
			s.search(b.groups[0])
		}
	}
	var steps []step
	for _, level := range s.levels {
		var acyclic step
		for _, group := range level {
			if len(group) == 1 {
				b := group[0]
				if !b.root && b.outcome != updated {
					acyclic = acyclic.with(b)
				}
				continue
			}
			cycle, err := cycleStep(group)
			if err != nil {
				return nil, err
			}
			steps = append(steps, cycle)
		}
		for _, p := range acyclic {
			steps = append(steps, step{p})
		}
	}
	return steps, nil
}

func cycleStep(group []*keyGroup) (s step, _ error) {
	for _, b := range group {
		if b.outcome != updated {
			s = s.with(b)
		}
	}
	for i := range s {
		s[i].cycle = true
	}
	if !slices.ContainsFunc(s, func(p part) bool { return p.link.child.Database != s[0].link.child.Database }) {
		return s, nil
	}
	var ends []string
	for _, p := range s {
		ends = append(ends, fmt.Sprintf("%s (%s) in %q", p.link.label, strings.Join(p.link.writtenNames(), ", "), p.link.child.Database))
	}
	return nil, fmt.Errorf("rows of %s reference each other in a circle, so none can go first. Repoint one of those columns, or set it to NULL", strings.Join(ends, " and "))
}

// sorter is Tarjan's search for strongly connected components.
type sorter struct {
	vertices map[*keyGroup]*vertex
	stack    []*keyGroup
	// levels groups the components by their longest path to a leaf, so that level 0 can be deleted first.
	levels [][][]*keyGroup
}

// vertex is the search's state for one key group.
type vertex struct {
	// number and lowest are Tarjan's index and low link.
	number, lowest int
	// level is final once done is set.
	level int
	done  bool
}

func (s *sorter) search(b *keyGroup) *vertex {
	if v := s.vertices[b]; v != nil {
		return v
	}
	v := &vertex{number: len(s.vertices), lowest: len(s.vertices)}
	base := len(s.stack)
	s.vertices[b] = v
	s.stack = append(s.stack, b)
	for _, next := range b.children {
		if below := s.search(next); below.done {
			v.level = max(v.level, below.level+1)
		} else {
			v.lowest = min(v.lowest, below.lowest)
			v.level = max(v.level, below.level)
		}
	}
	if v.lowest < v.number {
		return v
	}
	group := slices.Clone(s.stack[base:])
	s.stack = s.stack[:base]
	for _, member := range group {
		s.vertices[member].done = true
		s.vertices[member].level = v.level
	}
	if v.level == len(s.levels) {
		s.levels = append(s.levels, nil)
	}
	s.levels[v.level] = append(s.levels[v.level], group)
	return v
}
