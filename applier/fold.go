package applier

import (
	"bytes"
	"slices"

	"satchel/internal/model/change"
)

// write is rows that one statement changes, in no particular order.
type write struct {
	shape *shape
	kind  change.Kind
	// old has the rows to find, new the values to store; an update has both, pairwise.
	old, new []change.Row
	// copies says how many rows each of old stands for, in a keyless table.
	copies []int
	// rekeys is set for an update whose old identity differs from its new one.
	rekeys bool
	// ambiguous is set for a delete that may be half of a move between partitions.
	ambiguous bool
}

// order is how far changes may be rearranged.
type order int

const (
	// folded reduces the changes to each key to their net effect.
	folded order = iota
	// sequential keeps the order, joining only runs of inserts or deletes.
	sequential
	// single gives each change a statement, so that a failure names its row.
	single
)

// folder gathers changes and turns them into writes. It does no I/O.
type folder struct {
	// orderOf says how a table's changes are treated.
	orderOf func(*shape) order

	ready  []write
	tables map[*shape]*netChanges
	seen   []*netChanges // in order of first use
	last   *shape
	size   int
	key    []byte
}

// add takes one change. It keeps the rows, and may complete them.
func (f *folder) add(s *shape, kind change.Kind, old, row change.Row) {
	const rowOverhead, valueOverhead = 120, 32
	f.size += rowOverhead + valueOverhead*(len(old)+len(row))
	if f.last != s && f.last != nil && (s.strict || f.last.strict) {
		f.settleAll()
	}
	f.last = s
	if kind == change.Truncate {
		f.settle(f.tables[s])
		f.ready = append(f.ready, write{shape: s, kind: kind})
		return
	}
	rekeys := false
	if kind == change.Update {
		if len(old) == 0 {
			old = row
		} else {
			complete(s, row, old)
			rekeys = s.keyless || !sameIdentity(s, old, row)
		}
	}
	if how := f.orderOf(s); how != folded {
		f.inOrder(s, kind, old, row, rekeys, how)
	} else if t := f.table(s); !rekeys {
		f.fold(t, kind, old, row)
	} else if !hasUnchanged(row) && !s.hasExtras {
		f.fold(t, change.Delete, old, nil)
		f.fold(t, change.Insert, nil, row)
	} else { // only the stored row has the missing values, so it must be moved, not made anew
		f.settle(t)
		f.inOrder(s, kind, old, row, true, sequential)
	}
}

// complete takes the values that an update left out from its old row, where that has them.
func complete(s *shape, row, old change.Row) {
	columns := s.identity
	if s.held.Table.Full {
		columns = s.columns
	}
	for _, c := range columns {
		if row[c.place].State == change.Unchanged {
			row[c.place] = old[c.place]
		}
	}
}

func sameIdentity(s *shape, a, b change.Row) bool {
	return !slices.ContainsFunc(s.identity, func(c column) bool { return !bytes.Equal(a[c.place].Text, b[c.place].Text) })
}

func hasUnchanged(row change.Row) bool {
	return slices.ContainsFunc(row, func(v change.Value) bool { return v.State == change.Unchanged })
}

func (f *folder) inOrder(s *shape, kind change.Kind, old, row change.Row, rekeys bool, how order) {
	var w *write
	if n := len(f.ready); n > 0 {
		w = &f.ready[n-1]
	}
	if w != nil && w.kind == change.Delete && kind == change.Insert && w.shape != s && w.shape.Root == s.Root {
		f.markAmbiguous()
		w = nil
	}
	if w == nil || w.shape != s || w.kind != kind || how == single || kind == change.Update || kind == change.Delete && s.keyless {
		f.ready = append(f.ready, write{shape: s, kind: kind, rekeys: rekeys})
		w = &f.ready[len(f.ready)-1]
	}
	if kind != change.Insert {
		w.old, w.copies = append(w.old, old), append(w.copies, 1)
	}
	if kind != change.Delete {
		w.new = append(w.new, row)
	}
}

// markAmbiguous sets the last deleted row apart.
func (f *folder) markAmbiguous() {
	w := &f.ready[len(f.ready)-1]
	if n := len(w.old) - 1; n > 0 {
		last := write{shape: w.shape, kind: w.kind, old: w.old[n:], copies: w.copies[n:]}
		w.old, w.copies = w.old[:n], w.copies[:n]
		f.ready = append(f.ready, last)
	}
	f.ready[len(f.ready)-1].ambiguous = true
}

// take returns all that has been added, as writes in the order to run them.
func (f *folder) take() []write {
	f.settleAll()
	ready := f.ready
	f.ready, f.size = nil, 0
	return ready
}
