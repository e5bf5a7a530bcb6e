package applier

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

var errNoRow = errors.New("the row is not here")

// writeError is a change that a table refused.
type writeError struct {
	status.Fault
	shape *shape
}

func (e *writeError) Error() string { return e.Fault.Error() }
func (e *writeError) Unwrap() error { return &e.Fault }

func (w write) fault(err error, origin string, txn change.Transaction) error {
	if err == nil || pg.Code(err) == "" && !errors.Is(err, errNoRow) || pg.Unreachable(err) {
		return err
	}
	s := w.shape
	if s.outdated(pg.Code(err)) {
		return needCopy{s.held.Table.OID}
	}
	verb := map[change.Kind]string{change.Insert: "an insert into", change.Update: "an update of", change.Delete: "a delete from", change.Truncate: "a truncate of"}[w.kind]
	e := &writeError{shape: s, Fault: status.Fault{
		Cause:  fmt.Sprintf("cannot apply %s %s, from transaction %d of %q", verb, s.name, txn.XID, origin),
		Detail: pg.Explain(err), Err: err,
		Remedy: fmt.Sprintf("remove what refuses the row here, such as a constraint that the primary lacks, or run `satchel resync %s`; the stream retries by itself", s.name),
	}}
	if rows := slices.Concat(w.old, w.new); len(rows) > 0 && w.count() == 1 {
		e.Detail = "key " + s.keyText(rows[0]) + ": " + e.Detail
	}
	if errors.Is(err, errNoRow) {
		e.Cause += ", as the replica has diverged"
		e.Remedy = fmt.Sprintf("run `satchel resync %s`, which first saves the rows that it replaces", s.name)
	} else if pg.Code(err) == pgerrcode.LockNotAvailable {
		e.Remedy = "let the transaction that has locked the row or table here end (see pg_locks)"
	}
	return e
}
