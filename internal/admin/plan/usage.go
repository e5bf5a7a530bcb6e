// Package plan owns the election of each table's primary from how applications
// use it. Read and Inspect gather a Usage from a file or from live databases,
// Elect turns it into a Plan without any I/O, and the Plan prints itself as a
// report or as placement rules.
package plan

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Limits on one plan. The report has a cell for each table in each database.
const (
	MaxTables    = 100_000
	MaxDatabases = 200
)

// Usage is all that an election knows.
type Usage struct {
	// Tables is keyed by "schema.table", and has every table that another references.
	Tables map[string]*Table
	// Databases lists every database that Tables mentions, sorted.
	Databases []string
	// Complete says that a schema in Tables has no other table that a wildcard
	// would match, except for the schemas in Tangled.
	Complete bool
	Tangled  map[string]bool
	// Notes tell the reader what was left out or assumed.
	Notes []string
}

// Table is how one table is used.
type Table struct {
	Uses       []Use // at most one for each application
	References []string
	// Filled lists the databases whose copy is known to hold rows.
	Filled []string
}

// Use is one application's reading or writing of a table.
type Use struct {
	Application string // empty where only the database is known
	Database    string
	Writes      Count
	MaxLatency  Latency
}

// Count is how often something happens. A mark counts as 1.
type Count struct {
	N    int64
	Mark bool
}

// Latency is how soon an application needs a table's updates. The zero value
// is no stated need.
type Latency struct {
	Stated bool
	// Amount is in seconds, unless the whole input leaves its unit unsaid.
	Amount   float64
	Unitless bool
}

// urgency is higher for the more pressing need.
func (l Latency) urgency() float64 {
	if !l.Stated {
		return math.Inf(-1)
	}
	return -l.Amount
}

// table returns the named table, adding it if it is new.
func (u *Usage) table(name string) *Table {
	if u.Tables[name] == nil {
		u.Tables[name] = &Table{}
	}
	return u.Tables[name]
}

// note adds a remark about the named things, if there are any.
func (u *Usage) note(remark string, names []string) {
	const most = 10
	names = sortedSet(names)
	if len(names) == 0 {
		return
	}
	list := strings.Join(names[:min(len(names), most)], ", ")
	if len(names) > most {
		list += fmt.Sprintf(" and %d more", len(names)-most)
	}
	u.Notes = append(u.Notes, remark+": "+printable(list))
}

// schemaOf returns the text that a "schema.*" pattern would compare.
func schemaOf(table string) string {
	schema, _, _ := strings.Cut(table, ".")
	return schema
}

// sortedSet sorts names in place and drops repeats.
func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
