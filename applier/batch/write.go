package batch

import (
	"satchel/applier/table"
	"satchel/internal/model/change"
)

// Write is the rows that one statement changes, in no particular order.
type Write struct {
	Table *table.Target
	Kind  change.Kind
	// Old has the rows to find, and New the values to store. An update has both, pairwise.
	// In a keyless table each of Old stands for one stored row, and several may be alike.
	Old, New []change.Row
	// Place is the ctid of the one old row, if that has been looked up.
	Place string
	// ChangesIdentity is set for an update whose old identity differs from its new one.
	ChangesIdentity bool
	// MayBeMove is set for a delete that may be half of a move between partitions.
	MayBeMove bool
	// Alone is set if the write is one change that was set apart to find a failure.
	Alone bool
}

// RowCount is how many rows the write must touch. A truncate may touch any number.
func (w Write) RowCount() (rows int64, isKnown bool) {
	if w.Kind == change.Truncate {
		return 0, false
	}
	return int64(max(len(w.Old), len(w.New))), true
}

// Order is how far changes may be rearranged.
type Order int

const (
	// Compacted reduces the changes to each key to their net effect.
	Compacted Order = iota
	// Sequential keeps the order, and joins only runs of inserts, of deletes, or of a keyless table's updates.
	Sequential
	// OneByOne gives each change a statement, so that a failure names its row.
	OneByOne
)
