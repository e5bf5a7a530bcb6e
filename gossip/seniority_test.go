package gossip

import "testing"

const day = 24 * 60 * 60

// welcomedAt returns the register of a node that began at an address, and was accepted at once.
func welcomedAt(address string, past identity, second int64) *register {
	r := newRegister(newInstance("n", address), nil, past, moment(second))
	r.welcome(moment(second))
	return r
}

func requireOrder(t *testing.T, first, later *register) {
	t.Helper()
	if none := (fences{}); !none.precedes(first.own, later.own) || none.precedes(later.own, first.own) {
		t.Errorf("%+v does not precede %+v", first.own, later.own)
	}
}

// The clones of a whole cluster accept each other, and may meet the originals much later.
func TestOriginalsThatRestartedPrecedeACopyOfTheWholeCluster(t *testing.T) {
	a, b := startPair(t)
	cloneOfA := newNode(t, "a").start()
	cloneOfB := newNode(t, "b", cloneOfA).start()
	cloneOfA.awaitWelcome()
	cloneOfB.awaitWelcome()
	a.restart().awaitWelcome()
	b.restart().awaitWelcome()

	cloneOfA.SetJoin([]string{a.address(), b.address()})
	cloneOfB.SetJoin([]string{a.address(), b.address()})
	cloneOfA.awaitProblem(cloneOfA.address() + " is fenced")
	cloneOfB.awaitProblem(cloneOfB.address() + " is fenced")
	must(t, a.Standing())
	must(t, b.Standing())
}

func TestRestartLoopIsNoBreak(t *testing.T) {
	r := welcomedAt("here:1", identity{}, 1)
	clone := welcomedAt("there:1", r.identity(moment(day)), day)
	for second := range int64(3 * keptForebears) {
		r = newRegister(newInstance("n", "here:1"), nil, r.identity(moment(2*day+second)), moment(2*day+second))
	}
	r.welcome(moment(3 * day))
	requireOrder(t, r, clone)
}

func TestReplacedServerLosesItsSeniority(t *testing.T) {
	stopped := welcomedAt("here:1", identity{}, 1).identity(moment(day))
	replacement := welcomedAt("there:1", identity{}, day+1)
	requireOrder(t, replacement, welcomedAt("here:1", stopped, 2*day))

	told := newRegister(newInstance("n", "here:1"), nil, stopped, moment(day+2))
	told.follow([]claim{replacement.own})
	told.welcome(moment(day + 2))
	requireOrder(t, welcomedAt("there:1", replacement.identity(moment(day+3)), day+3), told)
}

func TestCloneWhoseClockIsBehindIsStillTheLater(t *testing.T) {
	original := welcomedAt("here:1", identity{}, 9*day)
	fresh := newRegister(newInstance("n", "there:1"), nil, identity{}, moment(1))
	fresh.follow([]claim{original.own})
	fresh.welcome(moment(1))
	requireOrder(t, original, fresh)

	stored := original.identity(moment(9 * day))
	restarted := newRegister(newInstance("n", "here:1"), nil, stored, moment(9*day))
	requireOrder(t, restarted, newRegister(newInstance("n", "there:1"), nil, stored, moment(1)))
}

func TestCopyOfARunningNodeIsTheLaterEvenIfItWasAcceptedFirst(t *testing.T) {
	original := newRegister(newInstance("n", "here:1"), nil, identity{}, moment(1))
	clone := welcomedAt("there:1", original.identity(moment(2)), 2)
	original.follow([]claim{clone.own})
	requireOrder(t, original, clone)
}

func TestPeerOfTheFirstReleaseWelcomesNoCloneOfARunningNode(t *testing.T) {
	const self, original, peer instance = "n@y@there:1", "n@x@here:1", "p@p@peer:1"
	c := &Cluster{
		self: self, roster: newRoster(self, Card{Name: "n"}, memory{}), register: newRegister(self, nil, identity{}, moment(1)),
		doors: map[string]*door{peer.address(): {resident: peer}},
	}
	c.roster.gossiped(peer, "")
	c.roster.gossiped(original, "")
	c.register.judge(claim{Instance: peer}, nil, moment(1))
	c.noteWelcome()
	if !c.register.fences.precedes(c.claimOf(greeting{Instance: original}), c.register.own) {
		t.Fatal("the clone precedes the original")
	}
	delete(c.roster.sightings, original)
	c.noteWelcome()
	if c.register.own.Welcomed.IsZero() {
		t.Fatal("a node without a rival is not welcomed")
	}
}

func TestCloneInARestartLoopIsRememberedOnce(t *testing.T) {
	r := newRegister("p@p@peer:1", nil, identity{}, moment(0))
	r.learn(fences{{First: claim{Instance: "n@x@here:1"}, Later: claim{Instance: "n@y@there:1"}}})
	for minute := range int64(100) {
		r.judge(claim{Instance: newInstance("n", "there:1")}, nil, moment(60*minute))
	}
	if len(r.outcasts) != 1 {
		t.Errorf("%d runs are remembered", len(r.outcasts))
	}
}
