package catalog

import (
	"slices"
)

// A projection is known by its name. An edit of the map can give it other columns or another table to read, or put it in
// place of a whole table, or the other way round. The replica's table stays, and is altered to match.

// Predecessor returns the replica table that a copied table replaces or goes on from, if either is a projection. It
// is nil otherwise. It passes over the tables that the same copy accounts for, which go by the origin's OIDs.
func (tables ReplicaTables) Predecessor(t *Table, isAccountedFor map[uint32]bool) *ReplicaTable {
	isNamesake := func(r *ReplicaTable) bool { return r.Table.Schema == t.Schema && r.Table.Name == t.Name }
	own := tables[t.OID]
	if own != nil && !t.Projected {
		return nil
	}
	if own != nil && isNamesake(own) {
		return own
	}
	for oid, r := range tables {
		if (t.Projected || r.Table.Projected) && isNamesake(r) && !isAccountedFor[oid] {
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
		// That a column now comes from elsewhere is no reason to loosen the replica's own table.
		if r.Adopted != nil && numbers[c.Num] != c.Num {
			was.Columns[i].NotNull = false
		}
		if here, isKnown := r.Numbers[c.Num]; isKnown {
			renumbered.Numbers[numbers[c.Num]] = here
		}
	}
	was.Key = nil
	for _, number := range r.Table.Key {
		was.Key = append(was.Key, numbers[number])
	}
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
