package mover

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/move"
)

// AwaitOpenings returns once the streams stand for all that some databases have written to the tables here. Each has its number in move.History, or 0.
func (d *Database) AwaitOpenings(ctx context.Context, opened map[string]uint64) error {
	for {
		d.mu.Lock()
		a, unfinished, next := d.arrangement, d.unfinished, d.arranged.Next()
		d.mu.Unlock()
		obstacle := d.unfollowed(a, unfinished, opened)
		if obstacle == nil {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return obstacle
		}
	}
}

func (d *Database) unfollowed(a move.Arrangement, unfinished []move.Table, opened map[string]uint64) error {
	for _, t := range unfinished {
		if _, isAwaited := opened[t.Place.Primary]; isAwaited {
			return errUnfollowed(d.o.Name, t, t.Origin)
		}
	}
	for primary, number := range opened {
		if primary == d.o.Name || number == 0 {
			continue
		}
		if a.Opened[primary] < number {
			return fmt.Errorf("tables have moved to %q, and %q has not heard which. Remedy: see `satchel status`", primary, d.o.Name)
		}
		for _, p := range a.Pending {
			if slices.ContainsFunc(p.Moves, func(m move.Move) bool { return m.To == primary }) {
				return errUnfollowed(d.o.Name, p.Table, primary)
			}
		}
	}
	return nil
}

func errUnfollowed(database string, t move.Table, primary string) error {
	return fmt.Errorf("in %q, %s has not followed its move to %q yet. Remedy: see `satchel status`", database, t.Name(), primary)
}

// Unfollowed names a table that has a move to follow, or returns nil.
func (d *Database) Unfollowed() error {
	for _, p := range d.Last().Pending {
		return errUnfollowed(d.o.Name, p.Table, p.Moves[len(p.Moves)-1].To)
	}
	return nil
}
