package applier

import "satchel/internal/model/catalog"

// inspection is what satchel_private.inspect says of a table here.
type inspection struct {
	Table catalog.Table `json:"table"`
	// Runner is set if the table has code, and must be used through its owner.
	Runner string `json:"runner"`
	// Trusted is set if all its code is a superuser's, and so runs with a superuser's rights.
	Trusted bool `json:"trusted"`
	// Casts has each column's type without its modifier: an explicit cast would cut
	// a value short where an assignment refuses it.
	Casts map[string]string `json:"casts"`
	Root  uint32            `json:"root"`
	// Shared is set for a partition whose siblings have other primaries.
	Shared bool `json:"shared"`
	// HasTriggers is set if triggers or rules fire when the applier writes to it.
	HasTriggers bool         `json:"has_triggers"`
	Exclusions  []*exclusion `json:"exclusions"`
	Indexes     []index      `json:"indexes"`
	References  []*reference `json:"references"`
}

type index struct {
	Name       string     `json:"name"`
	Columns    []compared `json:"columns"`
	Width      int        `json:"width"`
	Partial    bool       `json:"partial"`
	Unique     bool       `json:"unique"`
	Exclusion  bool       `json:"exclusion"`
	Deferrable bool       `json:"deferrable"`
}

// compared is a column with the means to compare it.
type compared struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Equals string `json:"equals"`
}
