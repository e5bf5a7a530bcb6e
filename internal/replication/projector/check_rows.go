package projector

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/projection"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// The reasons for which TryRows may stop before the last row.
var (
	ErrOutOfTime = errors.New("the time for it ran out")
	ErrTableBusy = errors.New("a migration needs the table")
)

// The query is planned and run inside a function of a role that can read nothing but one view, as in package digest.
// The row in satchel_private.nested hides the GRANT from Satchel's event trigger.
const (
	openTrial = `
		BEGIN;
		DO $$ BEGIN
			IF to_regclass('satchel_private.nested') IS NOT NULL THEN
				INSERT INTO satchel_private.nested DEFAULT VALUES;
			END IF;
		END $$;
		CREATE TEMP VIEW satchel_try AS %s;
		GRANT SELECT ON pg_temp.satchel_try TO pg_database_owner;
		CREATE FUNCTION pg_temp.satchel_try() RETURNS bigint LANGUAGE sql STABLE SECURITY DEFINER
			AS 'SELECT count(ROW(tried.*)::text) FROM pg_temp.satchel_try AS tried';
		ALTER FUNCTION pg_temp.satchel_try OWNER TO pg_database_owner;
		SET LOCAL transaction_read_only = on;
		SET LOCAL statement_timeout = %d`
	runTrial = `SELECT pg_temp.satchel_try()`
)

// TryRows computes a projection from the rows that its table has, for a limited time. It fails with a Mistake
// if PostgreSQL refuses one, and with ErrOutOfTime or ErrTableBusy if it has found none before it had to stop.
func (k *Checker) TryRows(ctx context.Context, c *Checked, limit time.Duration) error {
	if !c.plan.NeedsEvaluator() || len(c.leaves) == 0 {
		return nil
	}
	err := k.try(ctx, c, c.plan.Query, limit)
	if isTransient(err) {
		return err
	}
	culprit := k.findCulprit(ctx, c, limit)
	mistake := culprit.mistake("fails on a row that the table has", "correct that row; or "+culprit.edit(" to allow for it"))
	if pg.Code(err) == pgerrcode.InsufficientPrivilege {
		mistake = culprit.lacksRight()
	}
	mistake.Detail = pg.Explain(err)
	mistake.Err = err
	rewordForCheck(mistake)
	return mistake
}

// findCulprit tries the filter and each expression alone. It names the table if none of them fails in the time.
func (k *Checker) findCulprit(ctx context.Context, c *Checked, limit time.Duration) setting {
	ctx, cancel := context.WithTimeout(ctx, 4*limit)
	defer cancel()
	fails := func(outputs []projection.Output) bool {
		return !isTransient(k.try(ctx, c, projection.Query{Outputs: outputs, Filter: c.plan.Filter}, limit))
	}
	if c.plan.Filter != "" && fails([]projection.Output{}) {
		return whereOf(c.rule)
	}
	for i, output := range c.plan.Outputs {
		if output.Source == "" && fails([]projection.Output{output}) {
			return itemOf(c.rule, i)
		}
	}
	return fromOf(c.rule)
}

// try runs a query in a connection of its own, and closes that without another statement. So nothing
// that the query's functions leave in the session is ever run.
func (k *Checker) try(ctx context.Context, c *Checked, query projection.Query, limit time.Duration) error {
	conn, err := connectForCheck(ctx, k.url)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	plan := c.plan
	plan.Query = query
	trial, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	pid := conn.PgConn().PID()
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for wake.After(trial, 20*time.Millisecond) {
			if k.holdsUpAnother(ctx, pid) {
				stop(ErrTableBusy)
			}
		}
	}()
	err = conn.PgConn().Exec(trial, fmt.Sprintf(openTrial, plan.Select(c.leaves), max(1, limit.Milliseconds()))).Close()
	if err == nil {
		err = conn.PgConn().Exec(trial, runTrial).Close()
	}
	cause := context.Cause(trial)
	stop(nil)
	<-watched
	switch {
	case err != nil && cause != nil:
		return cause
	case pg.Code(err) == pgerrcode.LockNotAvailable:
		return ErrTableBusy
	case pg.Code(err) == pgerrcode.QueryCanceled:
		return ErrOutOfTime
	}
	return err
}

// holdsUpAnother reports whether a session waits for a lock that a backend has. It is true if that cannot be told.
func (k *Checker) holdsUpAnother(ctx context.Context, pid uint32) bool {
	var holds bool
	// The end of ctx must not close the connection, which other projections still need.
	err := k.conn.QueryRow(context.WithoutCancel(ctx), `
		SELECT EXISTS (SELECT FROM pg_stat_activity WHERE CASE wait_event_type WHEN 'Lock' THEN $1 = ANY (pg_blocking_pids(pid)) END)`, pid).Scan(&holds)
	return holds || err != nil
}
