package enforce

import (
	"context"
	"slices"

	"satchel/internal/model/change"
)

// CanProbe reports whether HasGone can tell anything.
func (v *Violation) CanProbe() bool {
	return v.foreignKey != nil && v.foreignKey.Periods == "" && len(v.named.Rows) > 0 && v.named.From != nil
}

// HasGone looks at the keys that a violation names, in a transaction that has not applied its changes. It
// reports whether their children have gone or their parents have come. That costs little, unlike another attempt.
func (c *Checker) HasGone(ctx context.Context, v *Violation) (bool, error) {
	if v.named.From == v.foreignKey.Child {
		absent, err := c.WithoutParent(ctx, v.foreignKey, v.named)
		return len(absent) == 0, err
	}
	gone := true
	err := c.countChildren(ctx, v.foreignKey, v.named, func(change.Row) error {
		gone = false
		return nil
	})
	return gone, err
}

// Concerns reports whether changes to a replica table, given by its OID here, may make the constraint hold.
// If another site's action is awaited, that may in turn wait for the action of any delete.
func (v *Violation) Concerns(table uint32) bool {
	key := v.foreignKey
	return key == nil || v.AwaitsAction() || slices.Contains(key.Child.Replicas, table) || slices.Contains(key.Parent.Replicas, table)
}

// AwaitsAction reports whether the children's primary may clear them, by the same ON DELETE action as is declared here.
func (v *Violation) AwaitsAction() bool {
	key := v.foreignKey
	if key == nil || len(key.Child.LocalAmong(key.Child.Names())) > 0 {
		return false
	}
	return v.named.From != nil && len(key.Child.Replicas) > 0 && key.OnDelete.ChangesChildren()
}
