package capture

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// PostgreSQL decodes a commit while that still waits for its synchronous standbys. Were it queued then, a
// failover could lose what a replica has. So a chunk enters the queue only once those standbys have it.

// standbyState is what a server says of its synchronous standbys.
type standbyState struct {
	// names is synchronous_standby_names, and flushed how far each connected one that counts has come.
	names   string
	flushed []uint64
	// written is how far the server itself has flushed its log.
	written uint64
	// hasWaiter is set if a commit in this database waits for them.
	hasWaiter bool
}

var standbyCount = regexp.MustCompile(`(?i)^\s*(?:any|first)?\s*(\d+)\s*\(`)

// safeLSN returns how far a commit would not have to wait. It reports false if too few standbys are connected.
func (s standbyState) safeLSN() (uint64, bool) {
	if s.names == "" {
		return s.written, true
	}
	needed := 1
	if match := standbyCount.FindStringSubmatch(s.names); match != nil {
		needed, _ = strconv.Atoi(match[1]) // the server has accepted the number
	}
	if needed < 1 || len(s.flushed) < needed {
		return 0, false
	}
	return slices.Sorted(slices.Values(s.flushed))[len(s.flushed)-needed], true
}

// standbyGate holds chunks back. Only the decoder uses it, apart from the atomic fields.
type standbyGate struct {
	// isNeeded is clear while the server has had no part in physical replication, and has no synchronous_standby_names, which spares each commit a query.
	isNeeded atomic.Bool
	// hadStandby is set once the server has been seen with a physical standby, or a slot for one.
	hadStandby atomic.Bool
	isHolding  atomic.Bool

	conn *pgx.Conn
	last standbyState
	// safeLSN is how far chunks may pass without a further look.
	safeLSN uint64
	// wasAwaited is set once a commit has waited for a standby that has left, until that is back.
	wasAwaited bool
}

// admits decides on the commits up to an LSN. If the standbys are away, those pass that did not wait for them,
// as with synchronous_commit = local. One whose wait was cancelled looks the same, so none passes after a wait.
func (g *standbyGate) admits(lsn uint64, now standbyState, areVisible bool) bool {
	g.last = now
	if safe, isConnected := now.safeLSN(); isConnected {
		g.safeLSN = safe
		g.wasAwaited = false
		return lsn <= safe || now.names == ""
	}
	g.wasAwaited = g.wasAwaited || now.hasWaiter && g.hadStandby.Load()
	return areVisible && !g.wasAwaited
}

// reset ends a run. The next may be on another server.
func (g *standbyGate) reset() {
	g.disconnect()
	g.isNeeded.Store(true)
	g.safeLSN = 0
}

func (g *standbyGate) disconnect() {
	if g.conn != nil {
		pg.Close(g.conn)
		g.conn = nil
	}
}

// awaitStandbys returns once the commits up to a position may be queued.
func (c *Capture) awaitStandbys(ctx context.Context, at change.Position) error {
	g := &c.standbys
	if !g.isNeeded.Load() {
		g.disconnect()
		return nil
	}
	if at.LSN <= g.safeLSN {
		return nil
	}
	defer g.isHolding.Store(false)
	for began := time.Now(); ; {
		now, seen, err := c.readStandbys(ctx)
		if err != nil {
			g.disconnect()
			// A server that is stopping has ended its sessions, and still sends the rest of its log.
			if g.last.names == "" && g.last.written != 0 {
				return nil
			}
			return fmt.Errorf("asking how far the synchronous standbys are: %w", err)
		}
		if g.admits(at.LSN, now, c.recent.areSeen(seen, at)) {
			return nil
		}
		g.isHolding.Store(true)
		if !wake.After(ctx, min(time.Since(began)/2, 100*time.Millisecond)) {
			return ctx.Err()
		}
	}
}

func (c *Capture) readStandbys(ctx context.Context) (s standbyState, seen visibility, err error) {
	g := &c.standbys
	if g.conn == nil {
		if g.conn, err = c.Target.Connect(ctx, "standby watch", nil); err != nil {
			return s, seen, err
		}
	}
	err = g.conn.QueryRow(ctx, `
		SELECT names, (pg_current_wal_flush_lsn() - '0/0')::bigint,
		       CASE WHEN names <> '' THEN ARRAY(
		           SELECT (flush_lsn - '0/0')::bigint FROM pg_stat_replication
		           WHERE sync_state IN ('sync', 'quorum') AND flush_lsn IS NOT NULL AND application_name NOT LIKE 'satchel %') END,
		       names <> '' AND EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'SyncRep'),
		       `+visibilitySQL+`
		FROM current_setting('synchronous_standby_names') AS names`).Scan(&s.names, &s.written, &s.flushed, &s.hasWaiter, &seen.next, &seen.running)
	return s, seen, err
}

// heldUpAfter is how long a heartbeat may wait for standbys before that counts as a fault.
const heldUpAfter = 5 * time.Second

// noteStandbys takes what a heartbeat has learnt, and reports if standbys hold the heartbeats up.
func (c *Capture) noteStandbys(p probe) {
	if p.hasPhysical {
		c.standbys.hadStandby.Store(true)
	}
	// A standby that returns can be synchronous before the next heartbeat, and a promoted server is about to get one.
	c.standbys.isNeeded.Store(p.hasStandbys || c.standbys.hadStandby.Load() || c.Server().WasStandby)
	isOverdue := c.markers.oldestWait() > heldUpAfter
	if fault := c.standbyFault(p); fault != nil && isOverdue {
		c.isHeldUp = true
		c.Waiting(fault)
	} else if c.isHeldUp && !isOverdue {
		c.isHeldUp = false
		c.Waiting(nil)
	}
}

// standbyFault says how standbys hold up the decoding, or is nil if they do not.
func (c *Capture) standbyFault(p probe) *status.Fault {
	switch {
	case p.idleSlots != "":
		return &status.Fault{
			Cause:  fmt.Sprintf("PostgreSQL holds changes back, as synchronized_standby_slots names a slot that no standby is using (%s)", p.idleSlots),
			Remedy: "start that standby, or take its slot out of the setting and reload PostgreSQL",
		}
	case c.standbys.isHolding.Load():
		return &status.Fault{
			Cause:  "changes are held back until the synchronous standbys have them",
			Remedy: "start those standbys, or take them out of synchronous_standby_names and reload PostgreSQL",
		}
	}
	return nil
}
