package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/applier/progress"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// Wait returns once the database holds all that its origins had committed at the call.
func (db *Database) Wait(ctx context.Context, watch status.Watcher) error {
	var busy error
	for {
		if err := db.waitForStreams(ctx, watch); err != nil {
			return errors.Join(err, busy)
		}
		err := db.checkpointer.Write(ctx) // so that the SQL functions know it too
		if err != nil && ctx.Err() != nil && busy != nil {
			return busy
		}
		if pg.Code(err) != pgerrcode.LockNotAvailable {
			return err
		}
		// The lock may be a restore's, so the streams are asked again too.
		busy = fmt.Errorf("another transaction in %q holds the streams' positions; let it end (see pg_locks): %w", db.Name, err)
	}
}

func (db *Database) waitForStreams(ctx context.Context, watch status.Watcher) error {
	streams := db.list()
	errs := make([]error, len(streams))
	var waiting sync.WaitGroup
	for i, s := range streams {
		waiting.Go(func() {
			defer s.watchCopies(watch)()
			errs[i] = s.wait(ctx)
		})
	}
	waiting.Wait()
	return errors.Join(errs...)
}

// wait asks the origin for a barrier, and returns once the database has reached it, or the stream has left the map.
func (s *stream) wait(ctx context.Context) error {
	s.requests.retry.Store(true)
	var refusal error
	for s.db.stream(s.origin) == s {
		asked := time.Now()
		from := s.progress.Snapshot()
		barrier, err := s.source.Barrier(ctx, wire.Subscription{Route: s.route(), At: from.At})
		if !wake.HasEnded(ctx) {
			refusal = err
		}
		if err == nil && from.CheckpointReads > 0 {
			if err := s.db.AwaitPositions(ctx, map[string]change.Position{s.origin: barrier.At}); err != nil {
				return s.withDetails(err)
			}
			// A table that is new in the map may not have been asked for yet.
			tables := s.progress.Snapshot().Tables
			if !slices.ContainsFunc(barrier.Tables, func(oid uint32) bool { return !tables.IsLive(oid) }) {
				s.progress.AddHeartbeat(progress.Heartbeat{At: barrier.At, AsOf: asked})
				return nil
			}
		}
		if wake.After(ctx, 100*time.Millisecond) {
			continue
		}
		if refusal != nil {
			return fmt.Errorf("the stream from %q to %q is %s: %w", s.origin, s.db.Name, progress.StateOf(refusal), refusal)
		}
		return s.withDetails(s.behind())
	}
	return nil
}

// withDetails gives the operator the row data that an application's error leaves out.
func (s *stream) withDetails(err error) error {
	report := s.status()
	if report.Error == "" {
		return err
	}
	return errors.New(strings.Replace(err.Error(), report.Cause+". Remedy: "+report.Remedy, report.Error, 1))
}

// watchCopies shows the progress of the stream's copies, until stop is called.
func (s *stream) watchCopies(watch status.Watcher) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for wake.After(ctx, 200*time.Millisecond) {
			if p := s.status().Copy; p != nil {
				watch(status.Progress{Step: s.db.Name + ": " + p.Step, Done: p.Done, Total: p.Total})
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
