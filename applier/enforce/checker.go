// Package enforce keeps the constraints that replica mode does not: foreign keys with their
// actions, and deferrable unique and exclusion constraints. It notes the keys that a
// transaction writes, and checks them before the commit.
package enforce

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/applier/dbconn"
	"satchel/applier/sqlgen"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/platform/pg"
)

// Checker has what one transaction must still check.
type Checker struct {
	// LockTimeout bounds the wait for a lock behind which the application's writes queue.
	LockTimeout time.Duration

	conn *dbconn.Conn
	// outside is another session, which does not see the transaction's work.
	outside pg.Querier
	scratch string

	foreignKeys []*foreignKeyCheck
	exclusions  []*exclusionCheck
	keySets     []*KeySet
	runners     map[runnerKey]string

	// mayPostpone is set if an action that fails may wait for later changes, and postponed has those that do.
	mayPostpone bool
	postponed   []*postponedAction
	// early is set if the actions that run are noted.
	early *EarlyActions

	// triggersFired is set once a table with triggers or rules has been written from the stream.
	triggersFired bool
	// actionsTrusted is set once satchel_private.require_trusted_actions has been queued.
	actionsTrusted bool
	// schemaChanged is set by a schema change or a copy, in which any table's code may have run.
	schemaChanged bool
}

// NewChecker returns the checker of the transaction on conn. Keys that do not fit in memory go into the folder scratch.
func NewChecker(conn *dbconn.Conn, outside pg.Querier, scratch string) *Checker {
	return &Checker{conn: conn, outside: outside, scratch: scratch, runners: map[runnerKey]string{}}
}

// Close frees the scratch files.
func (c *Checker) Close() {
	for _, keys := range c.keySets {
		keys.close()
	}
}

// NewKeySet returns a set that is closed with the checker.
func (c *Checker) NewKeySet() *KeySet {
	keys := &KeySet{scratch: c.scratch}
	c.keySets = append(c.keySets, keys)
	return keys
}

// BeforeSchemaChange comes before each schema change or copy.
func (c *Checker) BeforeSchemaChange() {
	c.schemaChanged = true
	clear(c.runners)
}

// MayHaveRunCode reports whether another role's code may have run in the session.
func (c *Checker) MayHaveRunCode() bool { return c.schemaChanged || c.conn.RanCode() }

// Check checks the constraints that the transaction has touched, and returns the violations.
// Their keys stay on the list, so it can be called again after more changes.
func (c *Checker) Check(ctx context.Context) ([]*Violation, error) {
	// The keys are known only once the writes have been answered.
	if len(c.foreignKeys)+len(c.exclusions) > 0 {
		if err := c.conn.Flush(ctx); err != nil {
			return nil, err
		}
	}
	if c.schemaChanged {
		if err := c.reinspect(ctx); err != nil {
			return nil, err
		}
	}
	for _, step := range []func(context.Context) (*Violation, error){c.runPostponed, c.checkTriggerWrites} {
		violation, err := step(ctx)
		if err != nil {
			return nil, err
		}
		if violation != nil {
			return []*Violation{violation}, nil
		}
	}
	violations, err := c.checkKeys(ctx)
	if err != nil || len(violations) > 0 {
		return violations, err
	}
	return nil, c.finishDeferred(ctx)
}

func (c *Checker) checkKeys(ctx context.Context) (violations []*Violation, _ error) {
	for _, check := range c.foreignKeys {
		if err := c.checkForeignKey(ctx, check); err != nil {
			return nil, err
		}
		if check.violation != nil {
			violations = append(violations, check.violation)
		}
	}
	for _, check := range c.exclusions {
		if err := c.checkExclusion(ctx, check); err != nil {
			return nil, err
		}
		if check.violation != nil {
			violations = append(violations, check.violation)
		}
	}
	return violations, nil
}

// reinspect looks at the constraints again, as the transaction may have renamed
// their tables and columns, or dropped them, since their rows were written.
func (c *Checker) reinspect(ctx context.Context) error {
	var foreignKeys []*foreignKeyCheck
	for _, check := range c.foreignKeys {
		now, err := inspect[constraint.ForeignKey](ctx, c.conn, "satchel_private.inspect_reference(k, '')", check.OID, check.Child.OID, check.Name)
		if err != nil {
			return err
		}
		if now != nil {
			check.ForeignKey = now
			foreignKeys = append(foreignKeys, check)
		}
	}
	c.foreignKeys = foreignKeys
	var exclusions []*exclusionCheck
	for _, check := range c.exclusions {
		now, err := inspect[constraint.Exclusion](ctx, c.conn, "satchel_private.inspect_exclusion(k)", check.OID, check.Table.OID, check.Name)
		if err != nil {
			return err
		}
		if now != nil {
			check.Exclusion = now
			exclusions = append(exclusions, check)
		}
	}
	c.exclusions = exclusions
	return nil
}

// inspect returns what a call says of the constraint k, or nil if that is gone. A change
// of a column's type makes it anew under the same name, and need not validate it again.
func inspect[T constraint.ForeignKey | constraint.Exclusion](ctx context.Context, c *dbconn.Conn, call string, oid, table uint32, name string) (*T, error) {
	conn, err := c.Direct(ctx)
	if err != nil {
		return nil, err
	}
	var found *T
	err = conn.QueryRow(ctx, "SELECT "+call+" FROM pg_constraint k WHERE oid = $1 OR conrelid = $2 AND conname = $3 ORDER BY oid <> $1 LIMIT 1",
		oid, table, name).Scan(&found)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return found, err
}

// Query runs a query on one table of a constraint, as that table's owner if it has code.
func (c *Checker) Query(ctx context.Context, t *constraint.Table, build func(runner string) sqlgen.Query, row func(change.Row) error) error {
	runner, err := c.runner(ctx, t, false)
	if err != nil {
		return err
	}
	_, err = c.conn.Run(ctx, build(runner), row)
	return err
}

type runnerKey struct {
	table        uint32
	fireTriggers bool
	types        string
}

// runner locks a table of a constraint, and returns the function through which it must be used, if any.
// Its ordinary triggers count as code only when they are to fire.
func (c *Checker) runner(ctx context.Context, t *constraint.Table, fireTriggers bool) (string, error) {
	key := runnerKey{t.OID, fireTriggers, strings.Join(t.OtherTypes, ",")}
	if runner, known := c.runners[key]; known {
		return runner, nil
	}
	c.conn.Queue("LOCK TABLE " + t.From() + " IN ROW EXCLUSIVE MODE")
	conn, err := c.conn.Direct(ctx)
	if err != nil {
		return "", err
	}
	var runner string
	err = conn.QueryRow(ctx, `SELECT coalesce(satchel_private.runner($1::oid, $3::text[]::regtype[]::oid[]),
		CASE WHEN $2 THEN satchel_private.firing_runner($1::oid) END, '')`, t.OID, fireTriggers, t.OtherTypes).Scan(&runner)
	if err != nil {
		return "", err
	}
	c.runners[key] = runner
	return runner, nil
}
