package projection

import (
	"maps"
	"slices"

	"satchel/internal/model/catalog"
)

// State is a projection at one place in its origin's log. It follows the descriptions that come by, and
// is not safe for concurrent use.
type State struct {
	Plan  *Plan
	basis uint64
	// table is the one that the map names. It is its own only leaf, unless it is partitioned.
	table  *catalog.Table
	leaves map[uint32]leaf
	// Table is the projection's description.
	Table catalog.Table
	// layouts goes by a leaf's OID and the fingerprint of its rows.
	layouts map[[2]uint32]*layout
}

// leaf is a table that has some of the rows.
type leaf struct {
	logged []string
	joined string
}

func leafOf(t *catalog.Table) leaf { return leaf{logged: catalog.Names(t.Sent()), joined: t.Joined} }

// NewState takes a description of the plan's table, which the plan must fit, and of those that have its rows.
func NewState(plan *Plan, table *catalog.Table, leaves []*catalog.Table) *State {
	s := &State{Plan: plan, basis: plan.Basis(), table: table, leaves: map[uint32]leaf{}, layouts: map[[2]uint32]*layout{}}
	for _, t := range leaves {
		s.leaves[t.OID] = leafOf(t)
	}
	s.revise()
	return s
}

// Clone returns a state that goes on by itself.
func (s *State) Clone() *State {
	clone := *s
	clone.leaves = maps.Clone(s.leaves)
	clone.layouts = map[[2]uint32]*layout{}
	return &clone
}

// Basis is that of the plan.
func (s *State) Basis() uint64 { return s.basis }

// Reads reports whether a table has some of the rows.
func (s *State) Reads(oid uint32) bool {
	_, isLeaf := s.leaves[oid]
	return isLeaf
}

// revise makes the description anew.
func (s *State) revise() {
	var revision struct {
		Basis       uint64
		Description catalog.Table
		Leaves      []uint32
		Joined      []string
	}
	revision.Basis = s.basis
	revision.Description = s.Plan.describe(s.table)
	revision.Leaves = slices.Sorted(maps.Keys(s.leaves))
	for _, oid := range revision.Leaves {
		revision.Joined = append(revision.Joined, s.leaves[oid].joined)
	}
	s.Table = revision.Description
	s.Table.Revision = sum(revision)
}

// follow takes an entry of any table, and reports whether the projection's description has changed. It
// fails with catalog.ErrNeedCopy if rows have come, gone or changed outside the log.
func (s *State) follow(e *catalog.Entry) (changed bool, _ error) {
	t := &e.Table
	isTable := t.OID == s.table.OID
	isBelow := slices.ContainsFunc(t.Parents, func(parent catalog.Table) bool { return parent.OID == s.table.OID })
	isLeaf := (isTable || isBelow) && !t.Partitioned() && e.Fate == ""
	before, wasLeaf := s.leaves[t.OID]
	switch {
	case !isTable && !isLeaf && !wasLeaf:
		return false, nil
	case isTable && !s.canFollow(e):
		return false, catalog.ErrNeedCopy
	case wasLeaf && (!isLeaf || e.Contents != "" || before.joined != t.Joined):
		return false, catalog.ErrNeedCopy
	case !wasLeaf && isLeaf && (e.Contents != catalog.Empty || s.Plan.GeneratesOtherwise(t)):
		return false, catalog.ErrNeedCopy
	}
	clear(s.layouts)
	if isLeaf {
		s.leaves[t.OID] = leafOf(t)
	}
	if isTable {
		s.table = t
	}
	if wasLeaf && !isTable {
		return false, nil
	}
	last := s.Table.Revision
	s.revise()
	return s.Table.Revision != last, nil
}

// canFollow reports whether a new entry of the table leaves the projection's rows as the replica can know them.
func (s *State) canFollow(e *catalog.Entry) bool {
	t := &e.Table
	if e.Fate != "" || len(t.UnloggedPartitions) > 0 || s.Plan.basisOn(t) != s.basis {
		return false
	}
	// Only each partition's description has the value of a new column in its old rows.
	isNew := func(c catalog.Column) bool { return s.table.Column(c.Num) == nil }
	return !t.Partitioned() || s.Plan.Outputs != nil || !slices.ContainsFunc(t.Columns, isNew)
}
