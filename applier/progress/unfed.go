package progress

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// Unfed has the reasons why a stream that runs without errors still leaves tables out.
// Those keep it from being called current, while its other tables flow.
type Unfed struct {
	// guarded is about tables that are guarded here and get no changes. Each is marked so in the database.
	guarded *status.Fault
	// unlogged is about partitions that are missing from their parents here.
	unlogged *status.Fault
}

// FindUnfed takes the tables that were not live when the database was last read, by their OIDs here,
// and the origin's tables now. Accepts reports whether this node's map takes a table from the origin.
func FindUnfed(origin string, halted map[uint32]string, tables catalog.ReplicaTables, accepts func(placement.Table) bool) Unfed {
	var found Unfed
	if names := guardedNames(halted, tables); len(names) > 0 {
		found.guarded = &status.Fault{
			Cause: fmt.Sprintf("nothing feeds %s, as %q has no such table, has made it unlogged, or its file does not send it here; other tables flow", listTables(names), origin),
			Remedy: fmt.Sprintf("restore it, create it or SET LOGGED at %q, and give both nodes the same [[tables]] and [[projections]]; "+
				"or, to do without it, drop it here or take it out of this node's map. After a restore or a failover there, these may be its only rows", origin),
		}
	}
	if names := unloggedNames(tables, accepts); len(names) > 0 {
		found.unlogged = &status.Fault{
			Cause:  fmt.Sprintf("the rows of %s are missing here, as PostgreSQL does not log an unlogged or foreign partition; other tables flow", listTables(names)),
			Remedy: fmt.Sprintf("at %q, run ALTER TABLE ... SET LOGGED on it; or, to do without its rows, exclude it from the map", origin),
		}
	}
	return found
}

// WithMoving adds the tables that have left their last primary's stream, and that this origin has not brought.
func (u Unfed) WithMoving(origin string, names []string) Unfed {
	if u.guarded == nil && len(names) > 0 {
		u.guarded = &status.Fault{
			Cause: fmt.Sprintf("nothing feeds %s until %q has taken over as primary, and its stream has come that far; other tables flow", listTables(names), origin),
			Remedy: fmt.Sprintf("see `satchel status` beside %q. If it has no such table, as that was dropped or renamed there, "+
				"or was made by the old primary after its loss, save what is needed and drop it here", origin),
		}
	}
	return u
}

func guardedNames(halted map[uint32]string, tables catalog.ReplicaTables) []string {
	names := map[uint32]string{}
	maps.Copy(names, halted)
	for _, table := range tables.Live() {
		delete(names, table.Local)
	}
	for _, table := range tables {
		if !table.Live && !table.PassedOver && names[table.Local] == "" {
			names[table.Local] = table.Table.String()
		}
	}
	maps.DeleteFunc(names, func(_ uint32, name string) bool { return name == "" })
	return slices.Collect(maps.Values(names))
}

func unloggedNames(tables catalog.ReplicaTables, accepts func(placement.Table) bool) (names []string) {
	for _, table := range tables.Live() {
		for _, partition := range table.Table.UnloggedPartitions {
			if accepts(partition) {
				names = append(names, partition.Path[0])
			}
		}
	}
	return names
}

// listTables names the first few of some tables.
func listTables(names []string) string {
	const shown = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
