package quorum

import (
	"context"
	"time"

	"satchel/internal/model/failover"
	"satchel/lock/ledger"
)

const firstWait = 100 * time.Millisecond

// Caller makes requests of one ledger, which is the voters' or a home's.
type Caller struct {
	peers *Peers
	send  func(context.Context, Request) (Reply, error)
}

// For returns a caller whose requests speak for a database that this node serves.
func (c Caller) For(database string) Caller {
	send := func(ctx context.Context, req Request) (Reply, error) {
		req.For = &Speaker{Node: c.peers.Name, Database: database}
		req.Servers = c.peers.served()
		return c.send(ctx, req)
	}
	return Caller{peers: c.peers, send: send}
}

// After returns a caller for a claim on a key that a predecessor still has in the ledger.
func (c Caller) After(predecessor Predecessor) Caller {
	send := func(ctx context.Context, req Request) (Reply, error) {
		req.predecessor = &predecessor
		return c.send(ctx, req)
	}
	return Caller{peers: c.peers, send: send}
}

// Claim makes one attempt to take a key, and waits for its outcome. While the attempt is
// queued, it calls queued soon and then now and then, with the holder; an error from that ends the wait.
// If ctx ends during such a wait, the error is ctx's own.
func (c Caller) Claim(ctx context.Context, a ledger.Acquire, queued func(holder ledger.Txn) error) (ledger.Outcome, error) {
	claim := ClaimRequest{Acquire: a, Propose: true}
	servers := map[string]failover.Server{a.Txn.Database: c.peers.served()[a.Txn.Database]}
	for {
		// Short polls show the leader that the waiter is alive, and the waiter that the
		// leader is. The first returns early, so that a deadlock is found soon, and so that
		// the error for a time-out can name the holder.
		claim.MaxWait = c.peers.ElectionTimeout / 3
		if deadline, ok := ctx.Deadline(); ok && claim.Propose {
			claim.MaxWait = min(firstWait, time.Until(deadline)/4)
		}
		sent := time.Now()
		reply, err := c.send(ctx, Request{Claim: &claim, Servers: servers})
		wasQueued := !claim.Propose
		if wasQueued && ctx.Err() != nil && time.Since(sent) < c.peers.ElectionTimeout {
			// The leader answered a moment ago, so the time went on waiting for the holder.
			return ledger.Outcome{}, ctx.Err()
		}
		if err != nil || reply.Outcome.Verdict != ledger.Queued {
			return reply.Outcome, err
		}
		if err := queued(reply.Outcome.Holder); err != nil {
			return reply.Outcome, err
		}
		claim.Propose = false
	}
}

// Submit commits a command.
func (c Caller) Submit(ctx context.Context, command ledger.Command) error {
	_, err := c.send(ctx, Request{Command: &command})
	return err
}

// Confirm commits a confirmation in the ledger that asked for it. A later ledger refuses it, as
// keys may have been granted since.
func (c Caller) Confirm(ctx context.Context, clusterID int64, drained ledger.ConfirmDrained) error {
	_, err := c.send(ctx, Request{Command: &ledger.Command{ConfirmDrained: &drained}, ClusterID: clusterID})
	return err
}

// Report sends what ReportRequest describes, under this node's name.
func (c Caller) Report(ctx context.Context, report ReportRequest) (NodeState, error) {
	report.Node = c.peers.Name
	reply, err := c.send(ctx, Request{Report: &report, Servers: c.peers.served()})
	return reply.NodeState, err
}

// Queues returns each held key's claims, the holder's first.
func (c Caller) Queues(ctx context.Context) (map[string][]ledger.Claim, error) {
	reply, err := c.send(ctx, Request{List: true})
	return reply.Queues, err
}

// Inspect returns one key's claims, and the nodes whose writes under it some
// replica may still lack.
func (c Caller) Inspect(ctx context.Context, key string) (queue []ledger.Claim, writers []string, err error) {
	reply, err := c.send(ctx, Request{Inspect: &key})
	return reply.Queues[key], reply.Writers, err
}

// Forget drops the vote, claims and positions of a node that does not answer,
// and reports whether it had a vote or claims.
func (c Caller) Forget(ctx context.Context, node string) (known bool, err error) {
	reply, err := c.send(ctx, Request{Forget: node})
	return reply.Known, err
}

// Revoke takes keys from a home that cannot return them.
func (c Caller) Revoke(ctx context.Context, req RevokeRequest) error {
	req.Known = c.peers.DatabaseNodes()
	_, err := c.send(ctx, Request{Revoke: &req})
	return err
}
