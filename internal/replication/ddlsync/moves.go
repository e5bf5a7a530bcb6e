package ddlsync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/sequence"
)

// Arrival is a table that the origin has become the primary of, and that is still in another stream here.
type Arrival struct {
	replica.Namesake
	Table placement.Table
	// MayFollow is unset if that stream cannot bring it to the origin's rows.
	MayFollow bool
}

// EarlyError says that the origin's term has come before the end of the last one. The
// tables must first get their hand-over, or be stopped for this origin.
type EarlyError struct {
	Origin   string
	Arrivals []Arrival
}

func (e *EarlyError) Error() string { return e.Unwrap().Error() }

func (e *EarlyError) Unwrap() error {
	var names []string
	for _, a := range e.Arrivals {
		names = append(names, a.Table.Path[0])
	}
	last := e.Arrivals[0].Origin
	return &status.Fault{
		Cause:  fmt.Sprintf("%q has become the primary of %s, and the last changes from %q have not arrived", e.Origin, placement.Brief(names), last),
		Remedy: fmt.Sprintf("see to the stream from %q; if that stays offline, the tables are copied by themselves", last),
	}
}

// judgeArrivals finds the entries that come from a new primary, and how the rows here relate to theirs.
func (m *Migration) judgeArrivals(ctx context.Context) error {
	var entries []catalog.Entry
	var names []string
	for _, e := range m.Entries {
		isKnown := m.Tables.IsLive(e.Table.OID) && !(m.Copying && e.Table.FollowsTerm(m.Tables[e.Table.OID].Table.Term))
		if e.Fate == "" && e.Table.Term != 0 && !isKnown {
			entries = append(entries, e)
			names = append(names, e.Table.SQL())
		}
	}
	if len(entries) == 0 {
		return nil
	}
	namesakes, err := replica.Namesakes(ctx, m.Conn, names)
	if err != nil {
		return err
	}
	early := &EarlyError{Origin: m.Origin}
	for _, e := range entries {
		here, found := namesakes[e.Table.SQL()]
		if !found {
			continue
		}
		verdict, isEarly := judgeArrival(m.Origin, e, here)
		if isEarly {
			mayFollow := !e.Table.Projected && (here.Stopped || here.Live && !here.Place.WasLost(e.Table.Past))
			early.Arrivals = append(early.Arrivals, Arrival{Namesake: here, Table: e.Table.Table, MayFollow: mayFollow && here.Origin != m.Origin})
			continue
		}
		m.verdicts[e.Table.OID] = verdict
		if verdict != 0 && here.Origin != m.Origin {
			if err := replica.Redirect(ctx, m.Conn, here.Local, m.Origin); err != nil {
				return err
			}
		}
	}
	if len(early.Arrivals) > 0 {
		return early
	}
	return nil
}

// judgeArrival returns no verdict if the table has not moved, or if it is too early for one.
func judgeArrival(origin string, e catalog.Entry, here replica.Namesake) (_ move.Verdict, isEarly bool) {
	hasMoved := e.Table.FollowsTerm(here.Place.Term)
	if !here.Stopped {
		isNew := here.Place.Primary == "" && here.Origin == origin
		return 0, hasMoved && !isNew
	}
	verdict := move.Judge(here.Place, e.Table.Past)
	switch {
	case verdict == move.Same && continuesRows(e, here):
		return move.Same, false
	case here.Origin != origin && verdict != move.Same:
		return 0, hasMoved
	case verdict == move.Same:
		return move.Behind, false
	default:
		return verdict, false
	}
}

// continuesRows reports whether an entry opens a term, with no column whose values the table here has never been sent.
// A projection is always copied, as its functions may differ at the new primary.
func continuesRows(e catalog.Entry, here replica.Namesake) bool {
	isNew := func(c catalog.Column) bool { return !slices.Contains(catalog.Names(here.Columns), c.Name) }
	return e.Contents == catalog.Moved && !e.Table.Projected && !slices.ContainsFunc(e.Table.Columns, isNew)
}

// HasDiverged reports whether the entry's table has come from another primary, and may hold commits that this one lacks.
func (m *Migration) HasDiverged(oid uint32) bool { return m.verdicts[oid] == move.Diverged }

// followSequences takes up those that a hand-over brings.
func (m *Migration) followSequences(ctx context.Context) error {
	var moving []uint32
	for _, t := range m.ended {
		if t.entry.HandOver != nil {
			moving = append(moving, t.local)
		}
	}
	for _, t := range m.ended {
		if t.entry.HandOver == nil || len(t.entry.HandOver.Sequences) == 0 {
			continue
		}
		if err := sequence.Follow(ctx, m.Conn, t.local, t.entry.HandOver.Sequences, moving); err != nil {
			return statement{about: t.name()}.fault(err)
		}
	}
	return nil
}
