package move

import (
	"slices"

	"satchel/internal/model/placement"
)

// Facts is all that decides the map that is in force in one database.
type Facts struct {
	Database string
	// File is the node's map, and Last the one that was in force.
	File, Last placement.Map
	Tables     []Table
	HandedOver []HandedOver
	History    History
}

// HandedOver is a table that the database has written, and whose last changes some replicas may still need.
type HandedOver struct {
	placement.Table
	Term      uint64   `json:"term"`
	Successor string   `json:"successor"`
	Replicas  []string `json:"replicas"`
}

// Later returns the moves that follow a table's term. A projection goes by those of its table.
func (f Facts) Later(t Table) []Move {
	if t.Place.Primary == "" {
		return nil
	}
	name := t.Name()
	if t.Projected {
		rule := f.File.ProjectionInto(f.Database, name)
		if rule == nil {
			return nil
		}
		name = rule.Projection.From
	}
	later := f.History.After(name, t.Place.Primary, t.Place.Term)
	if len(later) == 0 && t.IsWritten() {
		return f.laterAbove(t)
	}
	return later
}

// laterAbove has a partition follow its parent, if a primary has made it without knowing that it had lost that.
func (f Facts) laterAbove(t Table) []Move {
	for _, name := range t.Path[1:] {
		if len(f.History.Moves[name]) == 0 {
			continue
		}
		i := slices.IndexFunc(f.Tables, func(above Table) bool { return above.Name() == name })
		if i < 0 || f.Tables[i].Place.Primary != f.Database || f.Tables[i].Place.IsWhole() {
			continue
		}
		later := f.History.After(name, f.Database, f.Tables[i].Place.Term)
		own, _ := f.File.Deciding(f.Database, t.Table)
		parents, _ := f.File.Deciding(f.Database, f.Tables[i].Table)
		if len(later) > 0 && later[len(later)-1].To != f.Database && own.Equal(parents) {
			return later
		}
	}
	return nil
}

// Sharing lists the databases that the file gives a table to.
func (f Facts) Sharing(t placement.Table, successor string) (databases []string) {
	for _, rule := range f.rulesOf(t, successor) {
		for _, database := range rule.Databases() {
			// Another rule may give that database a namesake.
			if deciding, _ := f.File.Deciding(database, t); isPrimaryIn(deciding, rule.Primary) {
				databases = append(databases, database)
			}
		}
	}
	return sortedSet(databases)
}

// rulesOf returns the file's rules for a table here. If the file leaves this database out, they are those at another.
func (f Facts) rulesOf(t placement.Table, other string) placement.Map {
	rules, _ := f.File.Deciding(f.Database, t)
	if len(rules) == 0 {
		rules, _ = f.File.Deciding(other, t)
	}
	return rules
}

// Successor returns the replica that the file makes the primary of a table that is written here, or "".
func (f Facts) Successor(t placement.Table) string {
	rules, _ := f.File.Deciding(f.Database, t)
	if isPrimaryIn(rules, f.Database) {
		return ""
	}
	// If wildcards had allowed both, the file only resolves their overlap.
	before, _ := f.Last.FromFile().Deciding(f.Database, t)
	for _, replica := range f.Last.Role(f.Database, t).Replicas {
		hadOverlap := isPrimaryIn(before, f.Database) && isPrimaryIn(before, replica)
		if !hadOverlap && isPrimaryIn(f.rulesOf(t, replica), replica) {
			return replica
		}
	}
	return ""
}

func isPrimaryIn(rules placement.Map, database string) bool {
	return slices.ContainsFunc(rules, func(r placement.Rule) bool { return r.Primary == database })
}

// evident returns the move that the table itself shows, if there is one.
func (t Table) evident() (m Move, found bool) {
	switch {
	case t.Stopped && t.Place.IsWhole():
		return Move{Table: t.Name(), Term: t.Place.Next, To: t.Place.Successor, Databases: []string{t.Place.Primary, t.Place.Successor}}, true
	case t.IsWritten() && t.Before.Primary != "":
		databases := []string{t.Before.Primary, t.Place.Primary}
		return Move{Table: t.Name(), Term: t.Place.Term, To: t.Place.Primary, Databases: databases, Lost: !t.Before.IsWhole()}, true
	default:
		return Move{}, false
	}
}

// Unrecorded returns what the tables show and the history lacks. A table that is written here may have been renamed
// since it came, so it shows a move only if the history has none to this database at all.
func (f Facts) Unrecorded() History {
	var moves []Move
	var opened map[string]uint64
	hasAnyHere := f.History.Has(func(m Move) bool { return m.To == f.Database })
	for _, t := range f.Tables {
		m, found := t.evident()
		if !found {
			continue
		}
		if t.IsWritten() && f.History.Opened[f.Database] < m.Term {
			opened = map[string]uint64{f.Database: max(opened[f.Database], m.Term)}
		}
		isKnown := slices.ContainsFunc(f.History.Moves[m.Table], func(known Move) bool { return known.To == m.To && known.Term >= m.Term })
		if !isKnown && (t.Stopped || !hasAnyHere) {
			m.Databases = append(m.Databases, f.Sharing(t.Table, m.To)...)
			moves = append(moves, m)
		}
	}
	return History{Opened: opened}.With(moves...)
}
