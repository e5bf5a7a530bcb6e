package replay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/applier/retry"
	"satchel/applier/writer"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

var errGaveWay = errors.New("the statement was cancelled to end a deadlock")

// contention is what a stream knows of the locks that have been in its way since its last commit.
type contention struct {
	wait retry.LockWait
	// blockers outlasted the longest wait so far.
	blockers writer.Blockers
	// awaited names what the stream was last seen to wait for.
	awaited string
	// watch is that of the latest attempt, if it had one.
	watch *writer.LockWatch
	// waited is how long that attempt waited for locks.
	waited time.Duration
}

// acquire takes a connection for an attempt. Once a lock has been in the way, its waits are watched.
func (s *State) acquire(ctx context.Context, long bool) (*writer.Tx, error) {
	locks := &s.contention
	tx, err := s.Pool.Acquire(ctx, long, writer.Locking{Timeout: locks.wait.Timeout(), First: locks.wait.First})
	if err != nil || !locks.wait.HasFailed() {
		return tx, err
	}
	locks.watch, err = tx.WatchLocks(ctx)
	if err != nil {
		tx.End()
		return nil, err
	}
	return tx, nil
}

// note takes an attempt's outcome. It returns the error, in the words of a deadlock if the watch has ended one.
func (c *contention) note(err error) error {
	watch := cmp.Or(c.watch, &writer.LockWatch{}) // an attempt without one has seen nothing
	c.watch = nil
	c.waited = watch.Waited
	switch code := pg.Code(err); {
	case watch.Cancelled && code == pgerrcode.QueryCanceled:
		c.wait.Deadlock(watch.Table)
		return &status.Fault{
			Cause:  "the stream has given way in a deadlock with the application",
			Remedy: "let the transactions that use its tables end (see pg_locks); the stream retries by itself",
			Err:    errGaveWay,
		}
	case code == pgerrcode.DeadlockDetected:
		c.wait.Deadlock(writer.DeadlockedTable(err))
	case code == pgerrcode.LockNotAvailable:
		c.wait.Fail()
		c.awaited = cmp.Or(watch.Awaited, c.awaited)
		if c.blockers == nil {
			c.blockers = watch.Blockers
		}
	}
	return err
}

// ForgetLocks is for a stream that is about to have other work than that which met them.
func (s *State) ForgetLocks() { s.contention = contention{} }

// LockWaited returns how long the last attempt waited for locks, as far as that is known.
func (s *State) LockWaited() time.Duration { return s.contention.waited }

// LockFault words an attempt's failure to get a lock in time. PostgreSQL's error does not say which lock that was.
func (s *State) LockFault(err error) error {
	fault := status.Fault{
		Cause:  "cannot apply changes",
		Detail: pg.Explain(err),
		Remedy: "let the transaction that holds the lock here end (see pg_locks); the stream retries by itself",
	}
	if worded := status.AsFault(err); worded != nil {
		fault = *worded
	}
	fault.Cause += ", as another transaction holds a lock"
	if s.contention.awaited != "" {
		fault.Cause += " on " + s.contention.awaited
	}
	if blockers := s.contention.blockers; blockers != nil {
		fault.Remedy += ". In the way: " + blockers.String()
	}
	fault.Err = err
	return &fault
}

// BlockersHaveEnded looks whether the next attempt may do better, and then lets it wait longer.
func (s *State) BlockersHaveEnded(ctx context.Context, db pg.Querier) (bool, error) {
	locks := &s.contention
	if locks.blockers == nil {
		return false, nil
	}
	ended, err := locks.blockers.HaveEnded(ctx, db)
	if ended {
		locks.blockers = nil
		locks.wait.Relieve()
	}
	return ended, err
}
