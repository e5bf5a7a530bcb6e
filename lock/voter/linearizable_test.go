package voter

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// step is a grant or, without a token, a release. A holder's position is its own
// token, so a grant must come after the token of the holder before.
type step struct {
	key          string
	txn          ledger.Txn
	token, after int64
}

type mutexState struct {
	holder ledger.Txn
	token  int64
}

var mutexModel = porcupine.Model{
	Init: func() any { return mutexState{} },
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		parts := make([][]porcupine.Operation, 2)
		for _, op := range history {
			i := op.Input.(step).key[0] - '0'
			parts[i] = append(parts[i], op)
		}
		return parts
	},
	Step: func(state, input, _ any) (bool, any) {
		was := state.(mutexState)
		s := input.(step)
		if s.token == 0 {
			return was.holder == s.txn, mutexState{token: was.token}
		}
		return was.holder == ledger.Txn{} && s.token > was.token && s.after == was.token, mutexState{s.txn, s.token}
	},
}

type history struct {
	began time.Time
	mu    sync.Mutex
	ops   []porcupine.Operation
	// ended has the transactions that are over.
	ended sync.Map
}

func (h *history) add(called time.Time, s step) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, porcupine.Operation{Input: s, Call: int64(called.Sub(h.began)), Return: int64(time.Since(h.began))})
}

func (h *history) awaitProgress(t *testing.T) {
	length := func() int {
		h.mu.Lock()
		defer h.mu.Unlock()
		return len(h.ops)
	}
	goal := length() + 40
	testdb.Eventually(t, func() error {
		if length() < goal {
			return fmt.Errorf("the history is stuck at %d steps", length())
		}
		return nil
	})
}

// submit outlasts restarts of the node, as a transaction does.
func (n *node) submit(ctx context.Context, c ledger.Command) {
	for wake.After(ctx, time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 3*quickElection)
		q := n.q.Load()
		done := q != nil && q.Submit(attempt, c) == nil
		cancel()
		if done {
			return
		}
	}
}

func (n *node) transact(ctx context.Context, h *history, random *rand.Rand) {
	q := n.q.Load()
	ticket := n.ticket(fmt.Sprint(random.IntN(2)))
	if q == nil {
		wake.After(ctx, 10*time.Millisecond)
		return
	}
	ticket.Txn.Database = "db"
	defer h.ended.Store(ticket.Txn, true)
	// Many of these run out while their entry is on its way.
	limited, cancel := context.WithTimeout(ctx, time.Millisecond<<random.IntN(11))
	defer cancel()
	called := time.Now()
	got, _ := q.Claim(limited, ledger.Acquire{Ticket: ticket, Try: random.IntN(8) == 0}, func(ledger.Txn) error { return nil })
	if got.Verdict != ledger.Granted {
		n.submit(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: ticket}})
		return
	}
	h.add(called, step{key: ticket.Key, txn: ticket.Txn, token: got.Token, after: int64(got.WaitFor["db"].LSN)})
	wake.After(ctx, time.Duration(random.IntN(3))*time.Millisecond)
	called = time.Now()
	n.submit(ctx, ledger.Command{Release: &ledger.Release{Txn: ticket.Txn, At: change.Position{Epoch: 1, LSN: uint64(got.Token)}}})
	h.add(called, step{key: ticket.Key, txn: ticket.Txn})
}

// releaseEnded does what a node does with the answer to its report. A claim can be
// committed after its own withdrawal, and a later leader cannot know that it was
// never answered.
func (n *node) releaseEnded(ctx context.Context, h *history) {
	for wake.After(ctx, quickElection) {
		q := n.q.Load()
		if q == nil {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, 3*quickElection)
		state, _ := q.Report(limited, quorum.ReportRequest{})
		cancel()
		for _, txn := range state.Txns {
			if _, ended := h.ended.Load(txn); ended {
				n.submit(ctx, ledger.Command{Release: &ledger.Release{Txn: txn}})
			}
		}
	}
}

func TestHistoriesAreLinearizableUnderLeaderKillsAndPartitions(t *testing.T) {
	c := newCluster(t, abc, "reader")
	c.start("a", "b", "c", "reader")
	c.awaitVoters(abc...)
	c.nodes["a"].expect("first", ledger.Granted) // it confirms for any node that the new ledger awaits
	h := &history{began: time.Now()}
	working, finish := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for i, name := range []string{"a", "a", "b", "b", "c", "c", "reader", "reader"} {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(i))); working.Err() == nil; {
				c.nodes[name].transact(t.Context(), h, random)
			}
		})
	}
	for _, n := range c.nodes {
		clients.Go(func() { n.releaseEnded(working, h) })
	}
	t.Cleanup(clients.Wait)
	for round := range 9 {
		h.awaitProgress(t)
		c.depose(round % 3)
	}
	h.awaitProgress(t)
	finish()
	clients.Wait()
	if !porcupine.CheckOperations(mutexModel, h.ops) {
		t.Fatalf("a history of %d steps is not linearizable", len(h.ops))
	}
}

// depose keeps the leader away, in one of three ways, until there is another.
func (c *cluster) depose(way int) {
	old := c.leader()
	switch way {
	case 0:
		old.kill()
		defer c.start(old.name)
	case 1:
		c.eachLink(old.name, (*faultnet.Link).Cut)
	default:
		c.eachLink(old.name, (*faultnet.Link).Blackhole)
	}
	testdb.Eventually(c.t, func() error {
		if c.leader() == old {
			return errDeposed
		}
		return nil
	})
	c.eachLink(old.name, (*faultnet.Link).Heal)
}
