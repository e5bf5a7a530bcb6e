package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/replication/schema"
)

// discardStaleVote gives up the lock state of a data_dir that gossip finds to be an old copy.
func (n *node) discardStaleVote(ctx context.Context) {
	for {
		changed := n.cluster.Changed()
		var retry <-chan time.Time
		if n.cluster.DataDirStale() {
			if err := n.locks.DiscardVote(); err != nil {
				n.Log.Error("the node stays out of the cluster", "error", err)
				retry = time.After(10 * retryEvery)
			} else {
				n.cluster.ClearStale()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
	}
}

// awaitFence returns why the node is fenced once it is, or nil when ctx ends.
func (n *node) awaitFence(ctx context.Context) error {
	for {
		changed := n.membership.Changed()
		if fence := status.AsFault(n.membership.Admission()); fence != nil {
			return fence
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

// sessionUnlessFenced is session for as long as the node may take part in the cluster.
// A fenced node leaves its databases alone, as the node that kept the name may be serving them.
func (db *database) sessionUnlessFenced(ctx context.Context) error {
	err := db.node.membership.AwaitAdmission(ctx)
	if err == nil {
		err = db.sessionUntilFenced(ctx)
	}
	fence := status.AsFault(db.node.membership.Admission())
	if fence == nil {
		return err
	}
	db.applier.Suspend(nil, fence)
	return db.withIdleSlot(ctx, fence)
}

func (db *database) sessionUntilFenced(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		if db.node.awaitFence(ctx) != nil {
			cancel()
		}
	})
	return db.session(ctx)
}

// withIdleSlot adds to a fence's error that the database has a slot which nobody reads, if it has.
func (db *database) withIdleSlot(ctx context.Context, fence *status.Fault) *status.Fault {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var slot string
	err := db.pool.QueryRow(ctx, `SELECT slot_name FROM pg_replication_slots WHERE NOT active AND slot_name = `+schema.SlotName).Scan(&slot)
	if err != nil {
		return fence // there is none, or the server is down and writes no WAL
	}
	return &status.Fault{
		Cause: fence.Cause + fmt.Sprintf("; meanwhile the replication slot %s keeps all of its server's WAL", slot),
		Remedy: fence.Remedy + ". If the database is a copy that is to stay one, " +
			"stop the node and run `satchel remove` beside it, which drops the slot",
	}
}
