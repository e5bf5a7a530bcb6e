// Package placement owns the meaning of the placement map: which role a table
// has in a database, and where it flows. It does no I/O.
package placement

import (
	"slices"
	"strings"
)

// Rule is one [[tables]] or [[projections]] entry.
type Rule struct {
	Match    []string `toml:"match" json:"match"`
	Exclude  []string `toml:"exclude" json:"exclude,omitempty"`
	Primary  string   `toml:"primary" json:"primary"`
	Replicas []string `toml:"replicas" json:"replicas"`
	// Projection is nil for a [[tables]] entry.
	Projection *Projection `toml:"-" json:"projection,omitempty"`

	// No file has the fields below. Package move adds rules for the tables whose primary is not the file's.

	// Only is set in such a rule, and narrows it to the tables that fit one of these patterns.
	Only []string `toml:"-" json:"only,omitempty"`
	// Idle says that Primary does not write the tables. It still sends what its queue has of them, but no projection.
	Idle bool `toml:"-" json:"idle,omitempty"`
}

// Map is a node's rules, in file order.
type Map []Rule

// Table is what rules can see of a table.
type Table struct {
	// Path is "schema.table", then the same for each partitioned table above it.
	Path []string `json:"path"`
	// SkipWildcards marks a table that no wildcard matches, such as one of HistoryTables. Only its exact name
	// does.
	SkipWildcards bool `json:"shy,omitempty"`
	// Projected marks the table that a projection makes, which exists only at replicas.
	Projected bool `json:"projected,omitempty"`
}

// Named is a table known by its name alone.
func Named(name string) Table { return Table{Path: []string{name}} }

// IsWildcard reports whether a pattern can match more than one name.
func IsWildcard(pattern string) bool { return strings.Contains(pattern, "*") }

// Matches reports whether name fits pattern, in which * stands for any text.
func Matches(pattern, name string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, head)
	if !ok || !wild {
		return ok && name == ""
	}
	for {
		head, pattern, wild = strings.Cut(pattern, "*")
		if !wild {
			return strings.HasSuffix(name, head)
		}
		_, name, ok = strings.Cut(name, head)
		if !ok {
			return false
		}
	}
}

// Involves reports whether the rule gives the database any role.
func (r Rule) Involves(database string) bool {
	return r.Primary == database || slices.Contains(r.Replicas, database)
}

// Databases lists the primary and the replicas.
func (r Rule) Databases() []string { return append([]string{r.Primary}, r.Replicas...) }

// Covers reports whether the rule matches a table, whatever other rules do.
func (r Rule) Covers(t Table) bool { return r.priority(t) > 0 }

func (r Rule) sends(origin, replica string) bool {
	return r.Primary == origin && slices.Contains(r.Replicas, replica) && !r.isIdleProjection()
}

func (r Rule) isIdleProjection() bool { return r.Idle && r.Projection != nil }

// priority is 0 if the rule misses t, 1 for a wildcard, and more for an exact
// name, the more the nearer that name is to t itself. The SQL function
// satchel.is_primary ranks rules the same way.
func (r Rule) priority(t Table) int {
	fits := func(pattern string) bool {
		return slices.ContainsFunc(t.Path, func(name string) bool { return Matches(pattern, name) })
	}
	if slices.ContainsFunc(r.Exclude, fits) || r.Only != nil && !slices.ContainsFunc(r.Only, fits) {
		return 0
	}
	for depth, name := range t.Path {
		if !IsWildcard(name) && slices.Contains(r.Match, name) {
			return 1 + len(t.Path) - depth
		}
	}
	if !t.SkipWildcards && slices.ContainsFunc(r.Match, fits) {
		return 1
	}
	return 0
}

// Role is what the rules of highest priority say of one table in one database. Wildcards
// can make it both a primary and a replica, or give it several origins: then the
// database that has the table of its own is the primary, and two are a conflict.
type Role struct {
	Primary  bool
	Replicas []string // where it is sent, if Primary
	Origins  []string // where it may come from
	Exact    bool     // decided by name, not by wildcard
}

// Deciding returns the rules that give t its role in a database, and whether they name it exactly.
func (m Map) Deciding(database string, t Table) (rules Map, exact bool) {
	best := 1
	for _, rule := range m {
		if !rule.Involves(database) || rule.Projection != nil && rule.Primary == database {
			continue
		}
		rank := rule.priority(t)
		if rank > best {
			best = rank
			rules = nil
		}
		if rank == best {
			rules = append(rules, rule)
		}
	}
	return rules, best > 1
}

// Role returns the role of t in a database.
func (m Map) Role(database string, t Table) Role {
	rules, exact := m.Deciding(database, t)
	role := Role{Exact: exact}
	for _, rule := range rules {
		if rule.Primary == database {
			role.Primary = role.Primary || !rule.Idle
			role.Replicas = append(role.Replicas, rule.Replicas...)
		} else {
			role.Origins = append(role.Origins, rule.Primary)
		}
	}
	// A projection has its table captured, and takes nothing away from the rules that send it whole.
	if !role.Exact && m.projects(database, t) {
		role.Primary = true
	}
	role.Replicas = sortedSet(role.Replicas)
	role.Origins = sortedSet(role.Origins)
	return role
}

// Flows reports whether this map sends t from origin to replica.
func (m Map) Flows(origin, replica string, t Table) bool {
	for _, name := range t.Path {
		if m.ProjectionInto(replica, name) != nil {
			return t.Projected && m.projectionsByTarget(origin, replica)[name] != nil
		}
	}
	return !t.Projected && slices.Contains(m.Role(origin, t).Replicas, replica) &&
		slices.Contains(m.Role(replica, t).Origins, origin)
}

// without copies only the rules that stay, as a map has thousands and is searched for each stream.
func (m Map) without(isDropped func(Rule) bool) Map {
	kept := m[:0:0]
	for _, rule := range m {
		if !isDropped(rule) {
			kept = append(kept, rule)
		}
	}
	return kept
}

// For returns the rules that give any of the databases a role.
func (m Map) For(databases ...string) Map {
	return m.without(func(r Rule) bool { return !slices.ContainsFunc(databases, r.Involves) })
}

// Between returns as much of the map as can decide whether a table flows from origin to replica. A rule for
// another stream can do that only by naming a table, as a wildcard overrides nothing.
func (m Map) Between(origin, replica string) Map {
	kept := Map{}
	for _, rule := range m.For(origin, replica) {
		isOwn := rule.sends(origin, replica)
		namesTable := slices.ContainsFunc(rule.Match, func(pattern string) bool { return !IsWildcard(pattern) })
		rule.Replicas = slices.DeleteFunc(slices.Clone(rule.Replicas), func(name string) bool { return name != origin && name != replica })
		switch {
		case rule.Projection == nil && (isOwn || namesTable):
			kept = append(kept, rule)
		case rule.Projection != nil && isOwn:
			rule.Projection = rule.Projection.digested()
			kept = append(kept, rule)
		case rule.Projection != nil && len(rule.Replicas) > 0:
			rule.Projection = &Projection{} // all that counts here is the name that it takes
			kept = append(kept, rule)
		}
	}
	return kept
}

// Equal reports whether two maps have the same rules in the same order.
func (m Map) Equal(other Map) bool {
	return slices.EqualFunc(m, other, func(a, b Rule) bool {
		sameTables := slices.Equal(a.Match, b.Match) && slices.Equal(a.Exclude, b.Exclude) && a.Projection.equal(b.Projection)
		sameMove := slices.Equal(a.Only, b.Only) && a.Idle == b.Idle
		return sameTables && sameMove && a.Primary == b.Primary && slices.Equal(a.Replicas, b.Replicas)
	})
}

// FromFile returns the map without what moves have added to it.
func (m Map) FromFile() Map {
	file := m.without(func(r Rule) bool { return r.Only != nil })
	for i := range file {
		file[i].Idle = false
	}
	return file
}

// IsOrigin reports whether any rule makes the database a primary.
func (m Map) IsOrigin(database string) bool {
	return slices.ContainsFunc(m, func(r Rule) bool { return r.Primary == database })
}

// Origins lists the databases that stream to replica, sorted.
func (m Map) Origins(replica string) []string {
	var origins []string
	for _, rule := range m {
		if slices.Contains(rule.Replicas, replica) {
			origins = append(origins, rule.Primary)
		}
	}
	return sortedSet(origins)
}

// Replicas lists the databases that origin streams to, sorted.
func (m Map) Replicas(origin string) []string {
	var replicas []string
	for _, rule := range m {
		if rule.Primary == origin {
			replicas = append(replicas, rule.Replicas...)
		}
	}
	return sortedSet(replicas)
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
