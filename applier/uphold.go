package applier

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
)

// duty is what one transaction must still check of one foreign key.
type duty struct {
	*reference
	// arrived has keys of new children, and removed keys that parents no longer have.
	arrived, removed *keySet
	// restricted has removed keys that had children at that moment, against RESTRICT.
	// Those that the same transaction gave to a parent again move on to replaced.
	restricted, replaced *keySet
	halfNull             bool
	// violation is what the last check found; it stands until either table is written again.
	violation *violation
}

func (t *transaction) duty(r *reference) *duty {
	if i := slices.IndexFunc(t.duties, func(d *duty) bool { return d.OID == r.OID }); i >= 0 {
		return t.duties[i]
	}
	d := &duty{reference: r, arrived: t.newKeySet(), removed: t.newKeySet(), restricted: t.newKeySet(), replaced: t.newKeySet()}
	t.duties = append(t.duties, d)
	return d
}

// newKeySet returns a set that is closed with the transaction.
func (t *transaction) newKeySet() *keySet {
	keys := &keySet{scratch: t.db.Scratch}
	t.scratch = append(t.scratch, keys)
	return keys
}

func (d *duty) childArrived(key change.Row) error {
	n := nulls(key)
	if n == 0 {
		return d.arrived.add(key)
	}
	d.halfNull = d.halfNull || d.MatchFull && n < len(key)
	return nil
}

// forgetViolations has every foreign key checked again, after code that may have written any table.
func (t *transaction) forgetViolations() {
	for _, d := range t.duties {
		d.violation = nil
	}
}

// runnerOf locks one end of a constraint, and says how it must be used.
// Its ordinary triggers count as code only when they are to fire.
func (t *transaction) runnerOf(ctx context.Context, e *end, firing bool) (string, error) {
	key := runnerKey{e.OID, firing, strings.Join(e.OtherTypes, ",")}
	if runner, known := t.runners[key]; known {
		return runner, nil
	}
	t.queue("LOCK TABLE " + e.from() + " IN ROW EXCLUSIVE MODE")
	conn, err := t.direct(ctx)
	if err != nil {
		return "", err
	}
	var runner string
	err = conn.QueryRow(ctx, `SELECT coalesce(satchel_private.runner($1::oid, $3::text[]::regtype[]::oid[]),
		CASE WHEN $2 THEN satchel_private.firing_runner($1::oid) END, '')`, e.OID, firing, e.OtherTypes).Scan(&runner)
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
	types  string
}

// uphold checks the constraints that the transaction has touched, and returns the
// violations. Their keys stay suspect, so it can be called again after more changes.
func (t *transaction) uphold(ctx context.Context) (violations []*violation, err error) {
	if len(t.duties)+len(t.exclusions) > 0 {
		if err := t.flush(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.followSchemaChanges(ctx); err != nil {
		return nil, err
	}
	refusal, err := t.catchUpActions(ctx)
	if err == nil && refusal == nil {
		refusal, err = t.checkTriggerWrites(ctx)
	}
	if err != nil {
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
	for _, c := range t.exclusions {
		if c.violation == nil {
			if err := t.checkExclusion(ctx, c); err != nil {
				return nil, err
			}
		}
		if c.violation != nil {
			violations = append(violations, c.violation)
		}
	}
	if len(violations) > 0 {
		return violations, nil
	}
	return nil, t.finishDeferred(ctx)
}

// followSchemaChanges looks at the constraints again, as the transaction may have renamed
// their tables and columns, or dropped them, since their rows were written.
func (t *transaction) followSchemaChanges(ctx context.Context) error {
	if !t.tainted {
		return nil
	}
	var duties []*duty
	for _, d := range t.duties {
		now, err := reinspect[reference](ctx, t, "satchel_private.inspect_reference(k, '')", d.OID, d.Child.OID, d.Name)
		if err != nil {
			return err
		} else if now != nil {
			d.reference = now
			duties = append(duties, d)
		}
	}
	var exclusions []*exclusionCheck
	for _, c := range t.exclusions {
		now, err := reinspect[exclusion](ctx, t, "satchel_private.inspect_exclusion(k)", c.OID, c.Table.OID, c.Name)
		if err != nil {
			return err
		} else if now != nil {
			c.exclusion = now
			exclusions = append(exclusions, c)
		}
	}
	t.duties, t.exclusions = duties, exclusions
	return nil
}

// reinspect returns what a call says of the constraint k, or nil if that is gone. A change
// of a column's type makes it anew under the same name, and need not validate it again.
func reinspect[T reference | exclusion](ctx context.Context, t *transaction, call string, oid, table uint32, name string) (*T, error) {
	conn, err := t.direct(ctx)
	if err != nil {
		return nil, err
	}
	var found *T
	err = conn.QueryRow(ctx, "SELECT "+call+" FROM pg_constraint k WHERE oid = $1 OR conrelid = $2 AND conname = $3 ORDER BY oid <> $1 LIMIT 1",
		oid, table, name).Scan(&found)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return found, err
}

func (t *transaction) check(ctx context.Context, d *duty) error {
	if d.halfNull {
		err := t.ask(ctx, d.Child, d.reference.halfNull, d.collect(d.partlyNull, nil))
		if err != nil {
			return err
		}
		d.halfNull = d.violation != nil
	}
	if err := t.checkRestricted(ctx, d); err != nil || d.violation != nil {
		return err
	}
	if err := t.findOrphans(ctx, d, d.Child, d.arrived, d.parentsMissing); err != nil || d.violation != nil {
		return err
	}
	return t.findOrphans(ctx, d, d.Parent, d.removed, d.childrenOrphaned)
}

// collect returns a function that takes a key followed by a count of children. It records
// them in the duty's violation, and puts the key back into suspects unless that is nil.
func (d *duty) collect(describe func() *violation, suspects *keySet) func(change.Row) error {
	return func(row change.Row) error {
		if d.violation == nil {
			d.violation = describe()
		}
		key := row[:len(row)-1]
		d.violation.note(d.Child.names(), key, string(row[len(key)].Text))
		if suspects == nil {
			return nil
		}
		return suspects.add(key)
	}
}

// findOrphans looks for children without a parent among the suspects, which are keys from the given end.
func (t *transaction) findOrphans(ctx context.Context, d *duty, from *end, suspects *keySet, describe func() *violation) error {
	return suspects.drain(func(keys []change.Row) error {
		absent, err := t.withoutParent(ctx, d, from, keys)
		if err != nil || len(absent) == 0 {
			return err
		}
		return t.ask(ctx, d.Child, func(runner string) query { return d.holders(from, runner, absent) }, d.collect(describe, suspects))
	})
}

func (t *transaction) withoutParent(ctx context.Context, d *duty, from *end, keys []change.Row) (absent []change.Row, _ error) {
	err := t.ask(ctx, d.Parent, func(runner string) query { return d.unmatched(from, runner, keys) }, func(key change.Row) error {
		absent = append(absent, cloneRow(key))
		return nil
	})
	return absent, err
}

// noteRestricted keeps those of the keys that have children, right after their parents' removal.
func (t *transaction) noteRestricted(ctx context.Context, d *duty, keys []change.Row) error {
	return t.ask(ctx, d.Child, func(runner string) query { return d.holders(d.Parent, runner, keys) }, func(row change.Row) error {
		return d.restricted.add(row[:len(row)-1])
	})
}

// checkRestricted finds what sets RESTRICT apart from NO ACTION: another parent cannot stand in
// for the one that was removed. A key that is simply missing counts as under NO ACTION, so that
// a mistaken delete can still be mended at the primary. A batch of several transactions may
// be refused wrongly here, and passes when they are taken one by one.
func (t *transaction) checkRestricted(ctx context.Context, d *duty) error {
	err := d.restricted.drain(func(keys []change.Row) error {
		absent, err := t.withoutParent(ctx, d, d.Parent, keys)
		if err != nil {
			return err
		}
		for _, key := range subtractKeys(keys, absent) {
			if err := d.replaced.add(key); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.replaced.drain(func(keys []change.Row) error {
		return t.ask(ctx, d.Child, func(runner string) query { return d.holders(d.Parent, runner, keys) }, d.collect(d.parentsReplaced, d.replaced))
	})
}
