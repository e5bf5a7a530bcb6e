package enforce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// A declared action runs right after the change to its parent. It can fail on a row further
// down whose removal is still to come, later in this transaction or in another. So a failure
// counts as a violation. The search that follows postpones the action, and tries it again
// after each transaction.

// maxPostponedKeys bounds the keys whose actions wait, and so how far a search gets past them.
const maxPostponedKeys = 5 * keysInMemory

// postponedAction is an action that waits for later changes.
type postponedAction struct {
	foreignKey *constraint.ForeignKey
	kind       change.Kind
	parents    []change.Row
	// keys has the parents' old and new keys, encoded.
	keys map[string]bool
	// failure is why it failed last. It is nil for one that only waits for an earlier action.
	failure *Violation
}

func newPostponedAction(key *constraint.ForeignKey, kind change.Kind, parents []change.Row) *postponedAction {
	action := &postponedAction{foreignKey: key, kind: kind, keys: map[string]bool{}}
	for _, row := range parents {
		action.parents = append(action.parents, cloneRow(row))
		for values := range slices.Chunk(row, len(key.Child.Columns)) {
			action.keys[EncodeKey(values)] = true
		}
	}
	return action
}

// mustFollow reports whether an earlier action must run first, as a key may have passed to another row since.
func (a *postponedAction) mustFollow(earlier *postponedAction) bool {
	if a.foreignKey.OID != earlier.foreignKey.OID {
		return false
	}
	for key := range a.keys {
		if earlier.keys[key] {
			return true
		}
	}
	return false
}

// AllowPostponing lets an action that fails wait for later changes, and keeps the transaction usable meanwhile.
func (c *Checker) AllowPostponing() { c.mayPostpone = true }

// RunAction runs the declared action for parents that were deleted or updated, or postpones it.
func (c *Checker) RunAction(ctx context.Context, key *constraint.ForeignKey, kind change.Kind, parents []change.Row) error {
	if !c.mayPostpone {
		query, err := c.actionQuery(ctx, key, kind, parents)
		if err != nil {
			return err
		}
		_, err = c.conn.Run(ctx, query, nil)
		return actionFault(err, key, parents)
	}
	action := newPostponedAction(key, kind, parents)
	if slices.ContainsFunc(c.postponed, action.mustFollow) {
		if _, err := c.runPostponed(ctx); err != nil {
			return err
		}
	}
	if err := c.runOrPostpone(ctx, action); err != nil {
		return err
	}
	waiting := 0
	for _, action := range c.postponed {
		waiting += len(action.parents)
	}
	if waiting > maxPostponedKeys {
		return c.postponed[0].failure
	}
	return nil
}

func (c *Checker) actionQuery(ctx context.Context, key *constraint.ForeignKey, kind change.Kind, parents []change.Row) (sqlgen.Query, error) {
	runner, err := c.runner(ctx, key.Child, true)
	c.forgetViolations() // the action can reach any table
	return sqlgen.Action(key, runner, kind, parents), err
}

// runOrPostpone runs an action, or adds it to those that wait. The first of these always has its failure.
func (c *Checker) runOrPostpone(ctx context.Context, action *postponedAction) (err error) {
	if !slices.ContainsFunc(c.postponed, action.mustFollow) {
		action.failure, err = c.tryAction(ctx, action.foreignKey, action.kind, action.parents)
		if action.failure == nil {
			return err
		}
	}
	c.postponed = append(c.postponed, action)
	return nil
}

// runPostponed runs what it can of the actions that wait, and returns why the first of the rest fails.
func (c *Checker) runPostponed(ctx context.Context) (*Violation, error) {
	for len(c.postponed) > 0 {
		waiting := c.postponed
		c.postponed = nil
		for _, action := range waiting {
			if err := c.runOrPostpone(ctx, action); err != nil {
				return nil, err
			}
		}
		if len(c.postponed) == len(waiting) {
			return c.postponed[0].failure, nil
		}
	}
	return nil, nil
}

// tryAction runs an action in a savepoint, so that the transaction outlives a violation.
func (c *Checker) tryAction(ctx context.Context, key *constraint.ForeignKey, kind change.Kind, parents []change.Row) (*Violation, error) {
	query, err := c.actionQuery(ctx, key, kind, parents)
	if err != nil {
		return nil, err
	}
	conn, err := c.conn.Direct(ctx)
	if err != nil {
		return nil, err
	}
	c.conn.Queue("SAVEPOINT action")
	_, err = c.conn.Run(ctx, query, nil)
	violation, failed := errors.AsType[*Violation](actionFault(err, key, parents))
	if err != nil && !failed {
		return nil, err
	}
	if failed {
		if _, err := conn.Exec(ctx, "ROLLBACK TO action"); err != nil {
			return nil, err
		}
		// Code that failed was not cleaned up after. An empty run does that.
		if _, err := c.conn.Run(ctx, sqlgen.Query{Runner: query.Runner, SQL: "SELECT"}, nil); err != nil {
			return nil, err
		}
	}
	c.conn.Queue("RELEASE action")
	if err := c.conn.Flush(ctx); err != nil {
		return nil, err
	}
	return violation, nil
}

// actionFault turns the server's refusal of an action into a violation. Other errors pass, and so does nil.
func actionFault(err error, key *constraint.ForeignKey, parents []change.Row) error {
	code := pg.Code(err)
	if code == "" || pg.Unreachable(err) || code == pgerrcode.DeadlockDetected || code == pgerrcode.LockNotAvailable {
		return err
	}
	v := &Violation{anyOrigin: RefusesRows(err), Fault: status.Fault{
		Cause:  fmt.Sprintf("foreign key %s: its action on %s fails", key.Name, key.Child.Name),
		Detail: pg.Explain(err),
		Remedy: "delete or repoint the rows that stand in its way, where they are written; the stream then resumes by itself",
		Err:    err,
	}}
	if strings.Contains(err.Error(), "row-level security") {
		v.Remedy = fmt.Sprintf("run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY; the action runs as the table's owner, which must see every row", key.Child.SQL)
	}
	if len(parents) == 1 {
		oldKey := parents[0][:len(key.Child.Columns)]
		v.Detail = "key " + table.KeyText(key.Child.Names(), oldKey) + ": " + v.Detail
	}
	return v
}
