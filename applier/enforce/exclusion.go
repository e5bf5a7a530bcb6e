package enforce

import (
	"context"
	"slices"

	"satchel/applier/sqlgen"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// exclusionCheck is what one transaction must still check of a deferrable unique or exclusion constraint.
type exclusionCheck struct {
	*constraint.Exclusion
	// written has the values of the rows that may collide.
	written *KeySet
	// violation is what the last check found. It stands until the table is written again.
	violation *Violation
}

// exclusionToCheck returns the check of a constraint whose table is about to be written.
func (c *Checker) exclusionToCheck(x *constraint.Exclusion) *exclusionCheck {
	i := slices.IndexFunc(c.exclusions, func(check *exclusionCheck) bool { return check.OID == x.OID })
	if i < 0 {
		i = len(c.exclusions)
		c.exclusions = append(c.exclusions, &exclusionCheck{Exclusion: x, written: c.NewKeySet()})
	}
	c.exclusions[i].violation = nil
	return c.exclusions[i]
}

// checkExclusion sets the check's violation, if there is one. The rows that collide stay unchecked.
func (c *Checker) checkExclusion(ctx context.Context, x *exclusionCheck) error {
	if x.violation != nil {
		return nil
	}
	report := func(row change.Row) error {
		if x.violation == nil {
			x.violation = rowsCollide(x.Exclusion)
		}
		return x.written.Add(x.violation.add(x.Table.Names(), row))
	}
	return x.written.Drain(func(rows []change.Row) error {
		query := func(runner string) sqlgen.Query { return sqlgen.Collisions(x.Exclusion, runner, rows) }
		return c.Query(ctx, x.Table, query, report)
	})
}
