package capture

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/model/failover"
	"satchel/internal/replication/schema"
)

// A promotion starts a new epoch even if the slot survives it. Past the switch point the old server and the new
// one use the same LSNs for different commits, and replicas and the lock ledger may have positions of the old.

// inheritEpoch starts the epoch that follows a promotion. It stores the epoch last, so that after an
// interruption the next run finds the same promotion.
func (c *Capture) inheritEpoch(ctx context.Context, conn *pgx.Conn, epoch uint64, h history) error {
	if err := schema.StoreBaselines(ctx, conn, []schema.Baseline{}); err != nil {
		return err
	}
	// Only PostgreSQL's own synchronisation is known to keep the catalog rows that decoding needs.
	if !h.hasSlot || !h.isSynced {
		c.Log.Info("the promoted server has no synchronised slot, so replicas are brought up to date by their differences")
		c.setPendingEpoch(epoch)
		defer c.setPendingEpoch(0)
		if err := schema.DropSlot(ctx, conn); err != nil {
			return err
		}
		// Baselines take a reading of every table, which a failover has no time for. After a restore they spare a resync of single tables, and replicas of the first release.
		if !c.Server().WasStandby {
			if err := c.recordBaselines(ctx, conn); err != nil {
				return fmt.Errorf("summing up the tables: %w", err)
			}
		}
		if err := c.createSlot(ctx, conn); err != nil {
			return err
		}
	}
	return schema.InheritEpoch(ctx, conn, epoch, h.switchPoint)
}

func (c *Capture) setAncestors(epoch uint64, ancestors failover.Ancestors) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heir = epoch
	c.ancestors = ancestors
}

// SwitchPoint returns where a failover ended an epoch, if the present one continues it. Otherwise it returns 0.
func (c *Capture) SwitchPoint(epoch uint64) (lsn, present uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ancestors[epoch], c.heir
}

// IsInherited reports whether a position of the present epoch lies in the log that it shares with an earlier one.
func (c *Capture) IsInherited(at change.Position) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return at.Epoch == c.heir && at.LSN <= c.ancestors.LastSwitch()
}
