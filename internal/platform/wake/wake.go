// Package wake owns the ways in which goroutines wait for time and for each other.
package wake

import (
	"context"
	"sync"
	"time"
)

// After waits for d, and reports false if ctx ended first.
func After(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// HasEnded reports whether ctx has ended or is past its deadline. A connection can time out on that a moment before ctx says so.
func HasEnded(ctx context.Context) bool {
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && !time.Now().Before(deadline)
}

var started = time.Now()

// Beat returns a channel that fires at the next multiple of period since the
// process started. The periodic work of all databases then shares one wake-up,
// and waking is most of what an idle node costs.
func Beat(period time.Duration) <-chan time.Time {
	return time.After(period - time.Since(started)%period)
}

// Signal wakes every waiter at once. To miss nothing, take Next before, or under
// the same lock as, looking at what Fire announces. The zero Signal is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire wakes those who have called Next.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Nudge wakes the one worker that reads c, unless a nudge is waiting for it already.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
