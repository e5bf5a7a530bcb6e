package ledger

import (
	"bytes"
	"maps"
	"slices"
	"testing"
	"time"

	"satchel/internal/model/homes"
)

func (b *book) homes(c HomeCommand) { b.do(Command{Homes: &c}) }

func (b *book) agree(home string, match ...homes.Pattern) {
	b.homes(HomeCommand{Agree: &Agree{Map: homes.NewMap([]homes.Rule{{Match: match, Home: home}})}})
}

// reload requires that a snapshot has the whole state, and goes on with that.
func (b *book) reload() {
	b.t.Helper()
	before := saved(b.t, b.Ledger)
	loaded, err := Load(bytes.NewReader(before))
	if err != nil || !bytes.Equal(saved(b.t, loaded), before) {
		b.t.Fatalf("the snapshot does not load as it was: %v", err)
	}
	b.Ledger = loaded
}

// openHome takes a database through Assign, Adopt and Accept, and returns its ledger.
func (b *book) openHome(name string) (_ *book, assignment int64) {
	b.t.Helper()
	b.homes(HomeCommand{Assign: &Assign{Home: name, Node: name}})
	b.reload()
	a, isAssigned := b.Homes().Assignments[name]
	if !isAssigned {
		b.t.Fatalf("%s has no assignment", name)
	}
	home := newBook(b.t)
	home.attempts = b.attempts + 1000
	home.do(Command{Adopt: &Adopt{Assignment: a, Transfer: *b.Offer(a.ID)}})
	home.reload()
	b.homes(HomeCommand{Accept: &Accept{ID: a.ID, Node: name, Ledger: home.CreatedAt()}})
	return home, a.ID
}

// issue grants a key to a ticket that is first.
func (b *book) issue(ticket Ticket, token int64) Outcome {
	b.t.Helper()
	b.do(Command{Issue: &Issue{Ticket: ticket, Turn: b.expect(ticket, First).Token, Token: token}})
	return b.expect(ticket, Granted)
}

func TestKeysPassToAHomeAndBackWithAllThatIsKnown(t *testing.T) {
	voters := newBook(t)
	voters.lock(txn("b", 1), "k:written", Granted)
	voters.release(txn("b", 1), 10)
	token := voters.Lookup(voters.lock(txn("b", 2), "k:held", Granted)).Token
	waiter := voters.lock(txn("c", 1), "k:held", Queued)
	voters.agree("a", "k:*")
	home, id := voters.openHome("a")
	voters.expect(waiter, Dropped)
	voters.lock(txn("c", 1), "k:held", Elsewhere)
	home.lock(txn("c", 1), "other", Elsewhere)
	if again := home.Lookup(home.lock(txn("b", 2), "k:held", Granted)).Token; again != token || home.LastToken() < token {
		t.Errorf("token %d has become %d, and the home goes on from %d", token, again, home.LastToken())
	}
	if after := home.issue(home.lock(txn("c", 2), "k:written", First), token+5000).WaitFor; after["b"] != at(10) {
		t.Errorf("the home's first holder waits for %v", after)
	}
	unissued := home.lock(txn("c", 3), "k:free", First)

	home.do(Command{Close: true})
	home.expect(unissued, Dropped)
	home.lock(txn("c", 3), "k:free", Elsewhere)
	back := &Return{ID: id, Transfer: home.Export()}
	back.Transfer.Barriers = Barriers{Node: "a", Written: Positions{"a": at(20)}}
	voters.homes(HomeCommand{Return: back})
	voters.reload()
	voters.lock(txn("a", 1), "k:held", Queued)
	voters.lock(txn("a", 2), "k:written", Queued)
	if got := voters.Lookup(voters.lock(txn("c", 3), "k:free", Granted)); got.Token <= token+5000 || got.WaitFor["a"] != at(20) {
		t.Errorf("after the return a holder gets %+v", got)
	}
	if after := voters.after("other"); !after["a"].IsZero() {
		t.Errorf("a key that never had a home waits for %v", after)
	}

	voters.release(txn("b", 2), 30)
	voters.release(txn("a", 1), 0)
	voters.homes(HomeCommand{Return: back})
	voters.lock(txn("a", 3), "k:held", Granted)
	voters.do(Command{Break: &Break{Key: "k:broken", Silent: voters.Writers("k:broken")}})
	if after := voters.after("k:broken"); !after["a"].IsZero() {
		t.Errorf("a broken key waits for %v", after)
	}
	voters.do(Command{CompactPositions: Positions{"a": at(20)}})
	if o := voters.origins["a"]; len(o.Scopes) > 0 || o.Floor != at(20) {
		t.Errorf("what all have acknowledged is kept as %+v", o)
	}
}

func TestNoSecondHomeUntilTheFirstHasGivenItsKeysBack(t *testing.T) {
	voters := newBook(t)
	voters.agree("a", "k:*")
	home, id := voters.openHome("a")
	voters.homes(HomeCommand{Accept: &Accept{ID: id, Node: "a2", Ledger: 1}})
	voters.agree("b", "k:1*")
	voters.homes(HomeCommand{Assign: &Assign{Home: "b", Node: "b"}})
	if got := voters.Homes().Assignments; len(got) != 1 || got["a"].Node != "a" {
		t.Fatalf("the assignments are %+v", got)
	}
	voters.homes(HomeCommand{Return: &Return{ID: id, Transfer: home.Export()}})
	voters.openHome("b")
}

func TestRevokedKeysWaitForEveryDatabaseThatAnybodyKnows(t *testing.T) {
	voters := newBook(t)
	voters.agree("a", "k:*")
	_, id := voters.openHome("a")
	voters.homes(HomeCommand{Accept: &Accept{ID: id, Node: "a", Ledger: voters.Homes().Assignments["a"].Ledger, Token: 5e12}})
	known := map[string][]string{"a": {"a", "a2"}, "b": {"b"}}
	voters.homes(HomeCommand{Revoke: &Revoke{ID: id, Known: known}})
	before := voters.Homes()
	recovery := before.Recoveries[0].ID
	awaits := func(want ...string) {
		t.Helper()
		voters.reload()
		if got := voters.do(Command{Acquire: &Acquire{Ticket: voters.ticket(txn("c", 1), "k:1")}}); !slices.Equal(got.Awaited, want) {
			t.Fatalf("got %+v, want to await %v", got, want)
		}
	}
	voters.lock(txn("c", 1), "other", Granted)
	voters.do(Command{Forget: "a"})
	awaits("a", "b")

	held := &Transfer{Holders: map[string]Claim{"k:held": {Txn: txn("b", 1), Token: 7}}, Barriers: Barriers{Node: "b", Written: Positions{"b": at(10)}}}
	voters.homes(HomeCommand{Confirm: &Confirm{ID: recovery, Database: "b", Node: "b", Transfer: held, Known: map[string][]string{"far": {"far"}}}})
	voters.homes(HomeCommand{Confirm: &Confirm{ID: recovery + 1, Database: "far", Node: "far", Transfer: &Transfer{}}})
	awaits("a", "far")
	voters.homes(HomeCommand{Confirm: &Confirm{ID: recovery, Database: "a", Node: "a2", Transfer: &Transfer{}, Known: known}})
	awaits("far")
	voters.homes(HomeCommand{Excuse: new("k:urgent")})
	voters.lock(txn("c", 2), "k:urgent", Granted)
	voters.do(Command{Forget: "far"})

	voters.lock(txn("c", 3), "k:held", Queued)
	if got := voters.Lookup(voters.lock(txn("c", 1), "k:1", Granted)); got.Token <= 5e12 || got.WaitFor["b"] != at(10) {
		t.Errorf("after the recovery a holder gets %+v", got)
	}
	if !maps.EqualFunc(before.Recoveries[0].Awaited, known, slices.Equal) {
		t.Errorf("an earlier copy has changed to %+v", before)
	}
}

func TestForgottenHolderIsInNoOffer(t *testing.T) {
	voters := newBook(t)
	voters.lock(txn("b", 1), "k", Granted)
	voters.lock(txn("c", 1), "kept", Granted)
	voters.agree("a", "k*")
	voters.homes(HomeCommand{Assign: &Assign{Home: "a", Node: "a"}})
	voters.do(Command{Forget: "b"})
	home, _ := voters.openHome("a")
	home.lock(txn("a", 1), "k", First)
	home.lock(txn("a", 2), "kept", Queued)
}

func TestCallThatWaitedInTheDatabaseKeepsItsPlace(t *testing.T) {
	voters := newBook(t)
	voters.agree("a", "k")
	home, _ := voters.openHome("a")
	later := home.lock(txn("b", 1), "k", First)
	turn := home.Lookup(later).Token
	earlier := home.ticket(txn("a", 1), "k")
	home.do(Command{Acquire: &Acquire{Ticket: earlier, Waited: time.Second}})
	home.expect(later, Queued)
	home.issue(earlier, 6)

	earliest := home.ticket(txn("a", 2), "k")
	home.do(Command{Acquire: &Acquire{Ticket: earliest, Waited: time.Minute}})
	home.expect(earlier, Granted)
	home.release(txn("a", 1), 0)
	home.issue(earliest, 7)
	home.release(txn("a", 2), 0)
	// This token was drawn before the others' were.
	home.do(Command{Issue: &Issue{Ticket: later, Turn: turn, Token: 5}})
	home.expect(later, First)
}

func TestLedgerWithoutHomesKeepsTheFirstFormat(t *testing.T) {
	b := newBook(t)
	b.lock(txn("a", 1), "k", Granted)
	b.do(Command{Forget: "b"})
	if !bytes.HasPrefix(saved(t, b.Ledger), []byte(`{"version":1,`)) || (Command{Acquire: &Acquire{}}).Format() != FirstFormat {
		t.Errorf("the snapshot is %s", saved(t, b.Ledger))
	}
	b.agree("a", "k")
	if !bytes.HasPrefix(saved(t, b.Ledger), []byte(`{"version":2,`)) {
		t.Errorf("the snapshot is %s", saved(t, b.Ledger))
	}
}
