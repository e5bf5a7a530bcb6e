package move_test

import (
	"testing"

	"satchel/internal/model/move"
)

// These rules matter only after more moves and faults than the explorations allow.

func TestNextTermFollowsTheClockAndLeavesRoomForDeclining(t *testing.T) {
	if term := move.NextTerm(5, 1000); term != 1000 {
		t.Errorf("the term is %d, want the clock's 1000", term)
	}
	handOver := move.Move{Term: move.NextTerm(5, 0), To: "b"}
	passedOver := move.Table{Origin: "a", Place: move.Place{Primary: "a", Term: 5}}
	declined, ok := passedOver.Decline("b", []move.Move{handOver})
	if term := move.NextTerm(handOver.Term, 0); !ok || term <= declined.Term {
		t.Errorf("the term %d does not follow the move %+v", term, declined)
	}
}

func TestAnEarlierHandOverDoesNotOpenALaterTerm(t *testing.T) {
	later := []move.Move{{Term: 7, To: "c"}, {Term: 9, To: "b"}}
	if step, _ := handedToB().Next("b", later); step != move.Stay {
		t.Errorf("the step is %d, want Stay", step)
	}
}
