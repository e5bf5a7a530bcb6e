package applier

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/applier/progress"
	"satchel/applier/retry"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/wire"
	"satchel/internal/replication/replica"
)

// A stream that is blocked asks its origin about unannounced changes this often, and waits this long for the answer.
const askLateEvery, askLateTimeout = 10 * time.Second, 3 * time.Second

// tableNotes is what a stream knows of the tables that it does not simply feed.
type tableNotes struct {
	// halted has the names of those that were guarded and not live when the database was last read, by their OIDs here.
	halted map[uint32]string
	// overdue has the names of those among them that are moving here, and are late.
	overdue []string
	// lost has the notes of those that were dropped or displaced by hand before the session began.
	lost []string
	// wanted has those that the next copy must have although their descriptions have not changed, by the origin's OIDs.
	wanted []uint32
	// values has the generated columns whose values the next copy must have.
	values catalog.Values
	// retired has those that had left the stream before the session began, by the origin's OIDs; see replica.Retired.
	retired []uint32
	// outside has the terms of those that may join the stream through a move, by their names.
	outside map[string]uint64
	// awaited says since when each has been waited for.
	awaited map[awaited]time.Time
	// askedLate is when the origin was last asked about unannounced changes.
	askedLate time.Time
}

// recheckTables runs checkTables if that was asked for. It notices a replica table that was
// dropped or guarded here, even if the origin never writes it.
func (s *stream) recheckTables(ctx context.Context) (changed bool, _ error) {
	if s.phase != streaming || !s.requests.recheckTables.Swap(false) {
		return false, nil
	}
	lost, err := replica.Lost(ctx, s.db.DB, s.origin)
	if err != nil || len(lost) > 0 {
		return true, err
	}
	return s.checkTables(ctx)
}

// checkTables reads which tables are not fed. It reports whether the tables are no longer those that the stream has.
func (s *stream) checkTables(ctx context.Context) (changed bool, _ error) {
	halted, live, err := replica.Halted(ctx, s.db.DB, s.origin)
	if err != nil {
		return false, err
	}
	s.tables.halted = halted
	s.tables.overdue = nil
	if len(halted) > 0 {
		if s.tables.overdue, err = replica.Overdue(ctx, s.db.DB, s.origin); err != nil {
			return false, err
		}
	}
	s.showUnfed()
	for _, t := range s.replay.Tables {
		_, exists := halted[t.Local]
		if !t.Live && !exists {
			return true, nil // a halted table was dropped
		}
	}
	return live != len(s.replay.Tables.Live()), nil
}

func (s *stream) showUnfed() {
	s.progress.SetUnfed(progress.FindUnfed(s.origin, s.tables.halted, s.replay.Tables, s.accepts).WithMoving(s.origin, s.tables.overdue))
}

// noteSchemaChange follows a commit that changed the origin's tables here.
func (s *stream) noteSchemaChange(dropped []string) {
	for _, name := range dropped {
		s.log.Info("a table was dropped, as its primary recorded a DROP of it", "table", name)
	}
	s.tables.overdue = nil
	s.showUnfed()
	s.RecheckTables()
}

// haltMissing halts the tables that a copy says nothing about. They are gone at the origin
// with no DROP on record, which is no reason to drop them here.
func (s *stream) haltMissing(ctx context.Context, manifest wire.Manifest) error {
	if manifest.At.Epoch != s.replay.Checkpoint.At.Epoch {
		return nil // loading the copy halts what the new epoch lacks
	}
	var missing []uint32
	mentioned := manifest.Mentioned()
	for _, t := range s.replay.Tables.Live() {
		if !mentioned[t.Table.OID] {
			s.log.Warn("the primary no longer has a table and recorded no DROP of it, so it is kept here", "table", t.Table.String())
			missing = append(missing, t.Table.OID)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := replica.Halt(ctx, s.db.DB, s.origin, missing); err != nil {
		return err
	}
	return s.readDatabase(ctx)
}

// orCopy turns a table's refusal of a change into the need for a copy, if the origin altered
// that table unannounced. Its new description then lies beyond the rows that need it.
func (s *stream) orCopy(ctx context.Context, failure error) error {
	refused, isRefused := errors.AsType[*table.RefusedError](failure)
	if !isRefused || s.phase != streaming || time.Since(s.tables.askedLate) < askLateEvery {
		return failure
	}
	if kind := s.replay.Classify(failure); kind == retry.LockTimeout || kind == retry.Conflict {
		return failure
	}
	s.tables.askedLate = time.Now()
	ctx, cancel := context.WithTimeout(ctx, askLateTimeout)
	defer cancel()
	barrier, err := s.source.Barrier(ctx, wire.Subscription{Route: s.route(), At: s.replay.Checkpoint.At})
	if err == nil && slices.Contains(barrier.Late, refused.Table.OID()) {
		return table.NeedsCopyError{OID: refused.Table.OID()}
	}
	return failure
}
