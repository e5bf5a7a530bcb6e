package gossip

import (
	"fmt"
	"testing"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

func beside(run peer.Run, server failover.Server) claim {
	server.System = 7
	r := newRegistry(run, nil, identity{}, moment(0))
	r.setServers(map[string]failover.Server{"hr": server}, moment(1))
	r.claimDatabases([]string{"hr"})
	return r.own
}

func TestWhichServersOfOneDatabaseConflict(t *testing.T) {
	running := failover.Server{Timeline: 1, IsUp: true}
	for name, c := range map[string]struct {
		first, other failover.Server
		isAccepted   bool
		conflicts    bool
	}{
		"a clone":                           {first: running, other: running, conflicts: true},
		"a standby":                         {first: running, other: failover.Server{Timeline: 1, IsStandby: true}},
		"a server that has never answered":  {first: running},
		"a promoted standby":                {first: running, other: failover.Server{Timeline: 2, WasStandby: true}},
		"a restored backup":                 {first: running, other: failover.Server{Timeline: 2}, conflicts: true},
		"the same, once it has taken over":  {first: running, other: failover.Server{Timeline: 2}, isAccepted: true},
		"the same, while the first is down": {first: failover.Server{Timeline: 1}, other: failover.Server{Timeline: 2}},
		"two promoted standbys":             {first: failover.Server{Timeline: 2, WasStandby: true}, other: failover.Server{Timeline: 2, WasStandby: true}, conflicts: true},
	} {
		first, other := beside("a@x@here:1", c.first), beside("b@y@there:1", c.other)
		if c.isAccepted {
			other.Accepted = other.Databases
		}
		if first.conflicts(other) != c.conflicts || other.conflicts(first) != c.conflicts {
			t.Errorf("%s: want a conflict: %t", name, c.conflicts)
		}
	}
}

func TestLatestWordOnAServerCountsWhoeverBringsIt(t *testing.T) {
	r := newRegistry("a@x@here:1", nil, identity{}, moment(0))
	r.own = beside(r.own.Run, failover.Server{Timeline: 1})
	asStandby := beside("b@y@there:1", failover.Server{Timeline: 1, IsStandby: true})
	promoted := beside("b@y@there:1", failover.Server{Timeline: 2})
	promoted.ServersSeen = moment(2)
	expect := func(why string, timeline uint32) {
		t.Helper()
		if servers := r.servers("hr"); len(servers) != 1 || servers[0].Timeline != timeline {
			t.Errorf("%s: got %+v", why, servers)
		}
	}
	r.admit(asStandby)
	expect("its own word", 1)
	r.noteHearsay([]claim{promoted, asStandby})
	expect("a peer's later word", 2)
	r.admit(promoted)
	r.admit(asStandby)
	clear(r.hearsay)
	expect("a greeting that was overtaken", 2)
}

// startWithStandby starts a node that serves hr, one beside its standby, and a third, behind a network's proxies.
func startWithStandby(t *testing.T) (network *faultnet.Network, primary, standby, third *node) {
	t.Parallel()
	network = newNetwork(t)
	primary = newNode(t, "a").behind(network, "127.0.0.11")
	primary.o.Info.Databases = []string{"hr"}
	primary.o.Servers = map[string]failover.Server{"hr": {System: 7, Timeline: 1, IsUp: true}}
	standby = newNode(t, "b", primary).behind(network, "127.0.0.12")
	standby.o.Info = NodeInfo{Name: "b", Waiting: []string{"hr"}}
	standby.o.Servers = map[string]failover.Server{"hr": {System: 7, Timeline: 1, IsUp: true, IsStandby: true}}
	third = newNode(t, "c", primary).behind(network, "127.0.0.13")
	awaitView("a b c", primary.start(), standby.start(), third.start())
	return network, primary, standby, third
}

// The standby was never seen streaming, so its claim stays undecided until the primary's node counts as dead.
func TestSuccessorOfASilentNodeIsAdmittedOnceThatIsDead(t *testing.T) {
	network, _, standby, third := startWithStandby(t)
	network.Link("a", "b").Cut()
	network.Link("a", "c").Cut()
	standby.SetServers(map[string]failover.Server{"hr": {System: 7, Timeline: 2, IsUp: true}})
	standby.SetInfo(NodeInfo{Databases: []string{"hr"}})
	third.awaitHost("hr", standby.Address())
}

func TestNewsOfAServerOutlastsAFailedGreeting(t *testing.T) {
	network, primary, standby, _ := startWithStandby(t)
	network.Link("a", "b").Cut()
	network.Link("b", "c").Cut()
	standby.SetServers(map[string]failover.Server{"hr": {System: 7, Timeline: 2, IsUp: true, IsStandby: true}})
	testdb.Eventually(t, func() error {
		standby.mu.Lock()
		defer standby.mu.Unlock()
		for who := range standby.roster.liveRuns {
			if d := standby.contacts[who]; d != nil && d.lastErr == nil {
				return fmt.Errorf("the greeting to %s has not failed yet", who)
			}
		}
		return nil
	})
	network.Link("a", "b").Heal()
	primary.await(func() error {
		if servers := primary.Servers("hr"); len(servers) != 1 || servers[0].Timeline != 2 {
			return fmt.Errorf("the servers are %+v", servers)
		}
		return nil
	})
}

func TestOnlyAnUndecidedClaimCallsForAnotherGreeting(t *testing.T) {
	first := beside("a@x@here:1", failover.Server{Timeline: 1, IsUp: true})
	waiting := beside("b@y@there:1", failover.Server{})
	renewed := beside(waiting.Run, failover.Server{Timeline: 1, IsUp: true})
	renewed.ServersSeen = moment(2)
	for isDecided, found := range map[bool]lookupResult{false: {inconclusive: true}, true: {responder: &first}} {
		c := &Cluster{registry: newRegistry("c@z@far:1", nil, identity{}, moment(0)), contacts: map[peer.Run]*contact{}}
		c.registry.admit(first)
		c.registry.admit(waiting)
		c.registry.decide(renewed, lookupResults{first.Run: found, renewed.Run: {responder: &renewed}}, moment(3))
		c.noteServers(renewed, nil, waiting.ServersSeen)
		c.greetAgainIfUndecided(greeting{Run: renewed.Run, Claim: &renewed})
		if isDue := c.contact(renewed.Run).due; c.registry.isFenced(renewed) != isDecided || isDue == isDecided || c.unsaved {
			t.Errorf("decided: %t; fenced: %t, to be greeted: %t, taken for news: %t", isDecided, c.registry.isFenced(renewed), isDue, c.unsaved)
		}
	}
}
