package applier

import (
	"bytes"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

// watch is one constraint's interest in a table's rows. It has either a reference or an exclusion.
type watch struct {
	reference *reference
	exclusion *exclusion
	// asParent is set if the table has the referenced key, whose old values matter; otherwise new values do.
	asParent bool
	// from and to delimit its columns in the shape's watched.
	from, to int
}

func (s *shape) watchConstraints(all catalog.ReplicaTables) {
	add := func(w watch, e *end) {
		w.from, w.to = len(s.watched), len(s.watched)+len(e.Columns)
		s.watches = append(s.watches, w)
		s.watched = append(s.watched, e.names()...)
	}
	for _, r := range s.References {
		if r.enforcedAtOrigin(all) {
			continue
		}
		if r.IsChild {
			add(watch{reference: r}, r.Child)
			// An old orphan may be given a new identity. Deleted and inserted again, it would pass for a new one.
			s.hasExtras = s.hasExtras || !r.Valid
		}
		if r.IsParent {
			add(watch{reference: r, asParent: true}, r.Parent)
			s.strict = s.strict || r.acts(r.OnDelete) || r.acts(r.OnUpdate) || r.OnDelete == restrict || r.OnUpdate == restrict
		}
	}
	for _, x := range s.Exclusions {
		if !x.enforcedAtOrigin(&s.held.Table) {
			add(watch{exclusion: x}, x.Table)
		}
	}
}

// observer notes what one statement's rows mean for the table's constraints.
// Its slices have a place for each watch, which is nil if it does not apply.
type observer struct {
	shape      *shape
	duties     []*duty
	exclusions []*exclusionCheck
	// acting has the keys whose declared action is due, and restricting those that RESTRICT covers.
	acting, restricting []*keySet
}

// observe starts on the rows of a copy. With act, declared actions are collected.
func (t *transaction) observe(s *shape, kind change.Kind, act bool) *observer {
	n := len(s.watches)
	o := &observer{shape: s, duties: make([]*duty, n), exclusions: make([]*exclusionCheck, n), acting: make([]*keySet, n), restricting: make([]*keySet, n)}
	for i, w := range s.watches {
		if w.exclusion != nil {
			o.exclusions[i] = t.exclusionCheck(w.exclusion)
			o.exclusions[i].violation = nil
			continue
		}
		o.duties[i] = t.duty(w.reference)
		o.duties[i].violation = nil
		if act && w.asParent && w.reference.acts(w.reference.actionFor(kind)) {
			o.acting[i] = t.newKeySet()
		}
	}
	return o
}

// observeWrite starts on a write from the stream.
func (t *transaction) observeWrite(w write) *observer {
	o := t.observe(w.shape, w.kind, false)
	for i, watch := range w.shape.watches {
		if !watch.asParent || !w.removesKeysOf(watch.reference) {
			continue
		}
		if a := watch.reference.actionFor(w.kind); a == restrict {
			o.restricting[i] = t.newKeySet()
		} else if watch.reference.acts(a) {
			o.acting[i] = t.newKeySet()
		}
	}
	return o
}

// removesKeysOf reports whether the write can delete or change a key that r references.
// A row that may only be moving within the referenced table does not count as deleted.
func (w write) removesKeysOf(r *reference) bool {
	if w.kind == change.Delete {
		return !w.ambiguous || !r.Parent.Partitioned
	}
	outsideIdentity := func(c keyColumn) bool {
		return !slices.ContainsFunc(w.shape.identity, func(id column) bool { return id.name == c.Name })
	}
	return w.kind == change.Update && (w.rekeys || w.shape.HasTriggers || slices.ContainsFunc(r.Parent.Columns, outsideIdentity))
}

// row takes the watched values of a row before and after; either may be nil.
func (o *observer) row(old, next change.Row) error {
	for i, w := range o.shape.watches {
		var before, after change.Row
		if old != nil {
			before = old[w.from:w.to]
		}
		if next != nil {
			after = next[w.from:w.to]
		}
		if sameValues(before, after) {
			continue
		}
		var err error
		switch {
		case w.asParent && before != nil:
			err = o.parentRemoved(i, before, after)
		case w.exclusion != nil && after != nil:
			err = o.exclusions[i].written.add(after)
		case !w.asParent && after != nil:
			err = o.duties[i].childArrived(after)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *observer) parentRemoved(i int, before, after change.Row) error {
	if nulls(before) > 0 {
		return nil
	}
	if err := o.duties[i].removed.add(before); err != nil {
		return err
	}
	if o.restricting[i] != nil {
		return o.restricting[i].add(before)
	}
	if o.acting[i] != nil {
		return o.acting[i].add(append(slices.Clip(before), after...))
	}
	return nil
}

// mustAct reports whether the statement's rows must be known before the next statement is sent.
func (o *observer) mustAct() bool {
	isSet := func(k *keySet) bool { return k != nil }
	return slices.ContainsFunc(o.acting, isSet) || slices.ContainsFunc(o.restricting, isSet)
}

func nulls(key change.Row) (n int) {
	for _, v := range key {
		if v.State != change.Text {
			n++
		}
	}
	return n
}

func sameValues(a, b change.Row) bool {
	return slices.EqualFunc(a, b, func(x, y change.Value) bool { return x.State == y.State && bytes.Equal(x.Text, y.Text) })
}

func cloneRow(row change.Row) change.Row {
	row = slices.Clone(row)
	for i := range row {
		row[i].Text = bytes.Clone(row[i].Text)
	}
	return row
}
