package ddlsync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/status"
	"satchel/internal/replication/replica"
)

// arrival is a table that has come from another primary.
type arrival struct {
	replica.Namesake
	verdict move.Verdict
}

// followMovedColumns drops and renames the columns of the tables that come from a new primary by a copy, as its primaries
// have meanwhile. They are then adopted by name, under which a renamed column would stay here with its old values.
func (m *Migration) followMovedColumns(ctx context.Context) error {
	var followed []*target
	for _, t := range m.targets {
		a, hasArrived := m.arrivals[t.now.OID]
		if !hasArrived || !m.Copying || t.ancestor || a.Held == nil {
			continue
		}
		f, err := m.renumbered(ctx, t.now, a)
		if err != nil {
			return err
		}
		followed = append(followed, f)
	}
	for _, step := range []step{m.loosenColumns, m.dropColumns, m.renameColumns} {
		for _, f := range followed {
			if err := step(ctx, f); err != nil {
				return err
			}
		}
	}
	return nil
}

// renumbered returns a target whose last description has the new primary's column numbers, and nothing but columns.
func (m *Migration) renumbered(ctx context.Context, now *catalog.Table, a arrival) (_ *target, err error) {
	t := &target{now: now, local: a.Local, numbers: map[int16]int16{}, was: &catalog.Table{OID: now.OID}}
	if t.initial, err = m.describe(ctx, t); err != nil {
		return nil, err
	}
	if t.shared, err = m.isShared(ctx, t); err != nil {
		return nil, err
	}
	numbers, isTraced := now.NumbersFrom(a.Held, a.Place.Primary, m.Origin)
	if now.Projected {
		numbers, isTraced = nil, false // its ID says nothing of the table that it is made from
	}
	for i, old := range a.Held.Columns {
		number, isKnown := numbers[old.Num]
		if namesake := now.ColumnNamed(old.Name); !isTraced && namesake != nil {
			number, isKnown = namesake.Num, true
		}
		local := t.initial.ColumnNamed(old.Name)
		if local == nil || slices.Contains(m.localColumns[now.String()], old.Name) {
			continue
		}
		if !isKnown && !now.Projected && a.Place.Precedes(now.Past) {
			return nil, errEarlierTable(now, old.Name)
		}
		// A column that only this database has may hold values that no other does.
		if !isKnown && a.verdict == move.Diverged {
			continue
		}
		old.Num = number
		if !isKnown || now.Column(number) == nil {
			old.Num = int16(-1 - i)
		} else {
			old.ExpressionOID = now.Column(number).ExpressionOID
		}
		t.was.Columns = append(t.was.Columns, old)
		t.numbers[old.Num] = local.Num
	}
	return t, nil
}

// errEarlierTable keeps the values of a table that is gone from being joined to the rows of its namesake.
func errEarlierTable(now *catalog.Table, column string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s was replaced by another table of that name before its primary moved, and here it still has the first one's column %s", now, column),
		Remedy: fmt.Sprintf("save its rows if you need them; to have the new one copied, run DROP TABLE %s;", now.SQL()),
	}
}
