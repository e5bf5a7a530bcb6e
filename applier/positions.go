package applier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"satchel/applier/checkpoint"
	"satchel/applier/progress"
	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
)

// AwaitPositions returns once the database visibly holds each origin's commits through its
// position. Origins that it replicates nothing from do not count. A table that the
// origin's stream does not feed is a reason to go on waiting.
func (db *Database) AwaitPositions(ctx context.Context, positions map[string]change.Position) error {
	var obstacle error
	for {
		reached := map[*stream]progress.Snapshot{}
		for origin, at := range positions {
			s, snapshot, err := db.awaitStream(ctx, origin, at)
			if err != nil {
				return err
			}
			if s != nil {
				reached[s] = snapshot
			}
		}
		err := db.confirmVisible(ctx, reached)
		if err == nil {
			return nil
		}
		if obstacle == nil || !wake.HasEnded(ctx) {
			obstacle = err
		}
		if !wake.After(ctx, 50*time.Millisecond) {
			return obstacle
		}
	}
}

// HasPositions reports whether AwaitPositions would return at once.
func (db *Database) HasPositions(ctx context.Context, positions map[string]change.Position) bool {
	reached := map[*stream]progress.Snapshot{}
	for origin, at := range positions {
		if s := db.stream(origin); s != nil && !at.IsZero() {
			reached[s] = s.progress.Snapshot()
			if !reached[s].Reached(at) {
				return false
			}
		}
	}
	return db.confirmVisible(ctx, reached) == nil
}

// awaitStream waits until this node has applied a stream through a position. It returns no stream if there is nothing to wait for.
func (db *Database) awaitStream(ctx context.Context, origin string, at change.Position) (*stream, progress.Snapshot, error) {
	for {
		s := db.stream(origin)
		if s == nil || at.IsZero() {
			return nil, progress.Snapshot{}, nil
		}
		now, changed := s.progress.Watch()
		if now.Reached(at) {
			return s, now, nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // the stream may have left the map
		case <-ctx.Done():
			return nil, now, s.behind()
		}
	}
}

// confirmVisible gives the database the last word, as a crash may just have taken the last commits back.
func (db *Database) confirmVisible(ctx context.Context, reached map[*stream]progress.Snapshot) error {
	if len(reached) == 0 {
		return nil
	}
	visible, err := db.visible.Do(ctx, func(ctx context.Context) (map[string]checkpoint.Visible, error) {
		return checkpoint.ReadVisible(ctx, db.DB)
	})
	if err != nil {
		return fmt.Errorf("cannot use the database %q: %w", db.Name, err)
	}
	for s, snapshot := range reached {
		stored, found := visible[s.origin]
		if stored.Halted != nil {
			return fmt.Errorf("in %q, %s is not receiving changes from %q. Remedy: see `satchel status`", db.Name, *stored.Halted, s.origin)
		}
		startedOver := s.progress.Snapshot().CheckpointReads != snapshot.CheckpointReads
		if !found || !snapshot.IsCoveredBy(stored.Checkpoint) || startedOver {
			return fmt.Errorf("%q has lost changes in a crash or restore, and is fetching them again", db.Name)
		}
	}
	return nil
}

// behind says why the stream has not reached a position. It quotes no row data.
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
