package projection

import (
	"slices"

	"satchel/internal/model/catalog"
)

// layout says where a projection finds its values in one leaf's rows.
type layout struct {
	leaf  uint32
	width int
	// inputs has the places of the Evaluator's inputs.
	inputs []int
	// outputs has the place of each output, or isComputed.
	outputs []int
	// isKey marks the outputs that are the projection's key. It is nil if there is none.
	isKey []bool
	// steadyKey has the places of the table's key, less the columns that choose a partition.
	steadyKey   []int
	fingerprint uint32
}

const isComputed = -1

// layoutOf returns the layout of a leaf's rows that were logged with a fingerprint. It fails with
// catalog.ErrNeedCopy if their columns are not known, or lack one that the projection uses.
func (s *State) layoutOf(oid, fingerprint uint32) (*layout, error) {
	key := [2]uint32{oid, fingerprint}
	if known := s.layouts[key]; known != nil {
		return known, nil
	}
	logged := loggedWith(s.leaves[oid].logged, fingerprint)
	l := &layout{leaf: oid, width: len(logged), fingerprint: uint32(s.Table.Fingerprint())}
	isWhole := len(logged) > 0
	place := func(name string) int {
		i := slices.Index(logged, name)
		isWhole = isWhole && i >= 0
		return i
	}
	for _, c := range s.Plan.Inputs() {
		l.inputs = append(l.inputs, place(c.Name))
	}
	for i, o := range s.Plan.OutputsOf(s.table) {
		if o.Source != "" && isLogged(s.table, s.table.ColumnNamed(o.Source)) {
			l.outputs = append(l.outputs, place(o.Source))
		} else {
			l.outputs = append(l.outputs, isComputed)
		}
		if !s.Table.Full {
			l.isKey = append(l.isKey, slices.Contains(s.Table.Key, s.Table.Columns[i].Num))
		}
	}
	if !isWhole {
		return nil, catalog.ErrNeedCopy
	}
	partitioning := s.table.ColumnsIn(s.table.PartitionBy)
	for _, number := range s.table.Key {
		name := s.table.Column(number).Name
		if i := slices.Index(logged, name); i >= 0 && !slices.Contains(partitioning, name) {
			l.steadyKey = append(l.steadyKey, i)
		}
	}
	s.layouts[key] = l
	return l, nil
}

// loggedWith returns the columns of whole rows that have a fingerprint, or nil. A stream starts from today's
// description, so rows of a backlog may be from before its last columns were added.
func loggedWith(columns []string, fingerprint uint32) []string {
	var f catalog.Fingerprint
	for i, name := range columns {
		f = f.With(name, true)
		if uint32(f) == fingerprint {
			return columns[:i+1]
		}
	}
	return nil
}
