package move

import (
	"cmp"
	"maps"
	"slices"
)

// Move is the decision that a database writes a table from a term on.
type Move struct {
	Table string `json:"table"`
	Term  uint64 `json:"term"`
	To    string `json:"to"`
	// Databases are those that shared the table, or anyDatabase. They tell it from a namesake elsewhere.
	Databases []string `json:"databases"`
	// Lost is set if there was no hand-over.
	Lost bool `json:"lost,omitempty"`
	// Declined is set if To gets the table back, as the hand-over for that term cannot reach its successor.
	Declined uint64 `json:"declined,omitempty"`
}

// anyDatabase stands in for the names that a guest is not told.
const anyDatabase = "*"

// compareMoves decides between two promotions that did not know of each other, in the same way everywhere.
func compareMoves(a, b Move) int { return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.To, b.To)) }

// History is the moves that a node knows of. Nodes merge theirs, in any order. It is immutable.
type History struct {
	// Moves has for each table's name the latest move to each database, oldest first.
	Moves map[string][]Move `json:"moves,omitempty"`
	// Opened has a number for each database that grows whenever that opens a term. A history that has the
	// number has those moves too.
	Opened map[string]uint64 `json:"opened,omitempty"`
}

// With returns the history with some more moves.
func (h History) With(moves ...Move) History {
	next := History{Moves: map[string][]Move{}, Opened: h.Opened}
	maps.Copy(next.Moves, h.Moves)
	for _, m := range moves {
		next.Moves[m.Table] = withMove(next.Moves[m.Table], m)
	}
	return next
}

func withMove(moves []Move, m Move) []Move {
	moves = slices.Clone(moves)
	databases := m.Databases
	if i := slices.IndexFunc(moves, func(known Move) bool { return known.To == m.To }); i >= 0 {
		databases = slices.Concat(databases, moves[i].Databases)
		if moves[i].Term > m.Term {
			m = moves[i]
		} else if moves[i].Term == m.Term {
			m.Lost = m.Lost || moves[i].Lost
			m.Declined = max(m.Declined, moves[i].Declined)
		}
		moves = slices.Delete(moves, i, i+1)
	}
	m.Databases = slices.Compact(slices.Sorted(slices.Values(databases)))
	moves = append(moves, m)
	slices.SortFunc(moves, compareMoves)
	return moves
}

// Merge returns all that two histories know.
func (h History) Merge(other History) History {
	next := h.With(slices.Concat(slices.Collect(maps.Values(other.Moves))...)...)
	next.Opened = map[string]uint64{}
	maps.Copy(next.Opened, h.Opened)
	for database, count := range other.Opened {
		next.Opened[database] = max(next.Opened[database], count)
	}
	return next
}

// Opening returns the history in which a database opens a term.
func (h History) Opening(database string, term uint64) History {
	return h.Merge(History{Opened: map[string]uint64{database: max(h.Opened[database]+1, term)}})
}

// After returns the moves of a table that follow a primary's term, oldest first.
func (h History) After(table, primary string, term uint64) (later []Move) {
	writers := []string{primary, anyDatabase}
	for _, m := range h.Moves[table] {
		isLater := compareMoves(m, Move{Term: term, To: primary}) > 0
		if isLater && slices.ContainsFunc(writers, func(name string) bool { return slices.Contains(m.Databases, name) }) {
			later = append(later, m)
			writers = append(writers, m.To)
		}
	}
	return later
}

// LatestTerm returns the greatest of any table, or 0.
func (h History) LatestTerm() (term uint64) {
	for _, moves := range h.Moves {
		for _, m := range moves {
			term = max(term, m.Term)
		}
	}
	return term
}

// Has reports whether any move passes a test.
func (h History) Has(test func(Move) bool) bool {
	for _, moves := range h.Moves {
		if slices.ContainsFunc(moves, test) {
			return true
		}
	}
	return false
}

// ForGuest returns what a guest may learn from an origin: the moves of the tables that it gets, which name only their primaries.
func (h History) ForGuest(origin string, gets func(table string) bool) History {
	told := History{Opened: map[string]uint64{origin: h.Opened[origin]}}
	var moves []Move
	for table, known := range h.Moves {
		for _, m := range known {
			if gets(table) && slices.Contains(m.Databases, origin) {
				m.Databases = []string{anyDatabase}
				moves = append(moves, m)
			}
		}
	}
	return told.With(moves...)
}
