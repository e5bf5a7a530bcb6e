package quorum

import (
	"slices"
	"testing"

	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
)

func TestWhoMustVouchToANewLedger(t *testing.T) {
	says := func(past Past, users ...string) standing { return standing{Past: past, Users: users} }
	for name, c := range map[string]struct {
		heard answers
		want  []string
	}{
		"all are new":                {answers{"a": says(Newcomer, "a", "b"), "b": says(Newcomer, "a", "b")}, nil},
		"a server is down":           {answers{"a": says(Newcomer, "a", "b"), "b": says(Unsure, "a", "b")}, []string{"b"}},
		"a node is down":             {answers{"a": says(Newcomer, "a", "b")}, []string{"b"}},
		"only another voter met it":  {answers{"a": says(Newcomer, "a"), "b": says(Newcomer, "b", "far")}, []string{"far"}},
		"one remembers an older one": {answers{"a": says(Newcomer), "b": says(Veteran, "far")}, []string{"a", "b", "c", "far"}},
	} {
		if got := suspects(abc, c.heard); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestVotersThatCannotTellTheirPastGrantNothingUntilTheyVouch(t *testing.T) {
	c := newCluster(t, abc)
	for _, n := range c.nodes {
		n.past = Unsure
	}
	c.start(abc...)
	for _, name := range abc {
		c.nodes["b"].expect("k", ledger.Recovering)
		testdb.Must(t, c.nodes[name].q.Load().Submit(testdb.Context(t), ledger.Command{Vouch: &ledger.Vouch{Node: name}}))
	}
	c.nodes["b"].expect("k", ledger.Granted)
}

func TestVoterThatDiscardsItsStateReturnsAsAnother(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	c.nodes["a"].expect("k", ledger.Granted)
	b := c.nodes["b"].q.Load()
	before := b.standing().ID
	testdb.Must(t, b.Discard())
	c.awaitVoters(abc...)
	if after := b.standing().ID; after == before {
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
