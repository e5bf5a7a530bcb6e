package capture

import (
	"math"
	"sync"

	"satchel/internal/platform/wake"
)

// PostgreSQL takes any replication connection for a synchronous standby if its name fits
// synchronous_standby_names, and every name fits "*". Confirming a position would then
// release the commits that wait for a standby up to there. So the node confirms a position
// only once no commit up to it can still be waiting.

// probe is what one heartbeat learns of the server.
type probe struct {
	// durable is the queue's position from before the heartbeat's transaction began.
	durable uint64
	// xid is that transaction's ID, which is above that of any commit up to durable.
	xid int64
	// oldestRunning is the lowest ID of a transaction that has not ended.
	oldestRunning int64
	// hasStandbys is set unless synchronous_standby_names is empty.
	hasStandbys bool
	// hasPhysical is set if the server has a physical standby, or a slot for one.
	hasPhysical bool
	// idleSlots lists those in synchronized_standby_slots that no standby is using.
	idleSlots string
}

const probeSQL = `pg_current_xact_id()::text::bigint, pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
	current_setting('synchronous_standby_names') <> '',
	EXISTS (SELECT FROM pg_get_replication_slots() s FULL JOIN pg_stat_get_wal_senders() w ON w.pid = s.active_pid
	        WHERE coalesce(s.slot_type = 'physical', w.state IN ('catchup', 'streaming'))),
	array_to_string(ARRAY(
		SELECT name FROM regexp_split_to_table(lower(current_setting('synchronized_standby_slots', true)), '[\s,"]+') AS name
		WHERE name <> '' AND NOT EXISTS (SELECT FROM pg_get_replication_slots() WHERE slot_name = name AND active)), ', ')`

// slotLag is how many heartbeats the slot stays behind the queue on a server with standbys. After a failover, the
// slot's copy is all that the new primary's node has for the replicas that were a little behind.
const slotLag = 10

// confirmLimit is how far the slot may be confirmed.
type confirmLimit struct {
	mu  sync.Mutex
	lsn uint64
	// waiting is the oldest probe that has not yet raised the limit, because transactions from before it are
	// still running. It is zero if there is none.
	waiting probe
	// lagging has the queue's position at each of the last heartbeats, oldest first.
	lagging []uint64
	// isSeekingHead is set until the queue's head has been found in the log. A slot that has passed the head would not
	// send it again, so a run that ended early could tell neither a restore nor the lack of one.
	isSeekingHead bool
	// shuttingDown is set once the server refuses connections.
	shuttingDown bool
	raised       wake.Signal
}

// note raises the limit as far as a probe allows. A commit counts as running until its
// standbys have answered. Waiting for it keeps little more WAL, as a slot keeps the WAL
// of running transactions anyway.
func (l *confirmLimit) note(p probe) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isSeekingHead {
		return
	}
	if p.hasPhysical {
		l.lagging = append(l.lagging, p.durable)
		if len(l.lagging) <= slotLag {
			return
		}
		p.durable = l.lagging[0]
		l.lagging = l.lagging[1:]
	}
	if l.waiting.xid <= p.oldestRunning {
		l.raise(l.waiting.durable)
		l.waiting = p
	}
	if !p.hasStandbys || p.xid <= p.oldestRunning {
		l.raise(p.durable)
	}
}

// noteHead takes note that the log has the queue's head.
func (l *confirmLimit) noteHead() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isSeekingHead = false
}

// noteShutdown takes note that the server has begun to stop. Its sessions may go on for long, in a smart shutdown.
func (l *confirmLimit) noteShutdown() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shuttingDown = true
}

// noteStatusRequest takes note that the server wants a status. One that is stopping asks only after all
// its sessions have ended. No commit is waiting then, so the limit is removed.
func (l *confirmLimit) noteStatusRequest() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shuttingDown {
		l.raise(math.MaxUint64)
	}
}

func (l *confirmLimit) raise(lsn uint64) {
	if lsn > l.lsn {
		l.lsn = lsn
		l.raised.Fire()
	}
}

// get returns the limit, and a channel that is closed when it rises.
func (l *confirmLimit) get() (uint64, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lsn, l.raised.Next()
}
