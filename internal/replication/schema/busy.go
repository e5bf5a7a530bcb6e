package schema

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// A request for a lock stalls everyone who queues behind it. These bound how long it may wait.
const (
	// noWait is the shortest lock_timeout, as zero turns it off.
	noWait = time.Millisecond
	// shortWait is for a table that an old transaction holds, which is unlikely to end soon.
	shortWait = 50 * time.Millisecond
	// longWait is for a table whose holders are all younger than that. It is below PostgreSQL's
	// deadlock_timeout, so the application is never the one to lose.
	longWait = 250 * time.Millisecond
	// waitingPerRound bounds the time that busy tables take from one round over all tables.
	waitingPerRound = time.Second
)

// tableJob is SQL that needs a lock on one table. It runs in a transaction of its own.
type tableJob struct {
	table uint32
	sql   string
}

// runJobs runs each job, and returns the errors of those that failed by their indexes. The tables that are
// free go first, so busy ones never hold them up. Its own error means that the connection is of no more use.
func runJobs(ctx context.Context, conn *pgx.Conn, jobs []tableJob) (failures map[int]error, _ error) {
	failures = map[int]error{}
	var busy []int
	for i, job := range jobs {
		err := job.run(ctx, conn, noWait)
		if err == nil {
			continue
		}
		if conn.IsClosed() || ctx.Err() != nil {
			return nil, err
		}
		failures[i] = err
		if isBusy(err) {
			busy = append(busy, i)
		}
	}
	// Shuffling gives each table its turn in some round.
	rand.Shuffle(len(busy), func(a, b int) { busy[a], busy[b] = busy[b], busy[a] })
	deadline := time.Now().Add(waitingPerRound)
	for _, i := range busy {
		if time.Now().After(deadline) {
			break
		}
		err := jobs[i].runPatiently(ctx, conn)
		switch {
		case err == nil:
			delete(failures, i)
		case conn.IsClosed() || ctx.Err() != nil:
			return nil, err
		default:
			failures[i] = err
		}
	}
	return failures, nil
}

func isBusy(err error) bool {
	return pg.Code(err) == pgerrcode.LockNotAvailable || pg.Code(err) == pgerrcode.DeadlockDetected
}

func (j tableJob) run(ctx context.Context, conn *pgx.Conn, wait time.Duration) error {
	_, err := conn.Exec(ctx, lockTimeout(wait)+`SET LOCAL synchronous_commit = off; `+j.sql)
	return err
}

// lockTimeout also shortens deadlock_timeout, after which PostgreSQL cancels an autovacuum that is in the way.
func lockTimeout(wait time.Duration) string {
	return fmt.Sprintf(`SET LOCAL lock_timeout = %d; SET LOCAL deadlock_timeout = '10ms'; `, wait.Milliseconds())
}

func (j tableJob) runPatiently(ctx context.Context, conn *pgx.Conn) error {
	var name string
	var hasOldHolder bool
	err := conn.QueryRow(ctx, `
		SELECT $1::oid::regclass::text, EXISTS (
			SELECT FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
			WHERE l.relation = $1 AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
			  AND l.granted AND l.mode <> 'ShareUpdateExclusiveLock' AND (a.xact_start > clock_timestamp() - $2::interval) IS NOT TRUE)`,
		j.table, longWait).Scan(&name, &hasOldHolder)
	if err != nil {
		return err
	}
	// This lock waits for a vacuum or an index build, which may not give way, and no reader or writer queues
	// behind it. It is not kept, as asking for a stronger one next could fail a writer with a deadlock.
	_, err = conn.Exec(ctx, lockTimeout(longWait)+`LOCK TABLE ONLY `+name+` IN SHARE UPDATE EXCLUSIVE MODE`)
	if isBusy(err) {
		return err
	}
	if hasOldHolder {
		return j.run(ctx, conn, shortWait)
	}
	return j.run(ctx, conn, longWait)
}
