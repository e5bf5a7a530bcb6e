package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/lock/quorum"
)

// memory is what a database knows of the cluster. It outlives data_dir.
type memory struct {
	past quorum.Past
	// users names the nodes that had locks set up, in order.
	users []string
}

// publish tells a database how to reach this node, and reads what it remembers,
// each time it has been prepared. Until then it may be another node's.
func (s *Service) publish(ctx context.Context, d *database) {
	d.preview(ctx)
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
		if err := s.introduce(ctx, d); err != nil {
			if !failedBefore && ctx.Err() == nil {
				s.o.Log.Warn("the database is not ready for locks; retrying", "database", d.name, "error", err)
			}
			again = time.After(reportEvery)
		}
	}
}

func (s *Service) introduce(ctx context.Context, d *database) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	m, err := d.readMemory(ctx)
	if err != nil {
		return err
	}
	d.change(func() {
		d.memory = m
		d.introduced = true
	})
	return s.endpoint.Publish(ctx, d.name)
}

// preview reads a database's memory without waiting for it to be prepared, as the
// voters may be about to found a ledger. Failing that, its past stays unsure.
func (d *database) preview(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if m, err := d.readMemory(ctx); err == nil {
		d.change(func() { d.memory = m })
	}
}

// readMemory also answers for a database that has no schema yet, or that of the first release.
func (d *database) readMemory(ctx context.Context) (memory, error) {
	var installed bool
	if err := d.pool.QueryRow(ctx, `SELECT to_regclass('satchel_private.lock_past') IS NOT NULL`).Scan(&installed); err != nil {
		return memory{}, err
	}
	if !installed {
		return memory{past: quorum.Newcomer}, nil
	}
	m := memory{past: quorum.Veteran}
	err := d.pool.QueryRow(ctx, `SELECT coalesce(to_jsonb(p) -> 'nodes', '[]') FROM satchel_private.lock_past p`).Scan(&m.users)
	if errors.Is(err, pgx.ErrNoRows) {
		return memory{past: quorum.Newcomer}, nil
	}
	return m, err
}

func (d *database) recall() (m memory, introduced bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.memory, d.introduced
}

// past sums up what the databases remember.
func (s *Service) past() (past quorum.Past, users []string) {
	past = quorum.Newcomer
	for _, d := range s.databases {
		m, _ := d.recall()
		if past != quorum.Veteran && m.past != quorum.Newcomer {
			past = m.past
		}
		users = append(users, m.users...)
	}
	return past, users
}

// remember notes in a database that there is a cluster, and who is in it.
func (s *Service) remember(ctx context.Context, d *database) error {
	now := memory{past: quorum.Veteran, users: quorum.Users(s.o.Members())}
	before, introduced := d.recall()
	if !introduced || before.past == now.past && slices.Equal(before.users, now.users) {
		return nil
	}
	_, err := d.pool.Exec(ctx, `INSERT INTO satchel_private.lock_past (nodes) VALUES (coalesce($1::text[], '{}'))
		ON CONFLICT (single) DO UPDATE SET nodes = excluded.nodes`, now.users)
	if err == nil {
		d.change(func() { d.memory = now })
	}
	return err
}

// rememberOnce must precede a grant, so that a database without a memory has had no holder.
func (s *Service) rememberOnce(ctx context.Context, d *database) error {
	if m, _ := d.recall(); m.past == quorum.Veteran {
		return nil
	}
	return s.remember(ctx, d)
}
