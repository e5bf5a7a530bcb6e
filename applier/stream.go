package applier

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"satchel/applier/progress"
	"satchel/applier/receive"
	"satchel/applier/replay"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

// phase is what a stream is doing.
type phase int

const (
	// streaming applies what arrives.
	streaming phase = iota
	// fetchingCopy has the origin make a copy, and downloads it.
	fetchingCopy
	// loadingCopy waits for the changes that go with the copy, and commits the two together.
	loadingCopy
)

// stream is one origin's changes into one database. One goroutine runs it. Others read its
// progress, and send it requests.
type stream struct {
	db       *Database
	origin   string
	log      *slog.Logger
	source   receive.Source
	progress *progress.Tracker
	requests requests
	control  control

	// Only the stream's goroutine uses these.
	phase  phase
	replay *replay.State
	// resync is the request that is being served, if any.
	resync     *resyncRequest
	tables     tableNotes
	comparison receive.Comparison
	// writtenLSN is what the database had when the session began; see progress.Stored.
	writtenLSN uint64
	// stall is set while attempts fail.
	stall *stall
}

// requests are the ways in which other goroutines ask something of a stream.
type requests struct {
	// resync has room for one, which the stream takes up with its next session. Its sender holds resyncing.
	resync    chan *resyncRequest
	resyncing sync.Mutex
	snapshot  chan snapshotRequest
	// loan is worth trying only while lendable is set.
	loan          chan loanRequest
	lendable      atomic.Bool
	recheckTables atomic.Bool
	// retry says that an operator is waiting for a stalled stream.
	retry atomic.Bool
}

// control starts, interrupts and stops a stream's goroutine.
type control struct {
	// stop is nil while there is no goroutine. Calls of start and stop do not overlap.
	stop func(cause error)

	mu       sync.Mutex
	rules    placement.Map
	expected expectation
	// interrupt ends the current session.
	interrupt context.CancelFunc
}

func newStream(db *Database, origin string) *stream {
	log := db.Log.With("origin", origin, "replica", db.Name)
	s := &stream{db: db, origin: origin, log: log, source: db.Source(origin), progress: progress.NewTracker(log)}
	s.requests.resync = make(chan *resyncRequest, 1)
	s.requests.snapshot = make(chan snapshotRequest)
	s.requests.loan = make(chan loanRequest)
	s.replay = &replay.State{
		Origin:    origin,
		Pool:      db.pool,
		Inbox:     receive.NewInbox(db.Scratch, db.QueueLimit),
		Accepts:   s.accepts,
		LocalTime: s.progress.LocalTime,
	}
	return s
}

func (s *stream) isRunning() bool { return s.control.stop != nil }

func (s *stream) start(rules placement.Map) {
	if s.isRunning() {
		return
	}
	s.control.mu.Lock()
	s.control.rules = rules
	s.control.mu.Unlock()
	s.stall = nil
	s.replay.ForgetLocks()
	ctx, cancel := context.WithCancelCause(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	s.control.stop = func(cause error) {
		cancel(cause)
		running.Wait()
	}
}

func (s *stream) stop(cause error) {
	if s.isRunning() {
		s.control.stop(cause)
		s.control.stop = nil
	}
}

func (s *stream) setInterrupt(interrupt context.CancelFunc) {
	s.control.mu.Lock()
	defer s.control.mu.Unlock()
	s.control.interrupt = interrupt
}

// Restart ends the session, so that the next one starts from what the database has.
func (s *stream) Restart() {
	s.control.mu.Lock()
	defer s.control.mu.Unlock()
	if s.control.interrupt != nil {
		s.control.interrupt()
	}
}

// Origin, Progress and RecheckTables complete checkpoint.Stream.
func (s *stream) Origin() string              { return s.origin }
func (s *stream) Progress() *progress.Tracker { return s.progress }
func (s *stream) RecheckTables()              { s.requests.recheckTables.Store(true) }

func (s *stream) route() wire.Route {
	s.control.mu.Lock()
	defer s.control.mu.Unlock()
	return wire.Route{Origin: s.origin, Replica: s.db.Name, Rules: s.control.rules}
}

// accepts reports whether this node's map takes a table from the origin.
func (s *stream) accepts(t placement.Table) bool {
	return slices.Contains(s.route().Rules.Role(s.db.Name, t).Origins, s.origin)
}

// selects reports whether the stream has, or is to have, a table of the selection.
func (s *stream) selects(names placement.Selection) bool {
	now := s.progress.Snapshot()
	for _, t := range now.Tables {
		if names.Covers(t.Table.Table) && !t.PassedOver {
			return true
		}
	}
	// Tables that await adoption are known only to the map.
	return len(names) == 0 || now.IsCopying && names.MayCover(s.accepts)
}

func (s *stream) status() status.Stream {
	report := s.progress.Snapshot().Status()
	report.Origin = s.origin
	report.Replica = s.db.Name
	return report
}
