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

// reign is one term as leader.
type reign struct {
	voter *voter
	term  uint64
	// firstToken is below every token granted in this term, and above all others.
	firstToken int64
	ended      <-chan struct{}
	remarks    atomic.Pointer[remarks]
	// proposals counts the commands that Raft has not answered yet.
	proposals sync.WaitGroup

	mu     sync.Mutex
	closed bool
	visits map[ledger.Ticket]*visit
}

// visit is the leader's dealings with one attempt.
type visit struct {
	present int
	left    time.Time
	// told and dropped exclude each other.
	told, dropped bool
}

func (q *Quorum) rule(ctx context.Context, v *voter) {
	r := &reign{voter: v, ended: ctx.Done(), visits: map[ledger.Ticket]*visit{}}
	r.remarks.Store(&remarks{})
	defer r.close()
	opened, err := r.apply(ctx, q.opening(ctx, v))
	for ; err != nil; opened, err = r.apply(ctx, q.opening(ctx, v)) {
		if v.machine.failure() != nil {
			q.handOver(v)
		}
		if !wake.After(ctx, q.o.ElectionTimeout/4) {
			return
		}
	}
	r.term = opened.stamp.Term
	v.machine.read(func(l *ledger.Ledger) { r.firstToken = l.TokenAt(opened.stamp.Index) })
	v.reign.Store(r)
	defer v.reign.Store(nil)

	var tasks sync.WaitGroup
	tasks.Go(func() { q.steer(ctx, r) })
	for wake.After(ctx, q.o.ElectionTimeout/4) {
		for _, ticket := range r.abandoned(time.Now(), 3*q.o.ElectionTimeout/2) {
			// What fails here is found again, by this leader or the next.
			_, _ = r.apply(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: ticket, Term: r.term}})
		}
	}
	tasks.Wait()
}

func (r *reign) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.proposals.Wait()
}

// apply commits a command. After an error it may still be committed.
func (r *reign) apply(ctx context.Context, c ledger.Command) (applied, error) {
	entry, err := encode(c)
	if err != nil {
		return applied{}, err
	}
	done := make(chan applied, 1)
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return applied{}, errDeposed
	}
	r.proposals.Go(func() {
		future := r.voter.raft.Apply(entry, ioTimeout)
		if err := future.Error(); err != nil {
			done <- applied{err: err}
			return
		}
		result, _ := future.Response().(applied)
		done <- result
	})
	r.mu.Unlock()
	select {
	case result := <-done:
		return result, result.err
	case <-ctx.Done():
		return applied{}, ctx.Err()
	}
}

// claim enters an attempt if asked to, and answers when its wait is over or the
// request's patience runs out.
func (r *reign) claim(ctx context.Context, c claim) (ledger.Outcome, error) {
	v := r.arrive(c.Ticket)
	defer r.leave(v)
	impatient := time.NewTimer(c.Patience)
	defer impatient.Stop()
	if c.Enter {
		entered, err := r.apply(ctx, ledger.Command{Acquire: &c.Acquire})
		if verdict := entered.outcome.Verdict; err != nil || verdict != ledger.Granted && verdict != ledger.Queued {
			return entered.outcome, err
		}
	}
	for {
		outcome, moved := r.voter.machine.look(c.Ticket)
		switch {
		case r.voter.raft.CurrentTerm() != r.term:
			// What it saw may be a later leader's grant, which only that one may tell.
			return ledger.Outcome{}, errDeposed
		case outcome.Verdict == ledger.Granted && !r.tell(v):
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

func (r *reign) arrive(t ledger.Ticket) *visit {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.visits[t] == nil {
		r.visits[t] = &visit{}
	}
	r.visits[t].present++
	return r.visits[t]
}

func (r *reign) leave(v *visit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v.present--
	v.left = time.Now()
}

func (r *reign) tell(v *visit) bool {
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
func (r *reign) abandoned(now time.Time, grace time.Duration) []ledger.Ticket {
	r.mu.Lock()
	defer r.mu.Unlock()
	revocable := map[ledger.Ticket]bool{}
	r.voter.machine.read(func(l *ledger.Ledger) {
		for key, queue := range l.Queues() {
			for _, c := range queue {
				if c.Token == 0 || c.Token > r.firstToken && !c.Kept {
					revocable[ledger.Ticket{Txn: c.Txn, Key: key, Attempt: c.Attempt}] = true
				}
			}
		}
	})
	for ticket := range revocable {
		if r.visits[ticket] == nil {
			r.visits[ticket] = &visit{left: now}
		}
	}
	var tickets []ledger.Ticket
	for ticket, v := range r.visits {
		switch {
		case v.present > 0 || now.Sub(v.left) < grace:
		case !revocable[ticket]:
			delete(r.visits, ticket)
		case !v.told:
			v.dropped = true
			tickets = append(tickets, ticket)
		}
	}
	return tickets
}
