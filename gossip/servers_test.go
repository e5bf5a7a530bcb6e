package gossip

import (
	"testing"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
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
