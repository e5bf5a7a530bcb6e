package catalog

import (
	"errors"
	"slices"
)

// ErrNeedCopy says that a table's rows cannot be known from the stream.
var ErrNeedCopy = errors.New("a table must be copied")

// ReplicaTable is a table at a replica: the origin's description that it last matched, and
// how that maps onto the table here. It is immutable.
type ReplicaTable struct {
	// Local is the table's OID here.
	Local uint32 `json:"-"`
	// Live is set while the table receives the stream.
	Live bool `json:"-"`

	Epoch   uint64 `json:"epoch"`
	Version uint64 `json:"version"`
	Table   Table  `json:"table"`
	// Whole is set unless the first release stored Table, and left out the fields that it did not know.
	Whole bool `json:"whole,omitempty"`
	// Unlogged is set while the table is not live because it is unlogged at its origin, where a crash may empty it.
	Unlogged bool `json:"unlogged,omitempty"`
	// PassedOver is set while the table is unlogged at its origin and only wildcards match it, which pass over
	// such a table. It is no part of the stream then. It keeps its guard, and is copied once it is logged again.
	PassedOver bool `json:"passed_over,omitempty"`
	// Numbers has the number here of each of the origin's columns. It holds while
	// Local equals Numbered: restoring a dump renumbers both.
	Numbers  map[int16]int16 `json:"numbers"`
	Numbered uint32          `json:"numbered"`
	// Indexes has the names here of the origin's indexes whose own were taken.
	Indexes map[string]string `json:"indexes,omitempty"`
}

// Column returns the column of local that stands for one of the origin's, or nil.
// The number decides, as the DBA may have run a migration here first; the name
// finds a column that has been added again since.
func (r *ReplicaTable) Column(c Column, local *Table) *Column {
	numbered := local.Column(r.Numbers[c.Num])
	if numbered != nil && r.Numbered == r.Local {
		return numbered
	}
	return local.ColumnNamed(c.Name)
}

// Replaced reports whether here is not the column that received c's values.
func (r *ReplicaTable) Replaced(c, here Column) bool {
	return r.Numbered == r.Local && r.Numbers[c.Num] != here.Num
}

// IndexName returns the name here of one of the origin's indexes. The table may be nil.
func (r *ReplicaTable) IndexName(name string) string {
	if r != nil && r.Indexes[name] != "" {
		return r.Indexes[name]
	}
	return name
}

// ReplicaTables are one origin's tables here in one epoch, by the origin's OIDs.
type ReplicaTables map[uint32]*ReplicaTable

// IsLive reports whether one of the origin's tables is here and receives the stream.
func (tables ReplicaTables) IsLive(oid uint32) bool {
	return tables[oid] != nil && tables[oid].Live
}

// Live returns the tables that receive the stream, in no particular order.
func (tables ReplicaTables) Live() (live []*ReplicaTable) {
	for _, r := range tables {
		if r.Live {
			live = append(live, r)
		}
	}
	return live
}

// Types returns the live tables' types by OID.
func (tables ReplicaTables) Types() map[uint32]Type {
	types := map[uint32]Type{}
	for _, r := range tables.Live() {
		for _, t := range r.Table.Types {
			types[t.OID] = t
		}
	}
	return types
}

// Holds reports whether a column of type here keeps every value of type there, with the same text.
func Holds(here, there Column) bool {
	const int2, int4, int8, numeric, text, varchar = 21, 23, 20, 1700, 25, 1043
	integers := []uint32{int2, int4, int8, numeric}
	ourRank := slices.Index(integers, here.TypeOID)
	theirRank := slices.Index(integers, there.TypeOID)
	isText := func(c Column) bool { return c.TypeOID == text || c.TypeOID == varchar }
	switch {
	case here.Type == there.Type:
		return true
	case theirRank >= 0:
		return ourRank >= theirRank && here.TypeMod < 0
	default:
		return isText(here) && isText(there) && (here.TypeMod < 0 || there.TypeMod >= 0 && here.TypeMod >= there.TypeMod)
	}
}
