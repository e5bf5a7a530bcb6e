package pg

import "context"

// LockTable is the room that a server has for locks. All its sessions share that, and a transaction
// needs a place for each table, index or other object that it has locked, until it ends.
type LockTable struct {
	// PerTransaction is max_locks_per_transaction, and Sessions what the server multiplies that by, or a few less.
	PerTransaction, Sessions int
}

// ReadLockTable asks the server.
func ReadLockTable(ctx context.Context, db Querier) (t LockTable, err error) {
	err = db.QueryRow(ctx, `
		SELECT current_setting('max_locks_per_transaction')::int, sum(current_setting(name)::int)
		FROM unnest('{max_connections, max_prepared_transactions, max_worker_processes, max_wal_senders, autovacuum_max_workers}'::text[]) AS name`,
	).Scan(&t.PerTransaction, &t.Sessions)
	return t, err
}

// Limit is how many locks Satchel may hold. The other half is the application's.
func (t LockTable) Limit() int { return t.PerTransaction * t.Sessions / 2 }

// Share is how many one transaction should take if it has a choice, as a node runs up to four long ones at once.
func (t LockTable) Share() int { return t.Limit() / 4 }

// SettingFor returns a max_locks_per_transaction whose Limit is above that many locks.
func (t LockTable) SettingFor(locks int) int { return 2*locks/t.Sessions + 1 }
