package quorum

import (
	"slices"
	"testing"

	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
)

func TestWhoMustConfirmToANewLedger(t *testing.T) {
	says := func(past History, users ...string) peerStatus { return peerStatus{History: past, LockNodes: users} }
	for name, c := range map[string]struct {
		heard peerStatuses
		want  []string
	}{
		"all are new":                {peerStatuses{"a": says(NeverMember, "a", "b"), "b": says(NeverMember, "a", "b")}, nil},
		"a server is down":           {peerStatuses{"a": says(NeverMember, "a", "b"), "b": says(HistoryUnknown, "a", "b")}, []string{"b"}},
		"a node is down":             {peerStatuses{"a": says(NeverMember, "a", "b")}, []string{"b"}},
		"only another voter met it":  {peerStatuses{"a": says(NeverMember, "a"), "b": says(NeverMember, "b", "far")}, []string{"far"}},
		"one remembers an older one": {peerStatuses{"a": says(NeverMember), "b": says(WasMember, "far")}, []string{"a", "b", "c", "far"}},
	} {
		if got := nodesToAwait(abc, c.heard); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestVotersThatCannotTellTheirHistoryGrantNothingUntilTheyConfirm(t *testing.T) {
	c := newCluster(t, abc)
	for _, n := range c.nodes {
		n.history = HistoryUnknown
	}
	c.start(abc...)
	for _, name := range abc {
		c.nodes["b"].expect("k", ledger.Recovering)
		testdb.Must(t, c.nodes[name].q.Load().Submit(testdb.Context(t), ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: name}}))
	}
	c.nodes["b"].expect("k", ledger.Granted)
}

func TestVoterThatDiscardsItsStateReturnsAsAnother(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	c.nodes["a"].expect("k", ledger.Granted)
	b := c.nodes["b"].q.Load()
	before := b.status().ID
	testdb.Must(t, b.Discard())
	c.awaitVoters(abc...)
	if after := b.status().ID; after == before {
		t.Errorf("it still votes as %s", after)
	}
	c.nodes["b"].expect("k", ledger.Busy)
}

func TestOneOfTwoVotersKeepsItsState(t *testing.T) {
	c := newCluster(t, []string{"a", "b"})
	c.start("a", "b")
	c.nodes["a"].expect("k", ledger.Granted)
	testdb.Must(t, c.nodes["b"].q.Load().Discard())
	c.nodes["b"].expect("k", ledger.Busy)
}
