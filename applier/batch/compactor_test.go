package batch

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

// model is a table of a key, a small value and a large one, with each row's count.
type model map[[3]string]int

func (m model) find(s *table.Target, row change.Row) ([3]string, bool) {
	for stored := range m {
		if !slices.ContainsFunc(s.Identity, func(c table.Column) bool { return stored[c.Place] != string(row[c.Place].Text) }) {
			return stored, true
		}
	}
	return [3]string{}, false
}

func (m model) remove(row [3]string) {
	if m[row]--; m[row] == 0 {
		delete(m, row)
	}
}

// run does what a write's statement would, and fails where that would.
func (m model) run(w Write) error {
	if w.Kind == change.Truncate {
		clear(m)
	}
	// A statement finds all of its rows as they were before it.
	found := make([][3]string, max(len(w.Old), len(w.New)))
	for i, old := range w.Old {
		var isStored bool
		found[i], isStored = m.find(w.Table, old)
		if !isStored {
			return errors.New("no such row")
		}
		m.remove(found[i])
	}
	for i, row := range found {
		if w.Kind == change.Delete {
			continue
		}
		for place, v := range w.New[i] {
			// A statement sets the columns that its first row has.
			if w.New[0][place].State != change.Unchanged || w.Kind == change.Insert {
				row[place] = string(v.Text)
			}
		}
		if _, taken := m.find(w.Table, w.New[i]); taken && !w.Table.Keyless {
			return fmt.Errorf("duplicate key %s", row[0])
		}
		m[row]++
	}
	return nil
}

func logged(row [3]string) change.Row {
	values := make(change.Row, len(row))
	for i, text := range row {
		values[i] = change.Value{State: change.Text, Text: []byte(text)}
	}
	return values
}

// mutate makes one random change to the table, and hands it on as the log would.
func mutate(random *rand.Rand, s *table.Target, stored model, f *compactor) {
	pick := func() string { return fmt.Sprint(random.IntN(5)) }
	rows := slices.SortedFunc(maps.Keys(stored), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) })
	row := [3]string{pick(), pick(), pick()}
	_, taken := stored.find(s, logged(row))
	taken = taken && !s.Keyless
	switch n := random.IntN(40); {
	case n == 0:
		clear(stored)
		f.add(s, change.Truncate, nil, nil)
	case len(rows) == 0 || n < 15 && !taken:
		stored[row]++
		f.add(s, change.Insert, nil, logged(row))
	case n < 22:
		was := rows[random.IntN(len(rows))]
		stored.remove(was)
		f.add(s, change.Delete, logged(was), nil)
	default:
		was := rows[random.IntN(len(rows))]
		if taken || n < 32 {
			row[0] = was[0]
		}
		next := logged(row)
		if n%2 == 0 {
			row[2], next[2] = was[2], change.Value{State: change.Unchanged}
		}
		stored.remove(was)
		stored[row]++
		var old change.Row
		if s.Keyless {
			old = logged(was)
		} else if row[0] != was[0] {
			old = change.Row{logged(was)[0], {}, {}}
		}
		f.add(s, change.Update, old, next)
	}
}

func TestCompactingKeepsTheOutcome(t *testing.T) {
	columns := []table.Column{{Place: 0}, {Place: 1}, {Place: 2}}
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &table.Target{Columns: columns, Identity: columns[:1], Keyless: seed%2 == 1, NeedsUpdateInPlace: seed/6%2 == 1}
		s.Replica = &catalog.ReplicaTable{Table: catalog.Table{Full: s.Keyless}}
		if s.Keyless {
			s.Identity = columns
		}
		f := &compactor{order: Order(seed / 2 % 3)}
		origin, replica := model{}, model{}
		for range 20 {
			for range random.IntN(30) {
				mutate(random, s, origin, f)
			}
			for _, w := range f.take() {
				if err := replica.run(w); err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
			}
			if !maps.Equal(origin, replica) {
				t.Fatalf("seed %d: the origin has %v, the replica %v", seed, origin, replica)
			}
		}
	}
}

func TestUpdatesOfOneRowBecomeOneWrite(t *testing.T) {
	columns := []table.Column{{Place: 0}, {Place: 1}, {Place: 2}}
	s := &table.Target{Columns: columns, Identity: columns[:1], Replica: &catalog.ReplicaTable{}}
	f := &compactor{}
	for i := range 1000 {
		f.add(s, change.Update, nil, logged([3]string{"key", fmt.Sprint(i), ""}))
	}
	if writes := f.take(); len(writes) != 1 || len(writes[0].New) != 1 || string(writes[0].New[0][1].Text) != "999" {
		t.Fatalf("got %+v", writes)
	}
}

func TestKeylessChangesTakeFewStatements(t *testing.T) {
	columns := []table.Column{{Place: 0}, {Place: 1}, {Place: 2}}
	s := &table.Target{Columns: columns, Identity: columns, Keyless: true, NeedsUpdateInPlace: true, Replica: &catalog.ReplicaTable{}}
	row := func(i int, state string) change.Row { return logged([3]string{fmt.Sprint(i), state, ""}) }

	mixed := &compactor{}
	for i := range 1000 {
		mixed.add(s, change.Update, row(i, "stored"), row(i, "first"))
		mixed.add(s, change.Insert, nil, row(i, "new"))
		mixed.add(s, change.Update, row(i, "first"), row(i, "second"))
		mixed.add(s, change.Delete, row(i, "old"), nil)
	}
	if writes := mixed.take(); len(writes) != 3 {
		t.Errorf("mixed changes take %d statements", len(writes))
	}

	for _, order := range []Order{Sequential, OneByOne} {
		runs := &compactor{order: order}
		for i := range 1000 {
			runs.add(s, change.Update, row(i, "stored"), row(i, "first"))
		}
		for i := range 1000 {
			runs.add(s, change.Delete, row(i, "first"), nil)
		}
		if writes := runs.take(); len(writes) != 2 {
			t.Errorf("in order %d, two runs take %d statements", order, len(writes))
		}
	}
}
