package lock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/lock/home"
	"satchel/lock/ledger"
	"satchel/lock/release"
)

const queryTimeout = 10 * time.Second

// database is one local database, with its transactions that may have claims.
type database struct {
	name   string
	target *pg.Target
	pool   *pgxpool.Pool
	keeper *home.Keeper
	// started is when this run of the node began.
	started time.Time
	// historyTried is closed after the first attempt to read the history.
	historyTried chan struct{}
	// prepared is signalled whenever the node has installed the schema.
	prepared chan struct{}
	// wakeWatcher is signalled when the schedule of polls has changed.
	wakeWatcher chan struct{}

	mu   sync.Mutex
	txns map[ledger.Txn]*transaction
	// byXID is by the 32 bits of the ID that the WAL has. Where two share an ID, it prefers
	// the one that has called to one from the ledger.
	byXID map[uint32]*transaction
	// endExpected and lastActivity are described in release.Schedule.
	endExpected  bool
	lastActivity time.Time
	history      history
	// confirmations counts the times that the node has begun to tell the voters who holds keys here.
	confirmations int
	// writable is set once the database is known to be this node's to write to.
	writable bool
}

// transaction is one that the node watches. Its database's mutex guards phase, held, ledgers, waiting, abandoned, opened and commit.
type transaction struct {
	id ledger.Txn
	// fromLedger is set if the node learnt of it from the ledger, and not from a call.
	fromLedger bool
	phase      release.Phase
	// held has the token of each key that this run of the node has given it.
	held map[string]int64
	// ledgers names the homes where it may have claims, and perhaps the voters.
	ledgers map[string]bool
	waiting waiting
	// abandoned has the keys of its calls that failed. Other waiters may still take it for their holder.
	abandoned map[string]bool
	// opened is its database's number in the voters' ledger at its last grant there; see ledger.OpenedPrefix.
	opened uint64
	// callSlot admits one call at a time. A call that was sent again can overlap its first copy.
	callSlot chan struct{}
	// commit is set, and then decoded closed, if capture announces its commit.
	commit  change.LockedCommit
	decoded chan struct{}
	// finished closes when its release is over. By then failure is set, if the release failed.
	failure  error
	finished chan struct{}
}

// awaitCommit returns the commit, or zero if it is not decoded in time.
func (t *transaction) awaitCommit(limit time.Duration) change.LockedCommit {
	select {
	case <-t.decoded:
	case <-time.After(limit):
	}
	select {
	case <-t.decoded:
		return t.commit
	default:
		return change.LockedCommit{}
	}
}

func newDatabase(name string, target *pg.Target) (*database, error) {
	pool, err := target.NewPool("locks", 0, 2, pg.Settings{"plan_cache_mode": "force_generic_plan"})
	if err != nil {
		return nil, err
	}
	return &database{
		name:         name,
		target:       target,
		pool:         pool,
		started:      time.Now(),
		historyTried: make(chan struct{}),
		prepared:     make(chan struct{}, 1),
		wakeWatcher:  make(chan struct{}, 1),
		txns:         map[ledger.Txn]*transaction{},
		byXID:        map[uint32]*transaction{},
	}, nil
}

// isServed is false while the database's server is a standby or fenced.
func (d *database) isServed() bool { return d.target.Refusal() == nil }

// track has a transaction watched from now until it has ended.
func (d *database) track(id ledger.Txn, fromLedger bool) *transaction {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.txns[id]
	if t == nil {
		t = &transaction{
			id:         id,
			fromLedger: fromLedger,
			held:       map[string]int64{},
			ledgers:    map[string]bool{},
			abandoned:  map[string]bool{},
			callSlot:   make(chan struct{}, 1),
			decoded:    make(chan struct{}),
			finished:   make(chan struct{}),
		}
		d.txns[id] = t
		if other := d.byXID[uint32(id.XID)]; !fromLedger || other == nil || other.fromLedger {
			d.byXID[uint32(id.XID)] = t
		}
		if len(d.txns) == 1 {
			wake.Nudge(d.wakeWatcher)
		}
	}
	if fromLedger {
		t.phase = t.phase.AfterClaim()
	}
	return t
}

// trackClaims is track for a transaction that a ledger has claims of.
func (d *database) trackClaims(id ledger.Txn, home string) *transaction {
	t := d.track(id, true)
	d.mu.Lock()
	defer d.mu.Unlock()
	t.ledgers[home] = true
	return t
}

// isXIDReused reports whether t is from the ledger, and another transaction has called with
// its ID. A server hands an ID out again after a crash or restore, and the process ID may
// well be the same too. The caller must hold the mutex.
func (d *database) isXIDReused(t *transaction) bool {
	other := d.byXID[uint32(t.id.XID)]
	return t.fromLedger && other != nil && !other.fromLedger && other.id.XID == t.id.XID
}

// endedHolder returns a transaction that has a key and has probably ended, as its commit is in
// the log or its session has begun the next one. The caller must hold the mutex.
func (d *database) endedHolder(key string, next *transaction) *transaction {
	var latest *transaction
	for _, t := range d.txns {
		if t.held[key] != 0 && (latest == nil || t.held[key] > latest.held[key]) {
			latest = t
		}
	}
	if latest == nil || (latest.id.PID != next.id.PID && latest.commit.At.IsZero()) {
		return nil
	}
	return latest
}

// untrack stops watching a transaction whose release is over, or has failed.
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

// abandon stops watching transactions whose keys are for the primary's node to release.
func (d *database) abandon(txns []*transaction) {
	for _, t := range txns {
		var before release.Phase
		d.update(func() {
			before = t.phase
			t.phase = release.Ended
		})
		if before != release.Ended {
			d.untrack(t, errors.New("its server is no longer the primary"))
		}
	}
}

// committed records a commit that capture has decoded, and has the watcher poll at once.
func (d *database) committed(commit change.LockedCommit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.byXID[commit.XID]
	if t == nil || !t.commit.At.IsZero() || !release.IsOwnCommit(t.id.Began, commit.At) {
		return
	}
	t.commit = commit
	close(t.decoded)
	if t.phase != release.Ended {
		d.endExpected = true
		d.lastActivity = time.Now()
		wake.Nudge(d.wakeWatcher)
	}
}

// update runs f under the mutex, and has the watcher poll more often for a while.
func (d *database) update(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	d.lastActivity = time.Now()
	wake.Nudge(d.wakeWatcher)
}

func (d *database) schedule(lastPoll time.Time) release.Schedule {
	d.mu.Lock()
	defer d.mu.Unlock()
	return release.Schedule{
		Watched:      len(d.txns),
		EndExpected:  d.endExpected,
		LastActivity: d.lastActivity,
		LastPoll:     lastPoll,
	}
}

func (d *database) hasEnded(t *transaction) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return t.phase == release.Ended
}

// beginPoll returns the transactions that are not known to have ended.
func (d *database) beginPoll() []*transaction {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endExpected = false
	var open []*transaction
	for _, t := range d.txns {
		if t.phase != release.Ended {
			open = append(open, t)
		}
	}
	return open
}

// statusQuery gives each transaction's release.Status. It also knows the two signs of one that
// a crash erased: its ID has not been handed out yet (age counts from the next one, in 32 bits),
// or another backend has it. The second costs more, so only a thorough poll checks it.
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

var (
	quickStatusQuery    = fmt.Sprintf(statusQuery, "false")
	thoroughStatusQuery = fmt.Sprintf(statusQuery, reusedID)
)

func (d *database) xactStatuses(ctx context.Context, txns []*transaction, thorough bool) ([]release.Status, error) {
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
	return pgx.CollectRows(rows, pgx.RowTo[release.Status])
}
