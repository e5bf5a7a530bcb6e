package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"satchel/lock/ledger"
)

// fakeLeader notes each batch as text, and answers a claim with its transaction's ID as the token.
type fakeLeader struct {
	roundTrip time.Duration
	failure   error

	mu        sync.Mutex
	batches   []string
	cancelled int
}

func (l *fakeLeader) serve(ctx context.Context, batch []Request) (replies []Reply, _ error) {
	var names []string
	for _, req := range batch {
		if req.Claim == nil {
			names = append(names, fmt.Sprint("release ", req.Command.Release.Txn.XID))
			replies = append(replies, Reply{})
			continue
		}
		names = append(names, fmt.Sprint("claim ", req.Claim.Txn.XID))
		replies = append(replies, Reply{Outcome: ledger.Outcome{Token: int64(req.Claim.Txn.XID)}})
	}
	l.mu.Lock()
	l.batches = append(l.batches, fmt.Sprint(names))
	l.mu.Unlock()
	select {
	case <-time.After(l.roundTrip):
		return replies, l.failure
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.cancelled++
		return nil, ctx.Err()
	}
}

func (l *fakeLeader) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.batches, want) {
		t.Fatalf("the leader got %q, want %q", l.batches, want)
	}
}

func claimOf(xid uint64) Request {
	a := ledger.Acquire{Ticket: ledger.Ticket{Txn: ledger.Txn{XID: xid}}}
	return Request{Claim: &ClaimRequest{Acquire: a, Propose: true, MaxWait: firstWait}}
}

func claimAfter(xid, predecessor uint64, finished <-chan struct{}) Request {
	req := claimOf(xid)
	req.predecessor = &Predecessor{Txn: ledger.Txn{XID: predecessor}, Finished: finished}
	return req
}

func releaseOf(xid uint64) Request {
	return Request{Command: &ledger.Command{Release: &ledger.Release{Txn: ledger.Txn{XID: xid}}}}
}

// begin returns once the request can get no further without time passing.
func begin(ctx context.Context, b *batcher, req Request) <-chan *Reply {
	reply := make(chan *Reply, 1)
	go func() { reply <- b.do(ctx, req) }()
	synctest.Wait()
	return reply
}

func TestRequestsThatArriveDuringABatchShareTheNext(t *testing.T) {
	for _, roundTrip := range []time.Duration{batchInterval / 4, 10 * batchInterval} {
		synctest.Test(t, func(t *testing.T) {
			leader := &fakeLeader{roundTrip: roundTrip}
			b := newBatcher(leader.serve)
			began := time.Now()
			begin(t.Context(), b, releaseOf(1))
			second := begin(t.Context(), b, claimOf(2))
			begin(t.Context(), b, releaseOf(3))
			fourth := begin(t.Context(), b, claimOf(4))
			if a, b := (<-second).Outcome.Token, (<-fourth).Outcome.Token; a != 2 || b != 4 {
				t.Errorf("the claims got the replies %d and %d", a, b)
			}
			leader.expect(t, "[release 1]", "[claim 2 release 3 claim 4]")
			if took, want := time.Since(began), min(roundTrip, batchInterval)+roundTrip; took != want {
				t.Errorf("with a round trip of %s the second batch was answered after %s, want %s", roundTrip, took, want)
			}
		})
	}
}

func TestClaimGoesBehindTheReleaseThatFreesItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader := &fakeLeader{roundTrip: time.Second}
		b := newBatcher(leader.serve)
		claim := begin(t.Context(), b, claimAfter(2, 1, nil))
		leader.expect(t)
		begin(t.Context(), b, releaseOf(1))
		if token := (<-claim).Outcome.Token; token != 2 {
			t.Errorf("the claim got the reply %d", token)
		}
		leader.expect(t, "[release 1 claim 2]")
		if len(b.releasing)+len(b.successors) > 0 {
			t.Errorf("the batcher still has %v and %v", b.releasing, b.successors)
		}
	})
}

func TestClaimWaitsOnlyForAReleaseThatIsYetToCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader := &fakeLeader{roundTrip: time.Second}
		b := newBatcher(leader.serve)
		expectAloneAfter := func(want time.Duration, req Request) {
			t.Helper()
			began := time.Now()
			if reply := b.do(t.Context(), req); reply != nil || time.Since(began) != want {
				t.Errorf("claim %d got %v after %s, want nothing after %s", req.Claim.Txn.XID, reply, time.Since(began), want)
			}
		}
		expectAloneAfter(0, claimOf(1))
		expectAloneAfter(releaseWait, claimAfter(2, 1, nil))
		finished := make(chan struct{})
		close(finished)
		expectAloneAfter(0, claimAfter(3, 2, finished))
		release := begin(t.Context(), b, releaseOf(3))
		expectAloneAfter(batchInterval, claimAfter(4, 3, nil))
		<-release
		leader.expect(t, "[release 3]")
	})
}

func TestRequestsOfAFailedBatchAreLeftToTheirCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatcher((&fakeLeader{failure: errors.New("404 page not found")}).serve)
		claim := begin(t.Context(), b, claimAfter(2, 1, nil))
		if release, claim := b.do(t.Context(), releaseOf(1)), <-claim; release != nil || claim != nil {
			t.Errorf("got the replies %v and %v", release, claim)
		}
	})
}

func TestLeaderLearnsOfACallerThatGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader := &fakeLeader{roundTrip: time.Second}
		b := newBatcher(leader.serve)
		first := begin(t.Context(), b, releaseOf(1))
		early, cancelEarly := context.WithCancel(t.Context())
		late, cancelLate := context.WithTimeout(t.Context(), 2*batchInterval)
		defer cancelLate()
		begin(early, b, claimOf(2))
		begin(late, b, claimOf(3))
		patient := begin(t.Context(), b, claimOf(4))
		cancelEarly()
		if reply := <-patient; reply != nil {
			t.Errorf("a batch that was cut off gave the reply %v", reply)
		}
		if <-first == nil {
			t.Error("the batch before was cut off too")
		}
		leader.expect(t, "[release 1]", "[claim 3 claim 4]")
		if leader.cancelled != 1 {
			t.Errorf("%d batches were cancelled, want 1", leader.cancelled)
		}
	})
}
