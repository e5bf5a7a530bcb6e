package applier

import (
	"bytes"
	"context"
	"slices"

	"satchel/internal/change"
)

// duty is what one transaction still owes one constraint.
type duty struct {
	*reference
	// suspects has the keys that a child may have and no parent.
	suspects keySet
	// arrived and removed tell which end the stream has touched.
	arrived, removed bool
	halfNull         bool
	// violation is what the last check found; it stands until either table is written again.
	violation *violation
}

func (t *transaction) duty(r *reference) *duty {
	i := slices.IndexFunc(t.duties, func(d *duty) bool { return d.OID == r.OID && d.Name == r.Name })
	if i < 0 {
		i, t.duties = len(t.duties), append(t.duties, &duty{reference: r, suspects: keySet{scratch: t.db.Scratch}})
	}
	return t.duties[i]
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

// observer notes what one statement's rows mean for the table's constraints.
type observer struct {
	shape  *shape
	duties []*duty
	// acting has, for each watch whose action is due, the keys to act on.
	acting []*keySet
}

// observe starts on a write of the given kind. With act, declared actions are collected.
func (t *transaction) observe(s *shape, kind change.Kind, act bool) *observer {
	o := &observer{shape: s, acting: make([]*keySet, len(s.watches))}
	for i, w := range s.watches {
		d := t.duty(w.reference)
		o.duties, d.violation = append(o.duties, d), nil
		if act && w.asParent && (kind == change.Delete && w.acts(w.OnDelete) || kind == change.Update && w.acts(w.OnUpdate)) {
			o.acting[i] = &keySet{scratch: t.db.Scratch}
			t.scratch = append(t.scratch, o.acting[i])
		}
	}
	return o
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
		d, key := o.duties[i], after
		if w.asParent {
			key = before
		}
		if key == nil || sameValues(before, after) {
			continue
		} else if n := nulls(key); n > 0 {
			d.halfNull = d.halfNull || w.MatchFull && !w.asParent && n < len(key)
			continue
		}
		d.removed, d.arrived = d.removed || w.asParent, d.arrived || !w.asParent
		if err := d.suspects.add(key); err != nil {
			return err
		}
		if o.acting[i] != nil {
			if err := o.acting[i].add(append(slices.Clip(before), after...)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *observer) mustAct() bool {
	return slices.ContainsFunc(o.acting, func(k *keySet) bool { return k != nil })
}

// runnerOf locks the other end of a constraint, and says how it must be used.
// Its ordinary triggers count as code only when they are to fire.
func (t *transaction) runnerOf(ctx context.Context, e *end, firing bool) (string, error) {
	key := runnerKey{e.OID, firing}
	if runner, known := t.runners[key]; known {
		return runner, nil
	}
	t.queue("LOCK TABLE " + e.from() + " IN ROW EXCLUSIVE MODE")
	conn, err := t.direct(ctx)
	if err != nil {
		return "", err
	}
	var runner string
	err = conn.QueryRow(ctx, `SELECT CASE WHEN $2 THEN satchel_private.firing_runner($1::oid) ELSE coalesce(satchel_private.runner($1::oid), '') END`, e.OID, firing).Scan(&runner)
	t.runners[key] = runner
	return runner, err
}

// ask runs a query on one end of a constraint.
func (t *transaction) ask(ctx context.Context, e *end, build func(runner string) query, row func(change.Row) error) error {
	runner, err := t.runnerOf(ctx, e, false)
	if err == nil {
		_, err = t.run(ctx, build(runner), row)
	}
	return err
}

type runnerKey struct {
	table  uint32
	firing bool
}

// uphold checks the constraints that the transaction has touched, and returns the
// violations. Their keys stay suspect, so it can be called again after more changes.
func (t *transaction) uphold(ctx context.Context) (violations []*violation, err error) {
	if len(t.duties) > 0 {
		if err := t.flush(ctx); err != nil {
			return nil, err
		}
	}
	if refusal, err := t.catchUpActions(ctx); err != nil {
		return nil, err
	} else if refusal != nil {
		return []*violation{refusal}, nil
	}
	for _, d := range t.duties {
		if d.violation == nil {
			if err := t.check(ctx, d); err != nil {
				return nil, err
			}
		}
		if d.violation != nil {
			violations = append(violations, d.violation)
		}
	}
	return violations, nil
}

func (t *transaction) check(ctx context.Context, d *duty) error {
	found := func(row change.Row) error {
		key := row[:len(row)-1]
		d.note(key, string(row[len(key)].Text))
		return d.suspects.add(key)
	}
	if d.halfNull {
		if err := t.ask(ctx, d.Child, d.reference.halfNull, found); err != nil || d.violation != nil {
			return err
		}
		d.halfNull = false
	}
	return d.suspects.drain(func(keys []change.Row) error {
		if d.Child == nil {
			return t.ask(ctx, d.Parent, func(runner string) query { return d.holders(d.Parent, runner, keys, 1) }, found)
		}
		var absent []change.Row
		err := t.ask(ctx, d.Parent, func(runner string) query { return d.absentParents(runner, keys) }, func(key change.Row) error {
			absent = append(absent, cloneRow(key))
			return nil
		})
		if err != nil || len(absent) == 0 {
			return err
		}
		return t.ask(ctx, d.Child, func(runner string) query { return d.holders(d.Child, runner, absent, 0) }, found)
	})
}
