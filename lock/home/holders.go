package home

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/lock/ledger"
)

// advisoryLock is one that a transaction which has called for a key holds or awaits. It may be the application's own.
type advisoryLock struct {
	ID        int64
	IsGranted bool
	XID       uint64
	// For a prepared transaction PID is 0, and Began is when it was prepared.
	PID   int32
	Began int64
}

// locks tells the callers by their write to home_call. A transaction's own ID is the oldest that it has a lock on.
func (t tables) locks(ctx context.Context) ([]advisoryLock, error) {
	rows, _ := t.pool.Query(ctx, `
		WITH l AS MATERIALIZED (SELECT * FROM pg_locks),
		caller AS (
			SELECT DISTINCT ON (virtualtransaction) virtualtransaction, x.transactionid::text::bigint AS short_id
			FROM l c JOIN l x USING (virtualtransaction)
			WHERE c.relation = 'satchel_private.home_call'::regclass AND c.mode = 'RowExclusiveLock'
			  AND c.database = (SELECT oid FROM pg_database WHERE datname = current_database())
			  AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock' AND x.granted
			ORDER BY virtualtransaction, age(x.transactionid) DESC)
		SELECT l.classid::bigint << 32 | l.objid::bigint, l.granted, now.xmax + (short_id - now.xmax)::bit(32)::int, coalesce(l.pid, 0),
		       (extract(epoch FROM coalesce((SELECT xact_start FROM pg_stat_get_activity(l.pid) WHERE l.pid IS NOT NULL),
		           (SELECT prepared FROM pg_prepared_xacts WHERE transaction::text::bigint = short_id), now())) * 1000000)::bigint
		FROM l JOIN caller USING (virtualtransaction), CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) AS now (xmax)
		WHERE l.locktype = 'advisory' AND l.objsubid = 1`) // the rows carry the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[advisoryLock])
}

// call is a row of satchel_private.home_call.
type call struct {
	key   string
	since time.Time
	token int64
}

// parseCall reads a tuple's data. The server is on the node's machine, and so has its byte order.
func parseCall(data []byte) (_ call, isValid bool) {
	const numbers = 8 + 8 + 4
	if len(data) < numbers {
		return call{}, false
	}
	start := len(data) - int(binary.NativeEndian.Uint32(data[16:]))
	if start < numbers {
		return call{}, false
	}
	since := time.UnixMicro(int64(binary.NativeEndian.Uint64(data)))
	return call{key: string(data[start:]), since: since.UTC(), token: int64(binary.NativeEndian.Uint64(data[8:]))}, true
}

// callID names a transaction's calls for one key.
type callID struct {
	xid  uint32
	lock int64
}

// calls reads the rows of running transactions, which no query can see. Of several for one key it keeps the latest.
func (t tables) calls(ctx context.Context, locks []advisoryLock) (map[callID]call, error) {
	xids := make([]int64, len(locks))
	for i, lock := range locks {
		xids[i] = int64(uint32(lock.XID))
	}
	calls := map[callID]call{}
	err := pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK satchel_private.home_call IN ACCESS SHARE MODE`); err != nil { // so that it keeps its pages
			return err
		}
		rows, _ := tx.Query(ctx, `
			SELECT t_xmin, t_data
			FROM generate_series(0, pg_relation_size('satchel_private.home_call') / current_setting('block_size')::int - 1) AS page,
			     satchel_private.heap_page_items(satchel_private.get_raw_page('satchel_private.home_call', page))
			WHERE t_xmin::text::bigint = ANY ($1)`, xids)
		var xid uint32
		var data []byte
		_, err := pgx.ForEachRow(rows, []any{&xid, &data}, func() error {
			c, isValid := parseCall(data)
			id := callID{xid, lockID(c.key)}
			if isValid && c.token > calls[id].token {
				calls[id] = c
			}
			return nil
		})
		return err
	})
	return calls, err
}

func (k *Keeper) txn(lock advisoryLock) ledger.Txn {
	return ledger.Txn{Node: k.o.Peers.Name, Database: k.o.Database, XID: lock.XID, PID: lock.PID, Began: lock.Began}
}

// addCallers puts the database's own holders and waiters among the ledger's.
func (k *Keeper) addCallers(ctx context.Context, queues map[string][]ledger.Claim) (map[string][]ledger.Claim, error) {
	locks, err := k.db.locks(ctx)
	var calls map[callID]call
	if err == nil && len(locks) > 0 {
		calls, err = k.db.calls(ctx, locks)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the holders in its database: %w", err)
	}
	return mergeQueues(queues, locks, calls, k.txn), nil
}

// mergeQueues gives each key's holder, with the token that it was told, and then its
// waiters as they arrived. It leaves out keys that are between two holders.
func mergeQueues(queues map[string][]ledger.Claim, locks []advisoryLock, calls map[callID]call, txn func(advisoryLock) ledger.Txn) map[string][]ledger.Claim {
	holders := map[string]ledger.Claim{}
	waiters := map[string][]ledger.Claim{}
	keys := map[int64]string{}
	for key, queue := range queues {
		keys[lockID(key)] = key
		for _, c := range queue {
			c.Token = c.Issued
			if c.Token != 0 {
				holders[key] = c
			} else {
				waiters[key] = append(waiters[key], c)
			}
		}
	}
	for _, lock := range locks {
		c, isKey := calls[callID{uint32(lock.XID), lock.ID}]
		// A crash keeps the locks of a prepared transaction, and not its calls.
		if !isKey && lock.PID == 0 {
			c.key = cmp.Or(keys[lock.ID], fmt.Sprintf("(name lost in a crash: %016x)", uint64(lock.ID)))
			c.since = time.UnixMicro(lock.Began).UTC()
		} else if !isKey {
			continue
		}
		if _, isHeld := holders[c.key]; lock.IsGranted && !isHeld {
			holders[c.key] = ledger.Claim{Txn: txn(lock), Since: c.since, Token: c.token}
		} else {
			waiters[c.key] = append(waiters[c.key], ledger.Claim{Txn: txn(lock), Since: c.since})
		}
	}
	merged := map[string][]ledger.Claim{}
	for key, holder := range holders {
		slices.SortStableFunc(waiters[key], func(a, b ledger.Claim) int { return a.Since.Compare(b.Since) })
		merged[key] = append([]ledger.Claim{holder}, waiters[key]...)
	}
	return merged
}
