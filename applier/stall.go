package applier

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/applier/enforce"
	"satchel/applier/retry"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
)

// A stalled stream looks for the end of its cause this often, unless that would take more than a tenth of its time.
const probeEvery, probeRest = 250 * time.Millisecond, 10

// stall is a failure that keeps a stream at one position. It outlasts sessions.
type stall struct {
	at      change.Position
	err     error
	isWait  bool
	backoff retry.Backoff

	// fired has the triggers since the last attempt, and due is set once one of them has called for the next.
	fired []retry.Trigger
	due   *retry.Trigger

	// The stream compares these with what it finds, to tell what is new since the last attempt began.
	schemaChanges   int64
	chunks          int
	othersCommitted <-chan struct{}
	nextProbe       time.Time
}

func (st *stall) fire(t retry.Trigger) {
	if !slices.Contains(st.fired, t) {
		st.fired = append(st.fired, t)
	}
}

// earliest returns the trigger that calls for the next attempt first.
func (st *stall) earliest() retry.Trigger {
	return slices.MinFunc(st.fired, func(a, b retry.Trigger) int { return st.backoff.Due(a).Compare(st.backoff.Due(b)) })
}

// isShown reports whether the stream is to be shown as blocked.
func (st *stall) isShown() bool { return !st.isWait || st.backoff.IsOverdue() }

// beginning is what a stream notes before an attempt.
type beginning struct {
	time            time.Time
	chunks          int
	othersCommitted <-chan struct{}
}

// noteFailure makes the stream wait for a reason to try again.
func (s *stream) noteFailure(err error, failure retry.Failure, began beginning) {
	if s.stall == nil || s.stall.at != s.replay.Checkpoint.At {
		s.stall = &stall{at: s.replay.Checkpoint.At, due: new(retry.Timer), schemaChanges: -1}
	}
	st := s.stall
	st.backoff.Fail(retry.Attempt{Trigger: *st.due, Began: began.time, Ended: time.Now(), Waited: s.replay.LockWaited()})
	st.err = err
	st.isWait = retry.IsWait(failure, s.replay.Retry)
	st.fired = []retry.Trigger{retry.Timer}
	st.due = nil
	st.chunks = began.chunks
	st.othersCommitted = nil
	if s.replay.Retry.ConstraintBlocked || failure == retry.MissingKey || failure == retry.EarlyMove {
		st.othersCommitted = began.othersCommitted
	}
	st.nextProbe = time.Now().Add(probeEvery)
	if failure == retry.LockTimeout {
		st.err = s.replay.LockFault(err)
	}
	if s.replay.Retry.ConstraintBlocked && s.replay.Inbox.IsAtLookAheadLimit() {
		st.err = withRemedy(err, "So many changes wait that the stream takes no more; after a repair at its origin, run `satchel resync --origin "+s.origin+"`")
	}
}

// callForAttempt ends a pause, for a stream whose next session has other work than its last.
func (s *stream) callForAttempt() {
	if s.stall != nil && s.stall.due == nil {
		s.stall.due = new(retry.Reconnection)
	}
}

// withRemedy adds a sentence to a fault's remedy.
func withRemedy(err error, sentence string) error {
	fault := status.AsFault(err)
	if fault == nil {
		return err
	}
	return &status.Fault{Cause: fault.Cause, Detail: fault.Detail, Remedy: fault.Remedy + ". " + sentence, Err: err}
}

// awaitTrigger waits for a while, and sets the stall's due if it is time for another attempt.
func (s *stream) awaitTrigger(ctx context.Context) {
	st := s.stall
	s.probe(ctx)
	trigger := st.earliest()
	left := time.Until(st.backoff.Due(trigger))
	if left <= 0 {
		st.due = &trigger
		return
	}
	if s.serveUntil(ctx, st.othersCommitted, time.After(min(left, probeEvery))) {
		st.fire(retry.Command)
	}
	select {
	case <-st.othersCommitted:
		st.othersCommitted = nil
		st.fire(retry.OtherCommit)
	default:
	}
}

// probe looks for triggers. A look that fails finds none, and the timer then stands in for it.
func (s *stream) probe(ctx context.Context) {
	st := s.stall
	if s.requests.retry.Swap(false) {
		st.fire(retry.Command)
	}
	began := time.Now()
	if began.Before(st.nextProbe) {
		return
	}
	var schemaChanges int64
	err := s.db.DB.QueryRow(ctx, `SELECT satchel_private.schema_changes()`).Scan(&schemaChanges)
	if err == nil && schemaChanges != st.schemaChanges {
		st.schemaChanges = schemaChanges
		st.fire(retry.SchemaChange)
	}
	var hasArrived bool
	hasArrived, st.chunks = s.replay.Inbox.Brings(st.chunks, s.concernsFailure)
	if hasArrived {
		st.fire(retry.Arrival)
	}
	if !slices.Contains(st.fired, retry.CauseGone) && s.hasCauseGone(ctx) {
		st.fire(retry.CauseGone)
	}
	st.nextProbe = time.Now().Add(max(probeEvery, probeRest*time.Since(began)))
}

// concernsFailure reports whether later rows of one of the origin's tables may end the failure.
// They help a constraint to hold, and make a fresh copy worth asking for.
func (s *stream) concernsFailure(oid uint32) bool {
	violation, isViolation := errors.AsType[*enforce.Violation](s.stall.err)
	known := s.replay.Tables[oid]
	return s.phase != streaming || isViolation && (known == nil || violation.Concerns(known.Local))
}

func (s *stream) hasCauseGone(ctx context.Context) bool {
	if ended, _ := s.replay.BlockersHaveEnded(ctx, s.db.DB); ended {
		return true
	}
	violation, isViolation := errors.AsType[*enforce.Violation](s.stall.err)
	// Where the timer is quick, so is an attempt, and that tells more.
	isTimerSlow := time.Until(s.stall.backoff.Due(retry.Timer)) > retry.Grace
	if !isViolation || !violation.CanProbe() || !isTimerSlow {
		return false
	}
	gone, _ := s.replay.HasGone(ctx, violation)
	return gone
}
