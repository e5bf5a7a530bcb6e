package applier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// A declared action runs right after the change to its parent. It can fail on a
// row further down whose removal is still to come, later in this transaction or in
// another. So a failure counts as a violation, and the search that follows puts the
// action off and tries it again after each transaction.

// maxPutOff bounds the keys whose actions wait, and so how far a search gets past them.
const maxPutOff = 5 * keysInMemory

// dueAction is an action that was put off.
type dueAction struct {
	*reference
	kind change.Kind
	keys []change.Row
	// touches has its old and new keys.
	touches map[string]bool
	refusal *violation
}

func newDueAction(r *reference, kind change.Kind, keys []change.Row) *dueAction {
	due := &dueAction{reference: r, kind: kind, touches: map[string]bool{}}
	for _, row := range keys {
		due.keys = append(due.keys, cloneRow(row))
		for key := range slices.Chunk(row, len(r.Child.Columns)) {
			due.touches[encodeKey(key)] = true
		}
	}
	return due
}

// follows reports whether an earlier action must run first, as a key may have passed to another row since.
func (a *dueAction) follows(earlier *dueAction) bool {
	for key := range a.touches {
		if a.OID == earlier.OID && earlier.touches[key] {
			return true
		}
	}
	return false
}

// act runs the actions that the observed statement has made due. Like PostgreSQL, it takes the keys in the order of their creation.
func (t *transaction) act(ctx context.Context, o *observer, kind change.Kind) error {
	for i, w := range o.shape.watches {
		var err error
		if keys := o.acting[i]; keys != nil {
			err = keys.drain(func(keys []change.Row) error { return t.actOn(ctx, w.reference, kind, keys) })
		} else if keys := o.restricting[i]; keys != nil {
			err = keys.drain(func(keys []change.Row) error { return t.noteRestricted(ctx, o.duties[i], keys) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// actOn runs an action or, in a patient transaction, may put it off.
func (t *transaction) actOn(ctx context.Context, r *reference, kind change.Kind, keys []change.Row) error {
	if !t.patient {
		return t.runAction(ctx, r, kind, keys)
	}
	due := newDueAction(r, kind, keys)
	if slices.ContainsFunc(t.putOff, due.follows) {
		if _, err := t.catchUpActions(ctx); err != nil {
			return err
		}
	}
	if err := t.tryAction(ctx, due); err != nil {
		return err
	}
	waiting := 0
	for _, due := range t.putOff {
		if waiting += len(due.keys); waiting > maxPutOff {
			return t.putOff[0].refusal
		}
	}
	return nil
}

// tryAction runs an action, or adds it to those that wait. The first of these always has its refusal.
func (t *transaction) tryAction(ctx context.Context, due *dueAction) error {
	if !slices.ContainsFunc(t.putOff, due.follows) {
		err := t.runAction(ctx, due.reference, due.kind, due.keys)
		if due.refusal, _ = errors.AsType[*violation](err); due.refusal == nil {
			return err
		}
	}
	t.putOff = append(t.putOff, due)
	return nil
}

// catchUpActions runs what it can of the actions that were put off, and returns why the first of the rest fails.
func (t *transaction) catchUpActions(ctx context.Context) (refusal *violation, _ error) {
	for len(t.putOff) > 0 {
		waiting := t.putOff
		t.putOff = nil
		for _, due := range waiting {
			if err := t.tryAction(ctx, due); err != nil {
				return nil, err
			}
		}
		if len(t.putOff) == len(waiting) {
			return t.putOff[0].refusal, nil
		}
	}
	return nil, nil
}

func violates(err error) bool {
	_, is := errors.AsType[*violation](err)
	return is
}

// runAction leaves a patient transaction usable after a violation.
func (t *transaction) runAction(ctx context.Context, r *reference, kind change.Kind, keys []change.Row) error {
	runner, err := t.runnerOf(ctx, r.Child, true)
	if err != nil {
		return err
	}
	t.forgetViolations() // the action can reach any table
	if !t.patient {
		_, err = t.run(ctx, r.act(runner, kind, keys), nil)
		return t.actionFault(err, r, keys)
	}
	if _, err := t.direct(ctx); err != nil {
		return err
	}
	t.queue("SAVEPOINT action")
	_, err = t.run(ctx, r.act(runner, kind, keys), nil)
	if err = t.actionFault(err, r, keys); violates(err) {
		if _, err := t.conn.Exec(ctx, "ROLLBACK TO action"); err != nil {
			return err
		}
		// Code that failed was not cleaned up after; an empty run does that.
		if _, err := t.run(ctx, query{runner: runner, sql: "SELECT"}, nil); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	t.queue("RELEASE action")
	return cmp.Or(t.flush(ctx), err)
}

// actionFault words the failure of a declared action.
func (t *transaction) actionFault(err error, r *reference, keys []change.Row) error {
	code := pg.Code(err)
	if code == "" || pg.Unreachable(err) || code == pgerrcode.DeadlockDetected || code == pgerrcode.LockNotAvailable {
		return err
	}
	v := &violation{Fault: status.Fault{
		Cause:  fmt.Sprintf("foreign key %s: its action on %s fails", r.Name, r.Child.Name),
		Detail: pg.Explain(err), Err: err,
		Remedy: "delete or repoint the rows that stand in its way, where they are written; the stream then resumes by itself",
	}}
	if strings.Contains(err.Error(), "row-level security") {
		v.Remedy = fmt.Sprintf("run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY; the action runs as the table's owner, which must see every row", r.Child.SQL)
	}
	if len(keys) == 1 {
		v.Detail = "key " + keyText(r.Child.names(), keys[0][:len(r.Child.Columns)]) + ": " + v.Detail
	}
	if rowsRefused(err) {
		v.origins = t.db.origins() // the row in the way may be any stream's
	}
	return v
}

// rowsRefused reports whether a constraint or a replica's guard has raised the error.
func rowsRefused(err error) bool {
	return strings.HasPrefix(pg.Code(err), "23") || pg.Code(err) == pgerrcode.ReadOnlySQLTransaction
}

func (db *Database) origins() (origins []string) {
	for _, s := range db.list() {
		origins = append(origins, s.origin)
	}
	return origins
}
