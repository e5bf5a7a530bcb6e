package catalog

import (
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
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
	// Adopted is set if the table was here before its first copy.
	Adopted *Adoption `json:"adoption,omitempty"`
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

// Adoption has the names of the indexes and checks that a table had of its own. A projection leaves those alone.
type Adoption struct {
	Rules []string `json:"rules,omitempty"`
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
	integers := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	integerDigits := []int32{5, 10, 19}
	theirRank := slices.Index(integers, there.TypeOID)
	isUnbounded := here.TypeMod < 0
	switch {
	case here.Type == there.Type:
		return true
	case here.TypeOID == pgtype.NumericOID && theirRank >= 0:
		precision, scale := numericBounds(here)
		return isUnbounded || scale == 0 && precision >= integerDigits[theirRank]
	case here.TypeOID == pgtype.NumericOID && there.TypeOID == pgtype.NumericOID:
		precision, scale := numericBounds(here)
		theirPrecision, theirScale := numericBounds(there)
		return isUnbounded || there.TypeMod >= 0 && scale == theirScale && precision >= theirPrecision
	case theirRank >= 0:
		return slices.Index(integers, here.TypeOID) >= theirRank
	case isText(here) && isText(there), here.TypeOID == there.TypeOID && slices.Contains(timeTypes, here.TypeOID):
		return isUnbounded || there.TypeMod >= 0 && here.TypeMod >= there.TypeMod
	default:
		return HoldsAsText(here, there)
	}
}

// HoldsAsText reports whether here is a text column for the values of one of the origin's own types. An enum
// has no immutable cast to text, so a projection cannot make one.
func HoldsAsText(here, there Column) bool {
	return isText(here) && here.TypeMod < 0 && there.TypeOID >= firstUserOID
}

func isText(c Column) bool { return c.TypeOID == pgtype.TextOID || c.TypeOID == pgtype.VarcharOID }

const firstUserOID = 16384

// timeTypes are those whose modifier counts the digits of a second's fraction.
var timeTypes = []uint32{pgtype.TimeOID, pgtype.TimetzOID, pgtype.TimestampOID, pgtype.TimestamptzOID}

// numericBounds reads the modifier of a numeric column. A negative scale comes out as a large one.
func numericBounds(c Column) (precision, scale int32) {
	const header = 4
	return (c.TypeMod - header) >> 16, (c.TypeMod - header) & 0xffff
}
