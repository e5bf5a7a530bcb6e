package applier

import (
	"cmp"
	"encoding/binary"
	"slices"

	"satchel/internal/model/change"
)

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
