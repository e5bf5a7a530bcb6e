package retry

import (
	"slices"
	"time"
)

const (
	// ShortLockWait is how long a stream waits at first for a lock behind which readers queue.
	ShortLockWait = 150 * time.Millisecond
	// LongestLockWait bounds how long the application queues behind a stream.
	LongestLockWait = time.Minute
)

// LockWait decides how long a stream waits for a lock. The application queues behind that request, so it
// stays short while the same transactions are in the way. But transactions that overlap never leave a
// gap: each time that those in the way have been relieved by others, the wait grows.
// The zero LockWait has seen no failure.
type LockWait struct {
	longest time.Duration
	// relieved is set once the transactions that outlasted the longest wait have ended.
	relieved bool
	// First has tables to lock before all others, by their OIDs here. Readers were found to lock them in that order.
	First []uint32
}

// HasFailed reports whether a lock has been in the way.
func (w *LockWait) HasFailed() bool { return w.longest > 0 }

// Timeout is that of the next attempt.
func (w *LockWait) Timeout() time.Duration {
	if w.relieved {
		return w.longest
	}
	return ShortLockWait
}

// Fail notes an attempt that did not get a lock.
func (w *LockWait) Fail() {
	w.longest = max(w.longest, ShortLockWait)
	w.relieved = false
}

// Relieve notes that the transactions in the way have ended.
func (w *LockWait) Relieve() {
	w.longest = min(4*w.longest, LongestLockWait)
	w.relieved = true
}

// Deadlock notes that asking for a table's lock has closed a circle. The wait was cut short, so it stays as long as it was.
func (w *LockWait) Deadlock(table uint32) {
	w.longest = max(w.longest, ShortLockWait)
	others := slices.DeleteFunc(w.First, func(oid uint32) bool { return oid == table })
	w.First = slices.Insert(others, 0, table)
}
