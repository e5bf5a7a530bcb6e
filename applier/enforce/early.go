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

// EarlyActions has the ON DELETE actions that a search ran before it was rolled back, in their order. Run
// early, they must reach just the rows that they would in their turn, and then do no harm when they run again. So
// the list ends where something else may give children other keys: ON UPDATE, SET DEFAULT or a replica trigger.
type EarlyActions struct {
	scratch string
	actions []earlyAction
	// sure counts the actions of the transactions that nothing holds up but other sites' actions.
	sure int
	// keys counts the parents of all actions, and sureKeys those of the sure ones.
	keys, sureKeys int
	ended          bool
}

// earlyAction is a foreign key, and the keys of parents that were deleted one after another.
type earlyAction struct {
	foreignKey *constraint.ForeignKey
	parents    *KeySet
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
	for _, action := range e.actions {
		action.parents.close()
	}
}

// noteAction takes the parents of one action from the stream, as RunAction does.
func (c *Checker) noteAction(key *constraint.ForeignKey, kind change.Kind, parents []change.Row) error {
	e := c.early
	if e == nil || e.ended {
		return nil
	}
	continuesLast := len(e.actions) > e.sure && e.actions[len(e.actions)-1].foreignKey.OID == key.OID
	// One action's keys go to disk, but many actions' would all be in memory.
	isTooMany := !continuesLast && e.keys > maxPostponedKeys && e.sure > 0
	if kind != change.Delete || key.OnDelete == constraint.SetDefault || c.triggersFired || isTooMany {
		e.ended = true
		return nil
	}
	if !continuesLast {
		e.actions = append(e.actions, earlyAction{foreignKey: key, parents: &KeySet{scratch: e.scratch}})
	}
	e.keys += len(parents)
	return e.actions[len(e.actions)-1].parents.AddAll(parents)
}

// Confirm follows each check in a search, and takes the violations that stand. It does nothing for nil.
func (e *EarlyActions) Confirm(standing []*Violation) {
	if e != nil && !slices.ContainsFunc(standing, func(v *Violation) bool { return !v.AwaitsAction() }) {
		e.sure = len(e.actions)
		e.sureKeys = e.keys
	}
}

// Parents counts the parents whose actions may run early.
func (e *EarlyActions) Parents() int {
	if e == nil {
		return 0
	}
	return e.sureKeys
}

// RunEarly runs the actions in a transaction that has not deleted their parents, up to the first that fails. As an
// operator may yet get past those deletes, it saves the rows first. It reports whether it has changed any.
func (c *Checker) RunEarly(ctx context.Context, e *EarlyActions, save SaveRow) (changed bool, _ error) {
	now := map[uint32]*constraint.ForeignKey{}
	for _, action := range e.actions[:e.sure] {
		noted := action.foreignKey
		key, isKnown := now[noted.OID]
		if !isKnown {
			// The search may have seen the tables after schema changes of its own.
			var err error
			key, err = inspect[constraint.ForeignKey](ctx, c.conn, "satchel_private.inspect_reference(k, '')", noted.OID, noted.Child.OID, noted.Name)
			if err != nil {
				return false, err
			}
			now[noted.OID] = key
		}
		if key == nil || key.OID != noted.OID || !key.Acts(change.Delete) {
			return changed, nil
		}
		var failure *Violation
		err := action.parents.Drain(func(parents []change.Row) error {
			children, err := c.SaveDescendants(ctx, key, parents, save)
			if err != nil || children == 0 || failure != nil {
				return err
			}
			failure, err = c.tryAction(ctx, key, change.Delete, parents)
			changed = changed || failure == nil
			return err
		})
		if err != nil || failure != nil {
			return changed, err
		}
	}
	return changed, nil
}
