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

func TestPauses(t *testing.T) {
	const ms = time.Millisecond
	// An attempt runs from began to ended, both counted from the first.
	type attempt struct {
		began, ended time.Duration
		least, most  time.Duration
		report       bool
	}
	for _, test := range []struct {
		name     string
		failure  Failure
		state    State
		attempts []attempt
	}{
		{"a refusal shows at once, and the delay doubles", Refused, State{}, []attempt{
			{0, ms, ms, 20 * ms, true}, {21 * ms, 22 * ms, ms, 40 * ms, true}, {62 * ms, 63 * ms, ms, 80 * ms, true}}},
		{"a missing parent shows only after the grace, and not late", Violation, State{ConstraintBlocked: true}, []attempt{
			{0, ms, ms, 20 * ms, false}, {2989 * ms, 2990 * ms, ms, 10 * ms, false}, {3000 * ms, 3001 * ms, ms, 20 * ms, true}}},
		{"a costly attempt is repeated ever less", Other, State{}, []attempt{
			{0, 10 * time.Second, 10 * time.Second, 5 * time.Second, true}, {90 * time.Second, 100 * time.Second, 10 * time.Second, 40 * time.Second, true}}},
		{"waiting for a lock is not a cost", LockTimeout, State{}, []attempt{{0, 750 * ms, 500 * ms, 375 * ms, false}}},
	} {
		var backoff Backoff
		start := time.Unix(1, 0)
		for i, want := range test.attempts {
			pause := backoff.After(test.failure, test.state, start.Add(want.began), start.Add(want.ended))
			if got := (attempt{want.began, want.ended, pause.Least, pause.Most, pause.ShouldReport()}); got != want {
				t.Errorf("%s, attempt %d: got %+v, want %+v", test.name, i, got, want)
			}
		}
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
