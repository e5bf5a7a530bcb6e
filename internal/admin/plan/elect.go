package plan

import (
	"cmp"
	"maps"
	"slices"
)

// Step is the step of the rule that decided a table's place.
type Step int

// The steps, in the order in which they are tried.
const (
	Unused         Step = iota // no database holds the table
	Unique                     // one database holds it
	OnlyWriter                 // it is written from one database
	MostWrites                 // one database's application writes it most
	UsesReferenced             // of those tied, one uses more of the tables that it references
	OwnsReferenced             // of those still tied, one is the primary of more of them
	Soonest                    // of those still tied, one needs its updates soonest
	Tie                        // nothing told the writers apart
	Unwritten                  // nobody writes it
)

// Arbitrary reports whether the usage would justify another primary as well.
func (s Step) Arbitrary() bool { return s == Tie || s == Unwritten }

// Plan is the outcome of an election.
type Plan struct {
	Usage  *Usage
	Places []Place // sorted by table
}

// Place is where one table lives, and why.
type Place struct {
	Table    string
	Primary  string // also the home of a unique table; empty if Unused
	Replicas []string
	Step     Step
	// Contenders are the databases among which Step chose, sorted.
	Contenders []string
	// NeededFor maps each database that holds the table without using it to a
	// table there that references it.
	NeededFor map[string]string
}

// Elect places every table. The outcome does not depend on the order of
// anything in usage.
func Elect(usage *Usage) *Plan {
	names := slices.Sorted(maps.Keys(usage.Tables))
	plan := &Plan{Usage: usage, Places: make([]Place, len(names))}
	e := election{seats: make(map[string]*seat, len(names))}
	for i, name := range names {
		plan.Places[i].Table = name
		e.seats[name] = newSeat(&plan.Places[i], usage.Tables[name])
	}
	for _, database := range usage.Databases {
		e.spread(database, names)
	}
	// Whatever needs no tie-break comes first, so that a cycle of references
	// hides only the tables that are tied themselves.
	for _, name := range names {
		e.seats[name].placeByWrites()
	}
	for _, name := range names {
		e.breakTie(e.seats[name])
	}
	return plan
}

type election struct{ seats map[string]*seat }

// seat is one table during the election.
type seat struct {
	*Place
	table      *Table
	references []string // sorted, without the table itself
	users      []string // databases whose applications use it, sorted
	holders    []string // the users, and the databases that need it for a reference
	tied       []string // the best writers, until a tie-break begins
}

func newSeat(place *Place, table *Table) *seat {
	s := &seat{Place: place, table: table}
	for _, use := range table.Uses {
		s.users = append(s.users, use.Database)
	}
	s.users = sortedSet(s.users)
	s.references = slices.DeleteFunc(sortedSet(slices.Clone(table.References)),
		func(name string) bool { return name == place.Table })
	return s
}

func (s *seat) usedFrom(database string) bool {
	_, found := slices.BinarySearch(s.users, database)
	return found
}

// spread adds a database to the holders of the tables that it uses, and of all that those reference.
func (e election) spread(database string, names []string) {
	var queue []*seat
	for _, name := range names {
		if s := e.seats[name]; s.usedFrom(database) {
			queue = append(queue, s)
		}
	}
	for i := 0; i < len(queue); i++ {
		child := queue[i]
		child.holders = append(child.holders, database)
		for _, name := range child.references {
			parent := e.seats[name]
			if _, needed := parent.NeededFor[database]; needed || parent.usedFrom(database) {
				continue
			}
			if parent.NeededFor == nil {
				parent.NeededFor = map[string]string{}
			}
			parent.NeededFor[database] = child.Table
			queue = append(queue, parent)
		}
	}
}

// placeByWrites places the table, unless its best writers are tied.
func (s *seat) placeByWrites() {
	writers := slices.DeleteFunc(slices.Clone(s.users), func(db string) bool { return s.table.busiest(db).Writes.N == 0 })
	if len(s.holders) == 0 {
		return // no database needs the table
	}
	switch {
	case len(s.holders) == 1:
		s.setPrimary(s.holders[0], Unique, s.holders)
	case len(writers) == 0:
		// The data has to come from somewhere: an empty copy would be a poor primary.
		likely := best(s.holders, func(db string) int { return one(slices.Contains(s.table.Filled, db)) })
		likely = best(likely, func(db string) int { return one(s.usedFrom(db)) })
		s.setPrimary(likely[0], Unwritten, likely)
	case len(writers) == 1:
		s.setPrimary(writers[0], OnlyWriter, writers)
	default:
		if top := best(writers, func(db string) int64 { return s.table.busiest(db).Writes.N }); len(top) == 1 {
			s.setPrimary(top[0], MostWrites, writers)
		} else {
			s.tied = top
		}
	}
}

// breakTie places a tied table, after the tied tables that it references.
//
// Each contender will hold every referenced table in the end, so what counts is
// which of them it would hold anyway, and then which of them are written there.
func (e election) breakTie(s *seat) {
	tied := s.tied
	if tied == nil {
		return
	}
	s.tied = nil
	for _, name := range s.references {
		e.breakTie(e.seats[name])
	}
	referenced := func(counts func(*seat) bool) (n float64) {
		for _, name := range s.references {
			n += float64(one(counts(e.seats[name])))
		}
		return n
	}
	for _, round := range []struct {
		step  Step
		score func(database string) float64
	}{
		{UsesReferenced, func(db string) float64 {
			return referenced(func(parent *seat) bool { return parent.usedFrom(db) })
		}},
		{OwnsReferenced, func(db string) float64 {
			return referenced(func(parent *seat) bool { return parent.Primary == db && !parent.Step.Arbitrary() })
		}},
		{Soonest, func(db string) float64 { return s.table.neediest(db).MaxLatency.urgency() }},
	} {
		top := best(tied, round.score)
		if len(top) == 1 {
			s.setPrimary(top[0], round.step, tied)
			return
		}
		tied = top
	}
	s.setPrimary(tied[0], Tie, tied)
}

func (s *seat) setPrimary(primary string, step Step, contenders []string) {
	s.Primary = primary
	s.Step = step
	s.Contenders = contenders
	for _, database := range s.holders {
		if database != primary {
			s.Replicas = append(s.Replicas, database)
		}
	}
}

// busiest returns the use from a database with the most writes.
func (t *Table) busiest(database string) Use {
	return topUse(t, database, func(u Use) int64 { return u.Writes.N })
}

// neediest returns the use from a database that needs updates soonest.
func (t *Table) neediest(database string) Use {
	return topUse(t, database, func(u Use) float64 { return u.MaxLatency.urgency() })
}

// topUse returns the use from a database with the highest score, and of equals
// the first by name.
func topUse[Score cmp.Ordered](t *Table, database string, score func(Use) Score) (top Use) {
	for _, use := range t.Uses {
		if use.Database == database && (top.Database == "" ||
			cmp.Or(cmp.Compare(score(use), score(top)), cmp.Compare(top.Application, use.Application)) > 0) {
			top = use
		}
	}
	return top
}

// best returns the databases that share the highest score, in their order.
func best[Score cmp.Ordered](databases []string, score func(string) Score) (top []string) {
	var highest Score
	for _, database := range databases {
		switch s := score(database); {
		case top == nil || s > highest:
			top = []string{database}
			highest = s
		case s == highest:
			top = append(top, database)
		}
	}
	return top
}

func one(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
