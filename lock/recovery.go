package lock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/release"
)

// answerRecoveries tells the voters what this node's databases hold of keys whose home has lost track of them.
func (s *Service) answerRecoveries(ctx context.Context) {
	for ctx.Err() == nil {
		changed := s.directory.Changed()
		var retry <-chan time.Time
		var answers sync.WaitGroup
		for _, r := range s.directory.Homes().Recoveries {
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

func (s *Service) answerRecovery(ctx context.Context, r ledger.Recovery, database string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	confirm := ledger.Confirm{ID: r.ID, Database: database, Node: s.o.Name}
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
	return s.client.Submit(ctx, ledger.Command{Homes: &ledger.HomeCommand{Confirm: &confirm}})
}

// holdersAndWrites lists the holders that the node knows, once all others have ended. No
// more can come, as a grant counts only while the directory has its assignment.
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
	written, floors, err := site{s, d}.Written(ctx)
	transfer.AddWrites(s.o.Name, written)
	transfer.AddWrites("", floors)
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
func (d *database) passToVoters(isWanted func(key string) bool) map[string]ledger.Claim {
	d.mu.Lock()
	defer d.mu.Unlock()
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
