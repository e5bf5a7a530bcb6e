package retry

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// Grace is how long a wait for a lock or a parent is not yet called blocked.
	Grace = 3 * time.Second

	firstDelay = 20 * time.Millisecond
	lastDelay  = 3 * time.Second
	// lockWaitCost bounds what an attempt that only waited for a lock is taken to have cost.
	lockWaitCost = 500 * time.Millisecond
)

// Backoff paces the attempts at something that keeps failing. The zero Backoff has seen no failure.
type Backoff struct {
	since time.Time
	delay time.Duration
}

// Pause is what to do between two attempts.
type Pause struct {
	// Least and Most bound its length. In between, news that may help ends it.
	Least, Most time.Duration
	// IsWait is set if the failure usually ends by itself.
	IsWait bool
	// Overdue is set once the failure has lasted for Grace.
	Overdue bool
}

// ShouldReport reports whether the stream is to be shown as blocked.
func (p Pause) ShouldReport() bool { return !p.IsWait || p.Overdue }

// After notes an attempt that ran from began until now, and failed. The state is the one that it led to.
func (b *Backoff) After(failure Failure, state State, began, now time.Time) Pause {
	if b.since.IsZero() {
		b.since = began
		b.delay = firstDelay
	}
	lasted := now.Sub(b.since)
	if lasted < Grace { // the attempt that shows the failure must not come late
		b.delay = min(b.delay, Grace-lasted)
	}
	cost := now.Sub(began)
	if failure == LockTimeout {
		cost = min(cost, lockWaitCost)
	}
	// A costly attempt must leave the database half of its time, and most of it if the failure lasts.
	pause := Pause{
		Least:   cost,
		Most:    max(b.delay, min(4*cost, lasted/2)),
		IsWait:  state.ConstraintBlocked || isWait(failure),
		Overdue: lasted >= Grace,
	}
	b.delay = min(2*b.delay, lastDelay)
	return pause
}

func isWait(failure Failure) bool {
	return failure == LockTimeout || failure == Conflict || failure == MissingKey || failure == SchemaChanged
}

// Reconnect paces a stream's sessions. The delays have jitter, so that the
// many streams of a node that has come back do not all call at once.
type Reconnect struct {
	delays *backoff.ExponentialBackOff
}

// After returns the delay after a session of the given length. There is none after the first, or after a long one.
func (r *Reconnect) After(session time.Duration) time.Duration {
	if r.delays != nil && session <= lastDelay {
		return r.delays.NextBackOff()
	}
	r.delays = &backoff.ExponentialBackOff{
		InitialInterval:     firstDelay,
		MaxInterval:         800 * time.Millisecond,
		Multiplier:          2,
		RandomizationFactor: 0.25,
	}
	return 0
}
