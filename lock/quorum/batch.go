package quorum

import (
	"context"
	"slices"
	"sync"
	"time"

	"satchel/lock/ledger"
)

const (
	// batchInterval is how long a batch waits for the answer to the one before. Over a slow link, several are under way.
	batchInterval = 4 * time.Millisecond
	// releaseWait is how long a claim waits to go with the release that frees its key.
	releaseWait = 20 * time.Millisecond
)

// Predecessor is a transaction at this node that has ended, and whose keys may not have been released yet.
type Predecessor struct {
	Txn ledger.Txn
	// Finished closes when its release is over.
	Finished <-chan struct{}
}

// batcher sends a node's claims and releases to the leader together, so that they share a message and a write to
// each voter's disk. It only saves work: a request that gets no reply from it is sent again by itself.
type batcher struct {
	send func(context.Context, []Request) ([]Reply, error)

	mu sync.Mutex
	// pending is the next batch. Its first request starts the goroutine that sends it, which ends once any caller in it gives up.
	pending []*batchedRequest
	// lastSent is when the latest batch left, and lastAnswered closes when that is over.
	lastSent     time.Time
	lastAnswered chan struct{}
	// releasing has the transactions whose releases are pending or under way.
	releasing map[ledger.Txn]bool
	// successors has the claims that wait for a release, by its transaction.
	successors map[ledger.Txn]*batchedRequest
}

type batchedRequest struct {
	Request
	ctx context.Context
	// reply gets one value, which is nil if the request must be sent by itself.
	reply chan *Reply
}

func newBatcher(send func(context.Context, []Request) ([]Reply, error)) *batcher {
	return &batcher{send: send, releasing: map[ledger.Txn]bool{}, successors: map[ledger.Txn]*batchedRequest{}}
}

// do returns nil if the request has no reply yet. It may have taken effect all the same.
func (b *batcher) do(ctx context.Context, req Request) *Reply {
	r := &batchedRequest{Request: req, ctx: ctx, reply: make(chan *Reply, 1)}
	if !b.joinRelease(r) && b.add(r) {
		go b.sendPending()
	}
	select {
	case reply := <-r.reply:
		return reply
	case <-ctx.Done():
		return nil
	}
}

// joinRelease reports whether the release of a claim's predecessor has taken the claim into its batch. Ahead of
// that release the claim would only be queued, and the release would have to wait for that write.
func (b *batcher) joinRelease(r *batchedRequest) bool {
	if r.predecessor == nil || r.Claim == nil {
		return false
	}
	txn := r.predecessor.Txn
	b.mu.Lock()
	mayWait := !b.releasing[txn] && b.successors[txn] == nil
	if mayWait {
		b.successors[txn] = r
	}
	b.mu.Unlock()
	if !mayWait {
		return false
	}
	select {
	case reply := <-r.reply:
		r.reply <- reply
	case <-r.predecessor.Finished:
	case <-time.After(min(releaseWait, r.Claim.MaxWait)):
	case <-r.ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.successors[txn] != r {
		return true
	}
	delete(b.successors, txn)
	return false
}

// add reports whether the request is the first of its batch.
func (b *batcher) add(r *batchedRequest) (isFirst bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	isFirst = len(b.pending) == 0
	b.pending = append(b.pending, r)
	if r.Claim != nil {
		return isFirst
	}
	txn := r.Command.Release.Txn
	b.releasing[txn] = true
	if successor := b.successors[txn]; successor != nil {
		delete(b.successors, txn)
		b.pending = append(b.pending, successor)
	}
	return isFirst
}

func (b *batcher) sendPending() {
	b.awaitTurn()
	answered := make(chan struct{})
	b.mu.Lock()
	batch := b.pending
	b.pending = nil
	b.lastSent = time.Now()
	b.lastAnswered = answered
	b.mu.Unlock()

	wanted := slices.DeleteFunc(slices.Clone(batch), func(r *batchedRequest) bool { return r.ctx.Err() != nil })
	replies := b.exchange(wanted)
	close(answered)
	b.mu.Lock()
	for _, r := range batch {
		if r.Claim == nil {
			delete(b.releasing, r.Command.Release.Txn)
		}
	}
	b.mu.Unlock()
	for i, r := range wanted {
		if replies == nil {
			r.reply <- nil
		} else {
			r.reply <- &replies[i]
		}
	}
}

func (b *batcher) awaitTurn() {
	b.mu.Lock()
	answered := b.lastAnswered
	due := b.lastSent.Add(batchInterval)
	b.mu.Unlock()
	select {
	case <-answered:
	case <-time.After(time.Until(due)):
	}
}

// exchange returns a reply for each request, or none.
func (b *batcher) exchange(batch []*batchedRequest) []Reply {
	// By itself a claim can wait at the leader for its key, which saves a round trip.
	if len(batch) == 0 || (len(batch) == 1 && batch[0].Claim != nil) {
		return nil
	}
	// One caller that gives up ends the whole request, or the leader would think that it had been told of its grant.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	requests := make([]Request, len(batch))
	for i, r := range batch {
		requests[i] = r.Request
		defer context.AfterFunc(r.ctx, cancel)()
	}
	replies, err := b.send(ctx, requests)
	if err != nil || len(replies) != len(batch) {
		return nil
	}
	return replies
}
