package release

import (
	"slices"
	"testing"
	"time"

	"satchel/internal/model/change"
)

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		facts Facts
		want  Action
	}{
		"running":                     {Facts{Phase: Claimed, Status: InProgress}, None},
		"running without a claim":     {Facts{Phase: Unclaimed, Status: InProgress}, None},
		"running, from the ledger":    {Facts{Phase: Claimed, Status: InProgress, FromLedger: true}, None},
		"committed":                   {Facts{Phase: Claimed, Status: Committed}, WithPosition},
		"committed without a claim":   {Facts{Phase: Unclaimed, Status: Committed}, Untrack},
		"aborted":                     {Facts{Phase: Claimed, Status: Aborted}, WithoutPosition},
		"aborted without a claim":     {Facts{Phase: Unclaimed, Status: Aborted}, Untrack},
		"aborted, from the ledger":    {Facts{Phase: Claimed, Status: Aborted, FromLedger: true}, WithPosition},
		"too old to tell":             {Facts{Phase: Claimed, Status: Forgotten}, WithPosition},
		"another runs under its ID":   {Facts{Phase: Claimed, Status: InProgress, FromLedger: true, XIDReused: true}, WithPosition},
		"its release has begun":       {Facts{Phase: Ended, Status: Committed}, None},
		"released, and its ID reused": {Facts{Phase: Ended, Status: InProgress, FromLedger: true, XIDReused: true}, None},
	} {
		if got := Decide(c.facts); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLifeOfATransaction(t *testing.T) {
	// Each step is a claim, its refusal, or the status that a poll finds.
	const claim, refusal = "claim", "refusal"
	for name, c := range map[string]struct {
		steps []Status
		want  []Action
	}{
		"a holder commits":               {[]Status{claim, InProgress, Committed}, []Action{None, WithPosition}},
		"a refused try needs no release": {[]Status{claim, refusal, Committed}, []Action{Untrack}},
		"a refusal keeps an earlier key": {[]Status{claim, claim, refusal, Committed}, []Action{WithPosition}},
		"a claim follows a refusal":      {[]Status{claim, refusal, claim, Aborted}, []Action{WithoutPosition}},
		"two polls find the same end":    {[]Status{claim, Committed, Committed}, []Action{WithPosition, None}},
		"a refusal arrives after it":     {[]Status{claim, Aborted, refusal, Aborted}, []Action{WithoutPosition, None}},
		"a claim arrives after it":       {[]Status{claim, Aborted, claim, Aborted}, []Action{WithoutPosition, None}},
	} {
		var phase, beforeClaim Phase
		var got []Action
		for _, step := range c.steps {
			switch step {
			case claim:
				beforeClaim = phase
				phase = phase.AfterClaim()
			case refusal:
				phase = phase.AfterRefusal(beforeClaim)
			default:
				action := Decide(Facts{Phase: phase, Status: step})
				if action != None {
					phase = Ended
				}
				got = append(got, action)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestIsOwnCommit(t *testing.T) {
	const began = 1000
	for name, c := range map[string]struct {
		commit change.Position
		want   bool
	}{
		"after it began":  {change.Position{Epoch: 1, LSN: 5, Time: began + 1}, true},
		"as it began":     {change.Position{Epoch: 1, LSN: 5, Time: began}, true},
		"before it began": {change.Position{Epoch: 1, LSN: 5, Time: began - 1}, false},
		"without a time":  {change.Position{Epoch: 1, LSN: 5}, true},
		"no position":     {change.Position{}, false},
	} {
		if got := IsOwnCommit(began, c.commit); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestPositionSource(t *testing.T) {
	for commit, want := range map[change.Position]Source{{}: Barrier, {Epoch: 1, LSN: 5}: DecodedCommit} {
		if got := PositionSource(commit); got != want {
			t.Errorf("%v: got %q, want %q", commit, got, want)
		}
	}
}

func TestNextPoll(t *testing.T) {
	const ms = time.Millisecond
	now := time.Unix(1_000_000, 0)
	ago := func(d time.Duration) time.Time { return now.Add(-d) }
	for name, c := range map[string]struct {
		schedule Schedule
		wait     time.Duration
		idle     bool
	}{
		"nothing to watch":               {Schedule{LastPoll: ago(time.Hour)}, 0, true},
		"a commit was decoded":           {Schedule{Watched: 1, EndExpected: true, LastActivity: now, LastPoll: now}, 0, false},
		"never polled":                   {Schedule{Watched: 1}, 0, false},
		"just after activity":            {Schedule{Watched: 1, LastActivity: ago(ms), LastPoll: now}, MinPollInterval, false},
		"a quarter of the quiet time":    {Schedule{Watched: 1, LastActivity: ago(80 * ms), LastPoll: now}, 20 * ms, false},
		"long quiet":                     {Schedule{Watched: 1, LastActivity: ago(time.Hour), LastPoll: ago(10 * ms)}, MaxPollInterval - 10*ms, false},
		"activity of the only one":       {Schedule{Watched: 1, LastActivity: ago(ms), LastPoll: ago(time.Hour)}, MinPollInterval - ms, false},
		"activity cannot starve another": {Schedule{Watched: 2, LastActivity: now, LastPoll: ago(MinPollInterval)}, 0, false},
	} {
		wait, idle := c.schedule.NextPoll(now)
		if wait != c.wait || idle != c.idle {
			t.Errorf("%s: got %v, %v; want %v, %v", name, wait, idle, c.wait, c.idle)
		}
	}
}
