package lock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
	"satchel/lock/release"
)

const reportEvery = time.Second

// report lets the leader forget positions, and has every transaction of this node
// watched that the ledger knows of: one from before a restart, one whose release
// failed, one whose claim arrived late.
func (s *Service) report(ctx context.Context) {
	for ctx.Err() == nil {
		if err := s.reportOnce(ctx); err != nil {
			s.o.Log.Debug("cannot report to the lock leader", "error", err)
		}
		wake.After(ctx, reportEvery)
	}
}

func (s *Service) reportOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	acknowledged := ledger.Positions{}
	for name := range s.databases {
		acknowledged[name] = s.o.Replication.Acknowledged(name)
	}
	briefing, err := s.client.Report(ctx, acknowledged)
	if err != nil {
		return err
	}
	for _, txn := range briefing.Txns {
		if d := s.databases[txn.Database]; d != nil {
			d.track(txn, true)
		}
	}
	s.advanceEpochs(ctx, briefing.Latest)
	if briefing.Awaited {
		return s.confirmDrained(ctx)
	}
	for _, d := range s.databases {
		if failed := s.recordHistory(ctx, d); failed != nil {
			err = failed
		}
	}
	return err
}

// advanceEpochs sees to it that replicas can reach the positions in the ledger, which a
// database that was restored never did. What fails here is tried at the next report.
func (s *Service) advanceEpochs(ctx context.Context, furthest ledger.Positions) {
	ctx, cancel := context.WithTimeout(ctx, reportEvery)
	defer cancel()
	var checks sync.WaitGroup
	for name := range s.databases {
		checks.Go(func() { _ = s.o.Replication.AdvancePast(ctx, name, furthest[name]) })
	}
	checks.Wait()
}

// confirmDrained tells a ledger that replaces a lost one when this node's holders from
// before have ended, and how far they wrote.
func (s *Service) confirmDrained(ctx context.Context) error {
	written := ledger.Positions{}
	for name, d := range s.databases {
		m, err := d.readHistory(ctx)
		if err != nil {
			return err
		}
		if m.state == quorum.NeverMember {
			continue // no key was ever held there
		}
		if err := d.awaitEarlierHolders(ctx); err != nil {
			return err
		}
		at, err := s.o.Replication.Barrier(ctx, name)
		if err != nil {
			return err
		}
		written[name] = at
	}
	return s.client.Submit(ctx, ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: s.o.Name, Written: written}})
}

// awaitEarlierHolders waits for every transaction that has an ID now, as nothing
// records which of them hold keys. It passes over those that began after this
// run did, and that it has given no key: they are waiting for this very wait.
func (d *database) awaitEarlierHolders(ctx context.Context) error {
	var suspects []uint32
	for first := true; first || len(suspects) > 0; first = false {
		if !first && !wake.After(ctx, release.MaxPollInterval) {
			return ctx.Err()
		}
		rows, _ := d.pool.Query(ctx, `
			SELECT backend_xid FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL
			UNION ALL SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()`)
		running, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
		if err != nil {
			return err
		}
		suspects = slices.DeleteFunc(running, func(xid uint32) bool {
			return !first && !slices.Contains(suspects, xid) || d.holdsNothing(xid)
		})
	}
	return nil
}

func (d *database) holdsNothing(xid uint32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.byXID[xid]
	return t != nil && len(t.held) == 0 && t.id.Began > d.started.UnixMicro()
}
