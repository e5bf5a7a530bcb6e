package move

import (
	"slices"

	"satchel/internal/model/placement"
)

// Table is a shared table as one database has it.
type Table struct {
	OID uint32 `json:"oid"`
	placement.Table
	// Origin is set while the table is guarded, and names the database that is to feed it.
	Origin    string `json:"origin,omitempty"`
	Published bool   `json:"published,omitempty"`
	// Place has no Primary if the table has never been fed. In a table that is written here it has only that and the term.
	Place Place `json:"place,omitzero"`
	// Stopped is set from when the table leaves its last primary's stream until it joins another.
	Stopped bool `json:"stopped,omitempty"`
	Live    bool `json:"live,omitempty"`
	// Version is that of its last description, and Before the place where the term before this one ended.
	Version uint64 `json:"version,omitempty"`
	Before  Place  `json:"before,omitzero"`
	// Differs is set if a comparison has found other rows than the primary's.
	Differs bool `json:"differs,omitempty"`
}

// Name is the table's own.
func (t Table) Name() string { return t.Path[0] }

// IsWritten reports whether the application can write the table here.
func (t Table) IsWritten() bool { return t.Published && t.Origin == "" }

// Step is what a database must do about the moves that one of its tables has not followed.
type Step int

const (
	// Stay leaves it to the streams.
	Stay Step = iota
	// Open makes it the primary, as it holds the hand-over that the last move rests on.
	Open
	// Yield guards a table that has another primary by now.
	Yield
	// Renew gives a primary that was restored the term that it had.
	Renew
	// Stop takes a replica out of a lost primary's stream, which may yet bring commits that the successor lacks.
	Stop
)

// Next takes the moves that follow the table's term, and returns what to do, and for which of them.
func (t Table) Next(database string, later []Move) (Step, Move) {
	if t.Published && t.Origin != "" {
		return Yield, Move{To: t.Origin} // it has its guard, and is still to leave the publication
	}
	if len(later) == 0 {
		return Stay, Move{}
	}
	last := later[len(later)-1]
	lost := slices.IndexFunc(later, func(m Move) bool { return m.Lost && m.To != database })
	holdsHandOver := t.Stopped && t.Place.IsWhole() && (last.Term == t.Place.Next || last.Declined == t.Place.Next)
	switch {
	case t.Published && last.To == database:
		return Renew, last
	case t.Published:
		return Yield, last
	case last.To == database && holdsHandOver && !last.Lost:
		return Open, last
	case !t.Stopped && lost >= 0:
		return Stop, later[lost]
	default:
		return Stay, last
	}
}

// Decline returns the move that gives a table back to the primary whose hand-over this replica will never get.
// It fails if the hand-over is here, or may still come.
func (t Table) Decline(database string, later []Move) (_ Move, ok bool) {
	if len(later) == 0 || t.Published || t.Live || t.Place.IsWhole() {
		return Move{}, false
	}
	last := later[len(later)-1]
	if last.To != database || last.Lost || t.Place.Primary == database {
		return Move{}, false
	}
	return Move{Table: last.Table, Term: last.Term + 1, To: t.Place.Primary, Databases: last.Databases, Declined: last.Term}, true
}
