package quorum

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

// ErrNoVoters means that locks are not set up.
var ErrNoVoters = errors.New(`locks are unavailable, as this node's file names no voters; list the same three nodes under "voters" in every file`)

// UnreachableError says why no leader or home answered in time.
type UnreachableError struct{ reason string }

func (e *UnreachableError) Error() string { return e.reason }

// LocalServer is the server in the client's own process, which it calls without the network.
type LocalServer interface {
	// Serve and ServeBatch fail unless this node is the leader.
	Serve(context.Context, Request) (Reply, error)
	ServeBatch(context.Context, []Request) ([]Reply, error)
	Status() PeerStatus
	// Leader is empty unless this node runs Raft and knows of a leader.
	Leader() string
	// Problems has a sentence for each fault that an operator should know of.
	Problems() []string
}

// Client sends a node's requests to the leader. Each method that takes a context
// retries until the leader has answered, or fails with an *UnreachableError when the
// context ends. The request may then still take effect.
type Client struct {
	Caller
	local   LocalServer
	batches *batcher
	// searchSlot admits one search for the leader at a time.
	searchSlot chan struct{}

	mu sync.Mutex
	// leader is what the latest search found, unless a call to it has failed since.
	leader string
	// silent has the voters that did not answer the latest search, if it found no leader.
	silent []string
}

// NewClient returns a client, which needs no closing.
func NewClient(peers *Peers, local LocalServer) *Client {
	c := &Client{local: local, searchSlot: make(chan struct{}, 1)}
	c.Caller = Caller{peers: peers, send: c.sendToLeader}
	c.batches = newBatcher(c.sendBatch)
	return c
}

// Leader names the leader, or is empty while this node knows of none.
func (c *Client) Leader() string {
	if leader := c.local.Leader(); leader != "" {
		return leader
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leader
}

func (c *Client) sendToLeader(ctx context.Context, req Request) (Reply, error) {
	began := time.Now()
	for {
		if len(c.peers.Voters()) == 0 {
			return Reply{}, ErrNoVoters
		}
		if err := c.peers.Admitted(ctx); err != nil {
			return Reply{}, err
		}
		if leader := c.findLeader(ctx); leader != "" {
			reply, err := c.sendTo(ctx, leader, req)
			if reply.Refusal != "" {
				return Reply{}, errors.New(reply.Refusal)
			}
			if err == nil {
				return reply, nil
			}
			if ctx.Err() == nil {
				c.forgetLeader(leader)
			}
		}
		backoff := min(5*time.Millisecond+time.Since(began)/10, c.peers.ElectionTimeout/2)
		if !wake.After(ctx, backoff) {
			return Reply{}, c.unreachable()
		}
	}
}

func (c *Client) sendTo(ctx context.Context, leader string, req Request) (Reply, error) {
	// Within this time the other voters have replaced a leader that stopped answering.
	ctx, cancel := context.WithTimeout(ctx, 2*c.peers.ElectionTimeout)
	defer cancel()
	if !req.MayBeBatched() {
		return c.sendAlone(ctx, leader, req)
	}
	reply := c.batches.do(ctx, req)
	switch {
	case reply == nil && ctx.Err() != nil:
		return Reply{}, ctx.Err()
	case reply == nil:
		return c.sendAlone(ctx, leader, req)
	case reply.Outcome.Verdict != ledger.Queued:
		return *reply, nil
	}
	// A batch does not wait for keys. If this wait runs out of time, the caller can still name the holder.
	req.Claim = &ClaimRequest{Acquire: req.Claim.Acquire, MaxWait: req.Claim.MaxWait}
	later, err := c.sendAlone(ctx, leader, req)
	if err != nil && ctx.Err() != nil {
		return *reply, nil
	}
	return later, err
}

func (c *Client) sendAlone(ctx context.Context, leader string, req Request) (Reply, error) {
	return Call(ctx, c.peers, leader, RequestPath, req, c.local.Serve)
}

func (c *Client) sendBatch(ctx context.Context, batch []Request) ([]Reply, error) {
	if len(batch) == 1 {
		reply, err := c.sendAlone(ctx, c.Leader(), batch[0])
		return []Reply{reply}, err
	}
	return Call(ctx, c.peers, c.Leader(), BatchPath, batch, c.local.ServeBatch)
}

func (c *Client) forgetLeader(leader string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader == leader {
		c.leader = ""
	}
}

// findLeader polls the voters unless the leader is known. It returns "" if there is none.
func (c *Client) findLeader(ctx context.Context) string {
	if leader := c.Leader(); leader != "" {
		return leader
	}
	select {
	case c.searchSlot <- struct{}{}:
		defer func() { <-c.searchSlot }()
	case <-ctx.Done():
		return ""
	}
	if leader := c.Leader(); leader != "" {
		return leader // the search before this one found it
	}
	voters := c.peers.Voters()
	statuses := c.peers.Poll(ctx, c.local.Status(), voters, PeerStatus.IsLeader)
	leader := statuses.leader()
	c.mu.Lock()
	c.leader = leader
	c.silent = nil
	if leader == "" {
		c.silent = statuses.Silent(voters)
	}
	c.mu.Unlock()
	if leader == "" {
		// Pausing with the slot taken keeps many callers from polling back to back.
		wake.After(ctx, c.peers.ElectionTimeout/30)
	}
	return leader
}

// leader prefers the answer of a node that leads to that of a follower, which may be out of date.
func (s Statuses) leader() string {
	leader := ""
	for _, status := range s {
		if status.IsLeader() {
			return status.Leader
		}
		if leader == "" {
			leader = status.Leader
		}
	}
	return leader
}

func (c *Client) unreachable() error {
	reason := "they have not elected a leader yet"
	leader := c.Leader()
	c.mu.Lock()
	switch {
	case leader != "":
		reason = "their leader, " + leader + ", has not confirmed the request"
	case len(c.silent) > 0:
		reason = "there is no answer from " + strings.Join(c.silent, ", ")
	}
	c.mu.Unlock()
	reasons := append([]string{reason}, c.local.Problems()...)
	voters := strings.Join(c.peers.Voters(), ", ")
	return &UnreachableError{fmt.Sprintf("a quorum of the voters (%s): %s", voters, strings.Join(reasons, "; "))}
}
