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

// answerRecoveries tells the voters what this node's databases hold of keys whose home has lost track of them.
func (s *Service) answerRecoveries(ctx context.Context) {
	for ctx.Err() == nil {
		changed := s.directory.Changed()
		var retry <-chan time.Time
		var answers sync.WaitGroup
		homes := s.directory.Homes()
		for name, a := range homes.Assignments {
			if a.Node == s.o.Name && s.databases[name] == nil {
				retry = time.After(reportEvery)
				answers.Go(func() { s.revokeUnlisted(ctx, a) })
			}
		}
		for _, r := range homes.Recoveries {
			retry = time.After(reportEvery)
			for database := range r.Awaited {
				answers.Go(func() {
					if err := s.answerRecovery(ctx, r, database); err != nil {
						s.o.Log.Debug("cannot confirm a database's holders yet", "database", database, "error", err)
					}
				})
			}
		}
		answers.Wait()
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// revokeUnlisted gives up the keys of a home that was taken out of this node's file, as nobody else could.
func (s *Service) revokeUnlisted(ctx context.Context, a ledger.Assignment) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	if s.client.Revoke(ctx, quorum.RevokeRequest{Assignment: a.ID}) == nil {
		wake.Nudge(s.directory.Outdated)
	}
}

func (s *Service) answerRecovery(ctx context.Context, r ledger.Recovery, database string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	confirm := ledger.Confirm{ID: r.ID, Database: database, Node: s.o.Name, Known: s.peers.DatabaseNodes()}
	d := s.databases[database]
	switch {
	case d == nil && !slices.Contains(r.Awaited[database], s.o.Name), d != nil && !d.isServed():
		return nil
	case d != nil:
		if confirm.Transfer, err = s.holdersAndWrites(ctx, d, r); err != nil {
			return err
		}
	}
	defer wake.Nudge(s.directory.Outdated)
	return s.client.For(database).Submit(ctx, ledger.Command{Homes: &ledger.HomeCommand{Confirm: &confirm}})
}

// holdersAndWrites lists the holders that the node knows, once all others have ended.
func (s *Service) holdersAndWrites(ctx context.Context, d *database, r ledger.Recovery) (*ledger.Transfer, error) {
	var transfer ledger.Transfer
	unknown, err := d.olderXIDs(ctx)
	if err != nil {
		return nil, err
	}
	unknown = slices.DeleteFunc(unknown, d.knowsKeysOf)
	if d.name == r.Home {
		var holders []uint32
		if holders, transfer.Token, err = d.keeper.Withdraw(ctx); err != nil {
			return nil, err
		}
		unknown = append(unknown, holders...)
	}
	if err := d.awaitEnd(ctx, unknown, func(uint32) bool { return false }); err != nil {
		return nil, err
	}
	transfer.Holders = d.passToVoters(r.Contains)
	for _, holder := range transfer.Holders {
		transfer.Token = max(transfer.Token, holder.Token)
	}
	transfer.Barriers, err = site{s, d}.Barriers(ctx)
	return &transfer, err
}

// olderXIDs lists the transactions that may have been given keys by an earlier run, or by another node.
func (d *database) olderXIDs(ctx context.Context) ([]uint32, error) {
	rows, _ := d.pool.Query(ctx, `
		SELECT backend_xid FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL AND xact_start <= $1
		UNION ALL SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()`, d.started)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// knowsKeysOf reports whether this run of the node has given a transaction all the keys that it has from any ledger.
func (d *database) knowsKeysOf(xid uint32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.byXID[xid]
	return t != nil && !t.fromLedger && t.id.Began > d.started.UnixMicro()
}

// passToVoters returns the holders of some keys, and has their releases sent to the voters too.
// Calls that are under way claim their keys again.
func (d *database) passToVoters(isWanted func(key string) bool) map[string]ledger.Claim {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.confirmations++
	holders := map[string]ledger.Claim{}
	for _, t := range d.txns {
		for key, token := range t.held {
			if t.phase != release.Ended && isWanted(key) {
				holders[key] = ledger.Claim{Txn: t.id, Since: time.UnixMicro(t.id.Began).UTC(), Token: token}
				t.ledgers[voters] = true
			}
		}
	}
	return holders
}
