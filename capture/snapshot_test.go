package capture

import (
	"testing"

	"satchel/internal/model/change"
)

func TestASnapshotCountsOnlyIfItSeesAPrefixOfTheLog(t *testing.T) {
	at := func(lsn uint64) change.Position { return change.Position{Epoch: 1, LSN: lsn} }
	const wrap = 1 << 32
	// The IDs wrap round, and are not in the order of the commits.
	log := []commit{{wrap - 2, at(10)}, {1, at(20)}, {wrap - 1, at(30)}, {5, at(40)}}
	for name, c := range map[string]struct {
		seen       visibility
		from, want change.Position
	}{
		"all":                          {visibility{next: wrap + 6}, at(15), at(40)},
		"all, and a marker after them": {visibility{next: wrap + 6}, at(45), at(45)},
		"the last began later":         {visibility{next: wrap + 5}, at(15), at(30)},
		"the last two are running":     {visibility{wrap + 6, []int64{wrap - 1, wrap + 5}}, at(15), at(20)},
		"none after the marker":        {visibility{next: wrap - 1}, at(15), at(15)},
		"one was overtaken":            {visibility{wrap + 6, []int64{wrap + 1}}, at(15), change.Position{}},
		"one before the marker lags":   {visibility{wrap + 6, []int64{wrap + 5}}, at(45), change.Position{}},
	} {
		r := recentCommits{commits: log}
		if got := r.snapshotPosition(c.seen, c.from, r.since); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
