package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/change"
)

// book drives a ledger as Raft would.
type book struct {
	*Ledger
	t        *testing.T
	index    uint64
	attempts uint64
}

func newBook(t *testing.T) *book {
	b := &book{Ledger: New(), t: t}
	b.do(Command{BeginTerm: &BeginTerm{}})
	return b
}

func stampAt(index uint64) EntryInfo {
	return EntryInfo{Index: index, Term: 2, Time: time.Unix(1000, 0).UTC()}
}

func (b *book) do(c Command) Outcome {
	b.index++
	outcome, _ := b.Apply(stampAt(b.index), c)
	return outcome
}

func (b *book) ticket(txn Txn, key string) Ticket {
	b.attempts++
	return Ticket{Txn: txn, Key: key, Attempt: b.attempts}
}

func (b *book) lock(txn Txn, key string, want Verdict) Ticket {
	b.t.Helper()
	ticket := b.ticket(txn, key)
	if got := b.do(Command{Acquire: &Acquire{Ticket: ticket}}); got.Verdict != want {
		b.t.Fatalf("%v asking for %q: %s, want %s", txn, key, got.Verdict, want)
	}
	return ticket
}

func (b *book) expect(ticket Ticket, want Verdict) Outcome {
	b.t.Helper()
	got := b.Lookup(ticket)
	if got.Verdict != want {
		b.t.Fatalf("%v on %q: %s, want %s", ticket.Txn, ticket.Key, got.Verdict, want)
	}
	return got
}

func (b *book) release(txn Txn, lsn uint64) {
	b.do(Command{Release: &Release{Txn: txn, At: at(lsn)}})
}

func at(lsn uint64) change.Position { return change.Position{Epoch: min(lsn, 1), LSN: lsn} }

func txn(site string, xid uint64) Txn { return Txn{Node: site, Database: site, XID: xid} }

func saved(t *testing.T, l *Ledger) []byte {
	t.Helper()
	data, err := l.Save()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestKeyPassesOnInOrderWithEveryEarlierPosition(t *testing.T) {
	b := newBook(t)
	first := b.lock(txn("a", 1), "k", Granted)
	second := b.lock(txn("b", 1), "k", Queued)
	third := b.lock(txn("c", 1), "k", Queued)
	token := b.expect(first, Granted).Token

	b.release(first.Txn, 10)
	b.expect(third, Queued)
	if next := b.expect(second, Granted).Token; next <= token {
		t.Errorf("token %d follows %d", next, token)
	}
	b.release(second.Txn, 20)
	if after := b.expect(third, Granted).WaitFor; after["a"] != at(10) || after["b"] != at(20) {
		t.Errorf("the third holder waits for %v", after)
	}
	if after := b.Lookup(b.lock(txn("c", 1), "other", Granted)).WaitFor; len(after) != 0 {
		t.Errorf("an unrelated key waits for %v", after)
	}
}

func TestReusedTransactionIDIsAnotherTransaction(t *testing.T) {
	b := newBook(t)
	b.lock(Txn{Node: "a", XID: 7, Began: 1}, "k", Granted)
	b.lock(Txn{Node: "a", XID: 7, Began: 2}, "k", Queued)
}

func TestDeadlockRefusesOnlyTheClaimThatClosesTheCycle(t *testing.T) {
	b := newBook(t)
	for _, site := range []string{"a", "b", "c"} {
		b.lock(txn(site, 1), site, Granted)
	}
	b.lock(txn("a", 1), "b", Queued)
	waiting := b.lock(txn("b", 1), "c", Queued)
	b.lock(txn("c", 1), "a", Deadlock)
	b.lock(txn("d", 1), "a", Queued)
	b.release(txn("c", 1), 0)
	b.expect(waiting, Granted)
}

func TestWithdrawalNeverFreesAKeyThatMayHaveBeenAnswered(t *testing.T) {
	b := newBook(t)
	first := b.lock(txn("a", 1), "k", Granted)
	b.do(Command{Withdraw: &Withdraw{Ticket: first, Term: 1}})
	token := b.expect(first, Granted).Token

	again := b.lock(first.Txn, "k", Granted)
	b.do(Command{Withdraw: &Withdraw{Ticket: first}})
	b.do(Command{Withdraw: &Withdraw{Ticket: again}})
	if got := b.expect(again, Granted).Token; got != token {
		t.Errorf("re-entry changed the token from %d to %d", token, got)
	}
}

func TestOneTransactionHoldsABoundedNumberOfKeys(t *testing.T) {
	b := newBook(t)
	for i := range MaxKeysPerTxn {
		b.lock(txn("a", 1), strconv.Itoa(i), Granted)
	}
	b.lock(txn("a", 1), "one more", TooMany)
	b.lock(txn("a", 1), "0", Granted)
}

func TestBreakSparesAHolderThatTheOperatorDidNotSee(t *testing.T) {
	b := newBook(t)
	b.lock(txn("a", 1), "k", Granted)
	b.release(txn("a", 1), 10)
	held := b.lock(txn("a", 2), "k", Granted)
	sameSite := b.lock(txn("a", 3), "k", Queued)
	next := b.lock(txn("b", 1), "k", Queued)
	token := b.Lookup(held).Token

	b.do(Command{Break: &Break{Key: "k", Token: token - 1, Silent: []string{"a"}}})
	b.expect(held, Granted)
	b.do(Command{Break: &Break{Key: "k", Token: token, Silent: []string{"a"}}})
	b.expect(sameSite, Dropped)
	if after := b.expect(next, Granted).WaitFor; len(after) != 0 {
		t.Errorf("the next holder still waits for %v", after)
	}
}

func TestForgetDropsANodesClaimsAndPositions(t *testing.T) {
	b := newBook(t)
	b.lock(txn("a", 1), "k", Granted)
	b.release(txn("a", 1), 10)
	b.do(Command{CompactPositions: Positions{"a": at(10)}})
	b.lock(txn("a", 2), "k", Granted)
	next := b.lock(txn("b", 1), "k", Queued)
	b.do(Command{Forget: "a"})
	if after := b.expect(next, Granted).WaitFor; len(after) != 0 || len(b.Txns("a")) != 0 {
		t.Errorf("left behind: %v, %v", after, b.Txns("a"))
	}
}

func TestLedgerThatReplacesALostOneWaitsForEveryNode(t *testing.T) {
	b := &book{Ledger: New(), t: t}
	b.do(Command{BeginTerm: &BeginTerm{Awaited: []string{"a", "b"}}})
	b.do(Command{ConfirmDrained: &ConfirmDrained{Node: "a", Written: Positions{"a": at(10)}}})
	b.lock(txn("a", 1), "k", Recovering)
	b.do(Command{Forget: "b"})
	b.do(Command{BeginTerm: &BeginTerm{Awaited: []string{"a"}}})
	if after := b.Lookup(b.lock(txn("a", 1), "k", Granted)).WaitFor; after["a"] != at(10) {
		t.Errorf("the first holder waits for %v", after)
	}
}

func TestCompactedPositionsStillHoldBackARestoredReplica(t *testing.T) {
	b := newBook(t)
	b.lock(txn("a", 1), "k", Granted)
	b.release(txn("a", 1), 10)
	if b.CanCompact(Positions{"a": at(9)}) || !b.CanCompact(Positions{"a": at(50)}) {
		t.Fatal("CanCompact does not follow the acknowledged position")
	}
	b.do(Command{CompactPositions: Positions{"a": at(50)}})
	if after := b.Lookup(b.lock(txn("b", 1), "k", Granted)).WaitFor; after["a"] != at(10) {
		t.Errorf("the next holder waits for %v", after)
	}
}

func TestStateStaysBoundedOverAMillionKeys(t *testing.T) {
	const keys, limit = 1_000_000, 400 << 10
	for _, offline := range []bool{false, true} {
		t.Run(fmt.Sprint("replica offline=", offline), func(t *testing.T) {
			b := newBook(t)
			largest := 0
			for i := uint64(1); i <= keys; i++ {
				b.do(Command{Acquire: &Acquire{Ticket: b.ticket(txn("a", i), strconv.FormatUint(i, 10))}})
				b.release(txn("a", i), i)
				if !offline && i%1000 == 0 {
					b.do(Command{CompactPositions: Positions{"a": at(i - 500)}})
				}
				if i%19_997 == 0 {
					largest = max(largest, len(saved(t, b.Ledger)))
				}
			}
			if largest > limit || len(b.txns)+len(b.queues) != 0 {
				t.Errorf("largest snapshot %d bytes, %d transactions, %d queues", largest, len(b.txns), len(b.queues))
			}
			for i := uint64(1); i <= keys; i += 997 {
				if got := b.after(strconv.FormatUint(i, 10))["a"]; got.Before(at(i)) {
					t.Fatalf("key %d was written at %v, but its next holder waits only for %v", i, at(i), got)
				}
			}
			if got := b.after("never used")["a"]; !got.Before(at(keys - 400)) {
				t.Errorf("an unrelated key waits for the latest writes, at %v", got)
			}
		})
	}
}

func TestNewerSnapshotIsRefused(t *testing.T) {
	_, err := Load(strings.NewReader(`{"version":3,"queues":[]}`))
	if _, ok := errors.AsType[NewerError](err); !ok {
		t.Errorf("got %v", err)
	}
}

// Clients behave as nodes do, while the network repeats any earlier command at
// any time. A twin that is often reloaded from its snapshot must not differ.
func TestLateAndRepeatedCommandsNeverTakeAKeyFromItsHolder(t *testing.T) {
	for seed := range uint64(100) {
		s := &shuffle{book: newBook(t), random: rand.New(rand.NewPCG(seed, 0)), twin: New(),
			told: map[string]Txn{}, tokens: map[string]int64{}, written: map[string]Positions{}}
		s.twin.Apply(stampAt(1), Command{BeginTerm: &BeginTerm{}})
		for i := range s.clients {
			s.clients[i].txn = txn(strconv.Itoa(i%2), uint64(i)<<32)
		}
		for step := range 400 {
			s.step()
			if err := s.check(); err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, step, err)
			}
		}
	}
}

type shuffle struct {
	*book
	twin    *Ledger
	random  *rand.Rand
	sent    []Command
	clients [4]struct {
		txn     Txn
		pending *Ticket
	}
	told    map[string]Txn
	tokens  map[string]int64
	written map[string]Positions
}

func (s *shuffle) send(c Command) {
	s.sent = append(s.sent, c)
	if s.random.IntN(5) > 0 {
		s.deliver(c)
	}
}

func (s *shuffle) deliver(c Command) {
	s.do(c)
	s.twin.Apply(stampAt(s.index), c)
}

func (s *shuffle) step() {
	client := &s.clients[s.random.IntN(len(s.clients))]
	switch roll := s.random.IntN(10); {
	case roll < 2 && len(s.sent) > 0:
		s.deliver(s.sent[len(s.sent)-1-s.random.IntN(min(len(s.sent), 20))])
	case roll == 2:
		s.send(Command{CompactPositions: Positions{client.txn.Database: at(s.random.Uint64N(s.index))}})
	case roll < 5 && client.pending != nil:
		s.send(Command{Withdraw: &Withdraw{Ticket: *client.pending}})
		client.pending = nil
	case roll < 5:
		for key, holder := range s.told {
			if holder == client.txn {
				delete(s.told, key)
				s.written[key][holder.Database] = at(s.index)
			}
		}
		s.send(Command{Release: &Release{Txn: client.txn, At: at(s.index)}})
		client.txn.XID++
	case client.pending == nil:
		ticket := s.ticket(client.txn, []string{"", "x", "y"}[s.random.IntN(3)])
		client.pending = &ticket
		s.send(Command{Acquire: &Acquire{Ticket: ticket, Try: roll == 9}})
	case s.Lookup(*client.pending).Verdict == Granted:
		s.tell(*client.pending)
		client.pending = nil
	}
}

func (s *shuffle) tell(ticket Ticket) {
	grant := s.Lookup(ticket)
	if _, again := s.told[ticket.Key]; again != (grant.Token == s.tokens[ticket.Key]) || grant.Token < s.tokens[ticket.Key] {
		s.t.Fatalf("token %d follows %d (re-entry: %v)", grant.Token, s.tokens[ticket.Key], again)
	}
	for origin, position := range s.written[ticket.Key] {
		if grant.WaitFor[origin].Before(position) {
			s.t.Fatalf("granted after %v, but %s wrote at %v", grant.WaitFor, origin, position)
		}
	}
	if s.written[ticket.Key] == nil {
		s.written[ticket.Key] = Positions{}
	}
	s.told[ticket.Key] = ticket.Txn
	s.tokens[ticket.Key] = grant.Token
}

func (s *shuffle) check() error {
	for key, holder := range s.told {
		if queue := s.Queue(key); len(queue) == 0 || queue[0].Txn != holder {
			return fmt.Errorf("%v was told that it holds %q, but the queue is %v", holder, key, queue)
		}
	}
	for key, queue := range s.Queues() {
		if queue[0].Token == 0 || slices.ContainsFunc(queue[1:], func(c Claim) bool { return c.Token != 0 }) {
			return fmt.Errorf("%q has not exactly one holder: %v", key, queue)
		}
	}
	if s.random.IntN(8) > 0 {
		return nil
	}
	own := saved(s.t, s.Ledger)
	twin := saved(s.t, s.twin)
	if !bytes.Equal(own, twin) {
		return fmt.Errorf("voters differ:\n%s\n%s", own, twin)
	}
	var err error
	s.twin, err = Load(bytes.NewReader(twin))
	return err
}
