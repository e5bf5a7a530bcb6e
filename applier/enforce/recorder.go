package enforce

import (
	"context"
	"slices"

	"satchel/applier/batch"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// Recorder notes what the rows of one statement mean for the constraints of its table.
type Recorder struct {
	checker *Checker
	kind    change.Kind
	checks  []recordedCheck
}

// recordedCheck has either a foreignKey or an exclusion.
type recordedCheck struct {
	table.Check
	foreignKey *foreignKeyCheck
	exclusion  *exclusionCheck
	// due has the parents' keys for which the declared action must run, or RESTRICT be looked into. It is nil if neither is wanted.
	due *KeySet
}

// Record starts on a statement for which no action is to run.
func (c *Checker) Record(t *table.Target, kind change.Kind) *Recorder {
	r := &Recorder{checker: c, kind: kind, checks: make([]recordedCheck, len(t.Checks))}
	for i, check := range t.Checks {
		r.checks[i].Check = check
		if check.Exclusion != nil {
			r.checks[i].exclusion = c.exclusionToCheck(check.Exclusion)
		} else {
			r.checks[i].foreignKey = c.foreignKeyToCheck(check.ForeignKey)
		}
	}
	return r
}

// RecordWrite starts on a write from the stream.
func (c *Checker) RecordWrite(w batch.Write) *Recorder {
	r := c.Record(w.Table, w.Kind)
	for i, check := range r.checks {
		if !check.AsParent || !removesKeys(w, check.ForeignKey) {
			continue
		}
		if r.restricts(check) || check.ForeignKey.Acts(w.Kind) {
			r.checks[i].due = c.NewKeySet()
		}
	}
	return r
}

// RecordRemoval starts on the rows that a copy removes. Their keys may come back, so the caller decides on the actions; see Due.
func (c *Checker) RecordRemoval(t *table.Target) *Recorder {
	r := c.Record(t, change.Delete)
	for i, check := range r.checks {
		if check.AsParent && check.ForeignKey.Acts(change.Delete) {
			r.checks[i].due = c.NewKeySet()
		}
	}
	return r
}

func (r *Recorder) restricts(check recordedCheck) bool {
	return check.ForeignKey.ActionFor(r.kind) == constraint.Restrict
}

// removesKeys reports whether a write can delete or change a key that the foreign key references.
// A row that may only be moving within the referenced table does not count as deleted.
func removesKeys(w batch.Write, key *constraint.ForeignKey) bool {
	switch w.Kind {
	case change.Delete:
		return !w.MayBeMove || !key.Parent.Partitioned
	case change.Update:
		outsideIdentity := func(c constraint.Column) bool { return !w.Table.InIdentity(c.Name) }
		return w.ChangesIdentity || w.Table.HasTriggers || slices.ContainsFunc(key.Parent.Columns, outsideIdentity)
	default:
		return false
	}
}

// Row takes a row that the statement returned. It has the columns of Target.Returning,
// and for an update has them twice: first the old values, then the new ones.
func (r *Recorder) Row(row change.Row) error {
	var old, next change.Row
	switch r.kind {
	case change.Insert:
		next = row
	case change.Update:
		old = row[:len(row)/2]
		next = row[len(row)/2:]
	default:
		old = row
	}
	for _, check := range r.checks {
		if err := r.record(check, check.Values(old), check.Values(next)); err != nil {
			return err
		}
	}
	return nil
}

// record takes a constraint's values in a row before and after the change. Either may be nil.
func (r *Recorder) record(check recordedCheck, before, after change.Row) error {
	switch {
	case sameValues(before, after):
		return nil
	case check.AsParent:
		return r.recordParent(check, before, after)
	case after == nil:
		return nil
	case check.exclusion != nil:
		return check.exclusion.written.Add(after)
	default:
		return check.foreignKey.addChild(after)
	}
}

func (r *Recorder) recordParent(check recordedCheck, before, after change.Row) error {
	if before == nil || countNulls(before) > 0 {
		return nil
	}
	if err := check.foreignKey.removedParents.Add(before); err != nil {
		return err
	}
	switch {
	case check.due == nil:
		return nil
	case r.restricts(check):
		return check.due.Add(before)
	default:
		return check.due.Add(slices.Concat(before, after))
	}
}

// HasActions reports whether the statement's rows must be known, and RunActions called, before the next statement is sent.
func (r *Recorder) HasActions() bool {
	return slices.ContainsFunc(r.checks, func(check recordedCheck) bool { return check.due != nil })
}

// RunActions runs the actions that the statement has made due. Like PostgreSQL, it takes the foreign keys in the order of their creation.
func (r *Recorder) RunActions(ctx context.Context) error {
	for _, check := range r.checks {
		if check.due == nil {
			continue
		}
		err := check.due.Drain(func(keys []change.Row) error {
			if r.restricts(check) {
				return r.checker.noteRestricted(ctx, check.foreignKey, keys)
			}
			if err := r.checker.noteAction(check.ForeignKey, r.kind, keys); err != nil {
				return err
			}
			return r.checker.RunAction(ctx, check.ForeignKey, r.kind, keys)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// DueAction is a foreign key with an action, and the parents' keys that a statement removed.
type DueAction struct {
	ForeignKey *constraint.ForeignKey
	Keys       *KeySet
}

// Due returns what RecordRemoval has noted.
func (r *Recorder) Due() (due []DueAction) {
	for _, check := range r.checks {
		if check.due != nil {
			due = append(due, DueAction{check.ForeignKey, check.due})
		}
	}
	return due
}
