package applier

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"satchel/applier/tablesync"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

// offlinePatience is how long a command waits for an origin that does not answer.
const offlinePatience = 10 * time.Second

// The causes for which a stream stops. With errRearranged only the rules that moves add have changed, which nobody need have asked for.
var (
	errStopped    = errors.New("the stream was stopped; run the command again")
	errRearranged = errors.New("the stream's tables have changed")
)

// resyncRequest asks a stream to overwrite some tables with its next copy.
type resyncRequest struct {
	tablesync.Resync
	id string
	// answer has room for the one answer, which a stream that has taken the request always gives.
	answer chan resyncAnswer
}

type resyncAnswer struct {
	repairs []status.Repair
	err     error
}

// selected returns the origin's OIDs of the tables to overwrite.
func (r *resyncRequest) selected(tables []wire.ReplicaTable) (oids []uint32) {
	for _, t := range tables {
		if r.Tables.Covers(t.Table) {
			oids = append(oids, t.OID)
		}
	}
	return oids
}

// Resync makes the selected tables equal to their primaries. An empty origin means any.
func (db *Database) Resync(ctx context.Context, origin string, tables placement.Selection, watch status.Watcher) (repairs []status.Repair, err error) {
	for _, s := range db.list() {
		if origin != "" && origin != s.origin || !s.selects(tables) {
			continue
		}
		done, failure := s.requestResync(ctx, tables, watch)
		repairs = append(repairs, done...)
		err = errors.Join(err, failure)
	}
	return repairs, err
}

func (s *stream) requestResync(ctx context.Context, tables placement.Selection, watch status.Watcher) ([]status.Repair, error) {
	if !s.requests.resyncing.TryLock() {
		return nil, fmt.Errorf("a resync from %q to %q is under way; wait for it to end", s.origin, s.db.Name)
	}
	defer s.requests.resyncing.Unlock()
	defer s.watchCopies(watch)()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	request := &resyncRequest{
		Resync: tablesync.Resync{Tables: tables, Cancelled: func() error { return context.Cause(ctx) }},
		id:     rand.Text(),
		answer: make(chan resyncAnswer, 1),
	}
	s.requests.resync <- request
	s.Restart()
	answer := s.awaitResync(ctx, cancel, request)
	if answer.err != nil {
		return nil, fmt.Errorf("resync from %q to %q was given up, and is not tried again by itself: %w", s.origin, s.db.Name, answer.err)
	}
	if fault := s.progress.Snapshot().LeftOutOfCopy(tables); fault != nil {
		return answer.repairs, fmt.Errorf("resync from %q to %q left a table as it was: %w", s.origin, s.db.Name, fault)
	}
	return answer.repairs, nil
}

// awaitResync waits for the answer, and cancels the request if the stream stays offline, or is not running to take it.
func (s *stream) awaitResync(ctx context.Context, cancel context.CancelCauseFunc, request *resyncRequest) resyncAnswer {
	online := time.Now()
	for ctx.Err() == nil {
		select {
		case answer := <-request.answer:
			return answer
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		report := s.status()
		isSuspended := len(s.requests.resync) > 0 && report.Error != ""
		if report.State != status.Offline && !isSuspended {
			online = time.Now()
		} else if time.Since(online) > offlinePatience {
			cancel(errors.New(report.Error))
		}
	}
	s.Restart()
	// Only the stream knows whether it has committed, unless it has not taken the request yet.
	select {
	case answer := <-request.answer:
		return answer
	case <-s.requests.resync:
		return resyncAnswer{err: context.Cause(ctx)}
	}
}

// takeResync is called between sessions. It takes up a waiting request, and answers one that was cancelled.
func (s *stream) takeResync() {
	if s.resync == nil {
		select {
		case s.resync = <-s.requests.resync:
			s.stall = nil
			s.replay.ForgetLocks()
		default:
			return
		}
	}
	if why := s.resync.Cancelled(); why != nil {
		s.failResync(why)
	}
}

// failResync gives up the resync, if there is one. The session must end, as its copy is not to be loaded.
func (s *stream) failResync(err error) {
	if s.resync == nil {
		return
	}
	s.abandonResyncCopy()
	s.answerResync(resyncAnswer{err: err})
}

// postponeResync puts the request back, if there is one, for when the stream runs again.
func (s *stream) postponeResync() {
	if s.resync == nil {
		return
	}
	s.abandonResyncCopy()
	s.requests.resync <- s.resync
	s.resync = nil
}

func (s *stream) abandonResyncCopy() {
	s.discardCopy()
	// If a copy is needed for another reason, the origin or the next change says so again.
	if len(s.tables.wanted) == 0 {
		s.phase = streaming
	}
}

func (s *stream) answerResync(answer resyncAnswer) {
	if s.resync != nil {
		s.resync.answer <- answer
		s.resync = nil
	}
}
