package applier

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/change"
)

const (
	maxPrepared = 500
	maxQueued   = 2000
)

// pipeline sends the statements of one transaction in few round trips.
type pipeline struct {
	conn    *pgx.Conn
	batch   *pgconn.Batch
	results []result
	// forcingIndexes is set while the planner is told to use indexes.
	forcingIndexes bool
	// ranCode is set once another role's code has run in the session.
	ranCode bool
	space   change.Row
}

// result says what to do with one statement's outcome. Every field is optional.
type result struct {
	row func(change.Row) error
	// done gets the row count, or the statement's error, and returns the error to report.
	done func(count int64, err error) error
}

// queue adds a statement that has no parameters and whose outcome does not matter.
func (p *pipeline) queue(sql string) {
	p.open().ExecParams(sql, nil, nil, nil, nil)
	p.results = append(p.results, result{})
}

func (p *pipeline) open() *pgconn.Batch {
	if p.batch == nil {
		p.batch = &pgconn.Batch{}
	}
	return p.batch
}

// queuePrepared adds a statement whose plan the connection keeps.
func (p *pipeline) queuePrepared(ctx context.Context, sql string, params [][]byte, formats []int16, r result) error {
	prepared := p.conn.PgConn().CustomData()
	name, known := prepared[sql].(string)
	if !known {
		if name = "satchel_" + strconv.Itoa(len(prepared)); len(prepared) >= maxPrepared {
			p.open().ExecParams(sql, params, nil, formats, binaryFormat)
			p.results = append(p.results, r)
			return nil
		}
		if _, err := p.conn.PgConn().Prepare(ctx, name, sql, nil); err != nil {
			return r.finish(0, err)
		}
		prepared[sql] = name
	}
	p.open().ExecPrepared(name, params, formats, binaryFormat)
	p.results = append(p.results, r)
	return nil
}

var binaryFormat = []int16{pgx.BinaryFormatCode}

// forceIndexes keeps a plan that was cached for a small table from scanning a large
// one. Even for a big batch, the scan that the planner would choose is slower.
func (p *pipeline) forceIndexes(ctx context.Context, force bool) error {
	if force == p.forcingIndexes {
		return nil
	}
	p.forcingIndexes = force
	return p.queuePrepared(ctx, `SELECT set_config('enable_seqscan', $1, true), set_config('enable_hashjoin', $1, true),
		set_config('enable_mergejoin', $1, true), set_config('plan_cache_mode', $2, true)`,
		map[bool][][]byte{true: {[]byte("off"), []byte("force_generic_plan")}, false: {[]byte("on"), []byte("auto")}}[force], nil, result{})
}

// queueQuery adds a query, and sends what has gathered if that is a lot.
func (p *pipeline) queueQuery(ctx context.Context, q query, r result) error {
	cached := q.runner == "" && q.byIndex && len(q.params) > 0
	if err := p.forceIndexes(ctx, cached); err != nil {
		return err
	}
	var params [][]byte
	if q.runner == "" {
		for _, param := range q.params {
			params = append(params, encodeArray(true, param))
		}
	}
	var err error
	switch {
	case q.runner != "":
		p.ranCode = true
		params = [][]byte{[]byte(q.runner), []byte(q.sql), encodeArray(false, q.params...), []byte(strconv.FormatBool(q.returns)), []byte(strconv.FormatBool(q.asOrigin))}
		p.open().ExecParams(`SELECT * FROM satchel_private.run($1, $2, $3, $4, $5)`, params, nil, []int16{0, 0, 1, 0, 0}, binaryFormat)
		p.results = append(p.results, r)
	case cached:
		err = p.queuePrepared(ctx, q.sql, params, binaryFormat, r)
	default:
		p.open().ExecParams(q.sql, params, nil, binaryFormat[:min(1, len(params))], binaryFormat)
		p.results = append(p.results, r)
	}
	if err == nil && len(p.results) >= maxQueued {
		return p.flush(ctx)
	}
	return err
}

// run runs a query now, and returns its row count. The rows die with each call of row.
func (p *pipeline) run(ctx context.Context, q query, row func(change.Row) error) (count int64, err error) {
	err = p.queueQuery(ctx, q, result{row: row, done: func(n int64, err error) error {
		count = n
		return err
	}})
	if err == nil {
		err = p.flush(ctx)
	}
	return count, err
}

// direct returns the connection, with nothing queued and the planner left to itself.
func (p *pipeline) direct(ctx context.Context) (*pgx.Conn, error) {
	if err := p.forceIndexes(ctx, false); err != nil {
		return nil, err
	}
	return p.conn, p.flush(ctx)
}

// flush sends what is queued, and returns the first failure.
func (p *pipeline) flush(ctx context.Context) error {
	if p.batch == nil {
		return nil
	}
	reader, results := p.conn.PgConn().ExecBatch(ctx, p.batch), p.results
	p.batch, p.results = nil, nil
	for _, r := range results {
		var err error
		if reader.NextResult() {
			err = p.read(reader.ResultReader(), r)
		} else if err = reader.Close(); err != nil {
			err = r.finish(0, err)
		} else {
			err = errors.New("PostgreSQL answered fewer statements than were sent")
		}
		if err != nil {
			_ = reader.Close() // later failures follow from the first
			return err
		}
	}
	return reader.Close()
}

func (p *pipeline) read(rows *pgconn.ResultReader, r result) error {
	var rowErr error
	for rows.NextRow() {
		if r.row != nil && rowErr == nil {
			p.space = decodeArray(rows.Values()[0], p.space)
			rowErr = r.row(p.space)
		}
	}
	tag, err := rows.Close()
	if rowErr != nil {
		return rowErr
	}
	return r.finish(tag.RowsAffected(), err)
}

func (r result) finish(count int64, err error) error {
	if r.done == nil {
		return err
	}
	return r.done(count, err)
}
