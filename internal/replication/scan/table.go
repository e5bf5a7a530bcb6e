package scan

import (
	"slices"

	"satchel/internal/model/ranges"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
)

// mostColumns is PostgreSQL's limit.
const mostColumns = 1600

// Table is what a scan reads.
type Table struct {
	// Columns and Key are as in digest.Source.
	Columns []string
	Key     []int
	// HasVersions is set if the parts' queries end with a further column, the row's xmin.
	HasVersions bool
	Parts       []Part
	// Watch is given the rows that are in the Watched ranges, in COPY's text format.
	Watched ranges.Set
	Watch   func(row []byte)
}

// Part is a relation that has some of the rows.
type Part struct {
	OID uint32
	SQL string
	// Select returns the query for its rows that meet a condition on their ctid.
	Select func(condition string) string
}

// Whole is a table that is read as it is.
func Whole(oid uint32, source digest.Source, withVersions bool) Table {
	t := Table{Columns: source.Columns, Key: source.Key, HasVersions: withVersions && HasRoomForVersions(source.Columns)}
	query := func(condition string) string {
		return "SELECT " + pg.Idents(t.selected()) + " FROM ONLY " + source.SQL + " WHERE " + condition
	}
	t.Parts = []Part{{OID: oid, SQL: source.SQL, Select: query}}
	return t
}

// HasRoomForVersions reports whether a query can have one more column.
func HasRoomForVersions(columns []string) bool { return len(columns) < mostColumns }

func (t Table) selected() []string {
	if t.HasVersions {
		return slices.Concat(t.Columns, []string{"xmin"})
	}
	return t.Columns
}
