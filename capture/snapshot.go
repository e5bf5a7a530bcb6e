package capture

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// Snapshot opens a read-only transaction that sees exactly the published commits up
// to the returned position, which is at or after every commit before the call. The
// caller closes the connection.
//
// Commits become visible in nearly the order of the log, but not quite. So it takes
// snapshots until one sees a clean prefix of the log. A new slot's snapshot would be
// exact at once, but waits for every open transaction, and one of those may be
// waiting, under a lock, for this very copy.
func (c *Capture) Snapshot(ctx context.Context) (*pgx.Conn, change.Position, error) {
	// Let any backlog be decoded first. While pruning is suspended, each commit takes memory.
	if _, err := c.Mark(ctx); err != nil {
		return nil, change.Position{}, err
	}
	conn, err := c.Target.Connect(ctx, "copy", nil)
	if err != nil {
		return nil, change.Position{}, err
	}
	at, err := c.retrySnapshot(ctx, conn)
	if err != nil {
		pg.Close(conn)
		return nil, change.Position{}, err
	}
	return conn, at, nil
}

// retrySnapshot takes snapshots until one is usable, and leaves its transaction open.
func (c *Capture) retrySnapshot(ctx context.Context, conn *pgx.Conn) (change.Position, error) {
	for pause := time.Duration(0); ; pause += 50 * time.Microsecond {
		at, err := c.trySnapshot(ctx, conn)
		if err != nil || !at.IsZero() {
			return at, err
		}
		if _, err := conn.Exec(ctx, `ROLLBACK`); err != nil {
			return change.Position{}, err
		}
		wake.After(ctx, min(pause, 100*time.Millisecond))
	}
}

// trySnapshot returns the zero position if the snapshot that it took is of no use.
func (c *Capture) trySnapshot(ctx context.Context, conn *pgx.Conn) (at change.Position, _ error) {
	// Pruning stops first, so that every commit which was pruned lies before the marker.
	since, resumePruning := c.recent.suspendPruning()
	defer resumePruning()
	before, err := c.Mark(ctx)
	if err != nil {
		return at, err
	}
	// An earlier run may have decoded a commit that is still invisible, waiting for a standby.
	var hasOldWaiter bool
	err = conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'SyncRep'
		               AND clock_timestamp() - query_start > $1::interval - interval '1 s')`, time.Since(since)).Scan(&hasOldWaiter)
	if err != nil {
		return at, err
	}
	var seen visibility
	if _, err := conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`); err != nil {
		return at, err
	}
	if hasOldWaiter {
		return at, nil
	}
	if err := conn.QueryRow(ctx, `SELECT `+visibilitySQL).Scan(&seen.next, &seen.running); err != nil {
		return at, err
	}
	if _, err := c.Mark(ctx); err != nil {
		return at, err
	}
	return c.recent.snapshotPosition(seen, before, since), nil
}

// visibility is a snapshot: it sees the transactions before next that are not running.
type visibility struct {
	next    int64
	running []int64
}

const visibilitySQL = `pg_snapshot_xmax(pg_current_snapshot())::text::bigint, ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint)`

// sees compares as PostgreSQL does: the log has only the low half of an ID, which wraps.
func (v visibility) sees(xid uint32) bool {
	return int32(xid-uint32(v.next)) < 0 && !slices.ContainsFunc(v.running, func(id int64) bool { return uint32(id) == xid })
}

// recentCommits has the decoded commits with changes that some snapshot may not see.
type recentCommits struct {
	mu          sync.Mutex
	commits     []commit // in the order of the log
	since       time.Time
	suspensions int
}

type commit struct {
	xid uint32
	at  change.Position
}

// reset starts a run.
func (r *recentCommits) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commits = nil
	r.since = time.Now()
}

func (r *recentCommits) add(c commit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commits = append(r.commits, c)
}

// prune forgets the commits that a snapshot sees, as all later ones will too.
func (r *recentCommits) prune(seen visibility) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.suspensions == 0 {
		r.commits = slices.Clone(slices.DeleteFunc(r.commits, func(c commit) bool { return seen.sees(c.xid) }))
	}
}

// areSeen reports whether a snapshot sees every commit up to a position.
func (r *recentCommits) areSeen(seen visibility, through change.Position) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(r.commits, func(c commit) bool { return !through.Before(c.at) && !seen.sees(c.xid) })
}

// suspendPruning keeps every commit until resumePruning is called. It also returns when the run began.
func (r *recentCommits) suspendPruning() (since time.Time, resumePruning func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.suspensions++
	return r.since, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.suspensions--
	}
}

// snapshotPosition returns the position, at or after from, that divides the commits that a snapshot sees
// from those that it does not. It is zero if there is no such position, or if the run that began at since
// has ended.
func (r *recentCommits) snapshotPosition(seen visibility, from change.Position, since time.Time) change.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := from
	unseen := false
	for _, c := range r.commits {
		sees := seen.sees(c.xid)
		switch {
		case c.at.Epoch != from.Epoch:
			return change.Position{}
		case sees && unseen: // it became visible before an earlier commit
			return change.Position{}
		case !sees && !from.Before(c.at): // the snapshot lacks a commit that it must have
			return change.Position{}
		case !sees:
			unseen = true
		case at.Before(c.at):
			at = c.at
		}
	}
	if r.since != since {
		return change.Position{}
	}
	return at
}
