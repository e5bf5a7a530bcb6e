package applier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"satchel/internal/change"
	"satchel/internal/pg"
	"satchel/internal/status"
)

// A declared action runs right after the change to its parent. It can fail on a
// row further down whose removal is still to come, later in this transaction or in
// another. So a failure counts as a violation, and the search that follows puts the
// action off and tries it again after each transaction.

// dueAction is an action that was put off.
type dueAction struct {
	*reference
	kind change.Kind
	keys *keySet
}

// act runs the actions that the observed statement has made due.
func (t *transaction) act(ctx context.Context, o *observer, kind change.Kind) error {
	for i, keys := range o.acting {
		if keys == nil {
			continue
		}
		r := o.shape.watches[i].reference
		if err := keys.drain(func(keys []change.Row) error { return t.actOn(ctx, r, kind, keys) }); err != nil {
			return err
		}
	}
	return nil
}

// actOn runs an action or, in a patient transaction, may put it off. Those that
// follow then wait behind it, as a key can change twice.
func (t *transaction) actOn(ctx context.Context, r *reference, kind change.Kind, keys []change.Row) error {
	if refusal, err := t.catchUpActions(ctx); err != nil {
		return err
	} else if refusal == nil {
		if err := t.runAction(ctx, r, kind, keys); !t.patient || !violates(err) {
			return err
		}
	}
	due := &dueAction{r, kind, &keySet{scratch: t.db.Scratch}}
	t.putOff, t.scratch = append(t.putOff, due), append(t.scratch, due.keys)
	return due.keys.addAll(keys)
}

// catchUpActions runs the actions that were put off, up to the first that still fails.
func (t *transaction) catchUpActions(ctx context.Context) (refusal *violation, _ error) {
	for ; len(t.putOff) > 0; t.putOff = t.putOff[1:] {
		due := t.putOff[0]
		err := due.keys.drain(func(keys []change.Row) error {
			err := t.runAction(ctx, due.reference, due.kind, keys)
			if v, refused := errors.AsType[*violation](err); refused {
				refusal = v
				return due.keys.addAll(keys)
			}
			return err
		})
		if err != nil || refusal != nil {
			return refusal, err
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
	for _, d := range t.duties {
		d.violation = nil // the action can reach any table
	}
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
	if code == "" || pg.Unreachable(err) || code == pg.Deadlock || code == pg.LockNotAvailable {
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
	if strings.HasPrefix(code, "23") || code == pg.ReadOnly { // the row in the way may be any stream's
		for _, s := range t.db.list() {
			v.origins = append(v.origins, s.origin)
		}
	}
	return v
}
