package gossip

import (
	"testing"
	"time"

	"satchel/internal/platform/peer"
)

func moment(second int64) time.Time { return time.Unix(second, 0) }

func TestWhichRunIsTheFirst(t *testing.T) {
	const x, y = "n@x@here:1", "n@y@there:1"
	forgotten := fences{{First: claim{Run: y}, Later: claim{Run: x}, Revision: 1}}
	for name, c := range map[string]struct {
		first, later claim
		fences       fences
	}{
		"welcomed earlier":           {first: claim{MemberSince: moment(1), Started: moment(9)}, later: claim{MemberSince: moment(2)}},
		"welcomed at all":            {first: claim{MemberSince: moment(9), AddressSince: moment(9)}},
		"longer at its address":      {first: claim{AddressSince: moment(1), Started: moment(9)}, later: claim{AddressSince: moment(2)}},
		"copied while it ran":        {later: claim{Ancestors: []string{"x"}, MemberSince: moment(1)}},
		"let in by forget":           {first: claim{Ancestors: []string{"y"}, MemberSince: moment(9)}, later: claim{MemberSince: moment(1)}, fences: forgotten},
		"back while its heir is off": {first: claim{MemberSince: moment(1)}, fences: fences{{First: claim{Run: x}, Later: claim{Run: y}, Revision: 1}}},
	} {
		c.first.Run = x
		c.later.Run = y
		if !c.fences.precedes(c.first, c.later) || c.fences.precedes(c.later, c.first) {
			t.Errorf("%s: the order is wrong", name)
		}
	}
}

func TestOpposingFencesLeaveOneRunIn(t *testing.T) {
	x := claim{Run: "n@x@here:1"}
	y := claim{Run: "n@y@there:1"}
	earlier := fences{{First: x, Later: y, Seen: moment(1)}}
	later := fences{{First: y, Later: x, Seen: moment(2)}}
	for _, pair := range [][2]fences{{earlier, later}, {later, earlier}} {
		merged, _ := pair[0].merge(pair[1])
		_, xFenced := merged.against(x)
		_, yFenced := merged.against(y)
		if xFenced || !yFenced {
			t.Errorf("x is fenced: %t, y is fenced: %t", xFenced, yFenced)
		}
	}
}

func TestLiftedFenceIsNotBroughtBackByANodeThatWasAway(t *testing.T) {
	x := claim{Run: "n@x@here:1"}
	y := claim{Run: "n@y@there:1"}
	old := fences{{First: x, Later: y, Seen: moment(1)}}
	lifted, _ := old.merge(old.lift(func(fence) bool { return true }))
	if _, changed := lifted.merge(old); changed {
		t.Error("the old record counts")
	}
	again, _ := lifted.merge(fences{lifted.raise(x, y, moment(2))})
	if _, fenced := again.against(y); !fenced {
		t.Error("the fence cannot be raised again")
	}
}

func TestLateGreetingOfAnEarlierRunFencesNobody(t *testing.T) {
	earlier := claim{Run: "n@x@here:1", MemberSince: moment(1)}
	present := claim{Run: "n@y@here:1", Ancestors: []string{"x"}}
	r := newRegistry("peer@p@peer:1", nil, identity{}, moment(0))
	r.decide(present, nil, moment(2))
	found := lookupResults{}
	for pending := r.decide(earlier, found, moment(3)); len(pending) > 0; pending = r.decide(earlier, found, moment(3)) {
		found[pending[0]] = lookupResult{responder: &present}
	}
	if len(r.fences) > 0 || r.admission(present.Run) != nil || r.admission(earlier.Run) == nil {
		t.Errorf("the fences are %v, and the admitted runs %v", r.fences, r.admitted)
	}
}

func TestNewcomerWaitsWhileGossipHoldsASilentRivalAlive(t *testing.T) {
	first := claim{Run: "n@x@here:1"}
	later := claim{Run: "n@y@there:1"}
	r := newRegistry("peer@p@peer:1", nil, identity{}, moment(0))
	r.decide(first, nil, moment(1))
	r.decide(later, lookupResults{first.Run: {inconclusive: true}}, moment(2))
	if r.admission(later.Run) == nil || r.admission(first.Run) != nil {
		t.Fatalf("the admitted runs are %v", r.admitted)
	}
	r.decide(later, lookupResults{first.Run: {}}, moment(3))
	if r.admission(later.Run) != nil || r.admission(first.Run) == nil {
		t.Fatalf("the admitted runs are %v", r.admitted)
	}
}

func TestFenceHoldsThroughAnyNumberOfRestarts(t *testing.T) {
	r := newRegistry(peer.NewRun("n", "there:1"), nil, identity{}, moment(0))
	r.mergeFences(fences{{First: claim{Run: "n@x@here:1"}, Later: r.own}})
	for range 3 * keptAncestors {
		r = newRegistry(peer.NewRun("n", "elsewhere:1"), nil, r.identity(moment(1)), moment(1))
	}
	if !r.isFenced(r.own) || len(r.own.Ancestors) > keptAncestors+1 {
		t.Errorf("fenced: %t, with the forebears %v", r.isFenced(r.own), r.own.Ancestors)
	}
}
