package tablesync

import (
	"context"

	"satchel/applier/enforce"
	"satchel/applier/sqlgen"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// runActions runs ON DELETE actions for the keys that the copy no longer has. All has the copy's other tables too.
// A copy cannot tell a deleted row from one whose key changed. So where the foreign key
// expects keys to change, and new ones have come, it takes a resync to decide.
func (t *tableLoad) runActions(ctx context.Context, all []*tableLoad) error {
	if t.removed == nil {
		return nil
	}
	var growth int64
	for _, other := range all {
		if other.target.Root == t.target.Root {
			growth += other.repair.Added - other.repair.Removed
		}
	}
	for _, due := range t.removed.Due() {
		key := due.ForeignKey
		gone, count, err := t.keysGone(ctx, due)
		if err != nil {
			return err
		}
		newKeys := growth + count
		if key.Acts(change.Update) && newKeys > 0 && !t.overwrite {
			continue
		}
		err = gone.Drain(func(parents []change.Row) error {
			// A key may only have changed, so the children are saved whether or not an operator asked for the copy.
			if err := t.saveDescendants(ctx, key, parents); err != nil {
				return err
			}
			return t.checker.RunAction(ctx, key, change.Delete, parents)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keysGone returns the removed keys that did not come back, and counts them.
func (t *tableLoad) keysGone(ctx context.Context, due enforce.DueAction) (gone *enforce.KeySet, count int64, _ error) {
	gone = t.checker.NewKeySet()
	err := due.Keys.Drain(func(keys []change.Row) error {
		absent, err := t.checker.WithoutParent(ctx, due.ForeignKey, sqlgen.Keys{From: due.ForeignKey.Parent, Rows: keys})
		if err != nil {
			return err
		}
		count += int64(len(absent))
		for _, key := range absent {
			if err := gone.Add(key); err != nil {
				return err
			}
		}
		return nil
	})
	return gone, count, err
}

// saveDescendants saves what deleting the parents takes along.
func (t *tableLoad) saveDescendants(ctx context.Context, key *constraint.ForeignKey, parents []change.Row) error {
	rows, err := t.checker.SaveDescendants(ctx, key, parents, t.loader.saved.Add)
	if err == nil && rows > 0 {
		t.loader.Log.Info("saving the rows that a copy's foreign-key actions delete or change", "rows", rows, "file", t.loader.saved.Path())
	}
	return err
}
