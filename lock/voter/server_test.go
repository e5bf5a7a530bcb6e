package voter

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

var abc = []string{"a", "b", "c"}

func mentions(text, want string) error {
	if !strings.Contains(text, want) {
		return fmt.Errorf("%q does not mention %q", text, want)
	}
	return nil
}

func (n *node) awaitProblem(want string) {
	n.c.t.Helper()
	testdb.Eventually(n.c.t, func() error { return mentions(strings.Join(n.q.Load().server.Problems(), "\n"), want) })
}

func TestTwoOfThreeBootstrapTheClusterAndTheThirdJoinsLater(t *testing.T) {
	c := newCluster(t, abc, "reader")
	c.start("b", "reader")
	testdb.Eventually(t, func() error { return mentions(c.nodes["reader"].refusal(), "no answer from a, c") })

	c.start("c")
	held, first := c.nodes["reader"].expect("k", ledger.Granted)
	c.start("a")
	c.awaitVoters(abc...)
	c.nodes["b"].kill()
	c.nodes["a"].expect("k", ledger.Busy)
	c.nodes["reader"].release(held.Txn, 7)
	if _, next := c.nodes["a"].expect("k", ledger.Granted); next.Token <= first.Token || next.WaitFor["reader"].LSN != 7 {
		t.Errorf("%+v follows %+v", next, first)
	}
	if files, _ := os.ReadDir(c.nodes["reader"].dir); len(files) > 0 {
		t.Errorf("a node without a vote stored %v", files)
	}
}

func TestHoldersSurviveARestartOfEveryVoter(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...) // Raft takes no snapshot right after a change of members
	c.nodes["a"].expect("in the snapshot", ledger.Granted)
	testdb.Must(t, c.leader().q.Load().server.node.Load().raft.Snapshot().Error())
	c.nodes["a"].expect("in the log", ledger.Granted)
	for _, n := range c.nodes {
		n.kill()
	}
	c.start(abc...)
	c.nodes["b"].expect("in the snapshot", ledger.Busy)
	c.nodes["b"].expect("in the log", ledger.Busy)
}

func TestVoterThatLostItsDiskReturnsAsAnotherVoter(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	c.nodes["a"].expect("first", ledger.Granted) // it confirms for any node that the new ledger awaits
	// Only a and b know of this holder, so b's empty disk and c must not be a quorum.
	c.nodes["c"].kill()
	c.nodes["a"].expect("k", ledger.Granted)
	c.nodes["a"].kill()
	c.nodes["b"].wipe()
	c.start("b", "c")
	testdb.Must(t, mentions(c.nodes["b"].refusal(), "quorum"))

	c.start("a")
	c.awaitVoters(abc...)
	c.nodes["a"].kill()
	c.nodes["b"].expect("k", ledger.Busy)
}

func TestMajorityThatLostItsDisksBootstrapsNothingUntilAllHaveLostThem(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	_, first := c.nodes["a"].expect("k", ledger.Granted)
	c.awaitVoters(abc...)
	c.nodes["c"].kill()
	c.nodes["a"].wipe()
	c.nodes["b"].wipe()
	c.start("a", "b")
	c.nodes["a"].awaitProblem("c may have it")
	c.nodes["a"].refusal()

	c.start("c")
	c.nodes["a"].refusal()
	c.nodes["c"].wipe()
	c.start("c")
	for _, name := range abc {
		c.nodes["b"].expect("k", ledger.Recovering)
		testdb.Must(t, c.nodes[name].q.Load().Submit(testdb.Context(t), ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: name}}))
	}
	if _, next := c.nodes["b"].expect("k", ledger.Granted); next.Token <= first.Token {
		t.Errorf("token %d follows %d", next.Token, first.Token)
	}
}

func TestNodesWithDifferentListsBootstrapNothing(t *testing.T) {
	c := newCluster(t, []string{"a"}, "b")
	c.nodes["b"].setVoters("a", "b")
	c.start("b", "a")
	c.nodes["a"].awaitProblem("that of b lists a, b")
	c.nodes["a"].refusal()
	c.nodes["a"].setVoters("b", "a")
	c.nodes["a"].expect("k", ledger.Granted)
}

func TestClustersThatBeganApartGrantNothingOnceTheyMeet(t *testing.T) {
	c := newCluster(t, []string{"a"}, "b")
	c.nodes["b"].setVoters("b")
	c.apart.Store(true)
	c.start("a", "b")
	c.nodes["a"].expect("k", ledger.Granted)
	c.nodes["b"].expect("k", ledger.Granted)
	c.apart.Store(false)
	c.nodes["a"].awaitProblem("two separate sets")
	testdb.Must(t, mentions(c.nodes["a"].refusal(), "two separate sets"))
}

func TestMembershipFollowsTheFilesOnceTheyAgree(t *testing.T) {
	c := newCluster(t, []string{"a"}, "b", "c", "d")
	c.start("a", "b", "c", "d")
	c.nodes["d"].expect("k", ledger.Granted)

	c.nodes["a"].setVoters(abc...)
	c.nodes["a"].awaitProblem("the file of b lists other voters")
	c.awaitVoters("a")
	for _, voters := range [][]string{abc, {"b", "c", "d"}, {"d"}} {
		for _, n := range c.nodes {
			n.setVoters(voters...)
		}
		c.awaitVoters(voters...)
		c.nodes["a"].expect("k", ledger.Busy)
	}
}

func TestOneEditedFileCannotShrinkTheCluster(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	testdb.Eventually(t, func() error {
		leader := c.leader()
		leader.setVoters(leader.name)
		return mentions(strings.Join(leader.q.Load().server.Problems(), ""), "most of the present voters")
	})
	c.awaitVoters(abc...)
}

func TestLeaderPassesTheLeadOnRatherThanRemoveItself(t *testing.T) {
	v := membership{wanted: []string{"b"}, members: []raft.Server{{ID: "a"}, {ID: "b"}},
		statuses: quorum.Statuses{"a": {ID: "a", Voters: []string{"b"}}, "b": {ID: "b", Voters: []string{"b"}}}}
	for leader, want := range map[raft.ServerID]configChange{"a": {transferLeadership, "b"}, "b": {removeServer, "a"}} {
		if got := v.forLeader(leader, v.nextChange()); got != want {
			t.Errorf("%s makes the change %v, want %v", leader, got, want)
		}
	}
}

func TestForgetTakesOnlyANodeThatIsGone(t *testing.T) {
	c := newCluster(t, abc)
	c.election = 2 * time.Second
	c.start(abc...)
	c.awaitVoters(abc...)
	c.nodes["c"].expect("k", ledger.Granted)
	a := c.nodes["a"].q.Load()
	if _, err := a.Forget(testdb.Context(t), "c"); err == nil || mentions(err.Error(), "is running") != nil {
		t.Fatalf("forgetting a running node: %v", err)
	}
	c.nodes["c"].kill()
	_, err := a.Forget(testdb.Context(t), "c")
	testdb.Must(t, err)
	c.awaitVoters("a", "b")
	c.nodes["b"].expect("k", ledger.Granted)
}

func TestKeyDoesNotStayWithAWaiterWhoseNodeDied(t *testing.T) {
	c := newCluster(t, []string{"a"}, "b")
	c.start("a", "b")
	a := c.nodes["a"]
	b := c.nodes["b"]
	b.expect("told", ledger.Granted)
	held, _ := a.expect("k", ledger.Granted)
	ctx, die := context.WithCancel(t.Context())
	_, _ = b.q.Load().Claim(ctx, ledger.Acquire{Ticket: b.ticket("k")}, func(ledger.Txn) error {
		die()
		return nil
	})
	b.kill()
	a.release(held.Txn, 1)
	if got, err := a.claim(testdb.Context(t), ledger.Acquire{Ticket: a.ticket("k")}); got.Verdict != ledger.Granted {
		t.Fatalf("%v, %v", got, err)
	}
	a.expect("told", ledger.Busy)
}

func TestLeaderThatIsCutOffGrantsNothing(t *testing.T) {
	c := newCluster(t, abc, "reader")
	c.start("a", "b", "c", "reader")
	c.awaitVoters(abc...)
	old := c.leader()
	c.eachLink(old.name, (*faultnet.Link).Blackhole)
	old.refusal()
	c.nodes["reader"].expect("refused", ledger.Granted)
	c.eachLink(old.name, (*faultnet.Link).Heal)
	old.expect("refused", ledger.Busy)
}

func TestDamagedStateCostsOnlyTheVote(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	c.nodes["c"].kill()
	testdb.Must(t, os.WriteFile(filepath.Join(c.nodes["c"].dir, logFile), []byte(strings.Repeat("x", 9000)), 0o600))
	c.start("c")
	c.nodes["c"].awaitProblem("delete the folder raft")
	c.nodes["c"].expect("k", ledger.Granted)
	testdb.Eventually(t, func() error {
		if silent := c.nodes["a"].q.Load().Silent(t.Context(), abc); len(silent) > 0 {
			return fmt.Errorf("%v could have their locks broken", silent)
		}
		return nil
	})
}

func TestEntryOfANewerFormatStopsTheMachine(t *testing.T) {
	c := newCluster(t, []string{"a"})
	c.start("a")
	testdb.Must(t, c.leader().q.Load().server.node.Load().raft.Apply([]byte{ledger.LatestFormat + 1, '{', '}'}, 0).Error())
	testdb.Must(t, mentions(c.nodes["a"].refusal(), "upgrade Satchel"))
}

func TestLogIsTrimmedAndANewVoterGetsASnapshot(t *testing.T) {
	c := newCluster(t, []string{"a"}, "b")
	c.start("a", "b")
	a := c.nodes["a"]
	ctx := testdb.Context(t)
	a.expect("k", ledger.Granted)
	var clients sync.WaitGroup
	for range 100 {
		clients.Go(func() {
			for i := range 100 {
				release := &ledger.Release{Txn: a.ticket(strconv.Itoa(i)).Txn}
				if err := a.q.Load().Submit(ctx, ledger.Command{Release: release}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	testdb.Eventually(t, func() error {
		if first, err := a.q.Load().server.node.Load().store.FirstIndex(); first < 4000 {
			return fmt.Errorf("the log begins at %d (%w)", first, err)
		}
		return nil
	})
	a.setVoters("b")
	c.nodes["b"].setVoters("b")
	c.awaitVoters("b")
	a.kill()
	c.nodes["b"].expect("k", ledger.Busy)
}
