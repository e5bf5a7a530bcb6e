package safedelete

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"satchel/internal/admin/control"
	"satchel/internal/model/placement"
)

// locate finds where a table's rows are written. Several databases may have a table of that name, so it
// prefers one that the map covers to one that it does not, and one beside this node to a remote one. If a
// database is given, the name means the table as that database knows it.
func (s *Service) locate(ctx context.Context, request control.DeleteRequest) ([]location, error) {
	table, database := request.Table, request.Database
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
		locations, err := s.askLocations(ctx, table, search.databases, search.sharedOnly)
		if err != nil {
			return nil, err
		}
		if len(locations) > 0 {
			return s.refuseProjections(ctx, request, locations)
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
		locations, err := locateCall.ask(ctx, s, databases[i], tableName(table))
		if err != nil {
			return nil, err
		}
		if sharedOnly && !slices.ContainsFunc(locations, func(h location) bool { return h.Shared }) {
			continue
		}
		for _, h := range locations {
			if h.Projection.isSet() {
				all = append(all, h)
				continue
			}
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

// refuseProjections fails if the name may mean a projection, whose columns and rows are not its table's.
// One that has its table's name is passed over if that table was found too.
func (s *Service) refuseProjections(ctx context.Context, request control.DeleteRequest, found []location) ([]location, error) {
	tables := slices.DeleteFunc(slices.Clone(found), func(h location) bool { return h.Projection.isSet() })
	for _, h := range found {
		if !h.Projection.isSet() {
			continue
		}
		p, err := sourceCall.ask(ctx, s, h.Database, h.Projection)
		if err != nil {
			return nil, err
		}
		if p.From != request.Table || !slices.ContainsFunc(tables, func(t location) bool { return t.Database == h.Database }) {
			return nil, fmt.Errorf("%s in %q is a projection of %s in %q. To delete there, with any rows that the projection leaves out, run `%s`",
				p.Table, p.Replica, p.From, h.Database, commandAt(h.Database, p, request))
		}
	}
	return tables, nil
}

// commandAt words a request on a projection as one on its table. A computed column leaves the key to the user.
func commandAt(primary string, p source, request control.DeleteRequest) string {
	words := []string{"satchel", "delete"}
	if request.Cascade {
		words = append(words, "--cascade")
	}
	words = append(words, "--database", shellescape.Quote(primary), shellescape.Quote(p.From))
	var terms []string
	for _, term := range request.Key {
		name := p.Columns[term.Column].Column
		if name == "" {
			terms = []string{"COL=VALUE..."}
			break
		}
		terms = append(terms, shellescape.Quote(name+"="+term.Value))
	}
	return strings.Join(append(words, terms...), " ")
}
