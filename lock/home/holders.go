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
	// PID and Began are 0 for a prepared transaction.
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
		       coalesce((SELECT extract(epoch FROM xact_start) * 1000000 FROM pg_stat_get_activity(l.pid) WHERE l.pid IS NOT NULL), 0)::bigint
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

// parseCall reads what satchel_private.call_entry wrote, from the end of a tuple's data.
func parseCall(data []byte) (_ call, isValid bool) {
	const numbers = 8 + 8 + 4
	end := len(data) - numbers
	if end < 0 {
		return call{}, false
	}
	start := end - int(binary.BigEndian.Uint32(data[end+16:]))
	if start < 0 {
		return call{}, false
	}
	since := time.UnixMicro(int64(binary.BigEndian.Uint64(data[end:])))
	return call{key: string(data[start:end]), since: since.UTC(), token: int64(binary.BigEndian.Uint64(data[end+8:]))}, true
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
			if known := calls[id]; isValid && (c.token > known.token || c.token == known.token && c.since.After(known.since)) {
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

// addCallers puts the database's own holders and waiters among the ledger's, and gives each
// holder the token that it was told. It leaves out keys that are between two holders.
func (k *Keeper) addCallers(ctx context.Context, queues map[string][]ledger.Claim) error {
	for _, queue := range queues {
		for i := range queue {
			queue[i].Token = queue[i].Issued
		}
	}
	locks, err := k.db.locks(ctx)
	var calls map[callID]call
	if err == nil && len(locks) > 0 {
		calls, err = k.db.calls(ctx, locks)
	}
	if err != nil {
		return fmt.Errorf("cannot list the holders in its database: %w", err)
	}
	for _, lock := range locks {
		if c, isKey := calls[callID{uint32(lock.XID), lock.ID}]; isKey {
			queues[c.key] = append(queues[c.key], ledger.Claim{Txn: k.txn(lock), Since: c.since, Token: c.token})
		}
	}
	for key, queue := range queues {
		slices.SortStableFunc(queue, holderFirst)
		if len(queue) == 0 || queue[0].Token == 0 {
			delete(queues, key)
		}
	}
	return nil
}

func holderFirst(a, b ledger.Claim) int {
	return cmp.Or(cmp.Compare(b.Token, a.Token), a.Since.Compare(b.Since))
}
