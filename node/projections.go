package node

import (
	"maps"
	"slices"

	"satchel/gossip"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// noteProjections adds to a database's tables what the map says of their projections. Other nodes get
// the result, so it has nothing of columns or where.
func noteProjections(tables []status.Table, database string, m placement.Map) {
	byName := map[string]*status.Table{}
	for i, t := range tables {
		byName[t.Name] = &tables[i]
	}
	for _, rule := range m.ProjectionsAt(database) {
		if t := byName[rule.Projection.From]; t != nil {
			t.Projections = append(t.Projections, status.Projection{As: rule.Target(), Replicas: append([]string{}, rule.Replicas...)})
		}
	}
	for _, rule := range m.ProjectionsInto(database) {
		if t := byName[rule.Target()]; t != nil && t.Origin == rule.Primary {
			t.ProjectionOf = rule.Projection.From
			t.LocalColumns = rule.Projection.LocalColumns
		}
	}
}

// correctSources has each projection name the table that its origin makes it from, which a replica's file may have wrong.
func correctSources(tables []status.Table) {
	type destination struct{ origin, replica, name string }
	sources := map[destination]string{}
	for _, t := range tables {
		for _, p := range t.Projections {
			for _, replica := range p.Replicas {
				sources[destination{t.Database, replica, p.As}] = t.Name
			}
		}
	}
	for i, t := range tables {
		if source := sources[destination{t.Origin, t.Database, t.Name}]; source != "" && t.ProjectionOf != "" {
			tables[i].ProjectionOf = source
		}
	}
}

// ignoredDefinitions words what one member has reported, by origin and then by replica.
func ignoredDefinitions(reporter gossip.Member, ignored map[string]map[string][]string, members []gossip.Member) (sentences []string) {
	for _, origin := range slices.Sorted(maps.Keys(ignored)) {
		for _, m := range members {
			for _, replica := range m.Databases {
				sentences = append(sentences, placement.DefinedOtherwise(siteOf(reporter), siteOf(m), origin, replica, ignored[origin][replica])...)
			}
		}
	}
	return sentences
}
