package safedelete

import (
	"fmt"
	"slices"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
)

// fate is what becomes of a batch's rows.
type fate int

const (
	blocks fate = iota
	deleted
	nulled
	defaulted
	// follows is for rows whose ON UPDATE action takes care of them.
	follows
	// excused is for rows that another batch deletes.
	excused
	untouched
)

func (f fate) spares() bool { return f == nulled || f == defaulted }

func (f fate) changes() bool { return f == deleted || f == follows || f.spares() }

func (f fate) effect() control.Effect {
	return map[fate]control.Effect{blocks: control.Blocks, deleted: control.Deleted, nulled: control.SetNull, defaulted: control.SetDefault, follows: control.Updated}[f]
}

// decide gives the fate that the child's primary has declared. A deep walk deletes
// what would block, unless another database has declared that it is to be spared.
func (b *batch) decide(deep bool) fate {
	l := b.link
	acts := func(a constraint.Action) bool {
		return a == constraint.Cascade || a == constraint.SetNull || a == constraint.SetDefault
	}
	switch {
	case b.rekeyed && l.own != nil && acts(l.own.OnUpdate):
		return follows
	case !b.rekeyed && l.sparing != nil && (deep || l.own != nil):
		return map[constraint.Action]fate{constraint.SetNull: nulled, constraint.SetDefault: defaulted}[l.sparing.OnDelete]
	case b.root || deep || !b.rekeyed && l.own != nil && l.own.OnDelete == constraint.Cascade:
		return deleted
	}
	return blocks
}

// noteChanges works out which columns a batch's fate changes, and to what, if its rows stay.
func (b *batch) noteChanges() {
	l := b.link
	switch {
	case b.fate.spares():
		b.changed = l.sets()
		b.changedTo = l.sparing.OnDelete
	case b.fate == follows && l.own.OnUpdate == constraint.Cascade:
		b.changedTo = b.above.changedTo
		for i, name := range l.referenced {
			if slices.Contains(b.above.changed, name) {
				b.changed = append(b.changed, l.columns[i].Name)
			}
		}
	case b.fate == follows:
		b.changed = names(l.columns)
		b.changedTo = l.own.OnUpdate
	}
}

// blockStandoffs finds the actions that would never run. A database that has a
// child as a replica cannot apply the parent's delete until the child's primary
// has done so, and has sent on what its action changed. If that primary in turn
// needs the first database to go ahead, both wait for ever.
func blockStandoffs(batches []*batch) {
	needs := map[string][]string{}
	var remote []*batch
	for _, b := range batches {
		if l := b.link; b.fate != blocks && l.child.Database != l.parent.Database && b.whole().rows > 0 {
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
			b.fate = blocks
			b.why = fmt.Sprintf("no action runs in %q, where the table is a replica", b.link.declaredIn[i])
		}
	}
}

// list sums up the rows that each foreign key leads to.
func list(batches []*batch) (found []control.Reference) {
	for _, b := range batches {
		l := b.link
		r := control.Reference{Database: l.child.Database, Table: l.label, Rows: b.whole().rows, Constraint: l.constraint, DeclaredIn: l.declaredIn, Effect: b.fate.effect(), Why: b.why}
		if b.root || r.Rows == 0 || b.fate == excused {
			continue
		}
		if i := slices.IndexFunc(found, func(o control.Reference) bool { return alike(o, r) }); i >= 0 {
			found[i].Rows += r.Rows
		} else {
			found = append(found, r)
		}
	}
	return found
}

func alike(a, b control.Reference) bool {
	return a.Database == b.Database && a.Table == b.Table && a.Constraint == b.Constraint && a.Effect == b.Effect
}
