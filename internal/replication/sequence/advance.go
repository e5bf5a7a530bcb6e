package sequence

import (
	"context"
	"fmt"
	"time"

	"satchel/internal/platform/pg"
)

// longestWait bounds the waits for locks, as whoever calls nextval queues behind them. It is below
// PostgreSQL's deadlock_timeout, so the application is never the one to lose.
const longestWait = 250 * time.Millisecond

// move asks that a sequence hand out nothing before next.
type move struct {
	sequence local
	next     int64
}

// isNeeded is also true of a sequence that is far enough, if a session may have earlier values in its cache.
func (m move) isNeeded() bool {
	return !m.sequence.hasReached(m.next) || m.sequence.IsCalled && m.sequence.cache > 1
}

// advance makes the moves that are needed, in the caller's transaction. All of them together wait for longestWait.
func advance(ctx context.Context, db pg.Querier, moves []move) error {
	deadline := time.Now().Add(longestWait)
	for _, m := range moves {
		if !m.isNeeded() {
			continue
		}
		if err := m.run(ctx, db, time.Until(deadline)); err != nil {
			return fmt.Errorf("setting the sequence %s: %w", m.sequence.sql, err)
		}
	}
	return nil
}

// run reads the sequence again under a lock. Without one, a nextval between the read and setval could pass
// the new value, and setval would then take the sequence backwards.
//
// LOCK TABLE refuses sequences, but an ALTER SEQUENCE that changes nothing takes the lock. It also gives the
// sequence new storage, so other sessions drop the values in their caches, and a rollback undoes the setval.
func (m move) run(ctx context.Context, db pg.Querier, wait time.Duration) error {
	lock := fmt.Sprintf(`ALTER SEQUENCE %s CACHE %d`, m.sequence.sql, m.sequence.cache)
	err := withLockTimeout(ctx, db, wait, func() error {
		_, err := db.Exec(ctx, lock)
		return err
	})
	if err != nil {
		return err
	}
	s, err := reread(ctx, db, m.sequence)
	if err != nil {
		return err
	}
	if s.hasReached(m.next) {
		return nil
	}
	// The step before is set as called, since pg_sequences shows no value for a sequence that is not.
	last := s.add(s.from(m.next), -1)
	_, err = db.Exec(ctx, `SELECT setval($1::oid, $2)`, s.oid, last.Int64())
	return err
}

// withLockTimeout puts the transaction's own lock_timeout back afterwards, unless the work fails.
func withLockTimeout(ctx context.Context, db pg.Querier, wait time.Duration, work func() error) error {
	// Zero would turn the timeout off.
	milliseconds := max(wait.Milliseconds(), 1)
	var before string
	err := db.QueryRow(ctx, `
		SELECT before, set_config('lock_timeout', $1, true) FROM (SELECT current_setting('lock_timeout') AS before OFFSET 0) AS s`,
		fmt.Sprint(milliseconds)).Scan(&before, nil)
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	_, err = db.Exec(ctx, `SELECT set_config('lock_timeout', $1, true)`, before)
	return err
}
