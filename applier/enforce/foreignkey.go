package enforce

import (
	"context"

	"satchel/applier/sqlgen"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// foreignKeyCheck is what one transaction must still check of one foreign key.
type foreignKeyCheck struct {
	*constraint.ForeignKey
	// newChildren has the keys that children have gained, and removedParents those that parents no longer have.
	newChildren, removedParents *KeySet
	// restricted has removed keys that had children at that moment, against RESTRICT.
	// Those that the same transaction gave to a parent again move on to replaced.
	restricted, replaced *KeySet
	// partlyNull is set if a child may break MATCH FULL.
	partlyNull bool
	// violation is what the last check found. It stands until either table is written again.
	violation *Violation
}

// foreignKeyToCheck returns the check of a key whose tables are about to be written.
func (c *Checker) foreignKeyToCheck(key *constraint.ForeignKey) *foreignKeyCheck {
	check := c.foreignKeyCheck(key.OID)
	if check == nil {
		check = &foreignKeyCheck{
			ForeignKey:     key,
			newChildren:    c.NewKeySet(),
			removedParents: c.NewKeySet(),
			restricted:     c.NewKeySet(),
			replaced:       c.NewKeySet(),
		}
		c.foreignKeys = append(c.foreignKeys, check)
	}
	check.violation = nil
	return check
}

func (c *Checker) foreignKeyCheck(oid uint32) *foreignKeyCheck {
	for _, check := range c.foreignKeys {
		if check.OID == oid {
			return check
		}
	}
	return nil
}

// forgetViolations has every foreign key checked again, after code that may have written any table.
func (c *Checker) forgetViolations() {
	for _, check := range c.foreignKeys {
		check.violation = nil
	}
}

// addChild notes a child's key. One with a NULL needs no parent.
func (k *foreignKeyCheck) addChild(key change.Row) error {
	nulls := countNulls(key)
	if nulls == 0 {
		return k.newChildren.Add(key)
	}
	if k.MatchFull && nulls < len(key) {
		k.partlyNull = true
	}
	return nil
}

// checkForeignKey sets the check's violation, if there is one.
func (c *Checker) checkForeignKey(ctx context.Context, k *foreignKeyCheck) error {
	if k.violation != nil {
		return nil
	}
	if err := c.checkPartlyNull(ctx, k); err != nil {
		return err
	}
	if err := c.checkRestricted(ctx, k); err != nil || k.violation != nil {
		return err
	}
	if err := c.findOrphans(ctx, k, k.Child, k.newChildren, parentsMissing); err != nil || k.violation != nil {
		return err
	}
	return c.findOrphans(ctx, k, k.Parent, k.removedParents, childrenOrphaned)
}

func (c *Checker) checkPartlyNull(ctx context.Context, k *foreignKeyCheck) error {
	if !k.partlyNull {
		return nil
	}
	query := func(runner string) sqlgen.Query { return sqlgen.PartlyNullChild(k.ForeignKey, runner) }
	err := c.Query(ctx, k.Child, query, func(row change.Row) error {
		k.report(partlyNull, row)
		return nil
	})
	k.partlyNull = k.violation != nil
	return err
}

// report adds a row, which is a key followed by a count of children, to the violation. It returns the key.
func (k *foreignKeyCheck) report(describe func(*constraint.ForeignKey) *Violation, row change.Row) change.Row {
	if k.violation == nil {
		k.violation = describe(k.ForeignKey)
	}
	return k.violation.add(k.Child.Names(), row)
}

// findOrphans looks for children without a parent among the unchecked keys, which were read
// from the given end. The keys of the orphans stay unchecked.
func (c *Checker) findOrphans(ctx context.Context, k *foreignKeyCheck, from *constraint.Table, unchecked *KeySet, describe func(*constraint.ForeignKey) *Violation) error {
	return unchecked.Drain(func(keys []change.Row) error {
		absent, err := c.WithoutParent(ctx, k.ForeignKey, sqlgen.Keys{From: from, Rows: keys})
		if err != nil || len(absent) == 0 {
			return err
		}
		return c.countChildren(ctx, k.ForeignKey, sqlgen.Keys{From: from, Rows: absent}, func(row change.Row) error {
			key := k.report(describe, row)
			k.violation.named.From = from
			return unchecked.Add(key)
		})
	})
}

// WithoutParent returns those of the keys that no parent has now.
func (c *Checker) WithoutParent(ctx context.Context, key *constraint.ForeignKey, keys sqlgen.Keys) (absent []change.Row, _ error) {
	query := func(runner string) sqlgen.Query { return sqlgen.WithoutParent(key, runner, keys) }
	err := c.Query(ctx, key.Parent, query, func(row change.Row) error {
		absent = append(absent, cloneRow(row))
		return nil
	})
	return absent, err
}

// countChildren passes on each key that has children, followed by their count.
func (c *Checker) countChildren(ctx context.Context, key *constraint.ForeignKey, keys sqlgen.Keys, row func(change.Row) error) error {
	query := func(runner string) sqlgen.Query { return sqlgen.CountChildren(key, runner, keys) }
	return c.Query(ctx, key.Child, query, row)
}

// noteRestricted keeps those of the keys that have children, right after their parents' removal.
func (c *Checker) noteRestricted(ctx context.Context, k *foreignKeyCheck, keys []change.Row) error {
	return c.countChildren(ctx, k.ForeignKey, sqlgen.Keys{From: k.Parent, Rows: keys}, func(row change.Row) error {
		return k.restricted.Add(row[:len(row)-1])
	})
}

// checkRestricted finds what sets RESTRICT apart from NO ACTION: another parent cannot stand in
// for the one that was removed. A key that is simply missing counts as under NO ACTION, so that
// a mistaken delete can still be undone at the primary. A batch of several transactions may
// be refused wrongly here, and passes when they are taken one by one.
func (c *Checker) checkRestricted(ctx context.Context, k *foreignKeyCheck) error {
	err := k.restricted.Drain(func(keys []change.Row) error {
		absent, err := c.WithoutParent(ctx, k.ForeignKey, sqlgen.Keys{From: k.Parent, Rows: keys})
		if err != nil {
			return err
		}
		for _, key := range subtractKeys(keys, absent) {
			if err := k.replaced.Add(key); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return k.replaced.Drain(func(keys []change.Row) error {
		return c.countChildren(ctx, k.ForeignKey, sqlgen.Keys{From: k.Parent, Rows: keys}, func(row change.Row) error {
			return k.replaced.Add(k.report(parentsReplaced, row))
		})
	})
}
