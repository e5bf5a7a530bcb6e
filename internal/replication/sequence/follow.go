package sequence

import (
	"context"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Follow sets a table's sequences beyond theirs, which Read returned at its former primary. Each stays in its
// own series and never goes backwards, so repeating this is harmless. moving has all tables that move together.
//
// A sequence is left alone if it has no value beyond theirs, if it counts the other way, or if it is in use for
// another table that is written here and is still before their START: those sites have given each other ranges.
//
// It must run in a transaction, whose rollback undoes it. Calls of nextval on a sequence that was set wait for the end
// of that transaction, so do it last. If another transaction holds on to a sequence for 250 ms, as one does that
// has called nextval, it fails with lock_not_available and can be tried again.
func Follow(ctx context.Context, db pg.Querier, table uint32, theirs []catalog.Sequence, moving []uint32) error {
	if len(theirs) == 0 {
		return nil
	}
	moving = append(slices.Clip(moving), table)
	var moves []move
	err := withLockTimeout(ctx, db, longestWait, func() (err error) {
		moves, err = movesToFollow(ctx, db, table, theirs, moving)
		return err
	})
	if err != nil {
		return err
	}
	return advance(ctx, db, moves)
}

func movesToFollow(ctx context.Context, db pg.Querier, table uint32, theirs []catalog.Sequence, moving []uint32) ([]move, error) {
	ours, err := ofTables(ctx, db, table)
	if err != nil {
		return nil, err
	}
	var moves []move
	for _, their := range theirs {
		s, found, err := counterpart(ctx, db, ours, their)
		if err != nil {
			return nil, err
		}
		if !found {
			continue
		}
		next, ok := s.following(their)
		if !ok {
			continue
		}
		if s.isInEarlierRange(their) {
			feeds, err := feedsOtherTable(ctx, db, s.oid, moving)
			if err != nil {
				return nil, err
			}
			if feeds {
				continue
			}
		}
		moves = append(moves, move{s, next})
	}
	return moves, nil
}

// counterpart finds the sequence that does the job of theirs here, where ours are the table's.
func counterpart(ctx context.Context, db pg.Querier, ours []local, theirs catalog.Sequence) (_ local, found bool, _ error) {
	var sameName, sameColumn []local
	for _, s := range ours {
		if s.Name == theirs.Name && s.Schema == theirs.Schema {
			return s, true, nil
		}
		if s.Name == theirs.Name {
			sameName = append(sameName, s)
		}
		if s.Column == theirs.Column {
			sameColumn = append(sameColumn, s)
		}
	}
	// Sequences of several schemas may have the name. The column then decides.
	for _, s := range sameName {
		if s.Column == theirs.Column {
			return s, true, nil
		}
	}
	if len(sameName) > 0 {
		return sameName[0], true, nil
	}
	if len(sameColumn) == 1 {
		return sameColumn[0], true, nil
	}
	others, err := named(ctx, db, theirs.Schema, theirs.Name)
	if err != nil || len(others) == 0 {
		return local{}, false, err
	}
	return others[0], true, nil
}
