package writer

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// watchEvery is well below the shortest wait for a lock.
const watchEvery = 50 * time.Millisecond

// Blocker is a transaction that a stream has waited for.
type Blocker struct {
	PID         int32     `json:"pid"`
	Began       time.Time `json:"began"`
	Application string    `json:"application"`
}

// Blockers are all that one request for a lock has waited for.
type Blockers []Blocker

// String names the first few.
func (all Blockers) String() string {
	const named = 3
	var names []string
	for _, b := range all[:min(named, len(all))] {
		names = append(names, fmt.Sprintf("pid %d (%q, since %s)", b.PID, b.Application, b.Began.UTC().Format(time.RFC3339)))
	}
	if len(all) > named {
		names = append(names, fmt.Sprintf("and %d more", len(all)-named))
	}
	return strings.Join(names, ", ")
}

// HaveEnded reports whether none of the transactions is left.
func (all Blockers) HaveEnded(ctx context.Context, db pg.Querier) (ended bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT NOT EXISTS (
			SELECT FROM jsonb_to_recordset($1) AS b(pid int, began timestamptz), pg_stat_get_activity(b.pid) AS a
			WHERE a.xact_start = b.began)`, all).Scan(&ended)
	return ended, err
}

// LockWatch looks at one transaction's waits for locks from another session. PostgreSQL looks for
// a deadlock once, when a wait is new. If the application closes the circle later, it would be the
// one to lose; so the watch cancels the stream's statement first.
type LockWatch struct {
	stop func()

	// Blockers are those of the last wait that was seen. The fields may be read once the transaction has ended.
	Blockers Blockers
	// Awaited names the table or index of that wait, if it was for one or for one of its rows.
	Awaited string
	// Waited is about how long it has waited in all.
	Waited time.Duration
	// Cancelled is set if the watch has ended a deadlock, and Table is then the one that was to be locked exclusively, if any.
	Cancelled bool
	Table     uint32
}

const watchQuery = `
	WITH RECURSIVE awaited(pid) AS (
		SELECT unnest(pg_blocking_pids($1)) UNION SELECT unnest(pg_blocking_pids(pid)) FROM awaited)
	SELECT (SELECT jsonb_agg(jsonb_build_object('pid', pid, 'began', xact_start, 'application', application_name) ORDER BY xact_start)
	        FROM pg_stat_get_activity(NULL) WHERE pid = ANY (pg_blocking_pids($1)) AND xact_start IS NOT NULL),
	       CASE WHEN $1 IN (TABLE awaited) THEN coalesce((
	           SELECT relation FROM pg_locks WHERE pid = $1 AND NOT granted AND mode = 'AccessExclusiveLock' AND locktype = 'relation'), 0) END,
	       coalesce((SELECT n.nspname || '.' || c.relname
	                 FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
	                 WHERE l.pid = $1 AND (NOT l.granted OR l.locktype = 'tuple') LIMIT 1), '')
	WHERE (SELECT wait_event_type FROM pg_stat_get_activity($1)) = 'Lock'`

// startLockWatch calls release when it no longer uses outside.
func startLockWatch(ctx context.Context, outside pg.Querier, pid uint32, release func()) *LockWatch {
	ticks, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watch := &LockWatch{stop: func() {
		cancel()
		watching.Wait()
		release()
	}}
	watching.Go(func() {
		for last := time.Now(); !watch.Cancelled && wake.After(ticks, watchEvery); last = time.Now() {
			if watch.look(ctx, outside, pid) {
				watch.Waited += time.Since(last)
			}
		}
	})
	return watch
}

// look reports whether the transaction is waiting. It passes over its own failures, as lock_timeout holds in any case.
func (w *LockWatch) look(ctx context.Context, outside pg.Querier, pid uint32) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var blockers Blockers
	var deadlockedOn *uint32
	var awaited string
	if outside.QueryRow(ctx, watchQuery, pid).Scan(&blockers, &deadlockedOn, &awaited) != nil {
		return false
	}
	if len(blockers) > 0 {
		w.Blockers = blockers
		w.Awaited = awaited
	}
	if deadlockedOn != nil {
		w.Table = *deadlockedOn
		_ = outside.QueryRow(ctx, `SELECT pg_cancel_backend($1)`, pid).Scan(&w.Cancelled)
	}
	return true
}

// exclusiveWait is the start of a deadlock's detail, if the session that found it wanted a table to itself.
var exclusiveWait = regexp.MustCompile(`^Process \d+ waits for AccessExclusiveLock on relation (\d+) `)

// DeadlockedTable returns the table that a statement was about to lock exclusively when it lost a deadlock, or 0.
func DeadlockedTable(err error) uint32 {
	server, isServers := errors.AsType[*pgconn.PgError](err)
	if !isServers || server.Code != pgerrcode.DeadlockDetected {
		return 0
	}
	found := exclusiveWait.FindStringSubmatch(server.Detail)
	if found == nil {
		return 0
	}
	oid, _ := strconv.ParseUint(found[1], 10, 32) // the pattern admits only digits
	return uint32(oid)
}
