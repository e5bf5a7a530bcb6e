package applier

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"satchel/internal/change"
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

// netChanges is one table's folded changes.
type netChanges struct {
	shape *shape
	index map[string]int
	rows  []netRow
	// appended has inserts that are not in the index yet. Most never need to be.
	appended []change.Row
}

// netRow is the net effect on one key, or on one distinct row of a keyless table.
type netRow struct {
	// removed is set if the row that was there must be deleted.
	removed change.Row
	// row is what is there in the end; isNew says whether it is inserted or updated.
	row   change.Row
	isNew bool
	// balance counts a keyless row's inserts less its deletes.
	balance int
	// rank orders rows roughly as an index would, so that each page is visited once.
	rank uint64
}

func (e netRow) compare(other netRow) int { return cmp.Compare(e.rank, other.rank) }

// rank is a key's value if that is a number, and otherwise its first bytes.
func rank(text []byte) uint64 {
	var number uint64
	for _, char := range text {
		if char < '0' || char > '9' {
			var prefix [8]byte
			copy(prefix[:], text)
			return binary.BigEndian.Uint64(prefix[:])
		}
		number = 10*number + uint64(char-'0')
	}
	return number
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

func (f *folder) table(s *shape) *netChanges {
	t := f.tables[s]
	if t == nil {
		if t = (&netChanges{shape: s}); f.tables == nil {
			f.tables = map[*shape]*netChanges{}
		}
		f.tables[s], f.seen = t, append(f.seen, t)
	}
	return t
}

// entry finds or makes the net change for a row's identity.
func (f *folder) entry(t *netChanges, row change.Row) *netRow {
	f.key = f.key[:0]
	for _, c := range t.shape.identity {
		f.key = row[c.place].Append(f.key)
	}
	i, found := t.index[string(f.key)]
	if !found {
		if i = len(t.rows); t.index == nil {
			t.index = map[string]int{}
		}
		t.index[string(f.key)], t.rows = i, append(t.rows, netRow{})
		if !t.shape.keyless {
			t.rows[i].rank = rank(row[t.shape.identity[0].place].Text)
		}
		f.size += len(f.key)
	}
	return &t.rows[i]
}

func (f *folder) fold(t *netChanges, kind change.Kind, old, row change.Row) {
	if kind == change.Insert {
		t.appended = append(t.appended, row)
		return
	}
	for _, inserted := range t.appended {
		e := f.entry(t, inserted)
		e.row, e.isNew, e.balance = inserted, true, e.balance+1
	}
	t.appended = t.appended[:0]
	switch e := f.entry(t, old); {
	case t.shape.keyless:
		e.row, e.balance = old, e.balance-1
	case kind == change.Delete:
		if !e.isNew {
			e.removed = old
		}
		e.row, e.isNew = nil, false
	default:
		for i, earlier := range e.row {
			if row[i].State == change.Unchanged {
				row[i] = earlier
			}
		}
		e.row = row
	}
}

// settle turns a table's net changes into writes. Deletes go first and inserts
// last, so that a unique value is freed before it is taken.
func (f *folder) settle(t *netChanges) {
	if t == nil {
		return
	}
	deletes, inserts := write{shape: t.shape, kind: change.Delete}, write{shape: t.shape, kind: change.Insert}
	var updates []write
	slices.SortFunc(t.rows, netRow.compare)
	for _, e := range t.rows {
		if e.removed != nil {
			deletes.old = append(deletes.old, e.removed)
		}
		switch {
		case t.shape.keyless && e.balance < 0:
			deletes.old, deletes.copies = append(deletes.old, e.row), append(deletes.copies, -e.balance)
		case t.shape.keyless:
			inserts.new = append(inserts.new, slices.Repeat([]change.Row{e.row}, e.balance)...)
		case e.isNew:
			inserts.new = append(inserts.new, e.row)
		case e.row != nil:
			updates = addUpdate(updates, t.shape, e.row)
		}
	}
	inserts.new = append(inserts.new, t.appended...)
	for _, w := range append(append([]write{deletes}, updates...), inserts) {
		if len(w.old)+len(w.new) > 0 {
			f.ready = append(f.ready, w)
		}
	}
	t.index, t.rows, t.appended = nil, nil, nil
}

// addUpdate puts a row with those that leave the same columns unchanged.
func addUpdate(updates []write, s *shape, row change.Row) []write {
	i := slices.IndexFunc(updates, func(w write) bool {
		return slices.EqualFunc(w.new[0], row, func(a, b change.Value) bool {
			return (a.State == change.Unchanged) == (b.State == change.Unchanged)
		})
	})
	if i < 0 {
		i, updates = len(updates), append(updates, write{shape: s, kind: change.Update})
	}
	updates[i].new = append(updates[i].new, row)
	updates[i].old = updates[i].new
	return updates
}

func (f *folder) settleAll() {
	for _, t := range f.seen {
		f.settle(t)
	}
	clear(f.tables)
	f.seen = f.seen[:0]
}

// take returns all that has been added, as writes in the order to run them.
func (f *folder) take() []write {
	f.settleAll()
	ready := f.ready
	f.ready, f.size = nil, 0
	return ready
}
