package mover

import (
	"fmt"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// Report returns the tables that wait for `satchel promote`, and why a move is held up here, if one is.
func (d *Database) Report() (moves []status.Move, heldUp error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, w := range d.arrangement.Waiting {
		if !w.Table.Projected {
			moves = append(moves, status.Move{From: w.From, To: w.To, Tables: []string{w.Table.Name()}})
		}
	}
	if d.trouble != nil {
		return moves, d.trouble
	}
	return moves, unopened(d.o.Name, d.arrangement)
}

// unopened says which tables no database may be writing, as either end of their move sees it.
func unopened(database string, a move.Arrangement) error {
	var arriving, leaving []string
	var successor string
	for _, p := range a.Pending {
		last := p.Moves[len(p.Moves)-1]
		if last.To == database && !p.Table.IsWritten() {
			arriving = append(arriving, p.Table.Name())
		} else if p.Table.Place.Primary == database && p.Table.Place.Next == last.Term && a.Opened[last.To] < last.Term {
			leaving = append(leaving, p.Table.Name())
			successor = last.To
		}
	}
	switch {
	case len(arriving) > 0:
		return &status.Fault{
			Cause: fmt.Sprintf("no database writes %s, as the move to %q is not finished", placement.Brief(arriving), database),
			Remedy: "see to the stream from the old primary; if this stays, run `satchel promote` again. " +
				"If this database was restored to before the move, make the freshest replica the primary, and run `satchel promote --lost` there",
		}
	case len(leaving) > 0:
		return &status.Fault{
			Cause:  fmt.Sprintf("%s went to %q, which is not known to have taken over, so perhaps no database takes writes", placement.Brief(leaving), successor),
			Remedy: "bring that site back; or, if it is gone for good, make this database the primary in the files and run `satchel promote --lost` here",
		}
	default:
		return nil
	}
}
