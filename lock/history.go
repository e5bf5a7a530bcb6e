package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/lock/quorum"
)

// history is what a database knows of the cluster. It outlives data_dir.
type history struct {
	state quorum.History
	// lockNodes names the nodes that had locks set up, in order.
	lockNodes []string
}

// publish tells a database how to reach this node, and reads what it remembers,
// each time it has been prepared. Until then it may be another node's.
func (s *Service) publish(ctx context.Context, d *database) {
	d.preloadHistory(ctx)
	var again <-chan time.Time
	for {
		select {
		case <-again:
		case <-d.prepared:
		case <-ctx.Done():
			return
		}
		failedBefore := again != nil
		again = nil
		if err := s.publishOnce(ctx, d); err != nil {
			if !failedBefore && ctx.Err() == nil {
				s.o.Log.Warn("the database is not ready for locks; retrying", "database", d.name, "error", err)
			}
			again = time.After(reportEvery)
		}
	}
}

func (s *Service) publishOnce(ctx context.Context, d *database) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	m, err := d.readHistory(ctx)
	if err != nil {
		return err
	}
	d.update(func() {
		d.history = m
		d.writable = true
	})
	return s.o.Endpoint.Publish(ctx, d.name)
}

// preloadHistory reads a database's memory without waiting for it to be prepared, as the
// voters may be about to found a ledger. Failing that, its past stays unsure.
func (d *database) preloadHistory(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if m, err := d.readHistory(ctx); err == nil {
		d.update(func() { d.history = m })
	}
}

// readHistory also answers for a database that has no schema yet, or that of the first release.
func (d *database) readHistory(ctx context.Context) (history, error) {
	var installed bool
	if err := d.pool.QueryRow(ctx, `SELECT to_regclass('satchel_private.lock_past') IS NOT NULL`).Scan(&installed); err != nil {
		return history{}, err
	}
	if !installed {
		return history{state: quorum.NeverMember}, nil
	}
	m := history{state: quorum.WasMember}
	err := d.pool.QueryRow(ctx, `SELECT coalesce(to_jsonb(p) -> 'nodes', '[]') FROM satchel_private.lock_past p`).Scan(&m.lockNodes)
	if errors.Is(err, pgx.ErrNoRows) {
		return history{state: quorum.NeverMember}, nil
	}
	return m, err
}

func (d *database) cachedHistory() (m history, introduced bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.history, d.writable
}

// history sums up what the databases remember.
func (s *Service) history() (history quorum.History, users []string) {
	history = quorum.NeverMember
	for _, d := range s.databases {
		m, _ := d.cachedHistory()
		if history != quorum.WasMember && m.state != quorum.NeverMember {
			history = m.state
		}
		users = append(users, m.lockNodes...)
	}
	return history, users
}

// recordHistory notes in a database that there is a cluster, and who is in it.
func (s *Service) recordHistory(ctx context.Context, d *database) error {
	now := history{state: quorum.WasMember, lockNodes: quorum.LockNodes(s.o.Members())}
	before, introduced := d.cachedHistory()
	if !introduced || before.state == now.state && slices.Equal(before.lockNodes, now.lockNodes) {
		return nil
	}
	_, err := d.pool.Exec(ctx, `INSERT INTO satchel_private.lock_past (nodes) VALUES (coalesce($1::text[], '{}'))
		ON CONFLICT (single) DO UPDATE SET nodes = excluded.nodes`, now.lockNodes)
	if err == nil {
		d.update(func() { d.history = now })
	}
	return err
}

// ensureHistory must precede a grant, so that a database without a memory has had no holder.
func (s *Service) ensureHistory(ctx context.Context, d *database) error {
	if m, _ := d.cachedHistory(); m.state == quorum.WasMember {
		return nil
	}
	return s.recordHistory(ctx, d)
}
