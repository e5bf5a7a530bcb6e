package publisher

import (
	"slices"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
)

// described returns a table's description. The path has its name, and then those of its parents.
func described(oid uint32, version uint64, bound string, path ...string) catalog.Entry {
	return catalog.Entry{Version: version, Table: catalog.Table{OID: oid, Bound: bound, Table: placement.Table{Path: path}}}
}

func requestWith(tables []catalog.Entry) (request wire.CopyRequest) {
	for _, e := range tables {
		request.Tables = append(request.Tables, wire.ReplicaTable{OID: e.Table.OID, Version: e.Version, Table: e.Table.Table})
	}
	return request
}

func TestChooseTables(t *testing.T) {
	type tables = []catalog.Entry
	var (
		staff        = described(1, 10, "", "staff")
		pay          = described(2, 10, "", "pay")
		payAltered   = described(2, 11, "", "pay")
		east         = described(3, 10, "FOR VALUES IN ('east')", "east", "sales")
		eastAltered  = described(3, 11, "FOR VALUES IN ('east', 'north')", "east", "sales")
		rest         = described(4, 10, "DEFAULT", "rest", "sales")
		west         = described(5, 10, "FOR VALUES IN ('west')", "west", "sales")
		otherDefault = described(6, 10, "DEFAULT", "misc", "costs")
		belowDefault = described(7, 10, "FOR VALUES IN (1)", "rest1", "rest", "sales")
	)
	belowDefault.Table.Parents = []catalog.Table{rest.Table}
	for name, c := range map[string]struct {
		origin, replica tables
		asked           []uint32
		gap             bool
		copied          []string
	}{
		"a new replica":                   {origin: tables{staff, pay}, gap: true, copied: []string{"staff", "pay"}},
		"nothing has changed":             {origin: tables{staff, pay}, replica: tables{staff, pay}},
		"the queue has lost the position": {origin: tables{staff, pay}, replica: tables{staff, pay}, gap: true, copied: []string{"staff", "pay"}},
		"a table was added":               {origin: tables{staff, pay}, replica: tables{staff}, copied: []string{"pay"}},
		"a table was altered":             {origin: tables{staff, payAltered}, replica: tables{staff, pay}, copied: []string{"pay"}},
		"a table is asked for":            {origin: tables{staff, pay}, replica: tables{staff, pay}, asked: []uint32{1}, copied: []string{"staff"}},
		"a partition was altered": {
			origin: tables{eastAltered, rest, west, otherDefault}, replica: tables{east, rest, west, otherDefault}, copied: []string{"east", "rest"},
		},
		"a partition has gone":           {origin: tables{rest, west}, replica: tables{east, rest, west}, copied: []string{"rest"}},
		"a partition was added":          {origin: tables{east, rest}, replica: tables{rest}, copied: []string{"east"}},
		"the default has partitions":     {origin: tables{belowDefault}, replica: tables{east, belowDefault}, copied: []string{"rest1"}},
		"an unrelated table was altered": {origin: tables{payAltered, rest}, replica: tables{pay, rest}, copied: []string{"pay"}},
	} {
		request := requestWith(c.replica)
		request.Want = c.asked
		chosen := chooseTables(c.origin, request, !c.gap)
		var copied []string
		for _, table := range chosen {
			if !table.Kept {
				copied = append(copied, table.Table.Path[0])
			}
		}
		if len(chosen) != len(c.origin) || !slices.Equal(copied, c.copied) {
			t.Errorf("%s: %v of %d tables are copied, want %v of %d", name, copied, len(chosen), c.copied, len(c.origin))
		}
	}
}

func TestEndedTables(t *testing.T) {
	request := requestWith([]catalog.Entry{described(1, 10, "", "staff"), described(2, 10, "", "pay")})
	request.At = position(7, 100, 1)
	for name, c := range map[string]struct {
		published []uint32
		epoch     uint64
		want      []uint32
	}{
		"all are published": {[]uint32{1, 2, 3}, 7, nil},
		"one has ended":     {[]uint32{1}, 7, []uint32{2}},
		"all have ended":    {nil, 7, []uint32{1, 2}},
		"another epoch":     {nil, 8, nil},
	} {
		if got := endedTables(c.published, request, c.epoch); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
