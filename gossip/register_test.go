package gossip

import (
	"testing"
	"time"
)

func moment(second int64) time.Time { return time.Unix(second, 0) }

func TestWhichRunIsTheFirst(t *testing.T) {
	const x, y = "n@x@here:1", "n@y@there:1"
	forgotten := fences{{First: claim{Instance: y}, Later: claim{Instance: x}, Revision: 1}}
	for name, c := range map[string]struct {
		first, later claim
		fences       fences
	}{
		"welcomed earlier":           {first: claim{Welcomed: moment(1), Started: moment(9)}, later: claim{Welcomed: moment(2)}},
		"welcomed at all":            {first: claim{Welcomed: moment(9), Settled: moment(9)}},
		"longer at its address":      {first: claim{Settled: moment(1), Started: moment(9)}, later: claim{Settled: moment(2)}},
		"copied while it ran":        {later: claim{Forebears: []string{"x"}, Welcomed: moment(1)}},
		"let in by forget":           {first: claim{Forebears: []string{"y"}, Welcomed: moment(9)}, later: claim{Welcomed: moment(1)}, fences: forgotten},
		"back while its heir is off": {first: claim{Welcomed: moment(1)}, fences: fences{{First: claim{Instance: x}, Later: claim{Instance: y}, Revision: 1}}},
	} {
		c.first.Instance, c.later.Instance = x, y
		if !c.fences.precedes(c.first, c.later) || c.fences.precedes(c.later, c.first) {
			t.Errorf("%s: the order is wrong", name)
		}
	}
}

func TestOpposingFencesLeaveOneRunIn(t *testing.T) {
	x, y := claim{Instance: "n@x@here:1"}, claim{Instance: "n@y@there:1"}
	earlier, later := fences{{First: x, Later: y, Seen: moment(1)}}, fences{{First: y, Later: x, Seen: moment(2)}}
	for _, pair := range [][2]fences{{earlier, later}, {later, earlier}} {
		merged, _ := pair[0].merge(pair[1])
		_, xFenced := merged.binding(x)
		_, yFenced := merged.binding(y)
		if xFenced || !yFenced {
			t.Errorf("x is fenced: %t, y is fenced: %t", xFenced, yFenced)
		}
	}
}

func TestLiftedFenceIsNotBroughtBackByANodeThatWasAway(t *testing.T) {
	x, y := claim{Instance: "n@x@here:1"}, claim{Instance: "n@y@there:1"}
	old := fences{{First: x, Later: y, Seen: moment(1)}}
	lifted, _ := old.merge(old.lift(func(fence) bool { return true }))
	if _, changed := lifted.merge(old); changed {
		t.Error("the old record counts")
	}
	again, _ := lifted.merge(fences{lifted.raise(x, y, moment(2))})
	if _, fenced := again.binding(y); !fenced {
		t.Error("the fence cannot be raised again")
	}
}

func TestLateGreetingOfAnEarlierRunFencesNobody(t *testing.T) {
	earlier, present := claim{Instance: "n@x@here:1", Welcomed: moment(1)}, claim{Instance: "n@y@here:1", Forebears: []string{"x"}}
	r := newRegister("peer@p@peer:1", nil, identity{}, moment(0))
	r.judge(present, nil, moment(2))
	found := findings{}
	for sought := r.judge(earlier, found, moment(3)); len(sought) > 0; sought = r.judge(earlier, found, moment(3)) {
		found[sought[0]] = finding{resident: &present}
	}
	if len(r.fences) > 0 || r.verdict(present.Instance) != nil || r.verdict(earlier.Instance) == nil {
		t.Errorf("the fences are %v, and the admitted runs %v", r.fences, r.admitted)
	}
}

func TestNewcomerWaitsWhileGossipHoldsASilentRivalAlive(t *testing.T) {
	first, later := claim{Instance: "n@x@here:1"}, claim{Instance: "n@y@there:1"}
	r := newRegister("peer@p@peer:1", nil, identity{}, moment(0))
	r.judge(first, nil, moment(1))
	r.judge(later, findings{first.Instance: {doubtful: true}}, moment(2))
	if r.verdict(later.Instance) == nil || r.verdict(first.Instance) != nil {
		t.Fatalf("the admitted runs are %v", r.admitted)
	}
	r.judge(later, findings{first.Instance: {}}, moment(3))
	if r.verdict(later.Instance) != nil || r.verdict(first.Instance) == nil {
		t.Fatalf("the admitted runs are %v", r.admitted)
	}
}

func TestFenceHoldsThroughAnyNumberOfRestarts(t *testing.T) {
	r := newRegister(newInstance("n", "there:1"), nil, identity{}, moment(0))
	r.learn(fences{{First: claim{Instance: "n@x@here:1"}, Later: r.own}})
	for range 3 * keptForebears {
		r = newRegister(newInstance("n", "elsewhere:1"), nil, r.identity(moment(1)), moment(1))
	}
	if !r.isFenced(r.own) || len(r.own.Forebears) > keptForebears+1 {
		t.Errorf("fenced: %t, with the forebears %v", r.isFenced(r.own), r.own.Forebears)
	}
}
