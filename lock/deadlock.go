package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// Each ledger refuses a claim that would close a cycle among its own keys. A cycle through a home's keys
// can pass through several ledgers and databases, so a waiter follows the chain of holders from node to node.

const (
	waitingPath = "/lock/1/waiting"
	// chainTimeout bounds one search, during which the waiter does not hear of its grant.
	chainTimeout = time.Second
)

var errDeadlock = errors.New("deadlock")

// waiting is what a transaction waits for. It is zero if it does not.
type waiting struct {
	Key    string     `json:"key"`
	Holder ledger.Txn `json:"holder,omitzero"`
	// Since is when the call began, in Unix microseconds.
	Since int64 `json:"since"`
	// MayHold is false if it is known to hold no key. Failing it would then end no cycle.
	MayHold bool `json:"may_hold"`
}

// txnID leaves out what is not always known of a holder.
type txnID struct {
	database string
	xid      uint64
}

func idOf(txn ledger.Txn) txnID { return txnID{txn.Database, txn.XID} }

// closesCycle reports whether a waiter is in a cycle, and was the last to join it. So just one of them
// fails. Next returns what the holder in a wait is waiting for, or nothing if it has given that key up.
func closesCycle(self ledger.Txn, own waiting, next func(waiting) waiting) bool {
	var passed []txnID
	for w := own; w.Holder != (ledger.Txn{}) && !slices.Contains(passed, idOf(w.Holder)); {
		holder := idOf(w.Holder)
		passed = append(passed, holder)
		w = next(w)
		if holder == idOf(self) {
			return w != waiting{}
		}
		if w.MayHold && w.Since > own.Since {
			return false
		}
	}
	return false
}

// noteHolder records what a transaction waits for, and returns errDeadlock if it must give up.
func (s *Service) noteHolder(ctx context.Context, d *database, t *transaction, w waiting) error {
	d.setWaiting(t, w)
	if !w.MayHold || len(s.directory.Homes().Assignments) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, chainTimeout)
	defer cancel()
	next := func(w waiting) waiting {
		if !s.isAlive(w.Holder.Node) {
			return waiting{}
		}
		found, _ := quorum.Call(ctx, s.peers, w.Holder.Node, waitingPath, w, s.waitOfHolder) // a node that does not answer ends the chain
		return found
	}
	if closesCycle(t.id, w, next) {
		return errDeadlock
	}
	return nil
}

func (s *Service) waitOfHolder(_ context.Context, w waiting) (waiting, error) {
	d := s.databases[w.Holder.Database]
	if d == nil {
		return waiting{}, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.byXID[uint32(w.Holder.XID)]; t != nil && !t.abandoned[w.Key] {
		return t.waiting, nil
	}
	return waiting{}, nil
}

func (d *database) setWaiting(t *transaction, w waiting) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t.waiting = w
}
