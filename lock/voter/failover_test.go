package voter

import (
	"testing"

	"satchel/internal/model/failover"
)

func TestLeaderKnowsAFormerPrimaryByItsTimeline(t *testing.T) {
	on := func(timeline uint32) failover.Server { return failover.Server{System: 7, Timeline: timeline} }
	var p primaries
	expect := func(why, node string, timeline uint32, gossiped []failover.Named, want string) {
		t.Helper()
		if got := p.note(node, "hr", on(timeline), gossiped); got != want {
			t.Errorf("%s: the successor is %q, want %q", why, got, want)
		}
	}
	expect("nobody else has asked", "a", 1, nil, "")
	expect("gossip knows of the promotion", "a", 1, []failover.Named{{Name: "b", Server: on(2)}}, "b")
	expect("the successor asks", "b", 2, nil, "")
	expect("gossip is behind", "a", 1, []failover.Named{{Name: "b", Server: on(1)}}, "b")
	expect("a node's own server was restored", "b", 1, []failover.Named{{Name: "b", Server: on(2)}}, "")
	expect("it is promoted again", "b", 3, nil, "")
	p.keepOnly("b", nil, nil)
	expect("the successor serves the database no more", "a", 1, nil, "")
}
