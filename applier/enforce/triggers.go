package enforce

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/applier/dbconn"
	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// What a replica trigger or rule writes is checked by PostgreSQL itself, once
// satchel_private.enforce_keys has been run for the table written. Which tables those
// are shows only when the code runs. So a transaction that turns out to have written
// another is rolled back, and is applied again after that table has been prepared.

// TriggerRemedy is for rows that a trigger or rule writes and a constraint refuses.
const TriggerRemedy = "delete, repoint or add the rows that the key names, where they are written, or change the trigger or rule; " +
	"if the rows only come in the wrong order, make the key DEFERRABLE INITIALLY DEFERRED. The stream then resumes by itself"

// BeforeWrite comes before each write from the stream.
func (c *Checker) BeforeWrite(ctx context.Context, t *table.Target) error {
	if !t.HasTriggers {
		return nil
	}
	c.triggersFired = true
	c.forgetViolations()
	if !t.Trusted || c.actionsTrusted {
		return nil
	}
	c.actionsTrusted = true
	return c.conn.QueuePrepared(ctx, dbconn.Handler{}, `SELECT satchel_private.require_trusted_actions($1)`, t.SQL)
}

func (c *Checker) triggersMayHaveFired() bool { return c.triggersFired || c.schemaChanged }

// thenListUnenforced runs some statements, and returns the OIDs of the tables that triggers or rules may have
// written unchecked. It sends one message, as the session's counters of writes are cleared once it is idle.
func (c *Checker) thenListUnenforced(ctx context.Context, statements string) (tables []string, _ error) {
	list := `SELECT unnest(satchel_private.unenforced_tables())`
	if !c.triggersFired {
		list += ` WHERE satchel_private.any_replica_fires()`
	}
	results, err := c.conn.Raw().PgConn().Exec(ctx, statements+"; "+list).ReadAll()
	if err != nil {
		return nil, err
	}
	return firstColumn(results[len(results)-1]), nil
}

func firstColumn(result *pgconn.Result) (values []string) {
	for _, row := range result.Rows {
		values = append(values, string(row[0]))
	}
	return values
}

// checkTriggerWrites runs the deferred triggers and checks now, so that all that they write is known
// before the commit. It fails with table.ErrSchemaChanged if the transaction must be applied again.
func (c *Checker) checkTriggerWrites(ctx context.Context) (*Violation, error) {
	if !c.triggersMayHaveFired() {
		return nil, nil
	}
	tables, refusal, err := c.finishTriggers(ctx)
	var violation *Violation
	if refusal != nil {
		violation = &Violation{anyOrigin: true, Fault: status.Fault{
			Cause:  "a deferred constraint refuses what a replica table's triggers or rules have written",
			Detail: pg.Explain(refusal),
			Remedy: TriggerRemedy,
			Err:    refusal,
		}}
		tables, err = c.thenListUnenforced(ctx, `ROLLBACK TO deferred; RELEASE deferred; SELECT satchel_private.refuse_prepared()`)
	}
	if err != nil {
		return nil, err
	}
	if len(tables) == 0 {
		return violation, nil
	}
	return violation, c.coverUnenforced(ctx, tables)
}

// finishTriggers sends the queued writes, and then fires what their triggers have deferred. It returns the tables
// as thenListUnenforced does, or the error with which a deferred constraint has refused rows.
func (c *Checker) finishTriggers(ctx context.Context) (tables []string, refusal, _ error) {
	if err := c.conn.ResetPlanner(ctx); err != nil {
		return nil, nil, err
	}
	handler := dbconn.Handler{
		Row: func(row change.Row) error {
			tables = append(tables, string(row[0].Text))
			return nil
		},
		Done: func(_ int64, err error) error {
			if RefusesRows(err) {
				refusal = err
			}
			return err
		},
	}
	// The savepoint keeps the events for another try, after more changes.
	c.conn.Queue(`SAVEPOINT deferred`)
	err := c.conn.QueuePrepared(ctx, handler, `SELECT ARRAY[rel::text] FROM unnest(satchel_private.finish_triggers($1, $2)) AS rel`,
		strconv.FormatBool(c.triggersFired), strconv.FormatBool(c.schemaChanged))
	if err != nil {
		return nil, nil, err
	}
	c.conn.Queue(`RELEASE deferred`)
	err = c.conn.Flush(ctx)
	return tables, refusal, err
}

// coverUnenforced deals with tables that were written unchecked. If their keys are older than the
// transaction, it rolls that back and prepares them. Otherwise it has them checked in full.
func (c *Checker) coverUnenforced(ctx context.Context, tables []string) error {
	if err := c.requireEnforceable(ctx, tables); err != nil {
		return err
	}
	var older []string
	err := c.outside.QueryRow(ctx, `SELECT ARRAY(SELECT rel FROM unnest($1::text[]) AS rel WHERE satchel_private.is_unenforced(rel::oid))`, tables).Scan(&older)
	if err != nil {
		return err
	}
	if len(older) == 0 {
		return c.checkAllChildren(ctx, tables)
	}
	if _, err := c.conn.Raw().Exec(ctx, "ROLLBACK"); err != nil {
		return err
	}
	if err := c.enforceKeys(ctx, older); err != nil {
		return err
	}
	return table.ErrSchemaChanged
}

// finishDeferred comes last before the commit. Any code can defer a check, also that of a table
// without triggers, and also when it runs for a query after checkTriggerWrites.
func (c *Checker) finishDeferred(ctx context.Context) error {
	if !c.conn.RanCode() {
		return nil
	}
	// The call resets all settings, and the connection must know that.
	if err := c.conn.ResetPlanner(ctx); err != nil {
		return err
	}
	c.conn.Queue(`SELECT satchel_private.finish_deferred() WHERE satchel_private.deferring_runner() IS NOT NULL`)
	return nil
}

// checkAllChildren notes every child's key, for the foreign keys of those tables that are no replicas.
func (c *Checker) checkAllChildren(ctx context.Context, tables []string) error {
	var keys []*constraint.ForeignKey
	err := c.conn.Raw().QueryRow(ctx, `
		SELECT jsonb_agg(k) FROM unnest($1::text[]::oid[]) AS written, jsonb_array_elements(satchel_private.inspect_references(written, '')) AS k
		WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = written)`, tables).Scan(&keys)
	if err != nil {
		return err
	}
	for _, key := range keys {
		query := func(runner string) sqlgen.Query { return sqlgen.AllChildKeys(key, runner) }
		if err := c.Query(ctx, key.Child, query, c.foreignKeyToCheck(key).addChild); err != nil {
			return err
		}
	}
	return nil
}

func (c *Checker) requireEnforceable(ctx context.Context, tables []string) error {
	var key *string
	err := c.conn.Raw().QueryRow(ctx, `SELECT min(satchel_private.unenforceable_key(rel)) FROM unnest($1::text[]::oid[]) AS rel`, tables).Scan(&key)
	if err != nil || key == nil {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("a replica table's trigger or rule changes rows that the foreign key %s references, and its action cannot run for them, as other partitions of that table are replicas", *key),
		Remedy: "declare the key again with NO ACTION, and have the trigger remove the children itself; the stream then resumes by itself",
	}
}

// enforceKeys prepares the tables, given as OIDs, and those that their actions reach. Each
// has a transaction of its own, so that the application never waits for more than one lock.
func (c *Checker) enforceKeys(ctx context.Context, tables []string) error {
	conn := c.conn.Raw()
	for i := 0; i < len(tables); i++ {
		var name string
		if err := conn.QueryRow(ctx, `SELECT $1::text::oid::regclass::text`, tables[i]).Scan(&name); err != nil {
			return err
		}
		var children []string
		err := conn.QueryRow(ctx, `SELECT set_config('lock_timeout', $2::bigint::text, true), satchel_private.enforce_keys($1::text::oid)::text[]`,
			tables[i], c.LockTimeout.Milliseconds()).Scan(nil, &children)
		if pg.Code(err) == pgerrcode.LockNotAvailable {
			return &status.Fault{
				Cause:  fmt.Sprintf("cannot have the keys of %s enforced for replica triggers, which takes a short lock", name),
				Remedy: "let the transactions that have written to that table end (see pg_locks); the stream retries by itself",
				Err:    err,
			}
		}
		if err != nil {
			return err
		}
		tables = append(tables, children...)
	}
	return nil
}

// Rollback ends a transaction that has not committed. If a statement has failed, the cause may be
// an action that should have run, so the tables that triggers wrote are prepared for the next try.
func (c *Checker) Rollback(ctx context.Context) error {
	const inFailedTransaction = 'E'
	if c.conn.Raw().PgConn().TxStatus() != inFailedTransaction || !c.triggersMayHaveFired() {
		_, err := c.conn.Raw().Exec(ctx, "ROLLBACK")
		return err
	}
	tables, err := c.thenListUnenforced(ctx, `ROLLBACK; SELECT satchel_private.refuse_prepared()`)
	if err != nil {
		return err
	}
	return c.enforceKeys(ctx, tables)
}
