// Package progress keeps what others can see of a stream: where it is, how stale it is, and
// why it does not move. It does no I/O, apart from logging changes of state.
package progress

import (
	"log/slog"
	"sync"
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/wake"
)

// Tracker is one stream's progress. Any goroutine may use it.
type Tracker struct {
	log *slog.Logger

	mu      sync.Mutex
	now     Snapshot
	changed wake.Signal
	// durable is the position that the replica database has on disk.
	durable change.Position
	// pending has the heartbeats that the stream has not reached yet, oldest first.
	pending []Heartbeat
	clock   originClock
	// untimed is the last commit that was applied, until its latency is known.
	untimed appliedCommit
}

// appliedCommit has a commit's time by the origin's clock, and when it was applied by this one.
type appliedCommit struct {
	originTime int64
	appliedAt  time.Time
}

// Stored is a stream's row in the replica database. The ages are in seconds, and nil if unknown.
type Stored struct {
	Checkpoint
	// WrittenLSN and InheritedLSN are described with their columns.
	WrittenLSN, InheritedLSN uint64
	Staleness                float64
	Latency, CommitAge       *float64
	// Asked is a time before the ages were measured, so that counting from it errs on the old side.
	Asked time.Time
}

// NewTracker returns the progress of a stream that is starting.
func NewTracker(log *slog.Logger) *Tracker {
	return &Tracker{log: log, now: Snapshot{Fault: ErrStarting}}
}

// Snapshot returns the progress now.
func (t *Tracker) Snapshot() Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now
}

// Watch returns the progress now, and a channel that is closed when it changes.
func (t *Tracker) Watch() (Snapshot, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now, t.changed.Next()
}

// update runs f under the mutex, and wakes the watchers.
func (t *Tracker) update(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
	t.changed.Fire()
}

// Load starts over from what the database has. The figures in memory are better, and stay if it has lost no commit.
func (t *Tracker) Load(stored Stored, tables catalog.ReplicaTables) {
	t.update(func() {
		if t.now.CheckpointReads == 0 || stored.Commits != t.now.Commits || !t.now.IsCoveredBy(stored.Checkpoint) {
			t.loadFigures(stored)
		}
		t.now.CheckpointReads++
		t.now.Checkpoint = stored.Checkpoint
		t.now.inherited = change.Position{Epoch: stored.At.Epoch, LSN: stored.InheritedLSN}
		t.now.Tables = tables
		t.durable = stored.At
		t.pending = nil
	})
}

func (t *Tracker) loadFigures(stored Stored) {
	t.now.FreshAt = time.Time{}
	t.now.CommittedAt = time.Time{}
	t.now.Latency = 0
	t.untimed = appliedCommit{}
	if staleness := seconds(stored.Staleness); staleness < status.NeverCurrent/2 {
		t.now.FreshAt = stored.Asked.Add(-staleness)
	}
	if stored.CommitAge != nil && stored.Latency != nil {
		t.now.CommittedAt = stored.Asked.Add(-seconds(*stored.CommitAge))
		t.now.Latency = seconds(*stored.Latency)
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// Advance moves the stream on. Applied is the last transaction that changed something on the way, if any did.
func (t *Tracker) Advance(to Checkpoint, tables catalog.ReplicaTables, applied change.Transaction) {
	t.update(func() {
		t.now.Checkpoint = to
		t.now.Tables = tables
		if applied.Time != 0 {
			t.untimed = appliedCommit{originTime: applied.Time, appliedAt: time.Now()}
		}
		t.updateFigures()
	})
}

// ForgetFreshness is for a database that is being restored, or has lost a table.
func (t *Tracker) ForgetFreshness() {
	t.update(func() { t.now.FreshAt = time.Time{} })
}

// Durable returns the position that the origin may be told of.
func (t *Tracker) Durable() change.Position {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.durable
}

// SetDurable notes what the database has on disk. It reports false, and notes nothing,
// if that is more than this node can have written.
func (t *Tracker) SetDurable(stored Checkpoint) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if stored.Commits > t.now.Commits+1 {
		return false
	}
	t.durable = stored.At
	return true
}

// SetCopying says whether the stream needs a copy.
func (t *Tracker) SetCopying(copying bool) {
	t.update(func() {
		t.now.IsCopying = copying
		if !copying {
			t.now.copyProgress = nil
			t.updateFigures()
		}
	})
}

// SetCopyProgress says how far a copy has come.
func (t *Tracker) SetCopyProgress(p *status.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.now.copyProgress = p
}

// Connected notes that the origin has answered, after roundTrip unless that is 0. This ends a fault
// of the origin or of the link. A change that could not be applied stays a fault until a commit.
func (t *Tracker) Connected(roundTrip time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if roundTrip > 0 {
		t.clock.roundTrip = roundTrip
	}
	fault := t.now.Fault
	if IsOrigins(fault) || fault != nil && StateOf(fault) == status.Offline {
		t.changeState(func() { t.now.Fault = nil })
	}
}

// SetFault says why the stream does not move, or with nil that it does.
func (t *Tracker) SetFault(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil || t.now.Fault != nil {
		t.changeState(func() { t.now.Fault = err })
	}
}

// SetUnfed says which tables here the stream leaves out.
func (t *Tracker) SetUnfed(unfed Unfed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changeState(func() { t.now.unfed = unfed })
}

// SetUncaptured takes the origin's word that it is not capturing some table. A later heartbeat ends that.
func (t *Tracker) SetUncaptured(why *wire.Refusal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changeState(func() {
		t.now.uncaptured = status.AsFault(why)
		t.now.uncapturedAt = time.Now()
	})
}

// changeState runs f, and announces the state if that has changed it. It expects the mutex.
func (t *Tracker) changeState(f func()) {
	before := t.now.describe()
	f()
	after := t.now.describe()
	if after.State == before.State && after.Cause == before.Cause {
		return
	}
	t.changed.Fire()
	// The log is read more widely than the database, so it gets no row data.
	switch after.State {
	case status.Blocked:
		t.log.Error("the stream is blocked", "cause", after.Cause, "remedy", after.Remedy)
	case status.Offline:
		t.log.Warn("the stream is offline", "error", after.Error)
	default:
		t.log.Info("the stream is " + string(after.State))
	}
}
