package quorum

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

// Each method here asks until the leader has answered, or fails with an
// *UnreachableError when ctx ends. What it asked may then still take effect.

// ErrNoVoters means that locks are not set up.
var ErrNoVoters = errors.New(`locks are unavailable, as this node's file names no voters; list the same three nodes under "voters" in every file`)

// UnreachableError says why no leader answered in time.
type UnreachableError struct{ reason string }

func (e *UnreachableError) Error() string { return e.reason }

// Claim enters an attempt and waits for its verdict. While it is queued, queued
// is told of the holder. Such a wait ends with ctx's own error.
func (q *Quorum) Claim(ctx context.Context, a ledger.Acquire, queued func(holder ledger.Txn)) (ledger.Outcome, error) {
	for c := (claim{Acquire: a, Propose: true}); ; c.Propose = false {
		// Coming back now and then shows the leader that the waiter lives, and the
		// waiter that the leader does, and whom a time-out should name.
		c.MaxWait = q.o.ElectionTimeout / 3
		if deadline, ok := ctx.Deadline(); ok && c.Propose {
			c.MaxWait = min(c.MaxWait, time.Until(deadline)/4)
		}
		asked := time.Now()
		res, err := q.ask(ctx, request{Claim: &c})
		if !c.Propose && ctx.Err() != nil && time.Since(asked) < q.o.ElectionTimeout {
			return ledger.Outcome{}, ctx.Err()
		}
		if err != nil || res.Outcome.Verdict != ledger.Queued {
			return res.Outcome, err
		}
		queued(res.Outcome.Holder)
	}
}

// Submit commits a command.
func (q *Quorum) Submit(ctx context.Context, c ledger.Command) error {
	_, err := q.ask(ctx, request{Command: &c})
	return err
}

// NodeState is what the ledger has that concerns one node.
type NodeState struct {
	// Txns are its transactions that hold a key or wait for one.
	Txns []ledger.Txn `json:"txns,omitempty"`
	// Awaited is set if it has yet to vouch.
	Awaited bool `json:"awaited,omitempty"`
	// Latest has the latest position that any holder waits for, for each of its databases.
	Latest ledger.Positions `json:"furthest,omitempty"`
}

// Report tells the leader what all replicas of this node's databases have
// acknowledged, which is zero for a database of which that is not known.
func (q *Quorum) Report(ctx context.Context, acknowledged ledger.Positions) (NodeState, error) {
	res, err := q.ask(ctx, request{Report: &report{Node: q.o.Name, Acknowledged: acknowledged}})
	return res.NodeState, err
}

// Queues returns each held key's claims, the holder's first.
func (q *Quorum) Queues(ctx context.Context) (map[string][]ledger.Claim, error) {
	res, err := q.ask(ctx, request{List: true})
	return res.Queues, err
}

// Inspect returns one key's claims, and the nodes whose writes under it some
// replica may still lack.
func (q *Quorum) Inspect(ctx context.Context, key string) (queue []ledger.Claim, writers []string, err error) {
	res, err := q.ask(ctx, request{Inspect: &key})
	return res.Queues[key], res.Writers, err
}

// Forget drops the vote, claims and positions of a node that does not answer,
// and reports whether it had a vote or claims.
func (q *Quorum) Forget(ctx context.Context, node string) (known bool, err error) {
	res, err := q.ask(ctx, request{Forget: node})
	return res.Known, err
}

func (q *Quorum) ask(ctx context.Context, req request) (reply, error) {
	for began := time.Now(); ; {
		if len(q.Voters()) == 0 {
			return reply{}, ErrNoVoters
		}
		if err := q.o.Admitted(ctx); err != nil {
			return reply{}, err
		}
		if leader := q.findLeader(ctx); leader != "" {
			res, err := q.askAt(ctx, leader, req)
			if res.Refusal != "" {
				return reply{}, errors.New(res.Refusal)
			}
			if err == nil {
				return res, nil
			}
			if ctx.Err() == nil {
				q.forgetLeader(leader)
			}
		}
		if !wake.After(ctx, min(5*time.Millisecond+time.Since(began)/10, q.o.ElectionTimeout/2)) {
			return reply{}, q.unreachable()
		}
	}
}

func (q *Quorum) askAt(ctx context.Context, leader string, req request) (reply, error) {
	// By then the others have replaced a leader that has gone silent.
	ctx, cancel := context.WithTimeout(ctx, 2*q.o.ElectionTimeout)
	defer cancel()
	if leader == q.o.Name {
		return q.serve(ctx, req)
	}
	address, err := q.address(leader)
	if err != nil {
		return reply{}, err
	}
	return peer.Call[request, reply](ctx, q.o.Port, address, requestPath, req)
}

func (q *Quorum) forgetLeader(leader string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.leader == leader {
		q.leader = ""
	}
}

func (q *Quorum) findLeader(ctx context.Context) string {
	if leader := q.Leader(); leader != "" {
		return leader
	}
	select {
	case q.searching <- struct{}{}:
		defer func() { <-q.searching }()
	case <-ctx.Done():
		return ""
	}
	if leader := q.Leader(); leader != "" {
		return leader
	}
	voters := q.Voters()
	heard := q.pollPeers(ctx, voters, func(s peerStatus) bool { return s.ClusterID != 0 })
	leader := ""
	for _, s := range heard {
		// The leader's own word beats a follower's.
		if s.ClusterID != 0 || leader == "" {
			leader = s.Leader
		}
		if s.ClusterID != 0 {
			break
		}
	}
	q.mu.Lock()
	q.leader = leader
	q.silent = nil
	if leader == "" {
		q.silent = heard.silent(voters)
	}
	q.mu.Unlock()
	if leader == "" {
		wake.After(ctx, q.o.ElectionTimeout/30) // keeps a crowd of callers from searching without a break
	}
	return leader
}

func (q *Quorum) unreachable() error {
	reasons := []string{"they have not elected a leader yet"}
	leader := q.Leader()
	q.mu.Lock()
	switch {
	case leader != "":
		reasons[0] = "their leader, " + leader + ", has not confirmed the request"
	case len(q.silent) > 0:
		reasons[0] = "there is no answer from " + list(q.silent)
	}
	q.mu.Unlock()
	reasons = append(reasons, q.Problems()...)
	return &UnreachableError{fmt.Sprintf("a quorum of the voters (%s): %s", list(q.Voters()), strings.Join(reasons, "; "))}
}
