package retry

import "time"

const (
	// Grace is how long a wait for a lock or a parent is not yet called blocked.
	Grace = 3 * time.Second

	firstDelay = 20 * time.Millisecond

	// An attempt that is rolled back has written its WAL all the same. So the pauses grow until they are restRatio
	// times its cost, within the bounds of Grace and longestPause. The cost that every attempt has does not count.
	restRatio    = 1000
	fixedCost    = 10 * time.Millisecond
	longestPause = time.Hour
)

// Trigger is a reason to think that a failure's cause has gone.
type Trigger int

const (
	// Timer stands in for all that the stream cannot see.
	Timer Trigger = iota
	// CauseGone says that the rows or transactions that were in the way are no longer.
	CauseGone
	// SchemaChange is DDL in the replica database.
	SchemaChange
	// Arrival is a later change that concerns the failure.
	Arrival
	// OtherCommit is a commit of another stream into the database.
	OtherCommit
	// Reconnection is a new session with the origin.
	Reconnection
	// Command is an operator's, who may just have followed the remedy.
	Command

	triggers
)

// Backoff paces the attempts at something that keeps failing. Each trigger has a pause of its own, which grows
// whenever that trigger has led to another failure. So one that fires all the time is soon heeded less, and
// the others keep their effect. The zero Backoff has seen no failure.
type Backoff struct {
	since, failedAt time.Time
	cost            time.Duration
	pauses          [triggers]time.Duration
}

// Attempt is one that has failed.
type Attempt struct {
	// Trigger led to it. That of the first attempt is Timer.
	Trigger      Trigger
	Began, Ended time.Time
	// Waited is how much of that time it may have spent waiting for a lock.
	Waited time.Duration
}

// Fail notes an attempt.
func (b *Backoff) Fail(a Attempt) {
	if b.since.IsZero() {
		b.since = a.Began
	}
	b.failedAt = a.Ended
	b.cost = max(0, a.Ended.Sub(a.Began)-a.Waited)
	if a.Trigger == Command { // an operator must be able to count on it
		b.pauses[Command] = Grace
		return
	}
	if a.Trigger != Timer {
		b.pauses[a.Trigger] = min(max(b.cost, 2*b.pauses[a.Trigger]), b.longestPause())
		return
	}
	if b.IsOverdue() {
		b.pauses[Timer] = b.nextLongPause()
		return
	}
	// The attempt that shows the failure must not come late.
	b.pauses[Timer] = min(max(firstDelay, 2*b.pauses[Timer]), Grace-b.failedAt.Sub(b.since))
}

// Progress says that an attempt has achieved something, although it has failed. The pauses start over.
func (b *Backoff) Progress() { clear(b.pauses[:]) }

func (b *Backoff) nextLongPause() time.Duration {
	if b.pauses[Timer] < Grace {
		return Grace
	}
	return min(4*b.pauses[Timer], b.longestPause())
}

func (b *Backoff) longestPause() time.Duration {
	return min(max(Grace, restRatio*(b.cost-fixedCost)), longestPause)
}

// Due returns the time from which a trigger that has fired leads to an attempt. The database always keeps half of its time.
func (b *Backoff) Due(t Trigger) time.Time { return b.failedAt.Add(max(b.cost, b.pauses[t])) }

// IsOverdue reports whether the failure has lasted for Grace.
func (b *Backoff) IsOverdue() bool { return b.failedAt.Sub(b.since) >= Grace }

// IsWait reports whether a failure usually ends by itself, and so is not shown until it is overdue. The state is the one that it led to.
func IsWait(failure Failure, state State) bool {
	return state.ConstraintBlocked || failure == LockTimeout || failure == Conflict || failure == MissingKey || failure == SchemaChanged || failure == EarlyMove
}
