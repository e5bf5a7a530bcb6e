package voter

import (
	"slices"
	"testing"

	"satchel/internal/model/failover"
	"satchel/internal/model/homes"
	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

func TestHomesAreAgreedByTheRunningNodesWithLocks(t *testing.T) {
	edited := homes.Map{{Pattern: "k", Home: "hr"}}
	ahead := quorum.Member{Alive: true, Voters: abc, Homes: edited}
	for name, c := range map[string]struct {
		other    quorum.Member
		isCommon bool
	}{
		"the same file": {ahead, true},
		"an older file": {quorum.Member{Alive: true, Voters: abc}, false},
		"offline":       {quorum.Member{Voters: abc}, true},
		"without locks": {quorum.Member{Alive: true}, true},
	} {
		got, isCommon := commonMap([]quorum.Member{c.other, ahead})
		if isCommon != c.isCommon || (isCommon && !slices.Equal(got, edited)) {
			t.Errorf("%s: got %v, %t", name, got, isCommon)
		}
	}
}

func TestFormerPrimaryDoesNotSpeakForItsDatabase(t *testing.T) {
	c := newCluster(t, []string{"a"})
	c.start("a")
	c.nodes["a"].expect("k", ledger.Granted)
	speak := func(node string, timeline uint32) string {
		reply, err := c.nodes["a"].q.Load().server.Serve(testdb.Context(t), quorum.Request{
			Revoke: &quorum.RevokeRequest{}, For: &quorum.Speaker{Node: node, Database: "hr"},
			Servers: map[string]failover.Server{"hr": {System: 1, Timeline: timeline}},
		})
		testdb.Must(t, err)
		return reply.Refusal
	}
	if successor, former := speak("hr2", 2), speak("hr", 1); successor != "" || former == "" {
		t.Errorf("the successor is told %q, and the former primary %q", successor, former)
	}
}
