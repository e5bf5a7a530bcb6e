package table

import (
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// Check is a constraint that writes to the table could break. It has either a ForeignKey or an Exclusion.
type Check struct {
	ForeignKey *constraint.ForeignKey
	Exclusion  *constraint.Exclusion
	// AsParent is set if the table has the referenced key, whose old values matter. Otherwise new values do.
	AsParent bool
	// from and to delimit its columns in Target.Returning.
	from, to int
}

// Values picks the constraint's columns out of a row that a statement returned. A nil row has none.
func (c Check) Values(returned change.Row) change.Row {
	if returned == nil {
		return nil
	}
	return returned[c.from:c.to]
}

// findChecks lists the constraints that the origin does not enforce itself.
func (t *Target) findChecks(all catalog.ReplicaTables) {
	for _, key := range t.ForeignKeys {
		if key.EnforcedAtOrigin(all) {
			continue
		}
		if key.IsChild {
			t.addCheck(Check{ForeignKey: key}, key.Child)
			// A NOT VALID key lets an old orphan stay. Deleted and inserted again, it would pass for a new one.
			t.NeedsUpdateInPlace = t.NeedsUpdateInPlace || !key.Valid
		}
		if key.IsParent {
			t.addCheck(Check{ForeignKey: key, AsParent: true}, key.Parent)
			restricts := key.OnDelete == constraint.Restrict || key.OnUpdate == constraint.Restrict
			t.NeedsRowOrder = t.NeedsRowOrder || restricts || key.Acts(change.Delete) || key.Acts(change.Update)
		}
	}
	for _, exclusion := range t.Exclusions {
		if !exclusion.EnforcedAtOrigin(&t.Replica.Table) {
			t.addCheck(Check{Exclusion: exclusion}, exclusion.Table)
		}
	}
}

func (t *Target) addCheck(c Check, columns *constraint.Table) {
	c.from = len(t.Returning)
	t.Returning = append(t.Returning, columns.Names()...)
	c.to = len(t.Returning)
	t.Checks = append(t.Checks, c)
}
