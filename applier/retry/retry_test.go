package retry

import (
	"testing"
	"time"
)

// step is an attempt's outcome, and what must follow from it.
type step struct {
	failure      Failure
	transactions int
	action       Action
	limit        int
	oneByOne     bool
	blocked      bool
}

func TestAttempts(t *testing.T) {
	for _, test := range []struct {
		name     string
		noSearch bool
		steps    []step
	}{{
		name: "a refused change is narrowed down, and the pace then recovers",
		steps: []step{
			{failure: Refused, transactions: 9, action: Retry, limit: 4},
			{failure: Refused, transactions: 4, action: Retry, limit: 2},
			{failure: Refused, transactions: 2, action: Retry, limit: 1},
			{failure: Refused, transactions: 1, action: Retry, limit: 1, oneByOne: true},
			{failure: Refused, transactions: 1, action: Stop, limit: 1, oneByOne: true},
			{failure: None, transactions: 1, action: Stop, limit: 2},
			{failure: None, transactions: 2, action: Stop, limit: 4},
		},
	}, {
		name: "a large limit is lifted",
		steps: []step{
			{failure: Refused, transactions: 2 * largestLimit, action: Retry, limit: largestLimit},
			{failure: None, transactions: largestLimit, action: Stop},
		},
	}, {
		name: "a violation is narrowed down to one transaction, and then searched past once",
		steps: []step{
			{failure: Violation, transactions: 3, action: Retry, limit: 1},
			{failure: Violation, transactions: 1, action: Retry, limit: 1, blocked: true},
			{failure: Violation, transactions: 1, action: Stop, limit: 1, blocked: true},
			{failure: None, transactions: 1, action: Stop, limit: 2},
		},
	}, {
		name:     "a comparison does not search",
		noSearch: true,
		steps:    []step{{failure: Violation, transactions: 1, action: Stop, blocked: true}},
	}, {
		name: "a schema that keeps changing is given up on for now",
		steps: []step{
			{failure: SchemaChanged, action: Reinspect},
			{failure: SchemaChanged, action: Reinspect},
			{failure: SchemaChanged, action: Reinspect},
			{failure: SchemaChanged, action: Stop},
			{failure: SchemaChanged, action: Reinspect},
		},
	}, {
		name: "no change is to blame for a lock, a deadlock or a lost connection",
		steps: []step{
			{failure: LockTimeout, transactions: 9, action: Stop},
			{failure: Conflict, transactions: 9, action: Stop},
			{failure: Other, transactions: 9, action: Stop},
			{failure: EndsSession, transactions: 9, action: Stop},
		},
	}, {
		name:  "a collision is tried again in the rows' own order",
		steps: []step{{failure: Collision, transactions: 9, action: KeepRowOrder}},
	}} {
		t.Run(test.name, func(t *testing.T) {
			var state State
			for i, want := range test.steps {
				got := step{failure: want.failure, transactions: want.transactions}
				state, got.action = state.Next(Outcome{want.failure, want.transactions}, !test.noSearch)
				got.limit = state.Limit
				got.oneByOne = state.OneByOne
				got.blocked = state.ConstraintBlocked
				if got != want {
					t.Fatalf("step %d: got %+v, want %+v", i, got, want)
				}
			}
		})
	}
}

func TestReconnectsSlowDownAndSpreadOut(t *testing.T) {
	var reconnect Reconnect
	if first := reconnect.After(0); first != 0 {
		t.Errorf("the first delay is %s", first)
	}
	seen := map[time.Duration]bool{}
	for i := range 30 {
		delay := reconnect.After(0)
		if delay <= 0 || delay > time.Second || i > 10 && delay < time.Second/2 {
			t.Errorf("delay %d is %s", i, delay)
		}
		seen[delay] = true
	}
	if len(seen) < 20 {
		t.Errorf("there were only %d different delays", len(seen))
	}
	if afterLong := reconnect.After(time.Minute); afterLong != 0 {
		t.Errorf("the delay after a long session is %s", afterLong)
	}
}
