// Package writer carries plans out in the replica database.
package writer

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"satchel/applier/dbconn"
	"satchel/applier/enforce"
	"satchel/applier/table"
	"satchel/internal/platform/pg"
)

// sharedConnections is how many short transactions one database runs at once.
const sharedConnections = 2

var settings = pg.Settings{
	"session_replication_role": "replica",
	// A lost commit is only sent again: the origin hears of it once a checkpoint has flushed it.
	"synchronous_commit": "off",
	// In a deadlock with the application, the stream must be the one to lose. PostgreSQL
	// looks for one after a second of waiting, and fails the session that looked. So a
	// stream that closes the circle looks at once, and one that waited first gives up sooner.
	"deadlock_timeout": "5ms",
	"lock_timeout":     "750ms",
	// The counts show which tables a replica trigger has written.
	"track_counts": "on",
	// Remedies are read out of some messages.
	"lc_messages": "C",
}

// Options are what a Pool needs.
type Options struct {
	URL string
	// DB is for short statements outside the transactions.
	DB pg.Querier
	// LongJobs bounds the node's connections for copies and large transactions.
	LongJobs *semaphore.Weighted
	// Scratch is the folder for files without a name.
	Scratch string
}

// Pool has the connections that all streams into one database write through.
type Pool struct {
	options Options
	shared  *pgxpool.Pool
}

// NewPool does not connect yet.
func NewPool(o Options) (*Pool, error) {
	shared, err := pg.NewPool(o.URL, "apply", 1, sharedConnections, settings)
	return &Pool{options: o, shared: shared}, err
}

// Close ends the connections.
func (p *Pool) Close() { p.shared.Close() }

// Warm inspects some table. A session's first look at one takes four times as long as later ones, and no commit should pay for that.
func (p *Pool) Warm(ctx context.Context) {
	_, _ = p.shared.Exec(ctx, `SELECT satchel_private.inspect('satchel_private.stream'::regclass, '')`) // the streams report a failure
}

// Tx is one transaction in the replica database. It applies whole transactions
// of one stream, or of several streams that need each other.
type Tx struct {
	Conn    *dbconn.Conn
	Checker *enforce.Checker
	release func()
	begun   bool
	// bulk is the COPY that has the connection, if one is open.
	bulk *bulkCopy
	// unconfirmed has the tables that were taken from a cache, and are yet to be locked.
	// They are right if the count of schema changes is still schemaChanges then.
	unconfirmed   []string
	schemaChanges int64
}

// Acquire takes a connection for a transaction. A long one gets a connection of its own,
// so that the database's other streams keep the shared ones.
func (p *Pool) Acquire(ctx context.Context, long bool) (*Tx, error) {
	connect := p.acquireShared
	if long {
		connect = p.connectAlone
	}
	raw, release, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := dbconn.New(raw)
	return &Tx{Conn: conn, Checker: enforce.NewChecker(conn, p.options.DB, p.options.Scratch), release: release}, nil
}

func (p *Pool) acquireShared(ctx context.Context) (_ *pgx.Conn, release func(), _ error) {
	conn, err := p.shared.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	return conn.Conn(), conn.Release, nil
}

func (p *Pool) connectAlone(ctx context.Context) (_ *pgx.Conn, release func(), _ error) {
	if err := p.options.LongJobs.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	conn, err := pg.Connect(ctx, p.options.URL, "apply", settings)
	if err != nil {
		p.options.LongJobs.Release(1)
		return nil, nil, err
	}
	release = func() {
		pg.Close(conn)
		p.options.LongJobs.Release(1)
	}
	return conn, release, nil
}

// Begin queues BEGIN, unless that has been done. Until then the connection commits each statement by itself.
func (tx *Tx) Begin() {
	if !tx.begun {
		tx.begun = true
		tx.Conn.Queue("BEGIN")
	}
}

// Commit must follow a flush, as row counts are checked by the node and not by the server.
func (tx *Tx) Commit(ctx context.Context) error {
	if err := tx.Conn.Flush(ctx); err != nil {
		return err
	}
	tag, err := tx.Conn.Raw().Exec(ctx, "COMMIT")
	if err == nil && tag.String() != "COMMIT" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

// IsLost reports whether the connection has broken. It is for a transaction that has failed.
func (tx *Tx) IsLost() bool {
	tx.abandonBulk()
	return tx.Conn.Raw().IsClosed()
}

// abandonBulk takes the connection back from a COPY that a failure has left open.
func (tx *Tx) abandonBulk() {
	if tx.bulk != nil {
		_ = tx.bulk.end() // its rows are rolled back in any case
		tx.bulk = nil
	}
}

// End rolls back what has not been committed, and gives the connection up.
func (tx *Tx) End() {
	defer tx.release()
	tx.Checker.Close()
	tx.abandonBulk()
	const idle = 'I'
	if tx.Conn.Raw().PgConn().TxStatus() == idle {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// Code that failed was not cleaned up after, and prepared statements outlive a rollback.
	if tx.Checker.Rollback(ctx) != nil || tx.Checker.MayHaveRunCode() {
		pg.Close(tx.Conn.Raw())
	}
}

// useCached has a table from a cache confirmed before the next write. It reports
// false if the transaction is about to confirm tables of another count of schema changes.
func (tx *Tx) useCached(t *table.Target, schemaChanges int64) bool {
	if len(tx.unconfirmed) > 0 && tx.schemaChanges != schemaChanges {
		return false
	}
	tx.unconfirmed = append(tx.unconfirmed, t.SQL)
	tx.schemaChanges = schemaChanges
	return true
}

// confirmCached locks the tables that came from a cache, which keeps their code and
// constraints from changing, and then checks that they have not changed already.
func (tx *Tx) confirmCached(ctx context.Context) error {
	if len(tx.unconfirmed) == 0 {
		return nil
	}
	changed := dbconn.Handler{Done: func(_ int64, err error) error {
		switch pg.Code(err) {
		case pgerrcode.SerializationFailure, pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName:
			return table.ErrSchemaChanged
		default:
			return err
		}
	}}
	tx.Conn.QueueWith(changed, "LOCK TABLE ONLY "+strings.Join(tx.unconfirmed, ", ONLY ")+" IN ROW EXCLUSIVE MODE")
	tx.unconfirmed = nil
	return tx.Conn.QueuePrepared(ctx, changed, `SELECT satchel_private.expect_schema($1)`, strconv.FormatInt(tx.schemaChanges, 10))
}
