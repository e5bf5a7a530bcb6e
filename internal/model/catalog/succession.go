package catalog

import (
	"maps"
	"slices"
)

// A projection is known by its name. An edit of the map can give it other columns or another table to read, or put it in
// place of a whole table, or the other way round. The replica's table stays, and is altered to match.

// Predecessor returns the replica table that a copied table goes on from, if that is or was a projection. It is nil
// otherwise. IsCopied reports whether the same copy has one of the origin's tables.
func (tables ReplicaTables) Predecessor(t *Table, isCopied func(oid uint32) bool) *ReplicaTable {
	if own := tables[t.OID]; own != nil && (!t.Projected || own.Table.SQL() == t.SQL()) {
		if t.Projected {
			return own
		}
		return nil
	}
	for oid, r := range tables {
		was := &r.Table
		isPlain := !was.Partitioned() && !t.Partitioned() && len(was.Inherits) == 0 && len(t.Inherits) == 0
		if (t.Projected || was.Projected) && was.Schema == t.Schema && was.Name == t.Name && isPlain && !isCopied(oid) {
			return r
		}
	}
	return nil
}

// Preceding returns the record as if it described an earlier version of now: with its OID, and the numbers of its columns.
// Columns correspond by name, or else by number, which makes a rename of a new alias. The
// local ones, which now lacks, are left out, so that they become the replica's own.
func (r *ReplicaTable) Preceding(now *Table, local []string) *ReplicaTable {
	renumbered := *r
	was := &renumbered.Table
	was.OID = now.OID
	was.ForeignKeys = nil // the replica's stay, and are checked there
	was.Columns = slices.DeleteFunc(slices.Clone(was.Columns), func(c Column) bool {
		return slices.Contains(local, c.Name) && now.ColumnNamed(c.Name) == nil
	})
	numbers := correspondingNumbers(was, now)
	renumbered.Numbers = map[int16]int16{}
	for i, c := range was.Columns {
		was.Columns[i].Num = numbers[c.Num]
		if here, isKnown := r.Numbers[c.Num]; isKnown {
			renumbered.Numbers[numbers[c.Num]] = here
		}
	}
	was.Key = nil
	for _, number := range r.Table.Key {
		was.Key = append(was.Key, numbers[number])
	}
	renumbered.Indexes = maps.Clone(r.Indexes)
	return &renumbered
}

// correspondingNumbers maps the numbers of was to those of now. A column that now lacks gets one that no other has.
func correspondingNumbers(was, now *Table) map[int16]int16 {
	numbers := map[int16]int16{}
	for i, c := range was.Columns {
		numbers[c.Num] = int16(-1 - i)
		if named := now.ColumnNamed(c.Name); named != nil {
			numbers[c.Num] = named.Num
		} else if numbered := now.Column(c.Num); numbered != nil && was.ColumnNamed(numbered.Name) == nil {
			numbers[c.Num] = c.Num
		}
	}
	return numbers
}
