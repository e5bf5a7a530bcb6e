package capture

import "testing"

func TestSafeLSNCountsStandbysAsPostgreSQLDoes(t *testing.T) {
	for _, c := range []struct {
		names   string
		flushed []uint64
		want    uint64
	}{
		{"", nil, 99},
		{"a, b", []uint64{10}, 10},
		{"*", nil, 0},
		{"2 (a, b, c)", []uint64{20, 10}, 10},
		{"FIRST 2 (a, b)", []uint64{20}, 0},
		{" any 2(a, b, c)", []uint64{10, 30, 20}, 20},
		{"ANY 1 (*)", []uint64{10, 30}, 30},
		{"2, 3", []uint64{10}, 10},
	} {
		got, isConnected := standbyState{names: c.names, flushed: c.flushed, written: 99}.safeLSN()
		if got != c.want || isConnected != (c.want != 0) {
			t.Errorf("%q with %v: got %d, %t", c.names, c.flushed, got, isConnected)
		}
	}
}

func TestStandbyGate(t *testing.T) {
	var gate standbyGate
	gate.hadStandby.Store(true)
	for _, step := range []struct {
		why             string
		now             standbyState
		isVisible, want bool
	}{
		{"the standby is behind, though the commit did not wait", standbyState{names: "a", flushed: []uint64{9}}, true, false},
		{"it has caught up", standbyState{names: "a", flushed: []uint64{10}}, false, true},
		{"it is away, and the commit did not wait", standbyState{names: "a"}, true, true},
		{"the commit is about to wait", standbyState{names: "a"}, false, false},
		{"it waits", standbyState{names: "a", hasWaiter: true}, false, false},
		{"its wait was cancelled", standbyState{names: "a"}, true, false},
		{"the standby is no longer asked for", standbyState{written: 10}, true, true},
		{"that has ended the hold", standbyState{names: "a"}, true, true},
	} {
		if got := gate.admits(10, step.now, step.isVisible); got != step.want {
			t.Errorf("%s: got %t", step.why, got)
		}
	}
}

func TestSlotLagsOnAServerWithStandbys(t *testing.T) {
	var limit confirmLimit
	for durable := uint64(1); durable <= slotLag+3; durable++ {
		limit.note(probe{durable: durable, xid: 90, oldestRunning: 90, hasPhysical: true})
	}
	if got, _ := limit.get(); got != 3 {
		t.Fatalf("the limit is %d, want 3", got)
	}
}
