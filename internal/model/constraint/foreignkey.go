// Package constraint describes the constraints of a replica database that replica mode
// does not check: foreign keys, and deferrable unique and exclusion constraints.
package constraint

import (
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// ForeignKey is what satchel_private.inspect_reference says of one.
type ForeignKey struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
	// IsChild and IsParent say which ends the inspected table is.
	IsChild   bool   `json:"is_child"`
	IsParent  bool   `json:"is_parent"`
	OnDelete  Action `json:"on_delete"`
	OnUpdate  Action `json:"on_update"`
	MatchFull bool   `json:"match_full"`
	// Valid is false for a NOT VALID key, whose old children may be orphans.
	Valid bool `json:"valid"`
	// DeleteSets has the columns that ON DELETE sets, if not all.
	DeleteSets []string `json:"delete_sets"`
	// Periods is set if the last column is a PERIOD, and names its multirange type.
	Periods string       `json:"periods"`
	Pairs   []ColumnPair `json:"pairs"`
	Child   *Table       `json:"child"`
	Parent  *Table       `json:"parent"`
}

// ColumnPair has the ways in which a foreign key compares one child column and its parent
// column. The two may differ in type and collation, so a value is always read as the type
// of the column that it came from. A parent's value stands on an operator's left.
type ColumnPair struct {
	ParentToParent pg.Operator `json:"parent_to_parent"`
	ChildToChild   pg.Operator `json:"child_to_child"`
	// ParentToChild finds a child's parent, and ChildrenOfParent a parent's children.
	ParentToChild    pg.Operator `json:"parent_to_child"`
	ChildrenOfParent pg.Operator `json:"children_of_parent"`
}

// ActionFor returns what is declared for a kind of change to the parent. A TRUNCATE has no action.
func (k *ForeignKey) ActionFor(kind change.Kind) Action {
	switch kind {
	case change.Delete:
		return k.OnDelete
	case change.Update:
		return k.OnUpdate
	default:
		return ""
	}
}

// Acts reports whether a kind of change to the parent changes children here.
// Towards a replica, every action is NO ACTION, unless it sets only local columns.
func (k *ForeignKey) Acts(kind change.Kind) bool {
	return k.ActionFor(kind).ChangesChildren() && k.Child.Writable || k.SetsOnlyLocal(kind)
}

// Sets returns the children's columns that the action for a kind of change sets, if it sets any.
func (k *ForeignKey) Sets(kind change.Kind) []string {
	action := k.ActionFor(kind)
	switch {
	case !action.ChangesChildren(), action == Cascade && kind == change.Delete:
		return nil
	case kind == change.Delete && len(k.DeleteSets) > 0:
		return k.DeleteSets
	default:
		return k.Child.Names()
	}
}

// SetsOnlyLocal reports whether the action for a kind of change does no more than the application may do to a projection's table.
func (k *ForeignKey) SetsOnlyLocal(kind change.Kind) bool {
	if len(k.Child.Local) == 0 {
		return false
	}
	sets := k.Sets(kind)
	return len(sets) > 0 && len(k.Child.LocalAmong(sets)) == len(sets)
}

// EnforcedAtOrigin reports whether the origin has the same key between the same tables.
// Its commits then keep this one true as well. That does not follow for a partitioned
// parent, as some of its partitions may not be sent here.
func (k *ForeignKey) EnforcedAtOrigin(tables catalog.ReplicaTables) bool {
	if !k.Child.FromOrigin || !k.Parent.FromOrigin || k.Parent.Partitioned {
		return false
	}
	child := atOrigin(k.Child, tables)
	parent := atOrigin(k.Parent, tables)
	if child == nil || parent == nil {
		return false
	}
	lastColumn := k.Parent.Columns[len(k.Parent.Columns)-1]
	if k.Periods == "" && isPeriod(parent, lastColumn.Name) {
		return false
	}
	return slices.ContainsFunc(child.ForeignKeys, func(theirs catalog.ForeignKey) bool {
		asStrict := theirs.Valid && (theirs.MatchFull || !k.MatchFull)
		return asStrict && theirs.Parent == parent.OID &&
			k.Child.hasColumns(child, theirs.Columns) && k.Parent.hasColumns(parent, theirs.ParentColumns)
	})
}

// atOrigin returns the origin's description of a table here, or nil if that does not receive the stream.
func atOrigin(here *Table, tables catalog.ReplicaTables) *catalog.Table {
	for _, table := range tables {
		if table.Live && table.Local == here.OID {
			return &table.Table
		}
	}
	return nil
}

// isPeriod reports whether a foreign key that ends in the column may be a PERIOD key.
func isPeriod(t *catalog.Table, column string) bool {
	return slices.ContainsFunc(t.Indexes, func(ix catalog.Index) bool {
		return strings.Contains(ix.Definition, column+" WITHOUT OVERLAPS") || strings.Contains(ix.Definition, pg.Ident(column)+" WITHOUT OVERLAPS")
	})
}
