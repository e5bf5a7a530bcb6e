package node

import (
	"context"
	"fmt"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
)

// AdvancePast implements lock.Replication.
func (r replication) AdvancePast(ctx context.Context, database string, at change.Position) error {
	db := r.databases[database]
	o := db.origin.Load()
	if o == nil {
		return nil
	}
	if head, _ := o.queue.Head(); !head.Before(at) {
		return nil
	}
	invalidated := false
	for {
		now, err := o.capture.CommitBarrier(ctx)
		if err == nil && !now.Before(at) {
			return nil
		}
		if err == nil && !invalidated {
			db.log.Warn("the voters know of commits that this database has not, so it must have been restored")
			o.capture.InvalidateEpoch(at.Epoch)
			invalidated = true
		}
		if !wake.After(ctx, 20*time.Millisecond) {
			return fmt.Errorf("%q has yet to capture changes again after a restart or restore; see `satchel status`", database)
		}
	}
}
