package lock

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

const queryTimeout = 10 * time.Second

// database is one local database, with its transactions that may have claims.
type database struct {
	name     string
	pool     *pgxpool.Pool
	started  time.Time
	prepared chan struct{}
	// wakeWatcher wakes the watcher: to plan its next look, or to look at once if urgent.
	wakeWatcher chan struct{}

	mu     sync.Mutex
	txns   map[ledger.Txn]*transaction
	byXID  map[uint32]*transaction
	urgent bool
	// lastActivity is when a transaction last did something that its end may soon follow.
	lastActivity time.Time
	history      history
	// writable is set once the database is known to be this node's to write to.
	writable bool
}

// transaction is guarded by its database's mutex, apart from its channels.
type transaction struct {
	id ledger.Txn
	// callSlot admits one call at a time. A call that was sent again can overlap its first copy.
	callSlot chan struct{}
	// held has the token of each key that this run has answered.
	held map[string]int64
	// claimed is false while the ledger is known to have nothing of it.
	claimed bool
	// fromLedger marks one that only the leader told of.
	fromLedger bool
	// commit is set, and decoded closed, if the log showed its commit.
	commit  change.Position
	decoded chan struct{}
	ended   bool
	// failure is set before finished closes, if its keys could not be released.
	failure  error
	finished chan struct{}
}

func newDatabase(name, url string) (*database, error) {
	pool, err := pg.NewPool(url, "locks", 0, 2, pg.Settings{"plan_cache_mode": "force_generic_plan"})
	return &database{name: name, pool: pool, started: time.Now(), prepared: make(chan struct{}, 1), wakeWatcher: make(chan struct{}, 1),
		txns: map[ledger.Txn]*transaction{}, byXID: map[uint32]*transaction{}}, err
}

// track has a transaction watched from now until it has ended.
func (d *database) track(id ledger.Txn, adopted bool) *transaction {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.txns[id]
	if t == nil {
		t = &transaction{id: id, fromLedger: adopted, held: map[string]int64{},
			callSlot: make(chan struct{}, 1), decoded: make(chan struct{}), finished: make(chan struct{})}
		d.txns[id] = t
		if other := d.byXID[uint32(id.XID)]; !adopted || other == nil || other.fromLedger {
			d.byXID[uint32(id.XID)] = t
		}
		if len(d.txns) == 1 {
			wake.Nudge(d.wakeWatcher)
		}
	}
	t.claimed = t.claimed || adopted
	return t
}

// isXIDReused reports whether a transaction has called since that has t's ID, which a server
// hands out again after a crash or restore. Its process ID may well be the same too.
// It needs the mutex.
func (d *database) isXIDReused(t *transaction) bool {
	caller := d.byXID[uint32(t.id.XID)]
	return t.fromLedger && caller != nil && !caller.fromLedger && caller.id.XID == t.id.XID
}

func (d *database) untrack(t *transaction, failure error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.txns, t.id)
	if d.byXID[uint32(t.id.XID)] == t {
		delete(d.byXID, uint32(t.id.XID))
	}
	t.failure = failure
	close(t.finished)
}

func (d *database) committed(xid uint32, at change.Position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.byXID[xid]
	// A commit from before its start is another's, whose ID a restored server reused.
	if t == nil || !t.commit.IsZero() || at.IsZero() || at.Time != 0 && at.Time < t.id.Began {
		return
	}
	t.commit = at
	close(t.decoded)
	if !t.ended {
		d.urgent = true
		d.lastActivity = time.Now()
		wake.Nudge(d.wakeWatcher)
	}
}

// update runs f under the mutex, and has the watcher look more often for a while.
func (d *database) update(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	d.lastActivity = time.Now()
	wake.Nudge(d.wakeWatcher)
}

func (d *database) beginPoll() []*transaction {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.urgent = false
	var open []*transaction
	for _, t := range d.txns {
		if !t.ended {
			open = append(open, t)
		}
	}
	return open
}

// xactStatus is what pg_xact_status says, or "forgotten" if that is too long ago.
type xactStatus string

const (
	inProgress xactStatus = "in progress"
	aborted    xactStatus = "aborted"
)

// statusQuery also knows the two signs of a transaction that a crash erased: its ID
// has not been handed out yet (age counts from the next one, in 32 bits), or
// another backend has it. The second costs more, and only a thorough look checks it.
const (
	statusQuery = `
		SELECT CASE
			WHEN t.id >= now.xmax AND (t.id > now.xmax + 1e9 OR age(xid(t.id::text::xid8)) <= 0) OR %s THEN 'aborted'
			ELSE coalesce(pg_xact_status(t.id::text::xid8), 'forgotten') END
		FROM unnest($1::bigint[], $2::integer[]) WITH ORDINALITY AS t (id, pid, n),
			CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) AS now (xmax)
		ORDER BY t.n`
	reusedID = `EXISTS (SELECT FROM pg_stat_get_activity(NULL) a WHERE a.backend_xid = xid(t.id::text::xid8) AND a.pid <> t.pid AND a.leader_pid IS NULL)`
)

var quickStatusQuery, thoroughStatusQuery = fmt.Sprintf(statusQuery, "false"), fmt.Sprintf(statusQuery, reusedID)

func (d *database) xactStatuses(ctx context.Context, txns []*transaction, thorough bool) ([]xactStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	xids := make([]int64, len(txns))
	pids := make([]int32, len(txns))
	for i, t := range txns {
		xids[i] = int64(t.id.XID)
		pids[i] = t.id.PID
	}
	query := quickStatusQuery
	if thorough {
		query = thoroughStatusQuery
	}
	rows, _ := d.pool.Query(ctx, query, xids, pids) // the rows carry the error
	return pgx.CollectRows(rows, pgx.RowTo[xactStatus])
}
