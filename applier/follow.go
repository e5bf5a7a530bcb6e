package applier

import (
	"context"
	"time"

	"satchel/applier/receive"
	"satchel/applier/replay"
	"satchel/applier/retry"
	"satchel/internal/model/change"
)

// follow applies what arrives, and tries a failure again from the inbox. Its result is that of
// runSession. With lacksTables, the origin has said that it takes a further copy.
func (s *stream) follow(ctx context.Context, lacksTables bool) error {
	var backoff retry.Backoff
	for ctx.Err() == nil {
		if s.phase == streaming && lacksTables {
			s.phase = fetchingCopy
			return nil
		}
		changed, err := s.recheckTables(ctx)
		if changed || err != nil {
			return err
		}
		s.serveWaitingSnapshot()
		arrivals := s.replay.Inbox.Arrivals()
		othersCommitted := s.db.committed.Next()
		began := time.Now()
		committed, err := s.applyNext(ctx, arrivals)
		s.requests.lendable.Store(s.replay.Retry.ConstraintBlocked)
		if err == nil {
			backoff = retry.Backoff{}
			if !committed && arrivals.Ended != nil {
				return arrivals.Ended
			}
			if !committed {
				s.awaitChanges(ctx, arrivals)
			}
			continue
		}
		failure := s.replay.Classify(err)
		if failure == retry.EndsSession || ctx.Err() != nil {
			return err
		}
		pause := backoff.After(failure, s.replay.Retry, began, time.Now())
		goOn := s.reportFailure(err, pause, arrivals)
		if !goOn {
			return nil
		}
		s.pauseAfterFailure(ctx, pause, othersCommitted)
	}
	return ctx.Err()
}

// applyNext commits one batch or the copy, and reports whether there was one.
func (s *stream) applyNext(ctx context.Context, arrivals receive.Arrivals) (committed bool, _ error) {
	if s.replay.AwaitsChanges(arrivals.Through) {
		s.replay.Inbox.Grow()
		return false, nil
	}
	if err := s.skipIdle(); err != nil {
		return false, err
	}
	result, err := s.replay.Apply(ctx, s.search)
	if err == nil && !result.Committed {
		result, err = s.replay.ApplyWhileArriving(ctx)
	}
	s.announce(result)
	return result.Committed, s.orCopy(ctx, err)
}

// skipIdle moves the stream past the commits that have nothing for this replica.
func (s *stream) skipIdle() error {
	before := s.replay.Checkpoint
	err := s.replay.SkipIdle()
	if s.replay.Checkpoint != before {
		s.progress.Advance(s.replay.Checkpoint, s.replay.Tables, change.Transaction{})
	}
	return err
}

// announce makes a commit known.
func (s *stream) announce(result replay.Result) {
	if !result.Committed {
		return
	}
	if result.Schema.Any {
		s.noteSchemaChange(result.Schema.Dropped)
	}
	s.progress.Advance(s.replay.Checkpoint, s.replay.Tables, result.Applied)
	s.progress.SetFault(nil)
	s.db.committed.Fire()
	if result.Loaded == nil {
		return
	}
	s.log.Info("the copy is in place", "tables", len(result.Loaded.Tables)-len(result.Loaded.Kept()))
	s.db.removeCopy(s.origin)
	s.phase = streaming
	s.tables.wanted = nil
	s.progress.SetCopying(false)
	s.answerResync(resyncAnswer{repairs: result.Repairs})
}

// reportFailure shows a failure, once it is more than a wait. It reports whether the session is to go on.
func (s *stream) reportFailure(err error, pause retry.Pause, arrivals receive.Arrivals) bool {
	if pause.ShouldReport() {
		s.progress.SetFault(err)
		if s.resync != nil {
			s.failResync(err)
			return false
		}
	}
	if arrivals.Ended != nil && pause.Overdue {
		return false
	}
	if s.phase == loadingCopy && !pause.IsWait && s.replay.Copy.HasExpired() {
		s.discardCopy() // the remedy may have been applied at the origin
		return false
	}
	return true
}

// awaitChanges waits until more has arrived.
func (s *stream) awaitChanges(ctx context.Context, arrivals receive.Arrivals) {
	if s.phase == streaming {
		s.progress.SetFault(nil)
	}
	s.serveUntil(ctx, arrivals.Changed, nil)
}

// pauseAfterFailure waits before the next attempt. If a constraint is in the way, another stream's commit may help.
func (s *stream) pauseAfterFailure(ctx context.Context, pause retry.Pause, othersCommitted <-chan struct{}) {
	if !s.replay.Retry.ConstraintBlocked {
		othersCommitted = nil
	}
	latest := time.After(pause.Most)
	moved := s.serveUntil(ctx, nil, time.After(pause.Least))
	if !moved {
		s.serveUntil(ctx, othersCommitted, latest)
	}
}

// serveUntil serves requests until it is woken or the time is up; either channel may be nil.
// It returns early, with true, if a request may have moved the stream.
func (s *stream) serveUntil(ctx context.Context, woken <-chan struct{}, timeout <-chan time.Time) (moved bool) {
	for {
		select {
		case request := <-s.requests.snapshot:
			s.serveSnapshot(request)
			return true
		case request := <-s.requests.loan:
			result := s.lend(request)
			if result.Committed {
				s.announce(result)
				return true
			}
		case <-woken:
			return false
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
