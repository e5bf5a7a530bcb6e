package applier

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// From this many rows on, COPY is worth a round trip of its own.
const copyFromRows = 200

// transaction is one transaction in the replica database. It applies whole
// transactions of one stream, or of several that need each other.
type transaction struct {
	pipeline
	db      *Database
	release func()
	begun   bool

	// unlocked has the tables whose cached shapes are yet to be confirmed, under a lock.
	unlocked []string
	expected int64
	duties   []*duty
	// exclusions has the deferrable unique and exclusion constraints that are to be checked.
	exclusions []*exclusionCheck
	runners    map[runnerKey]string
	scratch    []*keySet
	// patient is set if a declared action that fails may be put off, until later changes make way for it.
	patient bool
	putOff  []*dueAction
	// triggered is set once a table with triggers or rules has been written from the stream,
	// and actionsTrusted once satchel_private.require_trusted_actions has been queued.
	triggered, actionsTrusted bool
	// tainted is set by a schema change or a copy, in which any table's code may have run.
	tainted bool
}

// begin takes a connection. A long transaction gets one of its own, so that the
// database's other streams keep the shared ones.
func (db *Database) begin(ctx context.Context, long bool) (*transaction, error) {
	t := &transaction{db: db, runners: map[runnerKey]string{}}
	if !long {
		conn, err := db.pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		t.conn, t.release = conn.Conn(), conn.Release
		return t, nil
	}
	if err := db.LongJobs.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	conn, err := pg.Connect(ctx, db.URL, "apply", applySettings)
	if err != nil {
		db.LongJobs.Release(1)
		return nil, err
	}
	t.conn, t.release = conn, func() {
		pg.Close(conn)
		db.LongJobs.Release(1)
	}
	return t, nil
}

// start queues BEGIN. Until then the connection commits each statement by itself.
func (t *transaction) start() {
	if !t.begun {
		t.begun = true
		t.queue("BEGIN")
	}
}

// end rolls back what has not been committed, and gives the connection up.
func (t *transaction) end() {
	for _, keys := range t.scratch {
		keys.close()
	}
	if t.conn.PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		// Code that failed was not cleaned up after, and prepared statements outlive a rollback.
		if err := t.rollBack(ctx); err != nil || t.tainted || t.ranCode {
			pg.Close(t.conn)
		}
	}
	t.release()
}

// errStale says that the cached shapes must be inspected again.
var errStale = errors.New("the replica's schema has changed")

// confirmShapes locks the tables, which keeps their code and constraints from
// changing, and then checks that they have not changed already.
func (t *transaction) confirmShapes(ctx context.Context) error {
	if len(t.unlocked) == 0 {
		return nil
	}
	stale := result{done: func(_ int64, err error) error {
		if code := pg.Code(err); code == pgerrcode.SerializationFailure || code == pgerrcode.UndefinedTable || code == pgerrcode.InvalidSchemaName {
			return errStale
		}
		return err
	}}
	t.open().ExecParams("LOCK TABLE ONLY "+strings.Join(t.unlocked, ", ONLY ")+" IN ROW EXCLUSIVE MODE", nil, nil, nil, nil)
	t.results, t.unlocked = append(t.results, stale), nil
	return t.queuePrepared(ctx, `SELECT satchel_private.expect_schema($1)`, [][]byte{strconv.AppendInt(nil, t.expected, 10)}, nil, stale)
}

// write queues one write. txn is named in errors, and precise says that w is one change.
func (t *transaction) write(ctx context.Context, w write, origin string, txn change.Transaction, precise bool) error {
	s := w.shape
	t.expectTriggers(s)
	done := func(count int64, err error) error {
		if want := w.count(); err == nil && want >= 0 && count != want {
			err = errNoRow
		}
		return blameTriggers(w.fault(err, origin, txn))
	}
	if w.kind == change.Insert && len(w.new) >= copyFromRows && s.takesCopy() {
		if err := t.flush(ctx); err != nil {
			return err
		}
		return done(t.copyRows(ctx, w))
	}
	hasAlways := slices.ContainsFunc(s.columns, func(c column) bool { return c.always })
	r := result{done: done}
	var o *observer
	if n := len(s.watched); n > 0 {
		o = t.observeWrite(w)
		r.row = func(values change.Row) error {
			switch w.kind {
			case change.Insert:
				return o.row(nil, values)
			case change.Update:
				return o.row(values[:n], values[n:])
			default:
				return o.row(values, nil)
			}
		}
	}
	if err := t.queueQuery(ctx, w.statement(hasAlways && (w.rekeys || precise)), r); err != nil || o == nil || !o.mustAct() {
		return err
	} else if err := t.flush(ctx); err != nil {
		return err
	}
	return t.act(ctx, o, w.kind)
}

func (t *transaction) copyRows(ctx context.Context, w write) (int64, error) {
	tag, err := t.conn.PgConn().CopyFrom(ctx, &copyReader{columns: w.shape.columns, rows: w.new}, w.shape.copyIn())
	return tag.RowsAffected(), err
}

// takesCopy reports whether COPY, which runs as the node and returns no rows, may insert into the table.
func (s *shape) takesCopy() bool { return s.Runner == "" && len(s.watched) == 0 && len(s.columns) > 0 }

func (s *shape) copyIn() string {
	names := make([]string, len(s.columns))
	for i, c := range s.columns {
		names[i] = c.name
	}
	return "COPY " + pg.Columns(s.sql, names) + " FROM STDIN"
}

// errMoved says that the stored position is not the one that this node last wrote.
var errMoved = errors.New("the replica database was restored, or another node applied to it")

// storePosition queues the write that makes delivery exactly-once. It fails while a restore is half done.
func (t *transaction) storePosition(ctx context.Context, origin string, batch int64, at change.Position) error {
	params := [][]byte{[]byte(origin)}
	for _, n := range []int64{batch, int64(at.Epoch), int64(at.LSN), at.Time} {
		params = append(params, strconv.AppendInt(nil, n, 10))
	}
	return t.queuePrepared(ctx, `
		UPDATE satchel_private.stream SET batch = batch + 1, epoch = $3, lsn = $4, commit_time = $5
		WHERE origin = $1 AND batch = $2 AND satchel_private.is_installed()`,
		params, nil, result{done: func(count int64, err error) error {
			if err == nil && count != 1 {
				return errMoved
			}
			return err
		}})
}

// commit follows a flush, as row counts are checked here and not by the server.
func (t *transaction) commit(ctx context.Context) error {
	if err := t.flush(ctx); err != nil {
		return err
	}
	tag, err := t.conn.Exec(ctx, "COMMIT")
	if err == nil && tag.String() != "COMMIT" {
		return pgx.ErrTxCommitRollback
	}
	return err
}
