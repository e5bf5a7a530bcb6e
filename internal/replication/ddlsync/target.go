package ddlsync

import (
	"context"
	"fmt"
	"maps"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/replica"
)

// target is one table to match.
type target struct {
	was, now *catalog.Table // was is nil if nothing is known of the table's past
	entry    catalog.Entry
	replica  *catalog.ReplicaTable
	// ancestor marks a partitioned table that is described only for the sake of the partition below.
	ancestor  bool
	partition *target

	local             uint32 // 0 while the table is missing here
	created, detached bool
	// stashed is set once the values of its own columns have been set aside.
	stashed bool
	// initial is the table here before any step, if its past is known; here is the latest look at it.
	initial, here *catalog.Table
	describedAt   int
	// shared is set if its partition tree has other primaries, whose DBA runs migrations here by hand.
	shared bool
	// numbers has the number here of the origin's columns from before, even of those that are gone here.
	numbers map[int16]int16
	// indexes has the name here of each of the origin's indexes that is here.
	indexes map[string]string
	// These are the origin's indexes and checks that the table here has been doing without.
	omittedIndexes, omittedChecks []string
	// promoted has the indexes that a constraint has taken over.
	promoted []string
}

// describe returns the table as it is here now. From the first look on, the DBA's own DDL
// on it must wait: a migration run by hand could otherwise be made a second time.
func (m *Migration) describe(ctx context.Context, t *target) (_ *catalog.Table, err error) {
	if t.here == nil && !t.created {
		if err := m.run(ctx, statement{sql: fmt.Sprintf("SELECT satchel_private.lock_table(%d)", t.local)}); err != nil {
			return nil, statement{about: t.name()}.fault(err)
		}
	}
	if t.here == nil || t.describedAt != m.statementCount {
		if t.here, err = replica.Describe(ctx, m.Conn, t.local); err == nil && t.here == nil {
			err = catalog.ErrNeedCopy // it was dropped by hand
		}
		t.describedAt = m.statementCount
	}
	return t.here, err
}

// mapColumns ties the origin's columns to those here, so that no later step depends on
// names, which may be traded or reused. It takes partitions before their parents.
func (m *Migration) mapColumns(ctx context.Context, t *target) (err error) {
	t.numbers = map[int16]int16{}
	t.indexes = map[string]string{}
	if t.was == nil || t.local == 0 {
		return nil
	}
	if t.initial, err = m.describe(ctx, t); err != nil {
		return err
	}
	if t.shared, err = m.isShared(ctx, t); err != nil {
		return err
	}
	if t.replica != nil && t.replica.Numbered == t.local {
		maps.Copy(t.numbers, t.replica.Numbers)
		return nil
	}
	for _, old := range t.was.Columns {
		name := old.Name
		if b := t.partition; b != nil && b.was.ColumnNamed(name) != nil {
			local := b.initial.Column(b.numbers[b.was.ColumnNamed(name).Num])
			if local == nil {
				t.numbers[old.Num] = droppedColumn
				continue
			}
			name = local.Name
		}
		if local := t.initial.ColumnNamed(name); local != nil {
			t.numbers[old.Num] = local.Num
		}
	}
	return nil
}

// droppedColumn is the number of a column that is not here any more.
const droppedColumn = -1

// column returns the column here that stands for one of the origin's, or nil.
// Under a shared parent, a namesake of one that is gone is its successor, and does not.
func (t *target) column(theirs catalog.Column, here *catalog.Table) *catalog.Column {
	number, known := t.numbers[theirs.Num]
	if local := here.Column(number); local != nil || known && t.shared {
		return local
	}
	return here.ColumnNamed(theirs.Name)
}

func (t *target) oldColumn(now catalog.Column) *catalog.Column {
	if t.was == nil {
		return nil
	}
	return t.was.Column(now.Num)
}

// eachKeptColumn visits the columns that the origin had and has, and that are here.
func (m *Migration) eachKeptColumn(ctx context.Context, t *target, f func(old, now, local catalog.Column) error) error {
	if t.initial == nil {
		return nil
	}
	for _, now := range t.now.Columns {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		if old, local := t.was.Column(now.Num), here.Column(t.numbers[now.Num]); old != nil && local != nil {
			if err := f(*old, now, *local); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Migration) replicaTable(ctx context.Context, t *target) (*catalog.ReplicaTable, error) {
	here, err := m.describe(ctx, t)
	if err != nil {
		return nil, err
	}
	rt := &catalog.ReplicaTable{
		Local: t.local, Live: true, Epoch: m.Epoch, Version: t.entry.Version, Table: *t.now, Whole: true,
		Numbers: map[int16]int16{}, Numbered: t.local, Indexes: maps.Clone(t.indexes),
	}
	maps.DeleteFunc(rt.Indexes, func(theirs, ours string) bool { return theirs == ours })
	for _, column := range t.now.Columns {
		if local := t.column(column, here); local != nil {
			rt.Numbers[column.Num] = local.Num
		} else if t.numbers[column.Num] != 0 {
			rt.Numbers[column.Num] = droppedColumn
		}
	}
	return rt, nil
}
