package plan

import (
	"maps"
	"slices"
	"time"
)

func (r relation) name() string { return r.Path[len(r.Path)-1] }
func (r relation) used() bool   { return r.Read || r.Writes > 0 || r.Replica }

// ownWrites leaves out what replication wrote.
func (r relation) ownWrites() int64 {
	if r.Replica {
		return 0
	}
	return r.Writes
}

// tableCopy is one database's copy of a table, its partitions added up.
type tableCopy struct {
	used, filled bool
	writes       int64
}

// merge turns the snapshots, sorted by database, into one Usage.
func merge(snapshots []snapshot) *Usage {
	u := &Usage{Tables: map[string]*Table{}, Complete: true, Tangled: map[string]bool{}}
	split := splitTables(snapshots)
	copies := map[string]map[string]tableCopy{} // by table, then database
	var projections []string
	for _, s := range snapshots {
		u.Databases = append(u.Databases, s.database)
		for _, name := range s.projections {
			projections = append(projections, name+" in "+s.database)
		}
		for name, c := range u.addSnapshot(s, split) {
			if copies[name] == nil {
				copies[name] = map[string]tableCopy{}
			}
			copies[name][s.database] = c
		}
	}
	var idle []string
	for name, byDatabase := range copies {
		table := u.table(name)
		for _, database := range slices.Sorted(maps.Keys(byDatabase)) {
			c := byDatabase[database]
			if c.filled {
				table.Filled = append(table.Filled, database)
			}
			if c.used || len(byDatabase) == 1 {
				table.Uses = append(table.Uses, Use{Database: database, Writes: Count{N: c.writes}})
			} else if c.filled {
				idle = append(idle, name+" in "+database)
			}
		}
	}
	u.note("projections are not planned, so keep the [[projections]] that fill these", projections)
	u.note("copies that hold rows but show no reads or writes were taken as unused", idle)
	u.note("the columns differ between databases, so these may be namesakes; take them out of the rules, or make them alike", withDifferentColumns(snapshots))
	u.noteWindows(snapshots)
	return u
}

// addSnapshot takes a database's references, and returns its copies by table.
func (u *Usage) addSnapshot(s snapshot, split map[string][]string) map[string]tableCopy {
	// units maps a relation to the tables that the plan places for it.
	units := map[string][]string{}
	for _, r := range s.tables {
		switch parts := split[r.Path[0]]; {
		case parts == nil:
			units[r.name()] = r.Path[:1]
		case len(r.Path) == 1:
			units[r.name()] = parts
		default:
			units[r.name()] = r.Path[1:2]
		}
	}
	copies := map[string]tableCopy{}
	usedWhole := map[string]bool{}
	for _, r := range s.tables {
		root := r.Path[0]
		// A wildcard reaches a partition through its own name and through its parents'.
		if split[root] != nil || slices.ContainsFunc(r.Path, func(name string) bool { return schemaOf(name) != schemaOf(root) }) {
			for _, name := range r.Path {
				u.Tangled[schemaOf(name)] = true
			}
		}
		usedWhole[root] = usedWhole[root] || r.used()
		for _, unit := range units[r.name()] {
			c := copies[unit]
			copies[unit] = tableCopy{used: c.used || r.used(), filled: c.filled || r.Filled, writes: c.writes + r.ownWrites()}
			for _, parent := range r.References {
				u.table(unit).References = append(u.table(unit).References, units[parent]...)
			}
		}
	}
	// Whoever uses a part of a partitioned table expects to see all of it.
	for root, used := range usedWhole {
		for _, part := range split[root] {
			c := copies[part]
			c.used = c.used || used
			copies[part] = c
		}
	}
	return copies
}

// splitTables returns the partitioned tables whose partitions are placed one by
// one, each with its direct partitions. That is right where every partition has
// one writer and the writers differ, as when each campus writes its own; and it
// is the only way where a partition is a table of its own in another database.
func splitTables(snapshots []snapshot) map[string][]string {
	writers := map[string]map[string][]string{} // by table, then direct partition
	standalone := map[string]bool{}
	for _, s := range snapshots {
		for _, r := range s.tables {
			if len(r.Path) == 1 {
				standalone[r.name()] = true
				continue
			}
			root := r.Path[0]
			part := r.Path[1]
			if writers[root] == nil {
				writers[root] = map[string][]string{}
			}
			databases := writers[root][part]
			if r.ownWrites() > 0 && !slices.Contains(databases, s.database) {
				databases = append(databases, s.database)
			}
			writers[root][part] = databases
		}
	}
	split := map[string][]string{}
	for root, byPart := range writers {
		var all []string
		contested := false
		alone := false
		for part, databases := range byPart {
			all = append(all, databases...)
			contested = contested || len(databases) > 1
			alone = alone || standalone[part]
		}
		if alone || !contested && len(sortedSet(all)) > 1 {
			split[root] = slices.Sorted(maps.Keys(byPart))
		}
	}
	return split
}

// withDifferentColumns lists the tables whose columns are not the same in all databases.
func withDifferentColumns(snapshots []snapshot) (names []string) {
	columns := map[string]string{}
	for _, s := range snapshots {
		for _, r := range s.tables {
			if first, seen := columns[r.Path[0]]; seen && first != r.Columns {
				names = append(names, r.Path[0])
			}
			columns[r.Path[0]] = r.Columns
		}
	}
	return names
}

// noteWindows warns where the counters make a poor basis for an election.
func (u *Usage) noteWindows(snapshots []snapshot) {
	var silent, windows []string
	var starts []time.Time
	for _, s := range snapshots {
		if !slices.ContainsFunc(s.tables, relation.used) {
			silent = append(silent, s.database)
		}
		start := time.Time{}
		window := s.database + " never reset"
		if s.since != nil {
			start = *s.since
			window = s.database + " since " + s.since.UTC().Format(time.DateOnly)
		}
		starts = append(starts, start)
		windows = append(windows, window)
	}
	u.note("no reads or writes have been counted in", silent)
	if len(starts) > 0 && slices.MaxFunc(starts, time.Time.Compare).Sub(slices.MinFunc(starts, time.Time.Compare)) > 24*time.Hour {
		u.note("the statistics cover different periods", windows)
	}
}
