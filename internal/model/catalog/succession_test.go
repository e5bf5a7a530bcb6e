package catalog

import (
	"maps"
	"reflect"
	"slices"
	"testing"
)

func TestPredecessorOfACopiedTable(t *testing.T) {
	table := func(oid uint32, name string) *Table {
		t := &Table{OID: oid, Schema: "public", Name: name}
		t.Projected = oid < firstUserOID
		return t
	}
	tables := ReplicaTables{1: {Table: *table(1, "staff")}, 20000: {Table: *table(20000, "person")}}
	for _, c := range []struct {
		name               string
		copied             *Table
		accountedFor, want uint32
	}{
		{"a projection goes on from itself", table(1, "staff"), 1, 1},
		{"and from another of its name", table(2, "staff"), 0, 1},
		{"and from a whole table", table(2, "person"), 0, 20000},
		{"also if its ID was another's", table(1, "person"), 0, 20000},
		{"but not from a table that has been renamed", table(2, "person"), 20000, 0},
		{"nor from its ID under another name", table(1, "new"), 0, 0},
		{"a whole table goes on from a projection", table(20001, "staff"), 0, 1},
		{"unless it is here already", table(20000, "staff"), 0, 0},
		{"and never from another whole table", table(20001, "person"), 0, 0},
	} {
		if got := tables.Predecessor(c.copied, map[uint32]bool{c.accountedFor: true}); got != tables[c.want] {
			t.Errorf("%s: got %+v", c.name, got)
		}
	}
}

func TestPrecedingNumbersColumnsAsTheSuccessorDoes(t *testing.T) {
	record := func() *ReplicaTable {
		r := &ReplicaTable{Table: *tableWith("id", "name", "salary", "visits", "area"), Numbers: map[int16]int16{1: 11, 2: 12, 3: 13, 4: 14, 5: 15}}
		r.Table.Key = []int16{1}
		r.Table.ForeignKeys = []ForeignKey{{Name: "boss"}}
		return r
	}
	// The number of salary now belongs to a column that was there, so that is no rename.
	now := &Table{OID: 7, Columns: []Column{{Num: 2000, Name: "id"}, {Num: 2, Name: "full_name"}, {Num: 3, Name: "area"}}}
	r := record()
	got := r.Preceding(now, []string{"visits", "area"})
	want := []Column{{Num: 2000, Name: "id"}, {Num: 2, Name: "name"}, {Num: -3, Name: "salary"}, {Num: 3, Name: "area"}}
	if !reflect.DeepEqual(got.Table.Columns, want) {
		t.Errorf("the columns are %+v", got.Table.Columns)
	}
	if !maps.Equal(got.Numbers, map[int16]int16{2000: 11, 2: 12, -3: 13, 3: 15}) {
		t.Errorf("the numbers here are %v", got.Numbers)
	}
	if got.Table.OID != 7 || !slices.Equal(got.Table.Key, []int16{2000}) || got.Table.ForeignKeys != nil {
		t.Errorf("the table is %+v", got.Table)
	}
	if !reflect.DeepEqual(r, record()) {
		t.Errorf("the record itself has become %+v", r)
	}
}

func TestPrecedingLeavesAnAdoptedTableItsNotNull(t *testing.T) {
	now := &Table{Columns: []Column{{Num: 1, Name: "id"}, {Num: 2000, Name: "name"}}}
	for _, adoption := range []*Adoption{nil, {}} {
		r := &ReplicaTable{Table: *tableWith("id", "name"), Adopted: adoption}
		r.Table.Columns[0].NotNull = true
		r.Table.Columns[1].NotNull = true
		got := r.Preceding(now, nil).Table
		if !got.Columns[0].NotNull || got.Columns[1].NotNull != (adoption == nil) {
			t.Errorf("adoption %v: got %+v", adoption, got)
		}
	}
}
