package lock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
	"satchel/lock/release"
)

const reportEvery = time.Second

var errUnprepared = errors.New("the database has not been prepared yet")

// report tells the leader periodically how far the replicas are, so that it can compact its
// positions. The answer lists this node's transactions in the ledger, and all of them get watched,
// including those from before a restart, those whose release failed, and those whose claim arrived late.
// After a failover it also lists those that began at the former primary.
func (s *Service) report(ctx context.Context) {
	for ctx.Err() == nil {
		if err := s.reportOnce(ctx); err != nil {
			s.o.Log.Debug("cannot report to the lock leader", "error", err)
		}
		select {
		case <-time.After(reportEvery):
		case <-s.directory.Outdated:
		case <-ctx.Done():
		}
	}
}

// reportToHomes does the same for each home's ledger. One that does not answer holds no other up.
func (s *Service) reportToHomes(ctx context.Context) {
	slots := map[string]*semaphore.Weighted{}
	for ctx.Err() == nil {
		changed := s.directory.Changed()
		for home := range s.directory.Homes().Assignments {
			slot := cmp.Or(slots[home], semaphore.NewWeighted(1))
			slots[home] = slot
			if slot.TryAcquire(1) {
				s.spawn(func(ctx context.Context) {
					defer slot.Release(1)
					_, _ = s.reportTo(ctx, home) // the next one makes up for a failure
				})
			}
		}
		select {
		case <-changed:
		case <-wake.Beat(reportEvery):
		case <-ctx.Done():
		}
	}
}

// reportTo sends one report, and watches the transactions in the answer.
func (s *Service) reportTo(ctx context.Context, home string) (quorum.NodeState, error) {
	report := quorum.ReportRequest{Acknowledged: ledger.Positions{}, Predecessors: map[string][]string{}, HomesVersion: s.directory.Homes().Version}
	for name, d := range s.databases {
		if !d.isServed() {
			continue
		}
		report.Acknowledged[name] = s.o.Replication.Acknowledged(name)
		if nodes := s.o.Replication.Predecessors(name); len(nodes) > 0 {
			report.Predecessors[name] = nodes
		}
	}
	state, err := s.ledgerAt(route{home: home}).Report(ctx, report)
	if err != nil {
		return state, err
	}
	for _, txn := range state.Txns {
		if d := s.databases[txn.Database]; d != nil && d.isServed() {
			d.trackClaims(txn, home)
		}
	}
	if home == voters {
		err = s.directory.Update(state)
	}
	s.advanceEpochs(ctx, state.Latest)
	return state, err
}

func (s *Service) reportOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	state, err := s.reportTo(ctx, voters)
	if err != nil {
		return err
	}
	if state.Awaited {
		return s.confirmDrained(ctx, state)
	}
	for _, d := range s.databases {
		if failed := s.recordHistory(ctx, d); failed != nil {
			err = failed
		}
	}
	return err
}

// advanceEpochs starts a new epoch in any database that was restored to before a position in the
// ledger, which its replicas could otherwise never reach. The next report retries what fails.
func (s *Service) advanceEpochs(ctx context.Context, latest ledger.Positions) {
	ctx, cancel := context.WithTimeout(ctx, reportEvery)
	defer cancel()
	var checks sync.WaitGroup
	for name := range s.databases {
		checks.Go(func() { _ = s.o.Replication.AdvancePast(ctx, name, latest[name]) })
	}
	checks.Wait()
}

// confirmDrained waits until this node's holders under a lost ledger have ended, and then
// tells the new ledger so, and how far they wrote. For a database that it does not serve, it waits until the primary's
// node has confirmed. If this node were promoted first, nobody would.
func (s *Service) confirmDrained(ctx context.Context, state quorum.NodeState) error {
	written := ledger.Positions{}
	for name, d := range s.databases {
		if !d.isServed() && slices.Contains(state.Confirmed, name) {
			continue
		}
		h, err := readHistory(ctx, d.pool)
		if err != nil {
			return err
		}
		if h.state == quorum.NeverMember {
			written[name] = change.Position{} // no key was ever held there
			continue
		}
		if err := s.awaitEarlierHolders(ctx, d); err != nil {
			return err
		}
		at, err := s.o.Replication.CommitBarrier(ctx, name)
		if err != nil {
			return err
		}
		if err := s.recordOpened(ctx, voters, name, 0); err != nil {
			return err
		}
		written[name] = at
	}
	return s.client.Confirm(ctx, state.ClusterID, ledger.ConfirmDrained{Node: s.o.Name, Written: written})
}

// awaitEarlierHolders waits for every transaction that has an ID now, as nothing
// records which of them hold keys of the lost ledger.
func (s *Service) awaitEarlierHolders(ctx context.Context, d *database) error {
	if !(site{s, d}).IsPrepared() {
		return errUnprepared
	}
	holders, token, err := d.keeper.Withdraw(ctx)
	if err != nil {
		return err
	}
	if token != 0 {
		if err := s.client.Submit(ctx, ledger.Command{RaiseTokens: token}); err != nil {
			return err
		}
	}
	d.update(func() { d.confirmations++ })
	running, err := d.runningXIDs(ctx)
	if err != nil {
		return err
	}
	return d.awaitEnd(ctx, running, func(xid uint32) bool { return d.holdsNothing(xid) && !slices.Contains(holders, xid) })
}

// awaitEnd waits until each of some transactions has ended, or is exempt.
func (d *database) awaitEnd(ctx context.Context, remaining []uint32, isExempt func(xid uint32) bool) error {
	remaining = slices.DeleteFunc(remaining, isExempt)
	for len(remaining) > 0 {
		if !wake.After(ctx, release.MaxPollInterval) {
			return ctx.Err()
		}
		running, err := d.runningXIDs(ctx)
		if err != nil {
			return err
		}
		remaining = slices.DeleteFunc(remaining, func(xid uint32) bool {
			return !slices.Contains(running, xid) || isExempt(xid)
		})
	}
	return nil
}

// runningXIDs includes prepared transactions.
func (d *database) runningXIDs(ctx context.Context) ([]uint32, error) {
	rows, _ := d.pool.Query(ctx, `
		SELECT backend_xid FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL
		UNION ALL SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()`)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// holdsNothing reports whether a transaction began during this run of the node, has called,
// and has been given no key. It is then waiting for the new ledger, which must not wait for it.
func (d *database) holdsNothing(xid uint32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.byXID[xid]
	return t != nil && len(t.held) == 0 && t.id.Began > d.started.UnixMicro()
}
