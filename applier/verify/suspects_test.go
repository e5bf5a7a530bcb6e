package verify

import (
	"slices"
	"testing"
	"time"

	"satchel/internal/model/ranges"
	"satchel/internal/replication/replica"
)

// seen is one range in one pass: its hash and its version at the replica, and then at the origin.
type seen [4]uint32

func TestWhatPassesProve(t *testing.T) {
	wrong := seen{1, 1, 2, 2}
	for name, c := range map[string]struct {
		passes      []seen
		hasVersions bool
		isAll       bool
		want        outcome
	}{
		"a row that was on its way":      {[]seen{wrong, {2, 3, 2, 2}}, true, true, equal},
		"a row that nobody writes":       {[]seen{wrong, wrong, wrong}, true, true, differs},
		"a neighbour is written once":    {[]seen{{7, 7, 8, 8}, wrong, wrong, wrong}, true, true, differs},
		"a value changes back and forth": {[]seen{wrong, {1, 3, 2, 4}, {1, 5, 2, 6}}, true, true, equalAtRest},
		"only the origin's version":      {[]seen{wrong, {1, 1, 2, 4}, {1, 1, 2, 6}}, true, true, equalAtRest},
		"a sample that clears":           {[]seen{wrong, {2, 3, 2, 2}}, true, false, tooBusy},
		"a sample that does not":         {[]seen{wrong, wrong, wrong}, true, false, differs},
		"a projection that toggles":      {append(slices.Repeat([]seen{wrong}, 15), seen{2, 0, 2, 0}), false, true, equal},
		"a projection that differs":      {slices.Repeat([]seen{wrong}, 16), false, true, differs},
	} {
		s := newSuspects(ranges.Set{Depth: 1, Numbers: []uint32{3}}, c.isAll)
		for i, pass := range c.passes {
			want := undecided
			if i == len(c.passes)-1 {
				want = c.want
			}
			ours := ranges.Sums{Hashes: pass[0:1], Versions: pass[1:2]}
			theirs := ranges.Sums{Hashes: pass[2:3], Versions: pass[3:4]}
			if got := s.judge(ours, theirs, c.hasVersions); got != want {
				t.Errorf("%s: pass %d gives %d, want %d", name, i+1, got, want)
			}
		}
	}
}

const week = 7 * 24 * time.Hour

func TestWhenATableIsDue(t *testing.T) {
	for oid := range uint32(100) {
		if lateness(replica.Verdict{Local: oid, Age: week/2 - 1}, week) >= 0 || lateness(replica.Verdict{Local: oid, Age: week * 3 / 4}, week) < 0 {
			t.Errorf("table %d is not due in the third quarter", oid)
		}
	}
	if lateness(replica.Verdict{Age: time.Hour, DiffersAt: new(time.Time)}, week) < 0 {
		t.Error("a table that differs is not looked at again")
	}
	old := replica.Verdict{Age: 3 * week}
	if !IsOverdue(old, week) || IsOverdue(old, 2*week) || IsOverdue(old, 0) {
		t.Error("overdue is not twice the period")
	}
}

func TestPace(t *testing.T) {
	for name, c := range map[string]struct {
		pace
		spent, want time.Duration
	}{
		"little work":         {pace{period: week, work: time.Minute}, 0, 99 * time.Second},
		"much work":           {pace{period: week, work: week / 80}, 0, 9 * time.Second},
		"too much":            {pace{period: week, work: week}, 0, 0},
		"more than estimated": {pace{period: week}, week, 0},
		"after two failures":  {pace{period: week, failures: 2}, 0, 10 * time.Second},
		"a short period":      {pace{period: 32 * time.Second}, 0, 2 * time.Second},
	} {
		if got := c.pause(time.Second, c.spent).Round(time.Second); got != c.want {
			t.Errorf("%s: a pause of %v, want %v", name, got, c.want)
		}
	}
}

func TestATableThatKeepsFailingGivesWay(t *testing.T) {
	now := time.Now()
	healthy := setback{}.rank(time.Hour, false, now)
	if got := (setback{stalls: 1}).rank(time.Second, true, now); got < healthy {
		t.Error("one cut costs a round its progress")
	}
	if got := (setback{stalls: mostStalls, retryAt: now.Add(-time.Minute)}).rank(week, true, now); got < 0 || got > healthy {
		t.Errorf("a table that keeps failing has the rank %v", got)
	}
	if got := (setback{retryAt: now.Add(time.Minute)}).rank(week, true, now); got >= 0 {
		t.Error("a table is tried before its time")
	}
}
