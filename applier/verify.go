package applier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"satchel/applier/retry"
	"satchel/applier/table"
	"satchel/applier/verify"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

// maxPause bounds how long a stream stands still for a comparison to begin.
const maxPause = 20 * time.Second

// In the background, briefPause bounds that, and briefSnapshot the whole comparison.
const briefPause, briefSnapshot = 250 * time.Millisecond, time.Second

// contendedPause is the time between two attempts at a batch that has run into a lock.
const contendedPause = 20 * time.Millisecond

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
	session, err := verify.Open(ctx, s.db.Target, s.db.Scratch, s.route())
	if err != nil {
		return nil, err
	}
	defer session.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx, err = s.takeSnapshotsWithin(ctx, maxPause, snapshotRequest{session: session})
	if err != nil {
		return nil, err
	}
	results, err := session.Compare(ctx, tables, watch)
	return results, errors.Join(err, session.Record(ctx, s.db.DB))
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
	// ctx is the snapshots' lifetime. It also ends a batch on the way to their position, unless applying is set for that.
	ctx, applying context.Context
	session       *verify.Session
	done          chan error
}

// takeSnapshotsWithin returns the snapshots' context. The caller must end its own.
func (s *stream) takeSnapshotsWithin(ctx context.Context, pause time.Duration, request snapshotRequest) (context.Context, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer time.AfterFunc(pause, func() { cancel(errSlowSnapshot) }).Stop()
	request.ctx = ctx
	request.applying = cmp.Or(request.applying, ctx)
	request.done = make(chan error)
	select {
	case s.requests.snapshot <- request:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := <-request.done; err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return ctx, nil
}

// serveWaitingSnapshot serves a request if there is one, so that a stream that is never idle does too.
func (s *stream) serveWaitingSnapshot(ctx context.Context) {
	select {
	case request := <-s.requests.snapshot:
		s.serveSnapshot(ctx, request)
	default:
	}
}

func (s *stream) serveSnapshot(ctx context.Context, request snapshotRequest) {
	applying, cancel := context.WithCancel(request.applying)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	request.applying = applying
	request.done <- s.takeSnapshots(request)
}

func (s *stream) takeSnapshots(request snapshotRequest) error {
	if s.phase != streaming {
		return errBusy
	}
	at, err := request.session.SnapshotOrigin(request.ctx, s.source)
	if err != nil {
		return err
	}
	if at.Epoch != s.replay.Checkpoint.At.Epoch {
		return errBusy
	}
	if err := s.applyThrough(request.ctx, request.applying, at); err != nil {
		return err
	}
	return request.session.SnapshotReplica(request.ctx, s.replay.Tables)
}

// applyThrough applies exactly the transactions that a position includes.
func (s *stream) applyThrough(ctx, applying context.Context, end change.Position) error {
	var contendedSince time.Time
	for ctx.Err() == nil {
		arrivals := s.replay.Inbox.Arrivals()
		othersCommitted := s.db.committed.Next()
		if err := s.skipIdle(); err != nil {
			return err
		}
		result, err := s.replay.ApplyBefore(applying, end)
		s.announce(result)
		failure := s.replay.Classify(err)
		isWaiting := failure == retry.Violation
		isContended := failure == retry.LockTimeout || failure == retry.Conflict
		if !isContended {
			contendedSince = time.Time{}
		} else if contendedSince.IsZero() {
			contendedSince = time.Now()
		}
		hasAll := !arrivals.Through.Before(end) || !s.replay.Checkpoint.At.Before(end)
		switch {
		case errors.Is(err, catalog.ErrNeedCopy):
			return errBusy
		case isContended && time.Since(contendedSince) < retry.Grace && wake.After(ctx, contendedPause):
			continue // nor would the stream itself call that a failure yet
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
		case <-applying.Done():
			return errBusy
		}
	}
	return ctx.Err()
}
