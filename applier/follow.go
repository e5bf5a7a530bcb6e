package applier

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// follow applies what arrives. A failure is tried again from the inbox, with back-off.
func (s *stream) follow(ctx context.Context, f *feed) error {
	var failingSince time.Time
	for delay := firstRetry; ; {
		if s.copy == nil && f.needCopy {
			return catalog.ErrNeedCopy
		} else if s.lapsed() {
			return errStaleCopy
		} else if err := s.checkTables(ctx); err != nil {
			return err
		}
		last, arrived, ended := f.inbox.state()
		began, committed := time.Now(), s.db.committed.Next()
		var progressed bool
		var err error
		if s.copy == nil || !s.cursor.at.Before(s.copy.At) || !last.Before(s.copy.At) {
			if progressed, err = s.apply(ctx, change.Position{}); !progressed && err == nil {
				progressed, err = s.applyEarly(ctx)
			}
			err = s.orCopy(ctx, err)
		} else {
			f.inbox.widen()
		}
		switch {
		case progressed && err == nil:
			failingSince, delay = time.Time{}, firstRetry
			continue
		case err == nil && ended != nil:
			return ended
		case err == nil:
			if s.copy == nil {
				s.gauge.report(nil)
			}
			err = s.pause(ctx, 0, 0, arrived)
		case ctx.Err() != nil || !retriable(err):
			return err
		default:
			if failingSince.IsZero() {
				failingSince = began
			}
			if err := s.stumble(err, time.Since(failingSince), ended); err != nil {
				return err
			}
			if !s.tangled.Load() {
				committed = nil
			}
			// A costly attempt must leave the database half of its time, and most if the failure lasts.
			cost := time.Since(began)
			if pg.Code(err) == pgerrcode.LockNotAvailable {
				cost = min(cost, 500*time.Millisecond)
			}
			lasted := time.Since(failingSince)
			if lasted < grace { // the attempt that shows the failure must not come late
				delay = min(delay, grace-lasted)
			}
			err, delay = s.pause(ctx, cost, max(delay, min(4*cost, lasted/2)), committed), min(2*delay, lastRetry)
		}
		if err != nil {
			return err
		}
	}
}

// retriable reports whether the same session can try again.
func retriable(err error) bool {
	return !pg.Unreachable(err) && (status.AsFault(err) != nil || pg.Code(err) != "" || errors.Is(err, errStale))
}

// stumble shows a failure, once it is more than a wait. It returns an error if the session must end.
func (s *stream) stumble(err error, lasted time.Duration, ended error) error {
	code := pg.Code(err)
	waiting := s.tangled.Load() || code == pgerrcode.LockNotAvailable || code == pgerrcode.DeadlockDetected || code == pgerrcode.ForeignKeyViolation || errors.Is(err, errStale)
	if !waiting || lasted >= grace {
		if s.gauge.report(err); s.copy != nil {
			s.answer(s.copy.order, nil, err)
		}
	}
	switch {
	case ended != nil && lasted >= grace:
		return errReload
	case s.copy != nil && !waiting && s.copy.old():
		return errStaleCopy // the remedy may have been applied at the origin
	}
	return nil
}

// pause gives up the turn for at least least and, if most is not 0, at most most, or until woken.
func (s *stream) pause(ctx context.Context, least, most time.Duration, woken <-chan struct{}) error {
	s.turn.Release(1)
	defer func() { _ = s.turn.Acquire(context.WithoutCancel(ctx), 1) }() // fails only when cancelled
	var timeout <-chan time.Time
	if most > 0 {
		timeout = time.After(most)
		wake.After(ctx, least)
	}
	select {
	case <-woken:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err()
}
