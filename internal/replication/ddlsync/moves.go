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
	// CanWait is unset if that stream cannot bring it to the origin's rows.
	CanWait bool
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
		if e.Fate == "" && e.Table.Term != 0 && !m.isInStream(&e.Table) {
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
		term := move.Term{Primary: m.Origin, Number: e.Table.Term, Past: e.Table.Past, Continues: continuesRows(e, here)}
		verdict, isEarly := here.Meet(term)
		if isEarly {
			early.Arrivals = append(early.Arrivals, Arrival{Namesake: here, Table: e.Table.Table, CanWait: here.MayFollow(term) && !e.Table.Projected})
			continue
		}
		if verdict == 0 {
			continue
		}
		m.arrivals[e.Table.OID] = arrival{here, verdict}
		if here.Origin != m.Origin {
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

// isInStream reports whether a table is live here, in the term that is described. A copy may pass over its leaving and its return.
func (m *Migration) isInStream(t *catalog.Table) bool {
	if !m.Tables.IsLive(t.OID) {
		return false
	}
	return !m.Copying || !move.Term{Number: t.Term, Past: t.Past}.Follows(m.Tables[t.OID].Table.Term)
}

// continuesRows reports whether an entry opens a term, with no column whose values the table here has never been sent.
// A projection is always copied, as its functions may differ at the new primary.
func continuesRows(e catalog.Entry, here replica.Namesake) bool {
	isNew := func(c catalog.Column) bool { return here.Held == nil || here.Held.ColumnNamed(c.Name) == nil }
	return e.Contents == catalog.Moved && !e.Table.Projected && !slices.ContainsFunc(e.Table.Columns, isNew)
}

// HasDiverged reports whether the entry's table has come from another primary, and may hold commits that this one lacks.
func (m *Migration) HasDiverged(oid uint32) bool { return m.arrivals[oid].verdict == move.Diverged }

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
