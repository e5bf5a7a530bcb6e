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

// writeLockWait is the least that a write waits for a lock.
const writeLockWait = 750 * time.Millisecond

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

var settings = pg.Settings{
	"session_replication_role": "replica",
	// A lost commit is only sent again: the origin hears of it once a checkpoint has flushed it.
	"synchronous_commit": "off",
	// In a deadlock with the application, the stream must be the one to lose. PostgreSQL
	// looks for one after a second of waiting, and fails the session that looked. So a
	// stream that closes the circle looks at once, and one that waited first gives up sooner.
	"deadlock_timeout": "5ms",
	"lock_timeout":     milliseconds(writeLockWait),
	// The counts show which tables a replica trigger has written.
	"track_counts": "on",
	// Remedies are read out of some messages.
	"lc_messages": "C",
}

// Options are what a Pool needs.
type Options struct {
	Target *pg.Target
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
	shared, err := o.Target.NewPool("apply", 1, sharedConnections, settings)
	return &Pool{options: o, shared: shared}, err
}

// Close ends the connections.
func (p *Pool) Close() { p.shared.Close() }

// Warm inspects some table. A session's first look at one takes four times as long as later ones, and no commit should pay for that.
func (p *Pool) Warm(ctx context.Context) {
	_, _ = p.shared.Exec(ctx, `SELECT satchel_private.inspect('satchel_private.stream'::regclass, '')`) // the streams report a failure
}

// Locking says how a transaction takes locks.
type Locking struct {
	// Timeout bounds the wait for a lock that a schema change needs. Above writeLockWait, the transaction must be watched; see LockWatch.
	Timeout time.Duration
	// First has the OIDs of tables that a schema change locks before all others.
	First []uint32
}

func (l Locking) isPatient() bool { return l.Timeout > writeLockWait }

// Tx is one transaction in the replica database. It applies whole transactions
// of one stream, or of several streams that need each other.
type Tx struct {
	Conn    *dbconn.Conn
	Checker *enforce.Checker
	options Options
	locking Locking
	watch   *LockWatch
	release func()
	begun   bool
	// bulk is the COPY that has the connection, if one is open.
	bulk *bulkCopy
	// unconfirmed has the tables that were taken from a cache, and are yet to be locked.
	// They are right if the count of schema changes is still schemaChanges then.
	unconfirmed   []string
	schemaChanges int64
}

// Acquire takes a connection for a transaction. One that may take long gets a connection of its own,
// so that the database's other streams keep the shared ones.
func (p *Pool) Acquire(ctx context.Context, long bool, locking Locking) (*Tx, error) {
	connect := p.acquireShared
	if long {
		connect = p.connectForLongJob
	} else if locking.isPatient() {
		connect = p.connectAlone
	}
	raw, release, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := dbconn.New(raw)
	checker := enforce.NewChecker(conn, p.options.DB, p.options.Scratch)
	checker.LockTimeout = locking.Timeout
	return &Tx{Conn: conn, Checker: checker, options: p.options, locking: locking, release: release}, nil
}

// WatchLocks starts a watch, which lasts until End. Where the application depends on it, it has a connection of its own.
func (tx *Tx) WatchLocks(ctx context.Context) (*LockWatch, error) {
	pid := tx.Conn.Raw().PgConn().PID()
	if !tx.locking.isPatient() {
		tx.watch = startLockWatch(ctx, tx.options.DB, pid, func() {})
		return tx.watch, nil
	}
	conn, err := tx.options.Target.Connect(ctx, "lock watch", nil)
	if err != nil {
		return nil, err
	}
	tx.watch = startLockWatch(ctx, conn, pid, func() { pg.Close(conn) })
	return tx.watch, nil
}

func (p *Pool) acquireShared(ctx context.Context) (_ *pgx.Conn, release func(), _ error) {
	conn, err := p.shared.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	return conn.Conn(), conn.Release, nil
}

func (p *Pool) connectAlone(ctx context.Context) (_ *pgx.Conn, release func(), _ error) {
	conn, err := p.options.Target.Connect(ctx, "apply", settings)
	return conn, func() { pg.Close(conn) }, err
}

func (p *Pool) connectForLongJob(ctx context.Context) (_ *pgx.Conn, release func(), _ error) {
	if err := p.options.LongJobs.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	conn, disconnect, err := p.connectAlone(ctx)
	if err != nil {
		p.options.LongJobs.Release(1)
		return nil, nil, err
	}
	release = func() {
		disconnect()
		p.options.LongJobs.Release(1)
	}
	return conn, release, nil
}

// Begin queues BEGIN, unless that has been done. Until then the connection commits each statement by itself.
func (tx *Tx) Begin() {
	if tx.begun {
		return
	}
	tx.begun = true
	tx.Conn.Queue("BEGIN")
	if tx.locking.isPatient() {
		tx.Conn.Queue("SET LOCAL lock_timeout = " + milliseconds(tx.locking.Timeout))
	}
}

// beginSchemaChange queues what comes before exclusive locks.
func (tx *Tx) beginSchemaChange() {
	tx.Conn.Queue("SET LOCAL lock_timeout = " + milliseconds(tx.locking.Timeout))
	for _, oid := range tx.locking.First {
		tx.Conn.Queue(`SELECT satchel_private.lock_exclusively($1)`, strconv.FormatUint(uint64(oid), 10))
	}
	tx.locking.First = nil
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
	if tx.watch != nil {
		tx.watch.stop()
	}
	// A request to cancel that came late would hit the connection's next user.
	if tx.watch != nil && tx.watch.Cancelled {
		pg.Close(tx.Conn.Raw())
		return
	}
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
