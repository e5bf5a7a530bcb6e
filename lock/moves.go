package lock

import (
	"context"
	"strings"

	"satchel/internal/model/change"
	"satchel/lock/ledger"
)

// A replica waits only for the origins that it replicates from, and may not have heard that one of its tables has
// moved to another. So the ledger also says how many terms each database had opened when it last released a key. It keeps
// that number as the epoch of an origin whose name no database can have, and every grant returns it.
const openedPrefix = "opened:"

// splitOpened separates the positions from those numbers. It returns one for each database that has a position.
func splitOpened(all ledger.Positions) (positions ledger.Positions, opened map[string]uint64) {
	positions = ledger.Positions{}
	opened = map[string]uint64{}
	for name, at := range all {
		if !strings.HasPrefix(name, openedPrefix) && !at.IsZero() {
			positions[name] = at
			opened[name] = all[openedPrefix+name].Epoch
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

// recordOpened must precede each position of a database in the ledger. Known is the number that the ledger is known to have.
func (s *Service) recordOpened(ctx context.Context, database string, known uint64) error {
	opened := s.o.Replication.Opened(database)
	if opened <= known {
		return nil
	}
	// Without a node, the command only raises a floor.
	written := ledger.Positions{openedPrefix + database: change.Position{Epoch: opened}}
	return s.client.Submit(ctx, ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Written: written}})
}
