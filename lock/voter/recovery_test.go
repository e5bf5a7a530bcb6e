package voter

import (
	"slices"
	"testing"

	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

func TestWhoMustConfirmToANewLedger(t *testing.T) {
	says := func(history quorum.History, users ...string) quorum.PeerStatus {
		return quorum.PeerStatus{History: history, LockNodes: users}
	}
	for name, c := range map[string]struct {
		statuses quorum.Statuses
		want     []string
	}{
		"all are new":                {quorum.Statuses{"a": says(quorum.NeverMember, "a", "b"), "b": says(quorum.NeverMember, "a", "b")}, nil},
		"a server is down":           {quorum.Statuses{"a": says(quorum.NeverMember, "a", "b"), "b": says(quorum.HistoryUnknown, "a", "b")}, []string{"a", "b"}},
		"a node is down":             {quorum.Statuses{"a": says(quorum.NeverMember, "a", "b")}, []string{"a", "b"}},
		"only another voter met it":  {quorum.Statuses{"a": says(quorum.NeverMember, "a"), "b": says(quorum.NeverMember, "b", "far")}, []string{"a", "b", "far"}},
		"one remembers an older one": {quorum.Statuses{"a": says(quorum.NeverMember), "b": says(quorum.WasMember, "far")}, []string{"a", "b", "c", "far"}},
	} {
		if got := nodesToAwait(abc, c.statuses); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestVotersThatCannotTellTheirHistoryGrantNothingUntilTheyConfirm(t *testing.T) {
	c := newCluster(t, abc)
	for _, n := range c.nodes {
		n.history = quorum.HistoryUnknown
	}
	c.start(abc...)
	for _, name := range abc {
		c.nodes["b"].expect("k", ledger.Recovering)
		testdb.Must(t, c.nodes[name].q.Load().Submit(testdb.Context(t), ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: name}}))
	}
	c.nodes["b"].expect("k", ledger.Granted)
}

func TestLoneVoterReadsItsHistoryBeforeItBegins(t *testing.T) {
	c := newCluster(t, []string{"a"}, "b")
	a := c.nodes["a"]
	a.history = quorum.WasMember
	a.isHistorySlow = true
	c.start("a")
	testdb.Must(t, a.q.Load().Submit(testdb.Context(t), ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: "a"}}))
	a.expect("k", ledger.Recovering)
	testdb.Must(t, a.q.Load().Submit(testdb.Context(t), ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: "b"}}))
	a.expect("k", ledger.Granted)
}

func TestConfirmationCountsOnlyInTheLedgerThatAskedForIt(t *testing.T) {
	c := newCluster(t, []string{"a"})
	a := c.nodes["a"]
	beginAnew := func() int64 {
		a.wipe()
		c.start("a")
		state, err := a.q.Load().Report(testdb.Context(t), quorum.ReportRequest{})
		testdb.Must(t, err)
		return state.ClusterID
	}
	first := beginAnew()
	second := beginAnew()
	if err := a.q.Load().Confirm(testdb.Context(t), first, ledger.ConfirmDrained{Node: "a"}); err == nil {
		t.Error("the second ledger took a confirmation that was meant for the first")
	}
	a.expect("k", ledger.Recovering)
	testdb.Must(t, a.q.Load().Confirm(testdb.Context(t), second, ledger.ConfirmDrained{Node: "a"}))
	a.expect("k", ledger.Granted)
}

func TestVoterThatDiscardsItsStateReturnsAsAnother(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	c.nodes["a"].expect("k", ledger.Granted)
	b := c.nodes["b"].q.Load()
	before := b.server.Status().ID
	testdb.Must(t, b.server.Discard())
	c.awaitVoters(abc...)
	if after := b.server.Status().ID; after == before {
		t.Errorf("it still votes as %s", after)
	}
	c.nodes["b"].expect("k", ledger.Busy)
}

func TestOneOfTwoVotersKeepsItsState(t *testing.T) {
	c := newCluster(t, []string{"a", "b"})
	c.start("a", "b")
	c.nodes["a"].expect("k", ledger.Granted)
	testdb.Must(t, c.nodes["b"].q.Load().server.Discard())
	c.nodes["b"].expect("k", ledger.Busy)
}
