package gossip

import (
	"testing"

	"satchel/internal/platform/peer"
)

const day = 24 * 60 * 60

// welcomedAt returns the registry of a node that began at an address, and was accepted at once.
func acceptedAt(address string, past identity, second int64) *registry {
	r := newRegistry(peer.NewRun("n", address), nil, past, moment(second))
	r.markAccepted(moment(second))
	return r
}

func requireOrder(t *testing.T, first, later *registry) {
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
	cloneOfA.awaitAccepted()
	cloneOfB.awaitAccepted()
	a.restart().awaitAccepted()
	b.restart().awaitAccepted()

	cloneOfA.SetJoin([]string{a.Address(), b.Address()})
	cloneOfB.SetJoin([]string{a.Address(), b.Address()})
	cloneOfA.awaitProblem(cloneOfA.Address() + " is fenced")
	cloneOfB.awaitProblem(cloneOfB.Address() + " is fenced")
	must(t, a.Admission())
	must(t, b.Admission())
}

func TestRestartLoopIsNoBreak(t *testing.T) {
	r := acceptedAt("here:1", identity{}, 1)
	clone := acceptedAt("there:1", r.identity(moment(day)), day)
	for second := range int64(3 * keptAncestors) {
		r = newRegistry(peer.NewRun("n", "here:1"), nil, r.identity(moment(2*day+second)), moment(2*day+second))
	}
	r.markAccepted(moment(3 * day))
	requireOrder(t, r, clone)
}

func TestReplacedServerLosesItsSeniority(t *testing.T) {
	stopped := acceptedAt("here:1", identity{}, 1).identity(moment(day))
	replacement := acceptedAt("there:1", identity{}, day+1)
	requireOrder(t, replacement, acceptedAt("here:1", stopped, 2*day))

	told := newRegistry(peer.NewRun("n", "here:1"), nil, stopped, moment(day+2))
	told.notePredecessors([]claim{replacement.own})
	told.markAccepted(moment(day + 2))
	requireOrder(t, acceptedAt("there:1", replacement.identity(moment(day+3)), day+3), told)
}

func TestCloneWhoseClockIsBehindIsStillTheLater(t *testing.T) {
	original := acceptedAt("here:1", identity{}, 9*day)
	fresh := newRegistry(peer.NewRun("n", "there:1"), nil, identity{}, moment(1))
	fresh.notePredecessors([]claim{original.own})
	fresh.markAccepted(moment(1))
	requireOrder(t, original, fresh)

	stored := original.identity(moment(9 * day))
	restarted := newRegistry(peer.NewRun("n", "here:1"), nil, stored, moment(9*day))
	requireOrder(t, restarted, newRegistry(peer.NewRun("n", "there:1"), nil, stored, moment(1)))
}

func TestCopyOfARunningNodeIsTheLaterEvenIfItWasAcceptedFirst(t *testing.T) {
	original := newRegistry(peer.NewRun("n", "here:1"), nil, identity{}, moment(1))
	clone := acceptedAt("there:1", original.identity(moment(2)), 2)
	original.notePredecessors([]claim{clone.own})
	requireOrder(t, original, clone)
}

func TestPeerOfTheFirstReleaseWelcomesNoCloneOfARunningNode(t *testing.T) {
	const self, original, other peer.Run = "n@y@there:1", "n@x@here:1", "p@p@peer:1"
	c := &Cluster{
		self: self, roster: newRoster(self, NodeInfo{Name: "n"}, savedPeers{}), registry: newRegistry(self, nil, identity{}, moment(1)),
		contacts: map[peer.Run]*contact{other: {responder: other}},
	}
	c.roster.markAlive(other, "")
	c.roster.markAlive(original, "")
	c.registry.decide(claim{Run: other}, nil, moment(1))
	c.noteAccepted()
	if !c.registry.fences.precedes(c.claimOf(greeting{Run: original}), c.registry.own) {
		t.Fatal("the clone precedes the original")
	}
	delete(c.roster.liveRuns, original)
	c.noteAccepted()
	if c.registry.own.MemberSince.IsZero() {
		t.Fatal("a node without a rival is not welcomed")
	}
}

func TestCloneInARestartLoopIsRememberedOnce(t *testing.T) {
	r := newRegistry("p@p@peer:1", nil, identity{}, moment(0))
	r.mergeFences(fences{{First: claim{Run: "n@x@here:1"}, Later: claim{Run: "n@y@there:1"}}})
	for minute := range int64(100) {
		r.decide(claim{Run: peer.NewRun("n", "there:1")}, nil, moment(60*minute))
	}
	if len(r.fencedRuns) != 1 {
		t.Errorf("%d runs are remembered", len(r.fencedRuns))
	}
}
