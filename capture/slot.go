package capture

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// createSlot creates the slot, and meanwhile reports each transaction that this waits for.
func (c *Capture) createSlot(ctx context.Context, conn *pgx.Conn) error {
	c.Log.Info("creating the replication slot, which waits for open write transactions")
	pid := conn.PgConn().PID()
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for wake.After(watching, time.Second) {
			// The query fails if nothing is in the way at this moment.
			if open, err := c.findBlocker(watching, pid); err == nil {
				c.Waiting(open.fault())
			}
		}
	})
	if _, err := conn.Exec(ctx, `SELECT FROM pg_create_logical_replication_slot(`+schema.SlotName+`, 'pgoutput')`); err != nil {
		return fmt.Errorf("creating the replication slot: %w", err)
	}
	return nil
}

// blocker is a transaction that the creation of a slot waits for. Its query is left out, as that may hold
// secrets.
type blocker struct {
	// pid is zero for a prepared transaction, which has a gid.
	pid                        int32
	gid, database, application string
	began                      time.Time
	age                        time.Duration
}

func (c *Capture) findBlocker(ctx context.Context, waiter uint32) (b blocker, err error) {
	err = c.DB.QueryRow(ctx, `
		SELECT t.pid, t.gid, coalesce(t.database, ''), t.application, t.began, now() - t.began
		FROM pg_locks l JOIN (
			SELECT backend_xid, pid, '', datname, application_name, coalesce(xact_start, backend_start) FROM pg_stat_activity
			UNION ALL SELECT transaction, 0, gid, database, '', prepared FROM pg_prepared_xacts
		) AS t(xid, pid, gid, database, application, began) ON t.xid = l.transactionid
		WHERE l.pid = $1 AND NOT l.granted`, waiter).Scan(&b.pid, &b.gid, &b.database, &b.application, &b.began, &b.age)
	return b, err
}

// fault words the wait. The age is coarse, because each new text is logged.
func (b blocker) fault() *status.Fault {
	age := "under a minute"
	if b.age >= time.Minute {
		age = fmt.Sprintf("%d min", b.age/time.Minute)
	}
	since := fmt.Sprintf("since %s (%s)", b.began.UTC().Format(time.RFC3339), age)
	const cause = "creating the replication slot waits for "
	if b.pid == 0 {
		return &status.Fault{
			Cause:  fmt.Sprintf(cause+"the prepared transaction %q in the database %q, open %s", b.gid, b.database, since),
			Remedy: "have its transaction manager finish it, or run COMMIT PREPARED or ROLLBACK PREPARED in that database",
		}
	}
	return &status.Fault{
		Cause:  fmt.Sprintf(cause+"the transaction of process %d (application %q) in the database %q, open %s", b.pid, b.application, b.database, since),
		Remedy: fmt.Sprintf("let it end, or roll it back with SELECT pg_terminate_backend(%d)", b.pid),
	}
}
