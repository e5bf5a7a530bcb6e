package retry

import (
	"slices"
	"testing"
	"time"
)

const ms = time.Millisecond

// starts returns when the attempts of the given cost begin, within a span, if the triggers fire all the time.
func starts(b *Backoff, cost, span time.Duration, firing ...Trigger) (times []time.Duration) {
	zero := time.Unix(1, 0)
	trigger := Timer
	for now := zero; now.Sub(zero) < span; now = b.Due(trigger) {
		times = append(times, now.Sub(zero))
		b.Fail(Attempt{Trigger: trigger, Began: now, Ended: now.Add(cost)})
		trigger = slices.MinFunc(append(firing, Timer), func(x, y Trigger) int { return b.Due(x).Compare(b.Due(y)) })
	}
	return times
}

func TestCheapAttemptsComeOften(t *testing.T) {
	got := starts(&Backoff{}, ms, 10*time.Second)
	want := []time.Duration{0, 21 * ms, 62 * ms, 143 * ms, 304 * ms, 625 * ms, 1266 * ms, 2547 * ms, Grace, 6001 * ms, 9002 * ms}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCostlyAttemptsTakeLittleOfADay(t *testing.T) {
	const day = 24 * time.Hour
	for _, cost := range []time.Duration{100 * ms, time.Second, 10 * time.Second} {
		for _, firing := range [][]Trigger{nil, {Arrival, OtherCommit, SchemaChange}} {
			spent := cost * time.Duration(len(starts(&Backoff{}, cost, day, firing...)))
			if spent > day/50 {
				t.Errorf("attempts of %s, with the triggers %v, take %s a day", cost, firing, spent)
			}
		}
	}
}

func TestTriggerThatMisleadsDoesNotSlowTheOthers(t *testing.T) {
	var b Backoff
	starts(&b, time.Second, time.Hour, Arrival)
	if pause := b.Due(Arrival).Sub(b.failedAt); pause < 15*time.Minute {
		t.Errorf("arrivals are heeded after %s", pause)
	}
	if pause := b.Due(CauseGone).Sub(b.failedAt); pause != time.Second {
		t.Errorf("the end of the cause is heeded after %s", pause)
	}
	b.Progress()
	if pause := b.Due(Arrival).Sub(b.failedAt); pause != time.Second {
		t.Errorf("after progress, arrivals are heeded after %s", pause)
	}
}

func TestWaitingForALockIsNoCost(t *testing.T) {
	var b Backoff
	began := time.Unix(1, 0)
	ended := began.Add(time.Minute)
	for range 10 {
		b.Fail(Attempt{Began: began, Ended: ended, Waited: time.Minute - ms})
	}
	if pause := b.Due(Timer).Sub(ended); pause != Grace || !b.IsOverdue() {
		t.Errorf("the pause is %s", pause)
	}
}

func TestLockWaitGrowsOnlyWhenTheBlockersChange(t *testing.T) {
	var w LockWait
	var got []time.Duration
	for range 6 {
		w.Fail()
		if w.Timeout() != ShortLockWait {
			t.Fatalf("the same transactions are waited for for %s", w.Timeout())
		}
		w.Relieve()
		got = append(got, w.Timeout())
	}
	if want := []time.Duration{600 * ms, 2400 * ms, 9600 * ms, 38400 * ms, time.Minute, time.Minute}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for _, table := range []uint32{7, 8, 7} {
		w.Deadlock(table)
	}
	if !slices.Equal(w.First, []uint32{7, 8}) || w.Timeout() != time.Minute {
		t.Errorf("after deadlocks it locks %v first, and waits %s", w.First, w.Timeout())
	}
}
