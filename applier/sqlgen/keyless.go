package sqlgen

import (
	"fmt"
	"slices"
	"strconv"

	"satchel/applier/batch"
	"satchel/internal/model/change"
)

// groupedWrite is a write whose old rows may be alike. The first row of each group of equal ones comes before all others.
type groupedWrite struct {
	batch.Write
	groups int
	// numbers has for each row the number of its group, and its own number in that. Both count from 1.
	// A third number is its index in the write before grouping.
	numbers []change.Row
}

func groupCopies(w batch.Write) groupedWrite {
	type member struct{ place, group, copy int }
	var firsts, others []member
	latest := map[string]member{}
	for place, old := range w.Old {
		identity := string(w.Table.AppendIdentity(nil, old))
		previous, isKnown := latest[identity]
		if isKnown {
			latest[identity] = member{place, previous.group, previous.copy + 1}
			others = append(others, latest[identity])
		} else {
			latest[identity] = member{place, len(firsts) + 1, 1}
			firsts = append(firsts, latest[identity])
		}
	}
	grouped := groupedWrite{Write: w, groups: len(firsts)}
	grouped.Old = nil
	grouped.New = nil
	for _, m := range slices.Concat(firsts, others) {
		grouped.Old = append(grouped.Old, w.Old[m.place])
		if w.Kind == change.Update {
			grouped.New = append(grouped.New, w.New[m.place])
		}
		grouped.numbers = append(grouped.numbers, change.Row{number(m.group), number(m.copy), number(m.place)})
	}
	return grouped
}

func number(n int) change.Value {
	return change.Value{State: change.Text, Text: strconv.AppendInt(nil, int64(n), 10)}
}

// join is the FROM items of a statement, and the condition that joins them to its table t.
type join struct{ from, pairing string }

func (j join) condition() string { return j.pairing + " AND t.ctid = o.place" }

// findOnce gives each old row a stored row of its own, in one pass over the table. The item o has that row's
// place and the values to return of it. Only one row of each group is looked for, as a join of all would grow
// with the square of a group's size.
func findOnce(q *Query, w groupedWrite) join {
	t := w.Table
	matches := matchOld(q, w.Write)
	group := q.bind(w.numbers, 0)
	copyNumber := q.bind(w.numbers, 1)
	return join{
		from: fmt.Sprintf(`%[1]s, (SELECT o.ctid, %[2]s, u.n, pg_catalog.row_number() OVER (PARTITION BY u.n)
			FROM ONLY %[3]s o JOIN (SELECT * FROM %[1]s LIMIT %[4]d) u ON %[5]s) AS o(place, returned, n, copy)`,
			q.source(), Texts("o", t.Returning), t.SQL, w.groups, matches),
		pairing: fmt.Sprintf("o.n = %s::bigint AND o.copy = %s::bigint", group, copyNumber),
	}
}

// Locate returns for each old row that is stored its index in the write, and its ctid.
func Locate(w batch.Write) Query {
	q := Query{Runner: w.Table.Runner, Returns: true}
	grouped := groupCopies(w)
	index := q.bind(grouped.numbers, 2)
	found := findOnce(&q, grouped)
	q.SQL = "SELECT ARRAY[" + index + ", o.place::text] FROM " + found.from + " WHERE " + found.pairing
	return q
}

// matchOld is the condition that the table o has one of a write's old rows.
func matchOld(q *Query, w batch.Write) string {
	condition := match(q, w.Table, "o", w.Old)
	if w.Place == "" {
		return condition
	}
	place := q.bind([]change.Row{{{State: change.Text, Text: []byte(w.Place)}}}, 0)
	return condition + " AND o.ctid = " + place + "::tid"
}
