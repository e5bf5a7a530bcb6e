package placement

import (
	"slices"
	"strings"
)

// Selection is the tables that a command names; none means all. A name may have
// wildcards, may leave out the schema, and covers a table's partitions.
type Selection []string

// Covers reports whether the selection includes a table.
func (names Selection) Covers(t Table) bool {
	return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool {
		if !strings.Contains(name, ".") {
			name = "*." + name
		}
		return slices.ContainsFunc(t.Path, func(path string) bool { return Matches(name, path) })
	})
}

// MayCover reports whether the selection may include a table that is known only to the map, which accepts it.
func (names Selection) MayCover(accepts func(Table) bool) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return !strings.Contains(name, ".") || IsWildcard(name) || accepts(Named(name))
	})
}
