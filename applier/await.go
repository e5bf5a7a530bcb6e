package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"satchel/internal/change"
	"satchel/internal/control"
	"satchel/internal/status"
	"satchel/internal/wire"
)

// Await returns once the database visibly holds an origin's commits through at,
// and at once if it replicates nothing from there.
// A table that used to flow and has stopped is a reason to go on waiting.
func (db *Database) Await(ctx context.Context, origin string, at change.Position) error {
	if s := db.stream(origin); s != nil && !at.IsZero() {
		return s.await(ctx, at, true)
	}
	return nil
}

func (s *stream) await(ctx context.Context, at change.Position, everyTable bool) error {
	var halted *string
	for s.db.stream(s.origin) == s {
		r, changed := s.gauge.read()
		// A crash may just have taken the last commits back, so the database has the last word.
		if r.reached(at) {
			var stored int64
			err := s.db.DB.QueryRow(ctx, `
				SELECT batch, (SELECT rel::text FROM satchel_private.replica WHERE $2 AND origin = $1 AND NOT live AND held IS NOT NULL LIMIT 1)
				FROM satchel_private.stream WHERE origin = $1`, s.origin, everyTable).Scan(&stored, &halted)
			if now, _ := s.gauge.read(); err == nil && stored >= r.batch && now.loads == r.loads && halted == nil {
				return nil
			}
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // the stream may have left the map
		case <-ctx.Done():
			if halted != nil {
				return fmt.Errorf("%s in %q no longer receives changes from %q. Remedy: make the two maps agree on it, or drop it", *halted, s.db.Name, s.origin)
			}
			return s.behind()
		}
	}
	return nil
}

// reached reports whether the stream is at or past a position. A later LSN with an
// earlier time may be of a history that a restore has undone, so that counts only
// while heartbeats show that the origin accepts it.
func (r reading) reached(at change.Position) bool {
	doubtful := r.at.Epoch == at.Epoch && r.at.Time < at.Time-time.Second.Microseconds() && age(r.freshAt) > grace
	return r.loads > 0 && !r.isCopying && !r.at.Before(at) && !doubtful
}

func (s *stream) behind() error {
	report := s.status()
	text := fmt.Sprintf("the stream from %q to %q is %s", s.origin, s.db.Name, report.State)
	switch {
	case report.Cause != "":
		text += ": " + report.Cause + ". Remedy: " + report.Remedy
	case report.Copy != nil:
		text += ": " + report.Copy.Step
	default:
		text += ", but has not caught up"
	}
	return errors.New(text)
}

// Wait returns once the database holds all that its origins had committed at the call.
func (db *Database) Wait(ctx context.Context, watch control.Watcher) error {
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
		barrier, err := call[wire.Subscription, wire.Barrier](ctx, s, wire.BarrierPath, wire.Subscription{Route: s.route(), At: from.at})
		if err == nil && barrier.Refusal != nil {
			err = barrier.Refusal
		}
		if ctx.Err() == nil {
			refused = err
		}
		if err == nil && from.loads > 0 {
			if err := s.await(ctx, barrier.At, false); err != nil {
				return s.explain(err)
			}
			// A table that is new in the map may not have been asked for yet.
			r, _ := s.gauge.read()
			if !slices.ContainsFunc(barrier.Tables, func(oid uint32) bool { return r.held[oid] == nil || !r.held[oid].Live }) {
				s.gauge.beat(barrier.At, asked, 0)
				return nil
			}
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			if refused != nil {
				return fmt.Errorf("the stream from %q to %q is %s: %w", s.origin, s.db.Name, stateOf(refused), refused)
			}
			return s.explain(s.behind())
		}
	}
	return nil
}

// explain gives the operator the details that an application's error leaves out.
func (s *stream) explain(err error) error {
	if report := s.status(); report.Error != "" {
		return errors.New(strings.Replace(err.Error(), report.Cause+". Remedy: "+report.Remedy, report.Error, 1))
	}
	return err
}

// watching shows the progress of the stream's copies while f runs.
func (s *stream) watching(watch control.Watcher, f func() error) error {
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
