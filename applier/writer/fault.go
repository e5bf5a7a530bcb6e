package writer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/applier/batch"
	"satchel/applier/enforce"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

var (
	errNoRow    = errors.New("the row is not here")
	errRowsLeft = errors.New("rows are left")
)

var changeNames = map[change.Kind]string{
	change.Insert:   "an insert into",
	change.Update:   "an update of",
	change.Delete:   "a delete from",
	change.Truncate: "a truncate of",
}

// writeFault words a table's refusal of a write. Other errors pass, and so does nil.
func writeFault(err error, write batch.Write, txn change.Transaction) error {
	code := pg.Code(err)
	diverged := errors.Is(err, errNoRow) || errors.Is(err, errRowsLeft)
	if code == "" && !diverged || pg.Unreachable(err) {
		return err
	}
	t := write.Table
	if t.CopyMayFix(code) {
		return table.NeedsCopyError{OID: t.OID()}
	}
	refused := &table.RefusedError{Table: t, Fault: status.Fault{
		Cause:  fmt.Sprintf("cannot apply %s %s, from transaction %d of %q", changeNames[write.Kind], t.Name, txn.XID, t.Origin),
		Detail: pg.Explain(err),
		Err:    err,
	}}
	if count, _ := write.RowCount(); count == 1 {
		row := slices.Concat(write.Old, write.New)[0]
		refused.Detail = "key " + t.KeyText(row) + ": " + refused.Detail
	}
	switch {
	case diverged && t.HasTriggers:
		refused.Cause += ", as the replica has diverged or one of its triggers or rules skips the change"
		refused.Remedy = fmt.Sprintf("%s; if there is none, run `satchel resync %s`, which first saves the rows that it replaces", table.SkippedRowsRemedy, t.Name)
	case diverged:
		refused.Cause += ", as the replica has diverged"
		refused.Remedy = fmt.Sprintf("run `satchel resync %s`, which first saves the rows that it replaces", t.Name)
	case code == pgerrcode.LockNotAvailable:
		refused.Remedy = "let the transaction that has locked the row or table here end (see pg_locks)"
	case code == pgerrcode.DeadlockDetected || code == pgerrcode.QueryCanceled:
		refused.Remedy = "let the transactions that use the table here end (see pg_locks); the stream retries by itself"
	default:
		reason, remedy := explain(t, err)
		refused.Cause += ": " + reason
		refused.Remedy = remedy
	}
	return refused
}

// explain says why a write was refused, which may be for what the table's triggers or rules wrote.
func explain(t *table.Target, err error) (reason, remedy string) {
	if !t.HasTriggers || !enforce.RefusesRows(err) {
		return t.ExplainRefusal(err)
	}
	server, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case server.Code == pgerrcode.ReadOnlySQLTransaction:
		return "one of its triggers, or an action that this sets off, writes to a replica",
			"delete or repoint the rows that the action reaches, at their primary, or change the trigger; " +
				"a BEFORE trigger may set the columns of its own row. The stream then resumes by itself"
	case server.TableName != "" && server.SchemaName+"."+server.TableName != t.Name:
		return "what its triggers or rules write is refused", enforce.TriggerRemedy
	}
	return t.ExplainRefusal(err)
}
