package applier

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// What a replica trigger or rule writes is checked by PostgreSQL itself, once
// satchel_private.enforce_keys has been run for the table written. Which tables those
// are shows only when the code runs. So a transaction that turns out to have written
// another is rolled back, and is applied again after that table has been prepared.

const triggerRemedy = "delete, repoint or add the rows that the key names, where they are written, or change the trigger or rule; " +
	"if the rows only come in the wrong order, make the key DEFERRABLE INITIALLY DEFERRED. The stream then resumes by itself"

// expectTriggers comes before each write from the stream.
func (t *transaction) expectTriggers(s *shape) {
	if !s.HasTriggers {
		return
	}
	t.triggered = true
	t.forgetViolations()
	if s.Trusted && !t.actionsTrusted {
		t.actionsTrusted = true
		t.open().ExecParams(`SELECT satchel_private.require_trusted_actions($1)`, [][]byte{[]byte(s.sql)}, nil, nil, nil)
		t.results = append(t.results, result{})
	}
}

// blameTriggers rewords a write's failure if a constraint has refused what its triggers or rules wrote.
func blameTriggers(err error) error {
	refused, isWrite := errors.AsType[*writeError](err)
	server, isServer := errors.AsType[*pgconn.PgError](err)
	if !isWrite || !isServer || !refused.shape.HasTriggers || !rowsRefused(err) {
		return err
	}
	if server.Code == pgerrcode.ReadOnlySQLTransaction {
		refused.Cause += ": one of its triggers, or an action that this sets off, writes to a replica"
		refused.Remedy = "delete or repoint the rows that the action reaches, at their primary, or change the trigger; " +
			"a BEFORE trigger may set the columns of its own row. The stream then resumes by itself"
	} else if server.TableName != "" && server.SchemaName+"."+server.TableName != refused.shape.name {
		refused.Cause += ": what its triggers or rules write is refused"
		refused.Remedy = triggerRemedy
	}
	return err
}

// unenforcedTables is the query for the tables that triggers or rules may have written unchecked.
func (t *transaction) unenforcedTables() string {
	if t.triggered {
		return `SELECT unnest(satchel_private.unenforced_tables())`
	}
	return `SELECT unnest(satchel_private.unenforced_tables()) WHERE satchel_private.any_replica_fires()`
}

// checkTriggerWrites runs the deferred triggers and checks now, so that all that they write is
// known before the commit. It returns errStale if the transaction must be applied again.
func (t *transaction) checkTriggerWrites(ctx context.Context) (*violation, error) {
	if !t.triggered && !t.tainted {
		return nil, nil
	}
	conn, err := t.direct(ctx)
	if err != nil {
		return nil, err
	}
	// The savepoint keeps the events for another try, after more changes.
	results, err := conn.PgConn().Exec(ctx, `SAVEPOINT deferred; SELECT satchel_private.finish_deferred(); RELEASE deferred; `+t.unenforcedTables()).ReadAll()
	var refusal *violation
	if rowsRefused(err) {
		refusal = &violation{origins: t.db.origins(), Fault: status.Fault{
			Cause: "a deferred constraint refuses what a replica table's triggers or rules have written", Detail: pg.Explain(err), Err: err, Remedy: triggerRemedy,
		}}
		results, err = conn.PgConn().Exec(ctx, `ROLLBACK TO deferred; RELEASE deferred; SELECT satchel_private.refuse_prepared(); `+t.unenforcedTables()).ReadAll()
	}
	if err != nil {
		return nil, err
	}
	tables := lastColumn(results)
	if len(tables) == 0 {
		return refusal, nil
	}
	if err := t.requireEnforceable(ctx, tables); err != nil {
		return nil, err
	}
	// Another session shows what will be left of those tables and keys after a rollback.
	var lasting []string
	err = t.db.DB.QueryRow(ctx, `SELECT ARRAY(SELECT rel FROM unnest($1::text[]) AS rel WHERE satchel_private.is_unenforced(rel::oid))`, tables).Scan(&lasting)
	if err != nil {
		return nil, err
	} else if len(lasting) == 0 {
		return refusal, t.suspectAllChildren(ctx, tables)
	}
	if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
		return nil, err
	}
	if err := t.enforceKeys(ctx, lasting); err != nil {
		return nil, err
	}
	return nil, errStale
}

// finishDeferred comes last before the commit. Any code can defer a check, also that of a table
// without triggers, and also when it runs for a query after checkTriggerWrites.
func (t *transaction) finishDeferred(ctx context.Context) error {
	if !t.ranCode {
		return nil
	}
	// This resets the planner's settings, which the pipeline keeps track of.
	if err := t.forceIndexes(ctx, false); err != nil {
		return err
	}
	t.queue(`SELECT satchel_private.finish_deferred() WHERE satchel_private.deferring_runner() IS NOT NULL`)
	return nil
}

// suspectAllChildren has the foreign keys of tables that are written here checked in full. It is
// for keys that this very transaction has made, which could not be prepared beforehand.
func (t *transaction) suspectAllChildren(ctx context.Context, tables []string) error {
	var references []*reference
	err := t.conn.QueryRow(ctx, `SELECT jsonb_agg(k) FROM unnest($1::text[]::oid[]) AS written, jsonb_array_elements(satchel_private.inspect_references(written, '')) AS k
		WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = written)`, tables).Scan(&references)
	if err != nil {
		return err
	}
	for _, r := range references {
		d := t.duty(r)
		d.violation = nil
		if err := t.ask(ctx, r.Child, r.childKeys, d.childArrived); err != nil {
			return err
		}
	}
	return nil
}

// lastColumn returns the only column of the last result.
func lastColumn(results []*pgconn.Result) (values []string) {
	for _, row := range results[len(results)-1].Rows {
		values = append(values, string(row[0]))
	}
	return values
}

func (t *transaction) requireEnforceable(ctx context.Context, tables []string) error {
	var key *string
	err := t.conn.QueryRow(ctx, `SELECT min(satchel_private.unenforceable_key(rel)) FROM unnest($1::text[]::oid[]) AS rel`, tables).Scan(&key)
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
func (t *transaction) enforceKeys(ctx context.Context, tables []string) error {
	for i := 0; i < len(tables); i++ {
		var name string
		if err := t.conn.QueryRow(ctx, `SELECT $1::text::oid::regclass::text`, tables[i]).Scan(&name); err != nil {
			return err
		}
		var children []string
		err := t.conn.QueryRow(ctx, `SELECT satchel_private.enforce_keys($1::text::oid)::text[]`, tables[i]).Scan(&children)
		if pg.Code(err) == pgerrcode.LockNotAvailable {
			return &status.Fault{
				Cause:  fmt.Sprintf("cannot have the keys of %s enforced for replica triggers, which takes a short lock", name),
				Remedy: "let the transactions that have written to that table end (see pg_locks); the stream retries by itself", Err: err,
			}
		} else if err != nil {
			return err
		}
		tables = append(tables, children...)
	}
	return nil
}

// rollBack ends a transaction that has not committed. If a statement has failed, the cause may
// be an action that should have run, so the tables that triggers wrote are prepared for the next try.
func (t *transaction) rollBack(ctx context.Context) error {
	if failed := t.conn.PgConn().TxStatus() == 'E'; !failed || !t.triggered && !t.tainted {
		_, err := t.conn.Exec(ctx, "ROLLBACK")
		return err
	}
	// One message, as the session's counters are cleared once it is idle.
	results, err := t.conn.PgConn().Exec(ctx, "ROLLBACK; SELECT satchel_private.refuse_prepared(); "+t.unenforcedTables()).ReadAll()
	if err != nil {
		return err
	}
	return t.enforceKeys(ctx, lastColumn(results))
}
