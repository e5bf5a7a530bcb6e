package gossip

import (
	"testing"
	"time"

	"satchel/internal/platform/peer"
)

func TestADeadMemberWasLastSeenWhenItLastAnswered(t *testing.T) {
	start := time.Now()
	answered := start.Add(time.Minute)
	other := peer.NewRun("b", "127.0.0.1:2")
	r := newRoster(peer.NewRun("a", "127.0.0.1:1"), NodeInfo{Name: "a"}, savedPeers{})
	r.markAlive(other, "digest")
	r.setInfo(other, NodeInfo{Name: "b"}, "digest")
	r.reconcile(start)
	r.noteHeard("b", answered)
	r.reconcile(answered.Add(5 * time.Second))
	delete(r.liveRuns, other)
	r.reconcile(answered.Add(12 * time.Second))
	if b := r.list(answered.Add(time.Hour))[1]; b.Alive || !b.LastSeen.Equal(answered) {
		t.Errorf("got %+v, want it dead and seen at %v", b, answered)
	}
}
