// Package dbconn sends the statements of one transaction to the replica database in few round trips.
package dbconn

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/applier/sqlgen"
	"satchel/internal/model/change"
	"satchel/internal/platform/memory"
)

const (
	maxPrepared = 500
	maxQueued   = 2000
)

const runAsOwner = `SELECT * FROM satchel_private.run($1, $2, $3, $4, $5)`

var binaryFormat = []int16{pgx.BinaryFormatCode}

// Conn queues statements, and sends them together when an answer is needed.
type Conn struct {
	conn     *pgx.Conn
	queued   *pgconn.Batch
	handlers []Handler
	// forcingIndexes is set while the planner is told to use indexes.
	forcingIndexes bool
	ranCode        bool
	// row is the space that results are decoded into.
	row change.Row
}

// Handler says what to do with one statement's outcome. Both fields are optional.
type Handler struct {
	// Row gets each row, which is good only during the call.
	Row func(change.Row) error
	// Done gets the row count or the statement's error, and returns the error to report.
	Done func(count int64, err error) error
}

func (h Handler) finish(count int64, err error) error {
	if h.Done == nil {
		return err
	}
	return h.Done(count, err)
}

// New takes over a connection for one transaction.
func New(conn *pgx.Conn) *Conn { return &Conn{conn: conn} }

// Raw returns the connection as it is. What is sent on it overtakes the queued statements.
func (c *Conn) Raw() *pgx.Conn { return c.conn }

// Direct returns the connection with nothing queued, and with the planner left to itself.
func (c *Conn) Direct(ctx context.Context) (*pgx.Conn, error) {
	if err := c.ResetPlanner(ctx); err != nil {
		return nil, err
	}
	return c.conn, c.Flush(ctx)
}

// RanCode reports whether another role's code has been sent to run in the session.
func (c *Conn) RanCode() bool { return c.ranCode }

// Queue adds a statement of which only a failure matters.
func (c *Conn) Queue(sql string, args ...string) { c.QueueWith(Handler{}, sql, args...) }

// QueueWith adds a statement, and says what to do with its outcome.
func (c *Conn) QueueWith(h Handler, sql string, args ...string) {
	c.add(h).ExecParams(sql, asParams(args), nil, nil, nil)
}

// QueuePrepared adds a statement whose plan the connection keeps.
func (c *Conn) QueuePrepared(ctx context.Context, h Handler, sql string, args ...string) error {
	return c.queuePrepared(ctx, h, sql, asParams(args), nil)
}

func asParams(args []string) [][]byte {
	params := make([][]byte, len(args))
	for i, arg := range args {
		params[i] = []byte(arg)
	}
	return params
}

// add notes the handler of the statement that the caller is about to put into the returned batch.
func (c *Conn) add(h Handler) *pgconn.Batch {
	if c.queued == nil {
		c.queued = &pgconn.Batch{}
	}
	c.handlers = append(c.handlers, h)
	return c.queued
}

func (c *Conn) queuePrepared(ctx context.Context, h Handler, sql string, params [][]byte, formats []int16) error {
	prepared := c.conn.PgConn().CustomData()
	name, isPrepared := prepared[sql].(string)
	if !isPrepared && len(prepared) >= maxPrepared {
		c.add(h).ExecParams(sql, params, nil, formats, binaryFormat)
		return nil
	}
	if !isPrepared {
		// The statement may name what only the queued ones lock, or find changed.
		if err := c.Flush(ctx); err != nil {
			return err
		}
		name = "satchel_" + strconv.Itoa(len(prepared))
		if _, err := c.conn.PgConn().Prepare(ctx, name, sql, nil); err != nil {
			return h.finish(0, err)
		}
		prepared[sql] = name
	}
	c.add(h).ExecPrepared(name, params, formats, binaryFormat)
	return nil
}

// ResetPlanner queues the end of the planner's settings for QueueQuery.
func (c *Conn) ResetPlanner(ctx context.Context) error { return c.forceIndexes(ctx, false) }

// forceIndexes keeps a plan that was cached for a small table from scanning a large
// one. Even for a big batch, the scan that the planner would choose is slower.
func (c *Conn) forceIndexes(ctx context.Context, force bool) error {
	if force == c.forcingIndexes {
		return nil
	}
	c.forcingIndexes = force
	const set = `SELECT set_config('enable_seqscan', $1, true), set_config('enable_hashjoin', $1, true),
		set_config('enable_mergejoin', $1, true), set_config('plan_cache_mode', $2, true)`
	if force {
		return c.QueuePrepared(ctx, Handler{}, set, "off", "force_generic_plan")
	}
	return c.QueuePrepared(ctx, Handler{}, set, "on", "auto")
}

// QueueQuery adds a query, and sends what has gathered if that is a lot.
func (c *Conn) QueueQuery(ctx context.Context, q sqlgen.Query, h Handler) error {
	keepsPlan := q.Runner == "" && q.ByIndex && len(q.Params) > 0
	if err := c.forceIndexes(ctx, keepsPlan); err != nil {
		return err
	}
	switch {
	case q.Size() >= memory.Huge:
		return c.runHuge(ctx, q, h)
	case q.Runner != "":
		c.queueAsOwner(q, h)
	case keepsPlan:
		if err := c.queuePrepared(ctx, h, q.SQL, arrays(q), binaryFormat); err != nil {
			return err
		}
	default:
		formats := binaryFormat[:min(1, len(q.Params))]
		c.add(h).ExecParams(q.SQL, arrays(q), nil, formats, binaryFormat)
	}
	if len(c.handlers) >= maxQueued {
		return c.Flush(ctx)
	}
	return nil
}

func arrays(q sqlgen.Query) [][]byte {
	params := make([][]byte, len(q.Params))
	for i, param := range q.Params {
		params[i] = param.Array()
	}
	return params
}

func (c *Conn) queueAsOwner(q sqlgen.Query, h Handler) {
	const text, binary = pgx.TextFormatCode, pgx.BinaryFormatCode
	c.ranCode = true
	params := [][]byte{[]byte(q.Runner), []byte(q.SQL), q.Matrix(), strconv.AppendBool(nil, q.Returns), strconv.AppendBool(nil, q.AsOrigin)}
	c.add(h).ExecParams(runAsOwner, params, nil, []int16{text, text, binary, text, text}, binaryFormat)
}

// Run runs a query now, after those that are queued, and returns its row count. Row is as in a Handler.
func (c *Conn) Run(ctx context.Context, q sqlgen.Query, row func(change.Row) error) (count int64, err error) {
	done := func(n int64, err error) error {
		count = n
		return err
	}
	if err := c.QueueQuery(ctx, q, Handler{Row: row, Done: done}); err != nil {
		return 0, err
	}
	err = c.Flush(ctx)
	return count, err
}

// Flush sends what is queued, and returns the first failure.
func (c *Conn) Flush(ctx context.Context) error {
	if c.queued == nil {
		return nil
	}
	results := c.conn.PgConn().ExecBatch(ctx, c.queued)
	handlers := c.handlers
	c.queued = nil
	c.handlers = nil
	for _, h := range handlers {
		if err := c.readResult(results, h); err != nil {
			_ = results.Close() // later failures follow from the first
			return err
		}
	}
	return results.Close()
}

func (c *Conn) readResult(results *pgconn.MultiResultReader, h Handler) error {
	if !results.NextResult() {
		if err := results.Close(); err != nil {
			return h.finish(0, err)
		}
		return errors.New("PostgreSQL answered fewer statements than were sent")
	}
	rows := results.ResultReader()
	var rowErr error
	for rows.NextRow() {
		if h.Row != nil && rowErr == nil {
			c.row = sqlgen.DecodeArray(rows.Values()[0], c.row)
			rowErr = h.Row(c.row)
		}
	}
	tag, err := rows.Close()
	if rowErr != nil {
		return rowErr
	}
	return h.finish(tag.RowsAffected(), err)
}
