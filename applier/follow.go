package applier

import (
	"context"
	"errors"
	"time"

	"satchel/applier/receive"
	"satchel/applier/replay"
	"satchel/applier/retry"
	"satchel/internal/model/change"
	"satchel/internal/model/wire"
)

// follow applies what arrives, and tries a failure again from the inbox. Its result is that of
// runSession. With lacksTables, the origin has said that it takes a further copy.
func (s *stream) follow(ctx context.Context, lacksTables bool) error {
	if s.stall != nil {
		s.stall.fire(retry.Reconnection)
		s.showStall()
	}
	for ctx.Err() == nil {
		if s.phase == streaming && lacksTables {
			s.phase = fetchingCopy
			s.stall = nil
			return nil
		}
		changed, err := s.recheckTables(ctx)
		if changed || err != nil {
			return err
		}
		s.serveWaitingSnapshot(ctx)
		step := s.attempt
		if s.stall != nil && s.stall.due == nil {
			step = s.pause
		}
		goOn, err := step(ctx)
		if !goOn {
			return err
		}
	}
	return ctx.Err()
}

// attempt applies the next batch, or waits for one. Unless the session is to go on, err is its result.
func (s *stream) attempt(ctx context.Context) (goOn bool, err error) {
	arrivals := s.replay.Inbox.Arrivals()
	began := beginning{time: time.Now(), chunks: arrivals.Chunks, othersCommitted: s.db.committed.Next()}
	committed, err := s.applyNext(ctx, arrivals)
	s.requests.lendable.Store(s.replay.Retry.ConstraintBlocked)
	if err == nil && committed {
		return true, nil
	}
	if err == nil && arrivals.Ended != nil {
		return false, arrivals.Ended
	}
	if err == nil {
		s.awaitChanges(ctx, arrivals)
		return true, nil
	}
	failure := s.replay.Classify(err)
	if failure == retry.EndsSession || ctx.Err() != nil {
		return false, err
	}
	s.noteFailure(err, failure, began)
	s.showStall()
	if s.resync != nil && s.stall.isShown() {
		s.failResync(s.stall.err)
		s.stall = nil
		return false, nil
	}
	return true, nil
}

// pause is one step of the wait between two attempts. Its results are as for attempt.
func (s *stream) pause(ctx context.Context) (goOn bool, err error) {
	st := s.stall
	if st.backoff.IsOverdue() && s.replay.Inbox.Arrivals().Ended != nil {
		return false, s.endedByOrigin()
	}
	s.awaitTrigger(ctx)
	if st.due != nil && !st.isWait && s.phase == loadingCopy && s.replay.Copy.HasExpired() {
		s.discardCopy() // the remedy may have been applied at the origin
		return false, nil
	}
	return true, nil
}

// endedByOrigin returns why no more arrives, if that calls for another phase. A lost link is left
// for the next session to report, so that the stream's own failure stays on show meanwhile.
func (s *stream) endedByOrigin() error {
	ended := s.replay.Inbox.Arrivals().Ended
	if _, isRefusal := errors.AsType[*wire.Refusal](ended); isRefusal {
		return nil
	}
	return ended
}

func (s *stream) showStall() {
	if s.stall.isShown() {
		s.progress.SetFault(s.stall.err)
	}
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
	return result.Committed, s.orRedirect(ctx, s.orCopy(ctx, err))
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
		s.noteMoves(result.Schema.HandedOver)
	}
	s.progress.Advance(s.replay.Checkpoint, s.replay.Tables, result.Applied)
	s.stall = nil
	s.progress.SetFault(nil)
	s.db.committed.Fire()
	if result.Loaded == nil {
		return
	}
	s.log.Info("the copy is in place", "tables", len(result.Loaded.Tables)-len(result.Loaded.Kept()))
	s.db.removeCopy(s.origin)
	s.phase = streaming
	s.tables.wanted = nil
	s.tables.values = nil
	s.progress.SetCopying(false)
	s.answerResync(resyncAnswer{repairs: result.Repairs})
}

// awaitChanges waits until more has arrived.
func (s *stream) awaitChanges(ctx context.Context, arrivals receive.Arrivals) {
	// A new session has yet to receive the transaction that failed.
	if s.stall != nil && s.stall.at != s.replay.Checkpoint.At {
		s.stall = nil
	}
	if s.phase == streaming && s.stall == nil {
		s.progress.SetFault(nil)
	}
	s.serveUntil(ctx, arrivals.Changed, nil)
}

// serveUntil serves requests until it is woken or the time is up; either channel may be nil.
// It returns early, with true, if a request may have moved the stream.
func (s *stream) serveUntil(ctx context.Context, woken <-chan struct{}, timeout <-chan time.Time) (moved bool) {
	for {
		select {
		case request := <-s.requests.snapshot:
			s.serveSnapshot(ctx, request)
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
