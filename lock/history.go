package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
	"satchel/lock/quorum"
)

// history is what a database has recorded of the lock cluster, in satchel_private.lock_past.
// It survives the loss of data_dir.
type history struct {
	state quorum.History
	// lockNodes names the nodes that had locks set up, sorted.
	lockNodes []string
}

// announceEndpoint reads a database's history and then tells the database how to reach this node,
// each time it has been prepared. Until the first time, it may be another node's database.
func (s *Service) announceEndpoint(ctx context.Context, d *database) {
	isLoaded := d.preloadHistory(ctx)
	close(d.historyTried)
	var retry <-chan time.Time
	for {
		// A standby's database is never prepared.
		var reload <-chan time.Time
		if !isLoaded {
			reload = time.After(reportEvery)
		}
		select {
		case <-reload:
			isLoaded = !d.isServed() && d.preloadHistory(ctx)
			continue
		case <-retry:
		case <-d.prepared:
		case <-ctx.Done():
			return
		}
		isLoaded = true
		failedBefore := retry != nil
		retry = nil
		if err := s.announceEndpointOnce(ctx, d); err != nil && d.isServed() {
			if !failedBefore && ctx.Err() == nil {
				s.o.Log.Warn("the database is not ready for locks; retrying", "database", d.name, "error", err)
			}
			retry = time.After(reportEvery)
		}
	}
}

func (s *Service) announceEndpointOnce(ctx context.Context, d *database) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	h, err := readHistory(ctx, d.pool)
	if err != nil {
		return err
	}
	d.update(func() {
		d.history = h
		d.writable = true
	})
	return s.o.Endpoint.Publish(ctx, d.name)
}

// preloadHistory reads a database's history without waiting for it to be prepared, as the
// voters may be about to create a ledger. If that fails, the history stays unknown.
func (d *database) preloadHistory(ctx context.Context) (isLoaded bool) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := d.target.ConnectToRead(ctx, "locks")
	if err != nil {
		return false
	}
	defer pg.Close(conn)
	h, err := readHistory(ctx, conn)
	if err == nil {
		d.update(func() { d.history = h })
	}
	return err == nil
}

// readHistory also answers for a database that has no schema yet, or that of the first release.
func readHistory(ctx context.Context, db pg.Querier) (history, error) {
	var installed bool
	if err := db.QueryRow(ctx, `SELECT to_regclass('satchel_private.lock_past') IS NOT NULL`).Scan(&installed); err != nil {
		return history{}, err
	}
	if !installed {
		return history{state: quorum.NeverMember}, nil
	}
	h := history{state: quorum.WasMember}
	err := db.QueryRow(ctx, `SELECT coalesce(to_jsonb(p) -> 'nodes', '[]') FROM satchel_private.lock_past p`).Scan(&h.lockNodes)
	if errors.Is(err, pgx.ErrNoRows) {
		return history{state: quorum.NeverMember}, nil
	}
	return h, err
}

func (d *database) cachedHistory() (h history, writable bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.history, d.writable
}

func (s *Service) awaitHistory(ctx context.Context) {
	for _, d := range s.databases {
		select {
		case <-d.historyTried:
		case <-ctx.Done():
		}
	}
}

// history sums up the databases' histories. The node was a member if any of them says so,
// and was never one only if all of them say so.
func (s *Service) history() (state quorum.History, lockNodes []string) {
	state = quorum.NeverMember
	for _, d := range s.databases {
		h, _ := d.cachedHistory()
		if state != quorum.WasMember && h.state != quorum.NeverMember {
			state = h.state
		}
		lockNodes = append(lockNodes, h.lockNodes...)
	}
	return state, lockNodes
}

// recordHistory notes in a database that there is a cluster, and who is in it.
func (s *Service) recordHistory(ctx context.Context, d *database) error {
	now := history{state: quorum.WasMember, lockNodes: quorum.LockNodes(s.o.Members())}
	before, writable := d.cachedHistory()
	unchanged := before.state == now.state && slices.Equal(before.lockNodes, now.lockNodes)
	if !writable || unchanged || !d.isServed() {
		return nil
	}
	_, err := d.pool.Exec(ctx, `INSERT INTO satchel_private.lock_past (nodes) VALUES (coalesce($1::text[], '{}'))
		ON CONFLICT (single) DO UPDATE SET nodes = excluded.nodes`, now.lockNodes)
	if err == nil {
		d.update(func() { d.history = now })
	}
	return err
}

// ensureHistory must precede a grant, so that a database without a history has had no holder.
func (s *Service) ensureHistory(ctx context.Context, d *database) error {
	if h, _ := d.cachedHistory(); h.state == quorum.WasMember {
		return nil
	}
	return s.recordHistory(ctx, d)
}
