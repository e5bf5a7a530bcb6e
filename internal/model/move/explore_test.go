package move_test

import (
	"maps"
	"testing"

	"satchel/internal/model/move"
)

// coverage is what an exploration must come across, so that it cannot pass by doing nothing.
type coverage struct {
	states   int
	steps    []move.Step
	verdicts []move.Verdict
	events   []string
}

// exploreAll makes one search for each set of bounds. A single one that allowed as much of everything would take minutes.
func exploreAll(t *testing.T, hasClock bool, bounds []counts, want coverage) {
	var states int
	steps := map[move.Step]bool{}
	verdicts := map[move.Verdict]bool{}
	events := map[string]bool{}
	for _, bound := range bounds {
		x := explore(bound, hasClock)
		if x.failure != "" {
			t.Fatalf("within %+v: %s", bound, x.failure)
		}
		t.Logf("%d states within %+v", len(x.states), bound)
		states += len(x.states)
		maps.Copy(steps, x.seenSteps)
		maps.Copy(verdicts, x.seenVerdicts)
		maps.Copy(events, x.seenEvents)
	}
	if states < want.states {
		t.Errorf("only %d states were visited, want %d", states, want.states)
	}
	requireSeen(t, "step", steps, want.steps)
	requireSeen(t, "verdict", verdicts, want.verdicts)
	requireSeen(t, "event", events, want.events)
}

func requireSeen[T comparable](t *testing.T, kind string, seen map[T]bool, want []T) {
	t.Helper()
	for _, value := range want {
		if !seen[value] {
			t.Errorf("the %s %#v never came up", kind, value)
		}
	}
}

// The clock stands still here, as a hand-over must not depend on it.
func TestHandOversInAllOrders(t *testing.T) {
	t.Parallel()
	bounds := []counts{
		{writes: 2, moves: 2, faults: 1},
		{writes: 2, moves: 3},
		{writes: 1, moves: 1, faults: 3},
	}
	exploreAll(t, false, bounds, coverage{
		states:   50_000,
		steps:    []move.Step{move.Stay, move.Open},
		verdicts: []move.Verdict{move.Same, move.Behind},
		events: []string{
			"%[1]s declines the hand-over of %[2]s",
			"%[1]s loses patience, and stops for %[2]s",
			"%[1]s takes a copy of %[2]s, which lacks the table",
			"%[1]s crashes, and reads its stored history",
			"%[1]s loses data_dir",
		},
	})
}

func TestLossesAndRestoresInAllOrders(t *testing.T) {
	t.Parallel()
	bounds := []counts{
		{writes: 2, moves: 1, losses: 1, faults: 1},
		{writes: 1, moves: 2, losses: 1},
		{moves: 2, losses: 2},
		{writes: 1, moves: 1, losses: 1, restores: 1},
		{writes: 1, moves: 2, restores: 1},
	}
	exploreAll(t, true, bounds, coverage{
		states:   100_000,
		steps:    []move.Step{move.Stay, move.Open, move.Yield, move.Renew, move.Stop},
		verdicts: []move.Verdict{move.Same, move.Behind, move.Diverged},
		events: []string{
			"%[1]s runs promote --lost, and reaches nobody",
			"%[1]s runs promote --lost, as no database writes",
			"%[1]s is restored",
			"%[1]s loses data_dir",
		},
	})
}
