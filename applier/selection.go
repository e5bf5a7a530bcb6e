package applier

import (
	"slices"
	"strings"

	"satchel/internal/model/placement"
)

// Selection is the tables that a command names; none means all. A name may have
// wildcards, may leave out the schema, and covers a table's partitions.
type Selection []string

// Covers reports whether the selection includes a table.
func (names Selection) Covers(t placement.Table) bool {
	return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool {
		if !strings.Contains(name, ".") {
			name = "*." + name
		}
		return slices.ContainsFunc(t.Path, func(path string) bool { return placement.Matches(name, path) })
	})
}

// selects reports whether the stream has, or is to have, a table of the selection.
func (s *stream) selects(names Selection) bool {
	r, _ := s.gauge.read()
	for _, h := range r.held {
		if names.Covers(h.Table.Table) {
			return true
		}
	}
	// Tables that await adoption are known only to the map.
	return len(names) == 0 || r.isCopying && slices.ContainsFunc(names, func(name string) bool {
		return !strings.Contains(name, ".") || placement.IsWildcard(name) || s.accepts(placement.Named(name))
	})
}

// Selects reports whether the database has, or is to have, a replica table of the selection.
func (db *Database) Selects(names Selection) bool {
	return slices.ContainsFunc(db.list(), func(s *stream) bool { return s.selects(names) })
}
