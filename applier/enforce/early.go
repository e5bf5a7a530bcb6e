package enforce

import (
	"context"
	"slices"

	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// Two sites may each wait for the other's ON DELETE action: each has a child of a parent that the other has
// deleted, and that delete is queued behind the other's own such child. No order of the changes is free
// of orphans. But an action's work is valid without the delete that causes it, so it can commit first.

// EarlyActions has the ON DELETE actions that a search ran before it was rolled back. It keeps only
// those of transactions that nothing holds up but other sites' actions, as only these are sure to be applied.
type EarlyActions struct {
	scratch string
	byKey   []*earlyAction
	// stopped is set once no further action can be told to reach the same children now as in its turn.
	stopped bool
}

type earlyAction struct {
	foreignKey *constraint.ForeignKey
	// sure has the deleted parents' keys. Recent ones join them when the transactions so far are found to wait for nothing else.
	sure, recent *KeySet
	// moved has the keys that an ON UPDATE action has taken children from or given them to.
	moved map[string]bool
}

// CollectEarlyActions has the checker note actions from now on. The caller must close them.
func (c *Checker) CollectEarlyActions() *EarlyActions {
	c.early = &EarlyActions{scratch: c.scratch}
	return c.early
}

// Close frees the scratch files. It does nothing for nil.
func (e *EarlyActions) Close() {
	if e == nil {
		return
	}
	for _, action := range e.byKey {
		action.sure.close()
		action.recent.close()
	}
}

func (e *EarlyActions) of(key *constraint.ForeignKey) *earlyAction {
	i := slices.IndexFunc(e.byKey, func(a *earlyAction) bool { return a.foreignKey.OID == key.OID })
	if i >= 0 {
		return e.byKey[i]
	}
	action := &earlyAction{foreignKey: key, sure: &KeySet{scratch: e.scratch}, recent: &KeySet{scratch: e.scratch}, moved: map[string]bool{}}
	e.byKey = append(e.byKey, action)
	return action
}

// note takes the parents of one action, as RunAction does.
func (e *EarlyActions) note(key *constraint.ForeignKey, kind change.Kind, parents []change.Row) error {
	if e == nil || e.stopped {
		return nil
	}
	action := e.of(key)
	if kind == change.Update {
		for _, row := range parents {
			for values := range slices.Chunk(row, len(key.Child.Columns)) {
				action.moved[EncodeKey(values)] = true
			}
		}
		e.stopped = len(action.moved) > maxPostponedKeys
		return nil
	}
	for _, row := range parents {
		if action.moved[EncodeKey(row)] {
			continue
		}
		if err := action.recent.Add(row); err != nil {
			return err
		}
	}
	return nil
}

// Confirm follows each check in a search, and takes the violations that stand.
func (e *EarlyActions) Confirm(standing []*Violation) error {
	if e == nil || slices.ContainsFunc(standing, func(v *Violation) bool { return !v.awaitsAction() }) {
		return nil
	}
	for _, action := range e.byKey {
		if err := action.recent.Drain(action.sure.AddAll); err != nil {
			return err
		}
	}
	return nil
}

// IsEmpty reports whether there is no action to run.
func (e *EarlyActions) IsEmpty() bool {
	return e == nil || !slices.ContainsFunc(e.byKey, func(a *earlyAction) bool { return !a.sure.isEmpty() })
}

// RunEarly runs the actions in a transaction that has not deleted their parents. It reports whether they changed any row.
func (c *Checker) RunEarly(ctx context.Context, e *EarlyActions) (changed bool, _ error) {
	for _, action := range e.byKey {
		noted := action.foreignKey
		// The search may have seen the tables after schema changes of its own.
		key, err := inspect[constraint.ForeignKey](ctx, c.conn, "satchel_private.inspect_reference(k, '')", noted.OID, noted.Child.OID, noted.Name)
		if err != nil {
			return false, err
		}
		if key == nil || !key.Acts(change.Delete) || len(key.Child.Columns) != len(noted.Child.Columns) {
			continue
		}
		err = action.sure.Drain(func(parents []change.Row) error {
			rows, err := c.runWhatCan(ctx, key, parents)
			changed = changed || rows > 0
			return err
		})
		if err != nil {
			return false, err
		}
	}
	return changed, nil
}

// runWhatCan leaves out the parents whose children cannot go until earlier changes have been applied.
func (c *Checker) runWhatCan(ctx context.Context, key *constraint.ForeignKey, parents []change.Row) (rows int64, _ error) {
	rows, violation, err := c.tryAction(ctx, key, change.Delete, parents)
	if err != nil || violation == nil || len(parents) == 1 || !RefusesRows(violation) {
		return rows, err
	}
	half := len(parents) / 2
	first, err := c.runWhatCan(ctx, key, parents[:half])
	if err != nil {
		return 0, err
	}
	second, err := c.runWhatCan(ctx, key, parents[half:])
	return first + second, err
}
