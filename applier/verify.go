package applier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"satchel/applier/enforce"
	"satchel/applier/table"
	"satchel/applier/verify"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// maxPause bounds how long a stream stands still for a comparison to begin.
const maxPause = 20 * time.Second

var errBusy = errors.New("the stream is reconnecting or copying; try again")

var errSlowSnapshot = errors.New("no common position was reached in time, as a large transaction is under way or a foreign key is waiting; try again")

// Verify compares the selected tables with their primaries. With repair, it resyncs those that differ.
func (db *Database) Verify(ctx context.Context, tables placement.Selection, repair bool, watch status.Watcher) (all []status.Comparison, err error) {
	for _, s := range db.list() {
		if !s.selects(tables) {
			continue
		}
		compare := s.compare
		if repair {
			compare = s.compareAndRepair
		}
		results, failure := compare(ctx, tables, watch)
		all = append(all, results...)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot compare %q with %q: %w", db.Name, s.origin, failure))
		} else if unfed := s.progress.Snapshot().UnfedFault(); unfed != nil {
			err = errors.Join(err, fmt.Errorf("cannot compare all of %q with %q: %w", db.Name, s.origin, unfed))
		}
	}
	return all, err
}

func (s *stream) compareAndRepair(ctx context.Context, tables placement.Selection, watch status.Watcher) ([]status.Comparison, error) {
	var repairs []status.Repair
	repaired := map[uint32]bool{}
	results, err := s.compare(ctx, tables, watch)
	// A stream that is blocked on a table cannot reach a position to compare at until that is repaired.
	for {
		refused, isBlocked := errors.AsType[*table.RefusedError](err)
		if !isBlocked || !tables.Covers(refused.Table.Replica.Table.Table) || repaired[refused.Table.OID()] {
			break
		}
		repaired[refused.Table.OID()] = true
		done, failure := s.requestResync(ctx, placement.Selection{refused.Table.Replica.Table.String()}, watch)
		if failure != nil {
			return nil, failure
		}
		repairs = append(repairs, done...)
		results, err = s.compare(ctx, tables, watch)
	}
	if differing := differingTables(results); err == nil && len(differing) > 0 {
		var done []status.Repair
		done, err = s.requestResync(ctx, differing, watch)
		repairs = append(repairs, done...)
	}
	for i, result := range results {
		if at := slices.IndexFunc(repairs, func(r status.Repair) bool { return r.Table == result.Table }); at >= 0 {
			results[i].Repair = &repairs[at]
		}
	}
	return results, err
}

func differingTables(results []status.Comparison) (names placement.Selection) {
	for _, result := range results {
		if result.Differs() {
			names = append(names, result.Table)
		}
	}
	return names
}

func (s *stream) compare(ctx context.Context, tables placement.Selection, watch status.Watcher) ([]status.Comparison, error) {
	watch(status.Progress{Step: s.db.Name + ": catching up with " + s.origin})
	if err := s.catchUp(ctx, watch); err != nil {
		return nil, err
	}
	session, err := verify.Open(ctx, s.db.URL, s.route())
	if err != nil {
		return nil, err
	}
	defer session.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(maxPause, func() { cancel(errSlowSnapshot) })
	err = s.requestSnapshot(ctx, session)
	deadline.Stop()
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return session.Compare(ctx, tables, watch)
}

// catchUp waits until the stream is nearly current, so that it need stand still only briefly.
func (s *stream) catchUp(ctx context.Context, watch status.Watcher) error {
	defer s.watchCopies(watch)()
	online := time.Now()
	for {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		err := s.wait(brief)
		cancel()
		now := s.progress.Snapshot()
		state := now.State()
		if state != status.Offline {
			online = time.Now()
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case state == status.Blocked && now.Fault == nil:
			return nil // some table is not fed, and the others can be compared
		case state == status.Blocked || time.Since(online) > offlinePatience:
			return fmt.Errorf("the stream is %s: %w", state, now.Fault)
		case state == status.Streaming && now.IsFresherThan(maxPause/4):
			return nil // a slow link may need more than a second for the question alone
		}
	}
}

// snapshotRequest asks a stream to give a comparison its snapshots, at one position of both ends.
type snapshotRequest struct {
	ctx     context.Context
	session *verify.Session
	done    chan error
}

func (s *stream) requestSnapshot(ctx context.Context, session *verify.Session) error {
	request := snapshotRequest{ctx: ctx, session: session, done: make(chan error)}
	select {
	case s.requests.snapshot <- request:
		return <-request.done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serveWaitingSnapshot serves a request if there is one, so that a stream that is never idle does too.
func (s *stream) serveWaitingSnapshot() {
	select {
	case request := <-s.requests.snapshot:
		s.serveSnapshot(request)
	default:
	}
}

func (s *stream) serveSnapshot(request snapshotRequest) {
	request.done <- s.takeSnapshots(request.ctx, request.session)
}

func (s *stream) takeSnapshots(ctx context.Context, session *verify.Session) error {
	if s.phase != streaming {
		return errBusy
	}
	at, err := session.SnapshotOrigin(ctx, s.source)
	if err != nil {
		return err
	}
	if at.Epoch != s.replay.Checkpoint.At.Epoch {
		return errBusy
	}
	if err := s.applyThrough(ctx, at); err != nil {
		return err
	}
	return session.SnapshotReplica(ctx, s.replay.Tables)
}

// applyThrough applies exactly the transactions that a position includes.
func (s *stream) applyThrough(ctx context.Context, end change.Position) error {
	for {
		arrivals := s.replay.Inbox.Arrivals()
		othersCommitted := s.db.committed.Next()
		if err := s.skipIdle(); err != nil {
			return err
		}
		result, err := s.replay.ApplyBefore(ctx, end)
		s.announce(result)
		_, isWaiting := errors.AsType[*enforce.Violation](err)
		hasAll := !arrivals.Through.Before(end) || !s.replay.Checkpoint.At.Before(end)
		switch {
		case errors.Is(err, catalog.ErrNeedCopy):
			return errBusy
		case err != nil && !isWaiting:
			return err
		case result.Committed:
			continue
		case hasAll && !isWaiting:
			return nil
		case arrivals.Ended != nil:
			return arrivals.Ended
		}
		select {
		case <-arrivals.Changed:
		case <-othersCommitted:
		case <-ctx.Done():
			return cmp.Or(err, ctx.Err())
		}
	}
}
