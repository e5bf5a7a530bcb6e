package capture

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/failover"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/schema"
)

// history is what the database says of its own past.
type history struct {
	epoch           uint64
	sameDatabase    bool // the epoch began in this very database, with its publication
	slot            string
	hasSlot         bool // and the slot is usable
	confirmed       uint64
	flushed         uint64
	descriptionsOID uint32 // the table of descriptions
	// epochTimeline is the one that the epoch is on, or 0 if that is not recorded, and timeline is the server's.
	epochTimeline, timeline uint32
	// switchPoint is where the server left the epoch's timeline, or 0.
	switchPoint uint64
	ancestors   failover.Ancestors
	// isSynced is set if the slot was kept in step with its primary's while the server was a standby.
	isSynced bool
	// lacksFailover is set if the slot is no failover slot, and the server has those.
	lacksFailover bool
}

func readHistory(ctx context.Context, conn *pgx.Conn) (h history, err error) {
	var historyFile []byte
	err = conn.QueryRow(ctx, `
		SELECT coalesce(d.epoch, 0), satchel_private.is_origin(), n.name, coalesce(s.wal_status <> 'lost' AND s.confirmed_flush_lsn IS NOT NULL, false),
		       coalesce(s.confirmed_flush_lsn - '0/0', 0)::bigint, (pg_current_wal_flush_lsn() - '0/0')::bigint,
		       'satchel_private.published'::regclass::oid, coalesce(d.timeline, 0), t.timeline, d.ancestors,
		       pg_read_binary_file('pg_wal/' || upper(lpad(to_hex(t.timeline), 8, '0')) || '.history', 0, 1 << 24, true),
		       to_jsonb(s) @> '{"synced": true}' IS TRUE, to_jsonb(s) @> '{"failover": false}' IS TRUE
		FROM satchel_private.database d, (SELECT `+pg.Timeline+`) AS t(timeline), `+schema.SlotName+` AS n(name)
		LEFT JOIN pg_replication_slots s ON s.slot_name = n.name AND s.database = current_database()`,
	).Scan(&h.epoch, &h.sameDatabase, &h.slot, &h.hasSlot, &h.confirmed, &h.flushed, &h.descriptionsOID,
		&h.epochTimeline, &h.timeline, &h.ancestors, &historyFile, &h.isSynced, &h.lacksFailover)
	h.switchPoint = failover.SwitchPoint(string(historyFile), h.epochTimeline)
	return h, err
}

// newEpochReason says why the queue, which ends at head, cannot continue in the database's epoch. It is
// empty if it can.
func (h history) newEpochReason(head change.Position, invalidEpoch uint64) string {
	switch {
	case h.epoch == 0:
		return "the database is new as an origin"
	case !h.sameDatabase:
		return "the database was upgraded or restored from a dump, or lost its publication"
	case h.epochTimeline != 0 && h.epochTimeline != h.timeline:
		return "the server is on another timeline, after a promotion or a restore"
	case !h.hasSlot:
		return "the replication slot is gone"
	case h.epoch <= invalidEpoch, h.epoch < head.Epoch, h.epoch == head.Epoch && h.flushed < head.LSN:
		return ErrRewound.Error()
	}
	return ""
}

// wasPromoted reports whether a promotion is all that has happened to the database since its epoch was last captured.
func (h history) wasPromoted(head change.Position, invalidEpoch uint64) bool {
	return h.sameDatabase && h.switchPoint != 0 && h.epoch > invalidEpoch && h.epoch >= head.Epoch
}

// startPoint is where a run begins.
type startPoint struct {
	history
	head change.Position
}

// resume makes the slot and the queue agree, in a new epoch if it must.
func (c *Capture) resume(ctx context.Context, conn *pgx.Conn) (startPoint, error) {
	if err := c.Queue.DiscardPartial(); err != nil {
		return startPoint{}, err
	}
	h, err := readHistory(ctx, conn)
	if err != nil {
		return startPoint{}, err
	}
	head, through := c.Queue.Head()
	c.mu.Lock()
	invalidEpoch := c.invalidEpoch
	c.mu.Unlock()
	if reason := h.newEpochReason(head, invalidEpoch); reason != "" {
		// The clock keeps epochs rising even when every record of the last one is lost.
		epoch := max(h.epoch+1, head.Epoch+1, invalidEpoch+1, uint64(time.Now().UnixMilli()))
		c.Log.Info("starting a new epoch", "reason", reason, "epoch", epoch)
		if h.wasPromoted(head, invalidEpoch) && !c.Server().WasClone {
			err = c.inheritEpoch(ctx, conn, epoch, h)
		} else {
			err = c.beginEpoch(ctx, conn, epoch, h.epoch != 0)
		}
		if err != nil {
			return startPoint{}, err
		}
		if h, err = readHistory(ctx, conn); err != nil {
			return startPoint{}, err
		}
	}
	if h.epochTimeline == 0 {
		if err := schema.NoteTimeline(ctx, conn); err != nil {
			return startPoint{}, err
		}
	}
	c.setAncestors(h.epoch, h.ancestors)
	if h.epoch != head.Epoch || h.confirmed > through {
		head = change.Position{Epoch: h.epoch, LSN: h.confirmed}
		if err := c.Queue.Restart(head); err != nil {
			return startPoint{}, err
		}
	}
	return startPoint{h, head}, nil
}

// beginEpoch starts an epoch. It creates the slot last, so that after an interruption at any step the slot
// is missing, and the next run starts over.
func (c *Capture) beginEpoch(ctx context.Context, conn *pgx.Conn, epoch uint64, hasPast bool) error {
	if err := schema.DropSlot(ctx, conn); err != nil {
		return err
	}
	if err := schema.BeginEpoch(ctx, conn, epoch); err != nil {
		return err
	}
	c.auditor.withheld.clear()
	c.setPendingEpoch(epoch)
	defer c.setPendingEpoch(0)
	if err := c.Publish(ctx, conn, true); err != nil {
		return err
	}
	if hasPast {
		if err := c.recordBaselines(ctx, conn); err != nil {
			return fmt.Errorf("summing up the tables: %w", err)
		}
	}
	if err := c.createSlot(ctx, conn); err != nil {
		return err
	}
	// One of those transactions may have made a table before the epoch began, and committed it just now.
	return c.Publish(ctx, conn, false)
}

func (c *Capture) setPendingEpoch(epoch uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pendingEpoch = epoch
}

// CommitBarrier returns a position that a replica reaches only once it has every commit before the call.
// Unlike Mark, it answers while the slot is being created. It must, because creating the slot waits for
// open transactions, and one of those may be waiting for a lock that needs this position. The start of the
// new epoch will do then: replicas enter an epoch through a copy, which is taken later, or count as in it only
// once they are as far as the queue was then.
func (c *Capture) CommitBarrier(ctx context.Context) (change.Position, error) {
	c.mu.Lock()
	epoch := c.pendingEpoch
	c.mu.Unlock()
	if epoch != 0 {
		const startOfEpoch = 1
		return change.Position{Epoch: epoch, LSN: startOfEpoch}, nil
	}
	return c.markWithoutGap(ctx)
}

// recordBaselines stores a checksum of each table at the start of an epoch. With it, a replica that was up
// to date when the last epoch ended can prove so, however late it connects and whatever is written until
// then.
func (c *Capture) recordBaselines(ctx context.Context, conn *pgx.Conn) error {
	var baselines []schema.Baseline
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `SELECT entry FROM satchel_private.published WHERE entry ? 'table' AND NOT entry -> 'table' ? 'partition_by'`)
		entries, err := pgx.CollectRows(rows, pgx.RowTo[catalog.Entry])
		if err != nil {
			return err
		}
		for _, e := range entries {
			if _, err := tx.Exec(ctx, `SAVEPOINT unlocked`); err != nil {
				return err
			}
			baseline, err := digest.SourceOf(&e.Table).Total(ctx, conn.PgConn())
			if err != nil && !pg.Unreadable(err) { // such a table gets an empty checksum, which proves nothing
				return err
			}
			// Rolling back releases the table's lock, and keeps the snapshot.
			if _, err := tx.Exec(ctx, `ROLLBACK TO unlocked; RELEASE unlocked`); err != nil {
				return err
			}
			baselines = append(baselines, schema.Baseline{Table: e.Table.OID, Version: e.Version, Digest: baseline})
		}
		projected, err := c.ProjectionBaselines(ctx, tx)
		baselines = append(baselines, projected...)
		return err
	})
	if err != nil {
		return err
	}
	return schema.StoreBaselines(ctx, conn, baselines)
}
