package quorum

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

var errDeposed = errors.New("the leader has changed")

// leaderTerm is one term as leader.
type leaderTerm struct {
	node *raftNode
	term uint64
	// firstToken is below every token granted in this term, and above all others.
	firstToken int64
	ended      <-chan struct{}
	problems   atomic.Pointer[leaderProblems]
	// proposals counts the commands that Raft has not answered yet.
	proposals sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	waiters map[ledger.Ticket]*waiter
}

// waiter is the leader's dealings with one attempt.
type waiter struct {
	requests  int
	idleSince time.Time
	// told and dropped exclude each other.
	told, dropped bool
}

func (q *Quorum) lead(ctx context.Context, v *raftNode) {
	r := &leaderTerm{node: v, ended: ctx.Done(), waiters: map[ledger.Ticket]*waiter{}}
	r.problems.Store(&leaderProblems{})
	defer r.close()
	opened, err := r.apply(ctx, q.beginTermCommand(ctx, v))
	for ; err != nil; opened, err = r.apply(ctx, q.beginTermCommand(ctx, v)) {
		if v.fsm.failure() != nil {
			q.handOver(v)
		}
		if !wake.After(ctx, q.o.ElectionTimeout/4) {
			return
		}
	}
	r.term = opened.entry.Term
	v.fsm.read(func(l *ledger.Ledger) { r.firstToken = l.TokenAt(opened.entry.Index) })
	v.leading.Store(r)
	defer v.leading.Store(nil)

	var tasks sync.WaitGroup
	tasks.Go(func() { q.reconcileVoters(ctx, r) })
	for wake.After(ctx, q.o.ElectionTimeout/4) {
		for _, ticket := range r.abandoned(time.Now(), 3*q.o.ElectionTimeout/2) {
			// What fails here is found again, by this leader or the next.
			_, _ = r.apply(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: ticket, Term: r.term}})
		}
	}
	tasks.Wait()
}

func (r *leaderTerm) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.proposals.Wait()
}

// apply commits a command. After an error it may still be committed.
func (r *leaderTerm) apply(ctx context.Context, c ledger.Command) (applyResult, error) {
	entry, err := encode(c)
	if err != nil {
		return applyResult{}, err
	}
	done := make(chan applyResult, 1)
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return applyResult{}, errDeposed
	}
	r.proposals.Go(func() {
		future := r.node.raft.Apply(entry, ioTimeout)
		if err := future.Error(); err != nil {
			done <- applyResult{err: err}
			return
		}
		result, _ := future.Response().(applyResult)
		done <- result
	})
	r.mu.Unlock()
	select {
	case result := <-done:
		return result, result.err
	case <-ctx.Done():
		return applyResult{}, ctx.Err()
	}
}

// claim enters an attempt if asked to, and answers when its wait is over or the
// request's patience runs out.
func (r *leaderTerm) claim(ctx context.Context, c claim) (ledger.Outcome, error) {
	v := r.beginRequest(c.Ticket)
	defer r.endRequest(v)
	impatient := time.NewTimer(c.MaxWait)
	defer impatient.Stop()
	if c.Propose {
		entered, err := r.apply(ctx, ledger.Command{Acquire: &c.Acquire})
		if verdict := entered.outcome.Verdict; err != nil || verdict != ledger.Granted && verdict != ledger.Queued {
			return entered.outcome, err
		}
	}
	for {
		outcome, moved := r.node.fsm.lookup(c.Ticket)
		switch {
		case r.node.raft.CurrentTerm() != r.term:
			// What it saw may be a later leader's grant, which only that one may tell.
			return ledger.Outcome{}, errDeposed
		case outcome.Verdict == ledger.Granted && !r.markTold(v):
			return ledger.Outcome{Verdict: ledger.Gone}, nil
		case outcome.Verdict != ledger.Queued:
			return outcome, nil
		}
		select {
		case <-moved:
		case <-impatient.C:
			return outcome, nil
		case <-r.ended:
			return ledger.Outcome{}, errDeposed
		case <-ctx.Done():
			return ledger.Outcome{}, ctx.Err()
		}
	}
}

func (r *leaderTerm) beginRequest(t ledger.Ticket) *waiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters[t] == nil {
		r.waiters[t] = &waiter{}
	}
	r.waiters[t].requests++
	return r.waiters[t]
}

func (r *leaderTerm) endRequest(v *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v.requests--
	v.idleSince = time.Now()
}

func (r *leaderTerm) markTold(v *waiter) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v.dropped || r.closed {
		return false
	}
	v.told = true
	return true
}

// abandoned lists the attempts that nobody has asked after for a while, and that
// cannot have been told of a grant: they still wait, or got the key from this
// leader, who has told nobody. Left there, a waiter whose site has died would
// come to hold the key until that site returns.
func (r *leaderTerm) abandoned(now time.Time, grace time.Duration) []ledger.Ticket {
	r.mu.Lock()
	defer r.mu.Unlock()
	revocable := map[ledger.Ticket]bool{}
	r.node.fsm.read(func(l *ledger.Ledger) {
		for key, queue := range l.Queues() {
			for _, c := range queue {
				if c.Token == 0 || c.Token > r.firstToken && !c.Kept {
					revocable[ledger.Ticket{Txn: c.Txn, Key: key, Attempt: c.Attempt}] = true
				}
			}
		}
	})
	for ticket := range revocable {
		if r.waiters[ticket] == nil {
			r.waiters[ticket] = &waiter{idleSince: now}
		}
	}
	var tickets []ledger.Ticket
	for ticket, v := range r.waiters {
		switch {
		case v.requests > 0 || now.Sub(v.idleSince) < grace:
		case !revocable[ticket]:
			delete(r.waiters, ticket)
		case !v.told:
			v.dropped = true
			tickets = append(tickets, ticket)
		}
	}
	return tickets
}
