package safedelete

import (
	"fmt"
	"slices"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
)

// outcome is what a delete does to the rows of a rowSet.
type outcome int

const (
	blocks outcome = iota
	deleted
	nulled
	defaulted
	// cleared is for rows of a projection's table, whose local columns a cascade sets to NULL as it cannot delete them.
	cleared
	// updated is for rows whose ON UPDATE action takes care of them.
	updated
	// deletedElsewhere is for rows that another row set deletes.
	deletedElsewhere
	// untouched is for rows that the caller's transaction has already dealt with.
	untouched
)

func (f outcome) resetsColumns() bool { return f == nulled || f == defaulted || f == cleared }

func (f outcome) changes() bool { return f == deleted || f == updated || f.resetsColumns() }

func (f outcome) effect() control.Effect { return effects[f] }

var effects = map[outcome]control.Effect{
	blocks:    control.Blocks,
	deleted:   control.Deleted,
	nulled:    control.SetNull,
	defaulted: control.SetDefault,
	cleared:   control.SetNull,
	updated:   control.Updated,
}

// decide returns the outcome that the child's primary has declared. With cascade, rows that would
// block are deleted, unless a replica declares SET NULL or SET DEFAULT for them.
func (b *rowSet) decide(cascade bool) outcome {
	l := b.link
	declared := l.atPrimary != nil
	if b.rekeyed {
		if declared && l.atPrimary.OnUpdate.ChangesChildren() {
			return updated
		}
	} else {
		if l.resetting != nil && (cascade || declared) {
			if l.resetting.OnDelete == constraint.SetNull {
				return nulled
			}
			return defaulted
		}
		if declared && l.atPrimary.OnDelete == constraint.Cascade {
			return deleted
		}
	}
	return b.withoutAction(cascade)
}

// withoutAction returns the outcome for rows that no action takes care of.
func (b *rowSet) withoutAction(cascade bool) outcome {
	switch {
	case !b.root && !cascade:
		return blocks
	case b.link.child.Local:
		return cleared
	default:
		return deleted
	}
}

// noteChanges works out which columns a row set's outcome changes, and to what, if its rows stay.
func (b *rowSet) noteChanges() {
	l := b.link
	switch {
	case b.outcome.resetsColumns():
		b.changed = l.reset(b.outcome)
	case b.outcome == updated && l.atPrimary.OnUpdate == constraint.Cascade:
		b.changed.To = b.parent.changed.To
		for i, name := range l.referenced {
			if slices.Contains(b.rekeyedColumns, name) {
				b.changed.Sets = append(b.changed.Sets, l.childFrom[i].Column)
			}
		}
	case b.outcome == updated:
		b.changed = reset{Sets: l.writtenNames(), To: l.atPrimary.OnUpdate}
	}
}

// blockDeadlocks marks as blocking the rows whose ON DELETE action would never run. A database that has a
// child as a replica cannot apply the parent's delete until the child's primary has done so, and has sent
// on what its action changed. If that primary in turn needs the first database to go ahead, both wait for
// ever.
func blockDeadlocks(rowSets []*rowSet) {
	needs := map[string][]string{}
	var remote []*rowSet
	for _, b := range rowSets {
		l := b.link
		if b.outcome != blocks && l.child.Database != l.parent.Database && b.asPart().rows > 0 {
			remote = append(remote, b)
			needs[l.child.Database] = append(needs[l.child.Database], l.parent.Database)
			for _, database := range l.declaredIn {
				needs[database] = append(needs[database], l.child.Database)
			}
		}
	}
	for _, b := range remote {
		child := b.link.child.Database
		reached := []string{child}
		for i := 0; i < len(reached); i++ {
			for _, next := range needs[reached[i]] {
				if !slices.Contains(reached, next) {
					reached = append(reached, next)
				}
			}
		}
		if i := slices.IndexFunc(b.link.declaredIn, func(database string) bool { return slices.Contains(reached[1:], database) }); i >= 0 {
			b.outcome = blocks
			b.why = fmt.Sprintf("no action runs in %q, where the table is a replica", b.link.declaredIn[i])
		}
	}
}

// listReferences sums up the rows that each foreign key leads to.
func listReferences(rowSets []*rowSet) (found []control.Reference) {
	var echoes []control.Reference
	for _, b := range rowSets {
		l := b.link
		r := control.Reference{
			Database:   l.child.Database,
			Table:      l.label,
			Rows:       b.asPart().rows,
			Constraint: l.constraint,
			DeclaredIn: l.declaredIn,
			Effect:     b.outcome.effect(),
			Why:        b.why,
		}
		if b.root || r.Rows == 0 || b.outcome == deletedElsewhere {
			continue
		}
		if l.leader != nil {
			echoes = append(echoes, r)
			continue
		}
		if i := slices.IndexFunc(found, func(o control.Reference) bool { return sameReference(o, r) && slices.Equal(o.DeclaredIn, r.DeclaredIn) }); i >= 0 {
			found[i].Rows += r.Rows
		} else {
			found = append(found, r)
		}
	}
	for _, r := range echoes {
		i := slices.IndexFunc(found, func(o control.Reference) bool { return sameReference(o, r) })
		if i < 0 {
			found = append(found, r)
			continue
		}
		found[i].DeclaredIn = union(found[i].DeclaredIn, r.DeclaredIn)
	}
	return found
}

// union returns a new list of the names in either, in the order of their first appearance.
func union(a, b []string) (all []string) {
	for _, name := range slices.Concat(a, b) {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

func sameReference(a, b control.Reference) bool {
	return a.Database == b.Database && a.Table == b.Table && a.Constraint == b.Constraint && a.Effect == b.Effect
}
