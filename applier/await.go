package applier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
)

// Await returns once the database visibly holds each origin's commits through its
// position. Origins that it replicates nothing from do not count. A table that the
// origin's stream does not feed is a reason to go on waiting.
func (db *Database) Await(ctx context.Context, positions map[string]change.Position) error {
	var obstacle error
	for {
		readings := map[string]reading{}
		for origin, at := range positions {
			if r, err := db.reach(ctx, origin, at); err != nil {
				return err
			} else if r.loads > 0 {
				readings[origin] = r
			}
		}
		err := db.confirm(ctx, readings)
		if err == nil {
			return nil
		} else if ctx.Err() == nil || obstacle == nil {
			obstacle = err
		}
		if !wake.After(ctx, 50*time.Millisecond) {
			return obstacle
		}
	}
}

// reach waits until this node has applied a stream through at. The reading is zero if there is no such stream.
func (db *Database) reach(ctx context.Context, origin string, at change.Position) (reading, error) {
	for s := db.stream(origin); s != nil && !at.IsZero(); s = db.stream(origin) {
		r, changed := s.gauge.read()
		if r.reached(at) {
			return r, nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // the stream may have left the map
		case <-ctx.Done():
			return reading{}, s.behind()
		}
	}
	return reading{}, nil
}

// confirm gives the database the last word, as a crash may just have taken the last commits back.
func (db *Database) confirm(ctx context.Context, readings map[string]reading) error {
	if len(readings) == 0 {
		return nil
	}
	var origin string
	var batch int64
	var halted *string
	var held int
	// Without parameters the query is planned once, and not for each lock.
	rows, _ := db.DB.Query(ctx, `
		SELECT origin, batch, (SELECT rel::text FROM satchel_private.replica WHERE origin = s.origin AND NOT live
		                       AND EXISTS (SELECT FROM pg_class WHERE oid = rel) LIMIT 1)
		FROM satchel_private.stream s WHERE satchel_private.is_installed()`)
	var obstacle error
	_, err := pgx.ForEachRow(rows, []any{&origin, &batch, &halted}, func() error {
		r, awaited := readings[origin]
		if awaited && batch >= r.batch && !db.reloaded(origin, r) {
			held++
		}
		if awaited && halted != nil {
			obstacle = fmt.Errorf("in %q, %s is not receiving changes from %q. Remedy: see `satchel status`", db.Name, *halted, origin)
		}
		return nil
	})
	switch {
	case err != nil:
		return fmt.Errorf("cannot use the database %q: %w", db.Name, err)
	case obstacle == nil && held < len(readings):
		return fmt.Errorf("%q has lost changes in a crash or restore, and is fetching them again", db.Name)
	}
	return obstacle
}

// reloaded reports whether a stream has read its position from the database since a reading.
func (db *Database) reloaded(origin string, since reading) bool {
	s := db.stream(origin)
	if s == nil {
		return false
	}
	now, _ := s.gauge.read()
	return now.loads != since.loads
}

// reached reports whether the stream is at or past a position. A later LSN with an
// earlier time may be of a history that a restore has undone, so that counts only
// while heartbeats show that the origin accepts it.
func (r reading) reached(at change.Position) bool {
	doubtful := r.at.Epoch == at.Epoch && r.at.Time < at.Time-time.Second.Microseconds() && age(r.freshAt) > grace
	return r.isFed() && !r.at.Before(at) && !doubtful
}

// isFed reports whether the position stands for every table. After a restore, that takes a heartbeat to show.
func (r reading) isFed() bool {
	return r.loads > 0 && !r.isCopying && !r.freshAt.IsZero() && r.unfedFault() == nil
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
