package publisher

import (
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/schema"
)

// unreadableError says that a table has a value which the statement read cannot send.
type unreadableError struct {
	table *catalog.Table
	read  string
	err   error
}

func (e *unreadableError) Error() string { return e.table.String() + ": " + e.err.Error() }
func (e *unreadableError) Unwrap() error { return e.err }

// isWithheld reports whether a table is left out of copies, because it cannot be read. So are the tables above such a
// partition. A replica then stores that they are not fed, although it may never have had the partition.
func (o *Origin) isWithheld(table uint32) bool {
	return slices.ContainsFunc(o.Capture.Uncaptured().Tables, func(f schema.Finding) bool {
		return f.Withheld && (f.OID == table || slices.Contains(f.Ancestors, table))
	})
}
