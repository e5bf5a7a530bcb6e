package safedelete

import (
	"fmt"
	"slices"
	"strings"
)

// part is rows of one link that share a fate.
type part struct {
	link *link
	fate fate
	keys [][]string
	rows int64
	// circle is set if the rows of its step reference each other in a circle.
	circle bool
}

func (p part) edit() edit {
	e := edit{selection: p.link.selection(p.keys)}
	if p.fate.spares() {
		e.Sets = p.link.sets()
		e.To = p.link.sparing.OnDelete
	}
	return e
}

// step is what one statement changes, in one database.
type step []part

func (s step) with(b *bundle) step {
	i := slices.IndexFunc(s, func(p part) bool { return p.link == b.link && p.fate == b.fate })
	if i < 0 {
		i = len(s)
		s = append(s, part{link: b.link, fate: b.fate})
	}
	s[i].keys = append(s[i].keys, b.key)
	s[i].rows = s[i].rows + b.rows
	s[i].circle = s[i].circle || slices.Contains(b.below, b)
	return s
}

// gatherParts joins the chosen batches, link by link.
func gatherParts(batches []*batch, chosen func(*batch) bool) (parts step) {
	for _, b := range batches {
		if chosen(b) {
			for _, bundle := range b.bundles {
				parts = parts.with(bundle)
			}
		}
	}
	return parts
}

func (b *batch) whole() part { return gatherParts([]*batch{b}, func(*batch) bool { return true })[0] }

// order arranges all but the roots into steps, so that no row goes before one that
// references it. Tables may reference each other freely, since it is rows that are
// ordered. Rows that form a circle share a step, which takes them all being in one database.
func order(batches []*batch) ([]step, error) {
	s := sorter{visits: map[*bundle]*visit{}}
	for _, b := range batches {
		if b.root {
			s.visit(b.bundles[0])
		}
	}
	var steps []step
	for _, level := range s.levels {
		var loose step
		for _, group := range level {
			if b := group[0]; len(group) == 1 {
				if !b.root && b.fate != follows {
					loose = loose.with(b)
				}
				continue
			}
			circle, err := circleStep(group)
			if err != nil {
				return nil, err
			}
			steps = append(steps, circle)
		}
		for _, p := range loose {
			steps = append(steps, step{p})
		}
	}
	return steps, nil
}

func circleStep(group []*bundle) (s step, _ error) {
	for _, b := range group {
		if b.fate != follows {
			s = s.with(b)
		}
	}
	for i := range s {
		s[i].circle = true
	}
	if !slices.ContainsFunc(s, func(p part) bool { return p.link.child.Database != s[0].link.child.Database }) {
		return s, nil
	}
	var ends []string
	for _, p := range s {
		ends = append(ends, fmt.Sprintf("%s (%s) in %q", p.link.label, strings.Join(names(p.link.columns), ", "), p.link.child.Database))
	}
	return nil, fmt.Errorf("rows of %s reference each other in a circle, so none can go first. Repoint one of those columns, or set it to NULL", strings.Join(ends, " and "))
}

// sorter is Tarjan's search for strongly connected components.
type sorter struct {
	visits map[*bundle]*visit
	stack  []*bundle
	// levels has the components by their longest way down.
	levels [][][]*bundle
}

type visit struct {
	number, lowest int
	// level is final once done is set.
	level int
	done  bool
}

func (s *sorter) visit(b *bundle) *visit {
	if v := s.visits[b]; v != nil {
		return v
	}
	v := &visit{number: len(s.visits), lowest: len(s.visits)}
	base := len(s.stack)
	s.visits[b] = v
	s.stack = append(s.stack, b)
	for _, next := range b.below {
		if below := s.visit(next); below.done {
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
		s.visits[member].done = true
		s.visits[member].level = v.level
	}
	if v.level == len(s.levels) {
		s.levels = append(s.levels, nil)
	}
	s.levels[v.level] = append(s.levels[v.level], group)
	return v
}
