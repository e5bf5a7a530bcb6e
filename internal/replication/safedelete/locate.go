package safedelete

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"satchel/internal/model/placement"
)

// locate finds where a table's rows are written. Several databases may have a table of that name, so it
// prefers one that the map covers to one that it does not, and one beside this node to a remote one. If a
// database is given, the name means the table as that database knows it.
func (s *Service) locate(ctx context.Context, table, database string) ([]location, error) {
	local := slices.Sorted(maps.Keys(s.sites))
	rules := s.o.Map()
	var named, primaries []string
	for _, rule := range rules {
		primaries = append(primaries, rule.Primary)
		if rules.Role(rule.Primary, placement.Named(table)).Primary {
			named = append(named, rule.Primary)
		}
	}
	type search struct {
		databases  []string
		sharedOnly bool
	}
	// The last is for a table whose partitions the map names one by one.
	searches := []search{{local, true}, {named, true}, {local, false}, {primaries, true}}
	if database != "" {
		searches = []search{{[]string{database}, false}}
	}
	for _, search := range searches {
		if locations, err := s.askLocations(ctx, table, search.databases, search.sharedOnly); err != nil || len(locations) > 0 {
			return locations, err
		}
	}
	if database != "" {
		return nil, fmt.Errorf("%q has no table %q; write schema.table as the catalog stores it", database, table)
	}
	return nil, fmt.Errorf("no table %q is shared, or is beside this node; write schema.table as the catalog stores it", table)
}

// askLocations asks some databases, and then the primaries that they name, which may have more partitions.
func (s *Service) askLocations(ctx context.Context, table string, databases []string, sharedOnly bool) (all []location, _ error) {
	databases = slices.Compact(slices.Sorted(slices.Values(databases)))
	for i := 0; i < len(databases); i++ {
		locations, err := locateCall.ask(ctx, s, databases[i], table)
		if err != nil {
			return nil, err
		}
		if sharedOnly && !slices.ContainsFunc(locations, func(h location) bool { return h.Shared }) {
			continue
		}
		for _, h := range locations {
			if known := slices.IndexFunc(all, func(o location) bool { return o.Table == h.Table }); known < 0 {
				all = append(all, h)
			} else if all[known].Database != h.Database {
				return nil, fmt.Errorf("%q and %q each write a table %s of their own; choose one with --database", all[known].Database, h.Database, h.Table)
			}
			if !slices.Contains(databases, h.Database) {
				databases = append(databases, h.Database)
			}
		}
	}
	return all, nil
}
