package voter

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

var errDeposed = errors.New("the leader has changed")

// leaderTerm is the state that a leader keeps in memory for one Raft term.
type leaderTerm struct {
	node *raftNode
	term uint64
	// issuer is set in a home's ledger.
	issuer Issuer
	// firstToken is below every token granted in this term, and above all earlier ones.
	firstToken int64
	ended      <-chan struct{}
	problems   atomic.Pointer[leaderProblems]
	// proposals counts the commands that Raft has not answered yet.
	proposals sync.WaitGroup
	primaries primaries

	mu      sync.Mutex
	closed  bool
	waiters map[ledger.Ticket]*waiter
}

// waiter is what the leader knows of the client behind one attempt.
type waiter struct {
	// requests counts the client's requests in progress, and idleSince is when the last one ended.
	requests  int
	idleSince time.Time
	// told is set when the client is told of its grant, and dropped when the leader decides
	// to withdraw the attempt. Whichever is set first keeps the other from being set.
	told, dropped bool
}

// lead does the leader's work until ctx ends, which it does when the leadership is lost.
func (s *Server) lead(ctx context.Context, node *raftNode) {
	t := &leaderTerm{node: node, issuer: s.issuer, ended: ctx.Done(), waiters: map[ledger.Ticket]*waiter{}}
	t.problems.Store(&leaderProblems{})
	defer t.close()
	first, ok := s.beginTerm(ctx, t)
	if !ok {
		return
	}
	t.term = first.Term
	node.fsm.read(func(l *ledger.Ledger) { t.firstToken = l.TokenAt(first.Index) })
	node.leading.Store(t)
	defer node.leading.Store(nil)

	var tasks sync.WaitGroup
	if s.issuer == nil {
		tasks.Go(func() { s.reconcileVoters(ctx, t) })
	}
	for wake.After(ctx, s.peers.ElectionTimeout/4) {
		for _, ticket := range t.abandoned(time.Now(), 3*s.peers.ElectionTimeout/2) {
			// If this fails, this leader or the next finds the attempt again.
			_, _ = t.apply(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: ticket, Term: t.term}})
		}
	}
	tasks.Wait()
}

// beginTerm commits the term's first command, after which the ledger has every earlier
// entry. It retries until that succeeds, and returns false if ctx ends first.
func (s *Server) beginTerm(ctx context.Context, t *leaderTerm) (ledger.EntryInfo, bool) {
	for {
		result, err := t.apply(ctx, s.beginTermCommand(ctx, t.node))
		if err == nil {
			return result.entry, true
		}
		if t.node.fsm.failure() != nil {
			s.handOver(t.node) // another voter may be able to read the log
		}
		if !wake.After(ctx, s.peers.ElectionTimeout/4) {
			return ledger.EntryInfo{}, false
		}
	}
}

func (t *leaderTerm) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.proposals.Wait()
}

// apply commits a command. After an error it may still be committed.
func (t *leaderTerm) apply(ctx context.Context, c ledger.Command) (applyResult, error) {
	results, err := t.applyAll(ctx, []ledger.Command{c})
	if err != nil {
		return applyResult{}, err
	}
	return results[0], nil
}

// applyAll commits commands in their order. After an error any of them may still be committed.
func (t *leaderTerm) applyAll(ctx context.Context, commands []ledger.Command) ([]applyResult, error) {
	entries := make([][]byte, len(commands))
	for i, c := range commands {
		var err error
		if entries[i], err = encode(c); err != nil {
			return nil, err
		}
	}
	var results []applyResult
	done := make(chan error, 1)
	t.mu.Lock()
	if t.closed {
		t.mu.Unlock()
		return nil, errDeposed
	}
	t.proposals.Go(func() {
		var err error
		results, err = t.node.commit(entries)
		done <- err
	})
	t.mu.Unlock()
	select {
	case err := <-done:
		return results, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// claim commits the attempt if asked to, and returns its outcome once it is no longer
// queued, or after the request's MaxWait.
func (t *leaderTerm) claim(ctx context.Context, c quorum.ClaimRequest) (ledger.Outcome, error) {
	w := t.beginRequest(c.Ticket)
	defer t.endRequest(w)
	maxWait := time.NewTimer(c.MaxWait)
	defer maxWait.Stop()
	if c.Propose {
		result, err := t.apply(ctx, ledger.Command{Acquire: &c.Acquire})
		if err != nil || !result.outcome.HasClaim() {
			return result.outcome, err
		}
	}
	for {
		outcome, changed := t.node.fsm.lookup(c.Ticket)
		if t.node.raft.CurrentTerm() != t.term {
			// The outcome may be a later leader's grant. Only that leader may report it,
			// as it withdraws the grants that it has not reported.
			return ledger.Outcome{}, errDeposed
		}
		if outcome.Verdict == ledger.Granted && !t.markTold(w) {
			return ledger.Outcome{Verdict: ledger.Dropped}, nil
		}
		var recheck <-chan time.Time
		if outcome.Verdict == ledger.First {
			isIssued, err := t.issue(ctx, c.Ticket, outcome)
			if err != nil {
				return ledger.Outcome{}, err
			}
			if isIssued {
				continue
			}
			if c.Try {
				return t.heldInDatabase(ctx, c.Acquire)
			}
			recheck = time.After(recheckAfter(outcome.Since))
		} else if outcome.Verdict != ledger.Queued {
			return outcome, nil
		}
		select {
		case <-changed:
		case <-recheck:
		case <-maxWait.C:
			if outcome.Verdict == ledger.First {
				return t.heldInDatabase(ctx, c.Acquire)
			}
			return outcome, nil
		case <-t.ended:
			return ledger.Outcome{}, errDeposed
		case <-ctx.Done():
			return ledger.Outcome{}, ctx.Err()
		}
	}
}

func (t *leaderTerm) beginRequest(ticket ledger.Ticket) *waiter {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiters[ticket] == nil {
		t.waiters[ticket] = &waiter{}
	}
	t.waiters[ticket].requests++
	return t.waiters[ticket]
}

func (t *leaderTerm) endRequest(w *waiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.requests--
	w.idleSince = time.Now()
}

// markTold records that a client is about to be told of its grant. It returns false if
// the client must not be, because the attempt is being withdrawn or the term is over.
func (t *leaderTerm) markTold(w *waiter) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.dropped || t.closed {
		return false
	}
	w.told = true
	return true
}

// abandoned marks as dropped, and lists, the attempts that have had no request for the grace
// period and whose clients cannot know of a grant: they are still queued, or this leader granted
// them the key and has told nobody. If they stayed, a waiter whose site has died would come
// to hold the key until that site returns.
func (t *leaderTerm) abandoned(now time.Time, grace time.Duration) []ledger.Ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	revocable := map[ledger.Ticket]bool{}
	t.node.fsm.read(func(l *ledger.Ledger) {
		for key, queue := range l.Queues() {
			for _, c := range queue {
				queued := !l.IsGranted(c)
				grantedThisTerm := c.Token > t.firstToken
				if queued || (grantedThisTerm && !c.Irrevocable) {
					revocable[ledger.Ticket{Txn: c.Txn, Key: key, Attempt: c.Attempt}] = true
				}
			}
		}
	})
	for ticket := range revocable {
		if t.waiters[ticket] == nil {
			t.waiters[ticket] = &waiter{idleSince: now}
		}
	}
	var tickets []ledger.Ticket
	for ticket, w := range t.waiters {
		if w.requests > 0 || now.Sub(w.idleSince) < grace {
			continue
		}
		switch {
		case !revocable[ticket]:
			delete(t.waiters, ticket)
		case !w.told:
			w.dropped = true
			tickets = append(tickets, ticket)
		}
	}
	return tickets
}
