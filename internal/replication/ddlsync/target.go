package ddlsync

import (
	"context"
	"fmt"
	"maps"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/replica"
)

// target is one table of a migration, with what the steps have learnt about it and done to it.
type target struct {
	// was and now are the origin's last and new descriptions. was is nil if there is no earlier one.
	was, now *catalog.Table
	entry    catalog.Entry
	// replica is the stored record from before the migration, or nil.
	replica *catalog.ReplicaTable
	// ancestor marks a partitioned table that is not replicated itself, but is above a partition that is.
	ancestor bool
	// partition is the target from which an ancestor's last description was taken.
	partition *target

	// local is the table's OID here, or 0 while it is missing.
	local uint32
	// created and detached say that this migration has created the table, or detached it from a parent.
	created, detached bool
	// adoption is set if the table was here before its first copy.
	adoption *catalog.Adoption
	// stashedBy has the key under which the values of its replica-only columns have been saved, if they have. See Own.
	stashedBy []string
	// keyRetyping is the statement with which a DBA can convert that key, if the migration has given it another type.
	keyRetyping string
	// initial describes the table here before any step. It is nil unless both it and was exist.
	initial *catalog.Table
	// here caches the result of describe, which was read when statementCount was describedAt.
	here        *catalog.Table
	describedAt int
	// shared is set if its partition tree has other primaries, whose DBA runs migrations here by hand.
	shared bool
	// numbers maps the column numbers of was to those here. It includes columns that have been dropped here.
	numbers map[int16]int16
	// indexes maps the origin's index names to those here, for the indexes that exist here.
	indexes map[string]string
	// omittedIndexes and omittedChecks name what the origin had before and the table here lacked. The DBA has
	// chosen to do without those, so they are not added.
	omittedIndexes, omittedChecks []string
	// failedChecks names the origin's checks that this migration could not add.
	failedChecks []string
	// promoted names the indexes that the origin has turned into constraints, with ADD CONSTRAINT ... USING
	// INDEX.
	promoted []string
}

// isFollowed is false for a table that the DBA has made and this migration adopts, whose checks and indexes are the DBA's choice.
func (t *target) isFollowed() bool { return t.created || t.was != nil }

// describe returns the table as it is here now. The first call locks the table against the DBA's
// own DDL, as a change made by hand in the meantime could otherwise be made a second time.
func (m *Migration) describe(ctx context.Context, t *target) (*catalog.Table, error) {
	if t.here == nil && !t.created {
		if err := m.run(ctx, statement{sql: fmt.Sprintf("SELECT satchel_private.lock_table(%d)", t.local)}); err != nil {
			return nil, statement{about: t.name()}.fault(err)
		}
	}
	if t.here != nil && t.describedAt == m.statementCount {
		return t.here, nil
	}
	here, err := replica.Describe(ctx, m.Conn, t.local)
	t.here = here
	t.describedAt = m.statementCount
	if err == nil && here == nil {
		return nil, catalog.ErrNeedCopy // it was dropped by hand
	}
	return here, err
}

// mapColumns fills t.numbers, so that no later step depends on column names, which may be swapped or
// reused. It must run for partitions before their parents, as an ancestor has no stored numbers and finds
// its columns through its partition.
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
		if p := t.partition; p != nil && p.was.ColumnNamed(name) != nil {
			local := p.initial.Column(p.numbers[p.was.ColumnNamed(name).Num])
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

// column returns the column here that corresponds to one of the origin's, or nil. It goes by number, and
// then by name. In a shared tree it does not go by name for a column that has been dropped here: one of the
// same name is then a new column from a later migration that the DBA has run.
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

// eachKeptColumn calls f for each column that is in both of the origin's descriptions, and exists here.
func (m *Migration) eachKeptColumn(ctx context.Context, t *target, f func(old, now, local catalog.Column) error) error {
	if t.initial == nil {
		return nil
	}
	for _, now := range t.now.Columns {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		old := t.was.Column(now.Num)
		local := here.Column(t.numbers[now.Num])
		if old == nil || local == nil {
			continue
		}
		if err := f(*old, now, *local); err != nil {
			return err
		}
	}
	return nil
}

// replicaTable builds the record of t that is stored after the migration.
func (m *Migration) replicaTable(ctx context.Context, t *target) (*catalog.ReplicaTable, error) {
	here, err := m.describe(ctx, t)
	if err != nil {
		return nil, err
	}
	rt := &catalog.ReplicaTable{
		Local:    t.local,
		Live:     true,
		Epoch:    m.Epoch,
		Version:  t.entry.Version,
		Table:    *t.now,
		Whole:    true,
		Adopted:  t.adoption,
		Numbers:  map[int16]int16{},
		Numbered: t.local,
		Indexes:  maps.Clone(t.indexes),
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
