package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/wake"
)

// Wait returns once the database holds all that its origins had committed at the call.
func (db *Database) Wait(ctx context.Context, watch status.Watcher) error {
	streams := db.list()
	errs := make([]error, len(streams))
	var waiting sync.WaitGroup
	for i, s := range streams {
		waiting.Go(func() { errs[i] = s.watching(watch, func() error { return s.wait(ctx) }) })
	}
	waiting.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return db.persist(ctx) // so that the SQL functions know it too
}

func (s *stream) wait(ctx context.Context) error {
	var refused error
	for s.db.stream(s.origin) == s {
		asked := time.Now()
		from, _ := s.gauge.read()
		barrier, err := s.askBarrier(ctx, from.at)
		if ctx.Err() == nil {
			refused = err
		}
		if err == nil && from.loads > 0 {
			if err := s.db.Await(ctx, map[string]change.Position{s.origin: barrier.At}); err != nil {
				return s.explain(err)
			}
			// A table that is new in the map may not have been asked for yet.
			r, _ := s.gauge.read()
			if !slices.ContainsFunc(barrier.Tables, func(oid uint32) bool { return r.held[oid] == nil || !r.held[oid].Live }) {
				s.gauge.beat(barrier.At, asked, 0)
				return nil
			}
		}
		if !wake.After(ctx, 100*time.Millisecond) {
			if refused != nil {
				return fmt.Errorf("the stream from %q to %q is %s: %w", s.origin, s.db.Name, stateOf(refused), refused)
			}
			return s.explain(s.behind())
		}
	}
	return nil
}

// askBarrier has the origin audit its catalog, and returns a position after all of its commits so far.
func (s *stream) askBarrier(ctx context.Context, from change.Position) (wire.Barrier, error) {
	barrier, err := call[wire.Subscription, wire.Barrier](ctx, s, wire.BarrierPath, wire.Subscription{Route: s.route(), At: from})
	if err == nil && barrier.Refusal != nil {
		return barrier, barrier.Refusal
	}
	return barrier, err
}

// explain gives the operator the details that an application's error leaves out.
func (s *stream) explain(err error) error {
	if report := s.status(); report.Error != "" {
		return errors.New(strings.Replace(err.Error(), report.Cause+". Remedy: "+report.Remedy, report.Error, 1))
	}
	return err
}

// watching shows the progress of the stream's copies while f runs.
func (s *stream) watching(watch status.Watcher, f func() error) error {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer close(done)
	watcher.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(200 * time.Millisecond):
			}
			if p := s.status().Copy; p != nil {
				watch(status.Progress{Step: s.db.Name + ": " + p.Step, Done: p.Done, Total: p.Total})
			}
		}
	})
	return f()
}
