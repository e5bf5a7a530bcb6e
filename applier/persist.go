package applier

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

const (
	persistEvery = 750 * time.Millisecond
	// The view satchel.streams calls a stream offline whose row is much older than this.
	touchEvery = 2 * time.Second
	tidyEvery  = 30 * time.Second
)

// Run keeps the database's record of its streams current, until ctx ends.
func (db *Database) Run(ctx context.Context) {
	for tidied := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-wake.Beat(persistEvery):
		}
		if db.persist(ctx) != nil {
			// The streams find out why for themselves, and report it.
			for _, s := range db.list() {
				if r, _ := s.gauge.read(); r.fault == nil {
					s.restart()
				}
			}
		} else if time.Since(tidied) >= tidyEvery {
			tidied = time.Now()
			db.tidy(ctx)
		}
	}
}

// tidy sums up the count of schema changes, and has the streams look for tables that were
// dropped here with no event trigger firing. If it fails, it can wait for the next time.
func (db *Database) tidy(ctx context.Context) {
	_, _ = db.DB.Exec(ctx, yieldLocks+`;
		DELETE FROM satchel_private.replica WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = rel);
		WITH merged AS (DELETE FROM satchel_private.ddl WHERE (SELECT count(*) FROM satchel_private.ddl) > 1 RETURNING n)
		INSERT INTO satchel_private.ddl SELECT sum(n) FROM merged HAVING count(*) > 0`)
	for _, s := range db.list() {
		s.tablesChanged.Store(true)
	}
}

// yieldLocks gives up sooner than PostgreSQL looks for a deadlock, so that a restore never loses one.
const yieldLocks = `SET LOCAL lock_timeout = '750ms'`

// streamRow is what persist writes of one stream. The ages are in seconds.
type streamRow struct {
	Origin string `json:"origin"`
	Batch  int64  `json:"batch"`
	change.Position
	State     status.StreamState `json:"state"`
	Latency   *float64           `json:"latency"`
	CommitAge *float64           `json:"commit_age"`
	Staleness *float64           `json:"staleness"`
}

// written is what persist last wrote of a stream.
type written struct {
	reading
	when time.Time
}

// persist writes all the streams' figures and idle progress in one statement. Its
// commit is flushed, and so is every commit before it: what it reads is durable.
func (db *Database) persist(ctx context.Context) error {
	db.persisting.Lock()
	defer db.persisting.Unlock()
	var due []*stream
	for _, s := range db.list() {
		r, _ := s.gauge.read()
		last := s.written
		if r.loads > 0 && (r.at != last.at || r.freshAt != last.freshAt || r.state() != last.state() || time.Since(last.when) >= touchEvery) {
			due = append(due, s)
		}
	}
	if len(due) == 0 {
		return nil
	}
	type stored struct {
		Origin string
		Batch  int64
		change.Position
		Stamp int64
	}
	var rows []stored
	// The gauges are read after BEGIN. So a crash of the server since then fails this
	// transaction, and an age taken from its start time errs on the old side.
	err := pgx.BeginTxFunc(ctx, db.DB, pgx.TxOptions{BeginQuery: "BEGIN; " + yieldLocks}, func(tx pgx.Tx) (err error) {
		figures := make([]streamRow, len(due))
		for i, s := range due {
			figures[i] = s.row()
		}
		result, _ := tx.Query(ctx, `
			UPDATE satchel_private.stream s SET
				lsn = CASE WHEN s.batch = u.batch AND s.lsn < u.lsn THEN u.lsn ELSE s.lsn END,
				commit_time = CASE WHEN s.batch = u.batch AND s.lsn < u.lsn THEN coalesce(u.time, 0) ELSE s.commit_time END,
				state = u.state, seen_at = now(),
				latency = coalesce(u.latency * interval '1 s', s.latency),
				committed_at = coalesce(now() - u.commit_age * interval '1 s', s.committed_at),
				fresh_at = coalesce(now() - u.staleness * interval '1 s', s.fresh_at),
				fresh_in = CASE WHEN u.staleness IS NULL THEN s.fresh_in ELSE s.tableoid END,
				fresh_uptime = coalesce((SELECT satchel_private.uptime() - date_part('epoch', clock_timestamp() - now())) - u.staleness, s.fresh_uptime)
			FROM jsonb_to_recordset($1) AS u(origin text, batch bigint, lsn bigint, time bigint, state text, latency float8, commit_age float8, staleness float8)
			WHERE s.origin = u.origin AND s.batch >= u.batch
			RETURNING s.origin, s.batch, s.epoch, s.lsn, s.commit_time, (SELECT satchel_private.schema_changes())`, figures)
		rows, err = pgx.CollectRows(result, pgx.RowToStructByPos[stored])
		return err
	})
	if err != nil {
		return err
	}
	found := map[string]stored{}
	for _, row := range rows {
		found[row.Origin] = row
	}
	for _, s := range due {
		row, ok := found[s.origin]
		if !ok || !s.gauge.confirm(row.Batch, row.Position) {
			s.restart() // the database was restored, or lost commits in a crash
		} else if row.Stamp != s.stamp {
			s.stamp = row.Stamp
			s.tablesChanged.Store(true)
		}
	}
	return nil
}

func (s *stream) row() streamRow {
	r, _ := s.gauge.read()
	s.written = written{r, time.Now()}
	row := streamRow{Origin: s.origin, Batch: r.batch, Position: r.at, State: r.state()}
	if !r.freshAt.IsZero() {
		row.Staleness = new(age(r.freshAt).Seconds())
	}
	if !r.committedAt.IsZero() {
		row.Latency, row.CommitAge = new(r.latency.Seconds()), new(time.Since(r.committedAt).Seconds())
	}
	return row
}

// confirm notes what the database durably has, unless that is more than this node can have written.
func (g *gauge) confirm(batch int64, at change.Position) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if batch > g.batch+1 {
		return false
	}
	g.durable = at
	return true
}
