package lock

import (
	"context"
	"strings"

	"satchel/internal/model/change"
	"satchel/lock/ledger"
)

// splitOpened separates the positions from the numbers that ledger.OpenedPrefix describes. It returns one for each database that has a position.
func splitOpened(all ledger.Positions) (positions ledger.Positions, opened map[string]uint64) {
	positions = ledger.Positions{}
	opened = map[string]uint64{}
	for name, at := range all {
		if !strings.HasPrefix(name, ledger.OpenedPrefix) && !at.IsZero() {
			positions[name] = at
			opened[name] = all[ledger.OpenedPrefix+name].Epoch
		}
	}
	return positions, opened
}

// awaitWrites returns once a database can read all that some origins have written up to their positions.
func (s *Service) awaitWrites(ctx context.Context, database string, after ledger.Positions) error {
	positions, opened := splitOpened(after)
	if err := s.o.Replication.AwaitOpenings(ctx, database, opened); err != nil {
		return err
	}
	if err := s.o.Replication.AwaitPositions(ctx, database, positions); err != nil {
		return err
	}
	// A table may have left its stream meanwhile.
	return s.o.Replication.AwaitOpenings(ctx, database, opened)
}

// recordOpened must precede each position of a database in a ledger. Known is the number that the voters' is known to have.
func (s *Service) recordOpened(ctx context.Context, home, database string, known uint64) error {
	if home != voters {
		known = 0
	}
	floor := s.openedFloor(database, known)
	if floor == nil {
		return nil
	}
	// Without a node, the command only raises a floor.
	return s.ledgerAt(route{home: home}).Submit(ctx, ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Written: floor}})
}

// openedFloor is a database's number as a ledger keeps it, or nil if that is no more than known.
func (s *Service) openedFloor(database string, known uint64) ledger.Positions {
	opened := s.o.Replication.Opened(database)
	if opened <= known {
		return nil
	}
	return ledger.Positions{ledger.OpenedPrefix + database: change.Position{Epoch: opened}}
}
