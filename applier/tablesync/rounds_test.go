package tablesync

import (
	"fmt"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

func TestRoundsKeepTogetherWhatReadersSeeTogether(t *testing.T) {
	server := pg.LockTable{PerTransaction: 1600, Sessions: 10} // a share has room for two tables, and the limit for eight
	table := func(oid uint32, e effect, options ...func(*catalog.Table)) candidate {
		c := candidate{effect: e, locks: locks{least: 1000, most: 1000}}
		c.Table.OID = oid
		for _, option := range options {
			option(&c.Table)
		}
		return c
	}
	under := func(parent uint32) func(*catalog.Table) {
		return func(t *catalog.Table) { t.Inherits = append(t.Inherits, parent) }
	}
	references := func(parent uint32) func(*catalog.Table) {
		return func(t *catalog.Table) { t.ForeignKeys = append(t.ForeignKeys, catalog.ForeignKey{Parent: parent}) }
	}
	largeTree := []candidate{table(1, creates)}
	for oid := range uint32(7) {
		largeTree = append(largeTree, table(oid+2, creates, under(1), func(t *catalog.Table) { t.Bound = "DEFAULT" }))
	}
	var longCircle []candidate
	for oid := range uint32(10) {
		longCircle = append(longCircle, table(oid+1, creates, references((oid+1)%10+1)))
	}
	for name, c := range map[string]struct {
		tables []candidate
		want   string
	}{
		"no tables":  {nil, "[[]]"},
		"new tables": {[]candidate{table(1, creates), table(2, creates), table(3, creates)}, "[[1 2] [3]]"},
		"changes come first": {
			[]candidate{table(1, creates), table(2, changes), table(3, confirms), table(4, changes), table(5, changes)}, "[[2 4 5] [1 3]]",
		},
		"a tree whose root is not copied": {
			[]candidate{table(1, creates), table(2, creates, under(9)), table(3, creates), table(4, creates, under(9)), table(5, creates, under(4))},
			"[[1] [2 4 5] [3]]",
		},
		"two parents": {
			[]candidate{table(1, creates), table(2, creates), table(3, creates), table(4, creates, under(1), under(3))}, "[[1 3 4] [2]]",
		},
		"a new partition of a table that is here": {
			[]candidate{table(1, creates), table(2, confirms), table(3, creates, under(2))}, "[[2 3] [1]]",
		},
		"parents first": {
			[]candidate{table(1, creates, references(3)), table(2, creates), table(3, creates, references(4)), table(4, creates, references(4))},
			"[[4 3] [1 2]]",
		},
		"the parent of a table that changes": {
			[]candidate{table(1, creates), table(2, changes), table(3, changes, references(4)), table(4, creates)}, "[[2 3 4] [1]]",
		},
		"a circle": {
			[]candidate{table(1, creates), table(2, creates, references(3)), table(3, creates, references(2)), table(4, creates)}, "[[1 3 2] [4]]",
		},
		"a tree beyond the limit":   {largeTree, "[[] [2 3 4 5 6 7 8] [1 2 3 4 5 6 7 8]]"},
		"a circle beyond the limit": {longCircle, "[[10 9 8 7 6 5 4 3] [2 1]]"},
	} {
		var got [][]uint32
		for _, r := range planRounds(c.tables, locks{}, server) {
			var oids []uint32
			for _, table := range r.tables {
				oids = append(oids, table.Table.OID)
			}
			got = append(got, oids)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: the rounds are %v, want %s", name, got, c.want)
		}
	}
}
