package projection

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/testbed/records"
)

// source is a naive origin. Its rows are by id, and each has its values by column.
type source struct {
	rows   map[string]map[string]string
	leaves []*catalog.Table
}

func (s source) leafFor(values map[string]string) *catalog.Table {
	return s.leaves[len(values["region"])%len(s.leaves)]
}

func logged(leaf *catalog.Table, values map[string]string) change.Row {
	var texts []string
	for _, c := range leaf.Columns {
		texts = append(texts, values[c.Name])
	}
	return records.Row(texts...)
}

// write makes one change, and returns its records.
func (s source) write(t *rapid.T) (log []change.Record) {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "value") }
	id := pick("1", "2", "3", "4")
	old := s.rows[id]
	delete(s.rows, id)
	next := map[string]string{"id": pick(id, id, "1", "2"), "region": pick("r", "rr"), "story": pick("", "a", "A", "b"), "shown": pick("y", "y", "n", ""), "pay": pick("5", "6")}
	if s.rows[next["id"]] != nil {
		next = nil
	} else {
		s.rows[next["id"]] = next
	}
	from, to := s.leafFor(old), s.leafFor(next)
	if old != nil && next != nil && from == to {
		after := logged(to, next)
		for i, c := range to.Columns {
			if old[c.Name] == next[c.Name] && old[c.Name] != records.Null && rapid.Bool().Draw(t, "is large") {
				after[i] = change.Value{State: change.Unchanged}
			}
		}
		return []change.Record{rowsOf(to), records.Change(change.Update, logged(from, old), after)}
	}
	if old != nil {
		log = append(log, rowsOf(from), records.Change(change.Delete, logged(from, old), nil))
	}
	if next != nil {
		log = append(log, rowsOf(to), records.Change(change.Insert, nil, logged(to, next)))
	}
	return log
}

// query returns the projection's rows, sorted.
func (s source) query(p *Plan) (rows []string) {
	for values := range maps.Values(s.rows) {
		var texts []string
		for _, o := range p.OutputsOf(p.Table) {
			if o.Source == "" {
				texts = append(texts, strings.ToUpper(values[strings.Trim(o.SQL, "()")]))
			} else {
				texts = append(texts, values[o.Source])
			}
		}
		if p.Filter == "" || values["shown"] == "y" {
			rows = append(rows, strings.Join(texts, ","))
		}
	}
	slices.Sort(rows)
	return rows
}

// apply is a naive replica, which refuses a change to a row that it has not got, and one that changes nothing.
func apply(t *rapid.T, table *catalog.Table, rows []change.Row, o outcome) []change.Row {
	next := slices.Clone(o.next)
	if o.kind != change.Insert {
		identity := o.old
		if len(identity) == 0 {
			identity = o.next
		}
		found := slices.IndexFunc(rows, func(r change.Row) bool {
			for i, c := range table.Columns {
				if (table.Full || slices.Contains(table.Key, c.Num)) && !equal(r[i], identity[i]) {
					return false
				}
			}
			return true
		})
		if found < 0 {
			t.Fatalf("there is no row %s", printRow(identity))
		}
		for i, value := range next {
			if isUnchanged(value) {
				next[i] = rows[found][i]
			}
		}
		if slices.EqualFunc(next, rows[found], equal) {
			t.Fatalf("an update leaves %s as it is", printRow(next))
		}
		rows = slices.Delete(rows, found, found+1)
	}
	if o.kind == change.Delete {
		return rows
	}
	return append(rows, next)
}

func TestReplicaOfAProjectionEqualsItsQuery(t *testing.T) {
	items := []string{"id", "region", "story", "shown", "pay", "id AS ref", "region AS area", "story AS again", "(story) AS loud", "(id) AS number"}
	rapid.Check(t, func(t *rapid.T) {
		table := item()
		origin := source{rows: map[string]map[string]string{}, leaves: []*catalog.Table{table}}
		if rapid.Bool().Draw(t, "is partitioned") {
			table, origin.leaves = partitions()
		}
		filter := rapid.SampledFrom([]string{"shown", ""}).Draw(t, "filter")
		plan := planOf(table, filter, rapid.SliceOfDistinct(rapid.SampledFrom(items), rapid.ID).Draw(t, "items")...)
		state := NewState(plan, table, origin.leaves)
		var replica []change.Row
		t.Repeat(map[string]func(*rapid.T){"a chunk": func(t *rapid.T) {
			var log []byte
			for range rapid.IntRange(1, 3).Draw(t, "transactions") {
				var body []change.Record
				for range rapid.IntRange(1, 4).Draw(t, "writes") {
					body = append(body, origin.write(t)...)
				}
				log = append(log, transaction(1, body...)...)
			}
			outcomes, err := project(state, log, 0)
			if err != nil {
				t.Fatal(err)
			}
			for _, o := range outcomes {
				replica = apply(t, &state.Table, replica, o)
			}
			var got []string
			for _, r := range replica {
				got = append(got, printRow(r))
			}
			slices.Sort(got)
			if want := origin.query(plan); !slices.Equal(got, want) {
				t.Fatalf("the replica has %q, want %q", got, want)
			}
		}})
	})
}
