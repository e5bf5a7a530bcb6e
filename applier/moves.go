package applier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"satchel/applier/checkpoint"
	"satchel/applier/progress"
	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/replica"
)

// handOverPatience is how long a stream waits for a former primary that is offline, before it takes its tables by a copy.
const handOverPatience = 30 * time.Second

// errRedirected ends a session that has had tables stopped for it. The next one reads them anew.
var errRedirected = errors.New("tables have changed their origin")

// Moves is what streams need of the node's record of moves.
type Moves interface {
	// Learn takes up what an origin has told.
	Learn(move.History)
	// TablesChanged says, without blocking, that a stream has stopped a table, or may have taken one up.
	TablesChanged()
}

// expectation is what the rules of a stream were made with.
type expectation struct {
	// tables may join the stream through a move, and opened is the origin's number in move.History.
	tables []uint32
	opened uint64
}

// awaited is a table that a stream waits for another stream to finish with.
type awaited struct {
	local  uint32
	origin string
	term   uint64
}

func (s *stream) expect(a move.Arrangement) {
	s.control.mu.Lock()
	defer s.control.mu.Unlock()
	s.control.expected = expectation{tables: a.Expected[s.origin], opened: a.Opened[s.origin]}
}

func (s *stream) expected() expectation {
	s.control.mu.Lock()
	defer s.control.mu.Unlock()
	return s.control.expected
}

// learn returns once the stream's rules take account of the moves that its origin has told of.
func (s *stream) learn(ctx context.Context, told move.History) {
	s.db.Moves.Learn(told)
	for s.expected().opened < told.Opened[s.origin] && wake.After(ctx, 2*time.Millisecond) {
	}
	s.Restart()
}

// startAt gives a stream that has no tables a position, from which moves will bring it some.
func (s *stream) startAt(ctx context.Context, at change.Position) error {
	if err := checkpoint.StartAt(ctx, s.db.DB, s.origin, s.replay.Checkpoint, at); err != nil {
		return s.databaseFault(err)
	}
	s.discardCopy()
	s.replay.Inbox.Clear()
	s.phase = streaming
	s.Restart()
	return nil
}

// orRedirect stops waiting for the hand-overs that are not coming. Their tables then come by a copy, if they lack anything.
func (s *stream) orRedirect(ctx context.Context, failure error) error {
	early, isEarly := errors.AsType[*ddlsync.EarlyError](failure)
	if !isEarly {
		return failure
	}
	before := s.tables.awaited
	s.tables.awaited = map[awaited]time.Time{}
	given := map[string][]uint32{}
	for _, a := range early.Arrivals {
		key := awaited{a.Local, a.Origin, a.Place.Term}
		since, isKnown := before[key]
		if !isKnown {
			since = time.Now()
		}
		s.tables.awaited[key] = since
		isOrdered := s.resync != nil && s.resync.Tables.Covers(a.Table)
		if !a.CanWait || isOrdered || !s.mayGetHandOver(a.Origin, since) {
			given[a.Origin] = append(given[a.Origin], a.Local)
		}
	}
	if len(given) == 0 {
		return failure
	}
	for origin, tables := range given {
		if err := replica.Stop(ctx, s.db.DB, tables, origin, s.origin); err != nil {
			return s.databaseFault(err)
		}
		if origin != s.origin {
			s.db.Interrupt(origin)
		}
	}
	s.db.Moves.TablesChanged()
	return errRedirected
}

// mayGetHandOver reports whether another origin's stream is worth waiting for. The hand-over was committed before since.
func (s *stream) mayGetHandOver(origin string, since time.Time) bool {
	if origin == s.db.Name {
		return false
	}
	// Waiting for an origin that is offline only serves to spare a copy.
	isPatient := s.phase == streaming && time.Since(since) < handOverPatience
	other := s.db.stream(origin)
	if other == nil {
		return isPatient
	}
	now := other.progress.Snapshot()
	if now.FreshAt.After(since) {
		return false
	}
	return isPatient || !progress.IsOrigins(now.Fault)
}

// noteMoves follows a commit that has changed the schema.
func (s *stream) noteMoves(handedOver bool) {
	if handedOver || len(s.expected().tables) > 0 {
		s.db.Moves.TablesChanged()
	}
}

// CatchUp is Wait for the stream from one origin.
func (db *Database) CatchUp(ctx context.Context, origin string, watch status.Watcher) error {
	s := db.stream(origin)
	if s == nil {
		return fmt.Errorf("%q has no stream from %q; see `satchel status`", db.Name, origin)
	}
	defer s.watchCopies(watch)()
	return s.wait(ctx)
}

// StorePositions writes how far the streams have come past commits that had nothing for them.
func (db *Database) StorePositions(ctx context.Context) error { return db.checkpointer.Write(ctx) }

// RecheckTables has the streams look at the tables that they do not feed.
func (db *Database) RecheckTables() {
	for _, s := range db.list() {
		s.RecheckTables()
	}
}
