package placement

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// Projection is what a [[projections]] entry has beyond a rule. That rule's Match has one name, that of the
// table at the replicas.
//
// Columns and Where may name columns that a replica is not to know of, so they are never encoded.
type Projection struct {
	// From is the table at the primary.
	From string `json:"from"`
	// Columns is nil for all of them, and Where empty for all rows.
	Columns      []string `json:"-"`
	Where        string   `json:"-"`
	LocalColumns []string `json:"local_columns,omitempty"`
	// Digest stands in for Columns and Where in a map from Between. It is empty if the file has neither.
	Digest string `json:"digest,omitempty"`
	Lines  Lines  `json:"-"`
}

// Lines says where the settings of a projection are written, each as "file:line".
type Lines struct {
	From, Where, LocalColumns string
	Columns                   []string
}

// Definition is a text that differs between projections which may give other rows.
func (p *Projection) Definition() string {
	return fmt.Sprintf("%q %q %q", p.From, p.Columns, p.Where)
}

func (p *Projection) equal(other *Projection) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.Definition() == other.Definition() && p.Digest == other.Digest && slices.Equal(p.LocalColumns, other.LocalColumns)
}

// digested returns the projection as it may be stored, and sent to its primary.
func (p *Projection) digested() *Projection {
	short := &Projection{From: p.From, LocalColumns: p.LocalColumns, Digest: p.Digest}
	if p.Columns != nil || p.Where != "" {
		short.Digest = fmt.Sprintf("%.12x", sha256.Sum256([]byte(p.Definition())))
	}
	return short
}

// Target is the name of a projection's table at its replicas.
func (r Rule) Target() string { return r.Match[0] }

// Projections returns the rules that send a projection from origin to replica.
func (m Map) Projections(origin, replica string) Map {
	return m.without(func(r Rule) bool { return r.Projection == nil || !r.sends(origin, replica) })
}

// ProjectionsAt returns the rules that make a projection in a database.
func (m Map) ProjectionsAt(origin string) Map {
	return m.without(func(r Rule) bool { return r.Projection == nil || r.Primary != origin || r.Idle })
}

// ProjectionsInto returns the rules that send a projection to a database.
func (m Map) ProjectionsInto(replica string) Map {
	return m.without(func(r Rule) bool { return r.Projection == nil || !slices.Contains(r.Replicas, replica) })
}

// projectionsByTarget has those that go from origin to replica. A map without conflicts has one for each name.
func (m Map) projectionsByTarget(origin, replica string) map[string]*Projection {
	byTarget := map[string]*Projection{}
	for _, rule := range m {
		if rule.Projection != nil && rule.sends(origin, replica) {
			byTarget[rule.Target()] = rule.Projection
		}
	}
	return byTarget
}

// ProjectionInto returns the rule whose projection is the named table of a replica, or nil.
func (m Map) ProjectionInto(replica, name string) *Rule {
	for i, rule := range m {
		if rule.Projection != nil && rule.Target() == name && slices.Contains(rule.Replicas, replica) {
			return &m[i]
		}
	}
	return nil
}

// AgreedProjections returns those of the origin's projections that the replica's own rules take.
func (m Map) AgreedProjections(origin, replica string, atReplica Map) Map {
	taken := atReplica.projectionsByTarget(origin, replica)
	return slices.DeleteFunc(m.Projections(origin, replica), func(r Rule) bool { return taken[r.Target()] == nil })
}

// Projected is the table that a projection makes.
func Projected(name string) Table { return Table{Path: []string{name}, Projected: true} }

// projects reports whether a projection in the database reads the table, or one above it.
func (m Map) projects(database string, t Table) bool {
	return slices.ContainsFunc(m, func(r Rule) bool {
		return r.Projection != nil && r.Primary == database && !r.Idle && slices.Contains(t.Path, r.Projection.From)
	})
}

// projectionConflict says why two rules, of which the first is a projection, cannot both hold. It returns "" if they can.
func projectionConflict(p, other Rule) (problem, remedy string) {
	names := func(name string) bool { return slices.Contains(other.Match, name) && other.claims(name) }
	if from := p.Projection.From; names(from) && slices.Contains(other.Replicas, p.Primary) {
		return fmt.Sprintf("%q is a replica in %s, so it cannot be projected there", from, p.Primary),
			"make the projection in the database that writes the table"
	}
	const otherName = `give the projection another name with as = "schema.table", or take that database out of one of the two`
	for _, replica := range p.Replicas {
		if names(p.Target()) && slices.Contains(other.Replicas, replica) {
			return fmt.Sprintf("%q in %s is fed twice", p.Target(), replica), otherName
		}
		if other.Projection == nil && names(p.Target()) && other.Primary == replica {
			return fmt.Sprintf("%q is both a primary and a replica in %s", p.Target(), replica), otherName
		}
	}
	return "", ""
}

// projectionConflicts compares only the rules that share a name, as a file may have thousands.
func (m Map) projectionConflicts() (conflicts []Conflict) {
	naming := map[string][]int{}
	for i, rule := range m {
		for _, name := range rule.Match {
			naming[name] = append(naming[name], i)
		}
	}
	for i, rule := range m {
		if rule.Projection == nil {
			continue
		}
		for _, j := range slices.Concat(naming[rule.Projection.From], naming[rule.Target()]) {
			if j == i {
				continue
			}
			if problem, remedy := projectionConflict(rule, m[j]); problem != "" {
				conflicts = append(conflicts, Conflict{min(i, j), max(i, j), problem, remedy})
				break
			}
		}
	}
	// Two projections may each have found the other.
	slices.SortStableFunc(conflicts, func(a, b Conflict) int { return a.Later - b.Later })
	return slices.CompactFunc(conflicts, func(a, b Conflict) bool { return a.Later == b.Later })
}

// IgnoredDefinitions lists the projections for which a replica's rules, from Between, give other columns or
// rows than this map, which is the origin's and decides.
func (m Map) IgnoredDefinitions(origin, replica string, atReplica Map) (names []string) {
	taken := atReplica.projectionsByTarget(origin, replica)
	for _, rule := range m.AgreedProjections(origin, replica, atReplica) {
		ours := rule.Projection.digested()
		theirs := taken[rule.Target()]
		if theirs.From != ours.From || theirs.Digest != "" && theirs.Digest != ours.Digest {
			names = append(names, rule.Target())
		}
	}
	return names
}
