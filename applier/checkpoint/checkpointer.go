package checkpoint

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/applier/progress"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/replica"
)

const (
	writeEvery = 750 * time.Millisecond
	// The view satchel.streams calls a stream offline whose row is much older than touchEvery.
	touchEvery   = 2 * time.Second
	cleanUpEvery = 30 * time.Second
)

// yieldingLocks gives up sooner than PostgreSQL looks for a deadlock, so that a restore never loses one.
var yieldingLocks = pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL lock_timeout = '750ms'`}

// Stream is what a Checkpointer needs of one.
type Stream interface {
	Origin() string
	Progress() *progress.Tracker
	// Restart has the stream read its checkpoint again.
	Restart()
	// RecheckTables says that DDL here may have changed which tables are replicas.
	RecheckTables()
}

// Checkpointer writes the figures and idle progress of all streams into one database. Streams commit
// without waiting for the disk. Its commit does wait, and so makes all that it reads durable.
type Checkpointer struct {
	DB      *pgxpool.Pool
	Streams func() []Stream

	mu   sync.Mutex
	last map[Stream]lastWrite
}

// lastWrite is what was last written of a stream, and the count of schema changes that was read then.
type lastWrite struct {
	progress.Snapshot
	when          time.Time
	schemaChanges int64
}

func (w lastWrite) isOutdated(now progress.Snapshot) bool {
	changed := now.At != w.At || !now.FreshAt.Equal(w.FreshAt) || now.State() != w.State()
	return now.CheckpointReads > 0 && (changed || time.Since(w.when) >= touchEvery)
}

// Run writes about once a second, until ctx ends.
func (c *Checkpointer) Run(ctx context.Context) {
	cleanedUp := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake.Beat(writeEvery):
		}
		if c.Write(ctx) != nil {
			c.restartHealthy()
		} else if time.Since(cleanedUp) >= cleanUpEvery {
			cleanedUp = time.Now()
			c.cleanUp(ctx)
		}
	}
}

// restartHealthy has the streams that know of no fault find out for themselves why the database fails, and report it.
func (c *Checkpointer) restartHealthy() {
	for _, s := range c.Streams() {
		if s.Progress().Snapshot().Fault == nil {
			s.Restart()
		}
	}
}

// cleanUp sums up the count of schema changes, and has the streams look for tables that were
// dropped here with no event trigger firing. If it fails, it can wait for the next time.
func (c *Checkpointer) cleanUp(ctx context.Context) {
	_ = pgx.BeginTxFunc(ctx, c.DB, yieldingLocks, func(tx pgx.Tx) error {
		if err := replica.LoseDropped(ctx, tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `
			WITH merged AS (DELETE FROM satchel_private.ddl WHERE (SELECT count(*) FROM satchel_private.ddl) > 1 RETURNING n)
			INSERT INTO satchel_private.ddl SELECT sum(n) FROM merged HAVING count(*) > 0`)
		return err
	})
	for _, s := range c.Streams() {
		s.RecheckTables()
	}
}

// Write writes what has changed, in one statement.
func (c *Checkpointer) Write(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := c.findDue()
	if len(due) == 0 {
		return nil
	}
	var stored map[string]storedRow
	// The progress is read after BEGIN. So a crash of the server since then fails this
	// transaction, and an age taken from its start time errs on the old side.
	err := pgx.BeginTxFunc(ctx, c.DB, yieldingLocks, func(tx pgx.Tx) (err error) {
		rows := make([]figures, len(due))
		for i, s := range due {
			now := s.Progress().Snapshot()
			rows[i] = figuresOf(s.Origin(), now)
			c.last[s] = lastWrite{Snapshot: now, when: time.Now(), schemaChanges: c.last[s].schemaChanges}
		}
		stored, err = writeFigures(ctx, tx, rows)
		return err
	})
	if err != nil {
		clear(c.last) // so that the rows are due again
		return err
	}
	for _, s := range due {
		row, found := stored[s.Origin()]
		if !found || !s.Progress().SetDurable(row.Checkpoint) {
			s.Restart() // the database was restored, or lost commits in a crash
			continue
		}
		if last := c.last[s]; last.schemaChanges != row.schemaChanges {
			last.schemaChanges = row.schemaChanges
			c.last[s] = last
			s.RecheckTables()
		}
	}
	return nil
}

// findDue returns the streams whose rows are outdated, and forgets those that are gone.
func (c *Checkpointer) findDue() (due []Stream) {
	before := c.last
	c.last = map[Stream]lastWrite{}
	for _, s := range c.Streams() {
		c.last[s] = before[s]
		if before[s].isOutdated(s.Progress().Snapshot()) {
			due = append(due, s)
		}
	}
	return due
}

// figures are what is written of one stream. The ages are in seconds.
type figures struct {
	Origin  string `json:"origin"`
	Commits int64  `json:"batch"`
	change.Position
	WrittenLSN uint64             `json:"written_lsn"`
	State      status.StreamState `json:"state"`
	Latency    *float64           `json:"latency"`
	CommitAge  *float64           `json:"commit_age"`
	Staleness  *float64           `json:"staleness"`
}

func figuresOf(origin string, s progress.Snapshot) figures {
	f := figures{Origin: origin, Commits: s.Commits, Position: s.At, WrittenLSN: s.Written.LSN, State: s.State()}
	if !s.FreshAt.IsZero() {
		f.Staleness = new(s.Staleness().Seconds())
	}
	if !s.CommittedAt.IsZero() {
		f.Latency = new(s.Latency.Seconds())
		f.CommitAge = new(time.Since(s.CommittedAt).Seconds())
	}
	return f
}

type storedRow struct {
	progress.Checkpoint
	schemaChanges int64
}

// writeFigures returns the rows as they are afterwards, by origin. It leaves out a stream that the database
// is behind, by the test of Checkpoint.IsCoveredBy. It leaves out all during a restore, which may
// have brought a position back before the rows that go with it.
func writeFigures(ctx context.Context, tx pgx.Tx, streams []figures) (map[string]storedRow, error) {
	rows, _ := tx.Query(ctx, `
		UPDATE satchel_private.stream s SET
			lsn = CASE WHEN s.batch = u.batch AND s.epoch = u.epoch AND s.lsn < u.lsn THEN u.lsn ELSE s.lsn END,
			commit_time = CASE WHEN s.batch = u.batch AND s.epoch = u.epoch AND s.lsn < u.lsn THEN coalesce(u.time, 0) ELSE s.commit_time END,
			state = u.state, seen_at = now(),
			latency = coalesce(u.latency * interval '1 s', s.latency),
			committed_at = coalesce(now() - u.commit_age * interval '1 s', s.committed_at),
			fresh_at = coalesce(now() - u.staleness * interval '1 s', s.fresh_at),
			fresh_in = CASE WHEN u.staleness IS NULL THEN s.fresh_in ELSE s.tableoid END,
			fresh_uptime = coalesce((SELECT satchel_private.uptime() - date_part('epoch', clock_timestamp() - now())) - u.staleness, s.fresh_uptime)
		FROM jsonb_to_recordset($1) AS u(
			origin text, batch bigint, epoch bigint, lsn bigint, time bigint, written_lsn bigint, state text, latency float8, commit_age float8, staleness float8)
		WHERE s.origin = u.origin AND s.batch >= u.batch AND (s.epoch, s.lsn) >= (u.epoch, u.written_lsn) AND satchel_private.is_installed()
		RETURNING s.origin, s.batch, s.epoch, s.lsn, s.commit_time, (SELECT satchel_private.schema_changes())`, streams)
	stored := map[string]storedRow{}
	var origin string
	var row storedRow
	_, err := pgx.ForEachRow(rows, []any{&origin, &row.Commits, &row.At.Epoch, &row.At.LSN, &row.At.Time, &row.schemaChanges}, func() error {
		stored[origin] = row
		return nil
	})
	return stored, err
}
