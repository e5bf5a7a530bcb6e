package table

import (
	"cmp"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/constraint"
)

// Inspection is what satchel_private.inspect says of a table here.
type Inspection struct {
	Table catalog.Table `json:"table"`
	// Runner is set if the table has code, such as triggers or checks. It names
	// the function that runs statements with the rights of the table's owner.
	Runner string `json:"runner"`
	// Trusted is set if all its code is a superuser's, and so runs with a superuser's rights.
	Trusted bool `json:"trusted"`
	// Casts has each column's type without its modifier: an explicit cast would cut
	// a value short where an assignment refuses it.
	Casts map[string]string `json:"casts"`
	// Root is the OID of the top of its partition tree.
	Root uint32 `json:"root"`
	// Ancestors has the OIDs of the tables above a partition. The inspection is whole once it has inherited from each.
	Ancestors []uint32 `json:"ancestors"`
	// Shared is set for a partition whose siblings have other primaries.
	Shared bool `json:"-"`
	// HasTriggers is set if triggers or rules fire when the applier writes to it.
	HasTriggers bool                     `json:"has_triggers"`
	Exclusions  []*constraint.Exclusion  `json:"exclusions"`
	Indexes     []Index                  `json:"indexes"`
	ForeignKeys []*constraint.ForeignKey `json:"references"`
}

// Ancestor is what satchel_private.inspect_ancestor says of a partitioned table.
type Ancestor struct {
	// Shared is set if some of its partitions are not replicas from the stream's origin.
	Shared      bool                     `json:"shared"`
	ForeignKeys []*constraint.ForeignKey `json:"references"`
}

// Inherit adds what holds for all partitions of an ancestor. The foreign keys stay in the order of their creation.
func (in *Inspection) Inherit(ancestor Ancestor) {
	in.Shared = in.Shared || ancestor.Shared
	for _, key := range ancestor.ForeignKeys {
		place, isKnown := slices.BinarySearchFunc(in.ForeignKeys, key.OID, func(k *constraint.ForeignKey, oid uint32) int { return cmp.Compare(k.OID, oid) })
		if !isKnown {
			own := *key
			in.ForeignKeys = slices.Insert(in.ForeignKeys, place, &own)
			continue
		}
		known := in.ForeignKeys[place] // its two ends are at different levels of one tree
		known.IsChild = known.IsChild || key.IsChild
		known.IsParent = known.IsParent || key.IsParent
	}
}

// Index is an index of the table here.
type Index struct {
	Name string `json:"name"`
	// Columns has the leading plain columns, and Width counts all of the key's.
	Columns    []IndexColumn `json:"columns"`
	Width      int           `json:"width"`
	Partial    bool          `json:"partial"`
	Unique     bool          `json:"unique"`
	Exclusion  bool          `json:"exclusion"`
	Deferrable bool          `json:"deferrable"`
}

// IndexColumn is a column with the type and operator by which its index compares it.
type IndexColumn struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Equals string `json:"equals"`
}
