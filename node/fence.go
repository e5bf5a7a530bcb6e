package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"satchel/applier"
	"satchel/internal/model/failover"
	"satchel/internal/model/status"
	"satchel/internal/replication/schema"
	"satchel/internal/replication/servers"
)

// discardStaleVote gives up the lock state of a data_dir that gossip finds to be an old copy.
func (n *node) discardStaleVote(ctx context.Context) {
	for {
		changed := n.cluster.Changed()
		var retry <-chan time.Time
		if n.cluster.DataDirStale() {
			if err := n.locks.DiscardState(); err != nil {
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

// awaitFence returns once the node is fenced, or ctx ends.
func (n *node) awaitFence(ctx context.Context) {
	for {
		changed := n.membership.Changed()
		if status.AsFault(n.membership.Admission()) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

// sessionUnlessFenced is session for as long as the node may take part in the cluster.
// A fenced node leaves its databases alone, as the node that kept the name may be serving them.
func (db *database) sessionUnlessFenced(ctx context.Context) error {
	err := db.node.membership.AwaitAdmission(ctx)
	// Even a fenced node looks: if its server has become a standby, it gives up its claim, which lifts the fence.
	at := db.look(ctx)
	if err == nil {
		err = db.sessionUntilFenced(ctx, at)
	}
	fence := status.AsFault(db.node.membership.Admission())
	if fence == nil {
		return err
	}
	db.servers.SetClone(at.Host.Name, true)
	db.applier.Suspend(nil, fence)
	return db.withIdleSlot(ctx, fence)
}

// sessionUntilFenced also ends at a failover.
func (db *database) sessionUntilFenced(ctx context.Context, at standing) error {
	if at.Role != failover.Primary {
		return db.standAside(at)
	}
	if errors.Is(at.failure(), servers.ErrSlow) {
		return at.failure()
	}
	ctx, cancel := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel()
	watchers.Go(func() {
		db.node.awaitFence(ctx)
		cancel()
	})
	watchers.Go(func() {
		db.followServer(ctx, at)
		cancel()
	})
	err := db.session(ctx, at)
	if db.hasLeft(at) {
		db.applier.Suspend(nil, applier.ErrStarting)
		return errServerChanged
	}
	return err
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
