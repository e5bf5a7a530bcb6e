package verify

import (
	"context"
	"maps"
	"slices"
	"strings"

	"satchel/internal/model/ranges"
	"satchel/internal/replication/digest"
)

// Passes cannot judge a row that keeps changing. Its updates overwrite most of it at the replica, but not a large value
// that they leave alone. So the replica notes such rows' keys as it scans, and those rows are compared at one position.

// changing returns the ranges that have changed between two passes.
func (s *suspects) changing() ranges.Set {
	changing := ranges.Set{Depth: s.Ranges.Depth}
	for i, h := range s.Histories {
		if h.Changes > 0 {
			changing.Numbers = append(changing.Numbers, s.Ranges.Numbers[i])
		}
	}
	return changing
}

func (r *round) noteBusyRow(row []byte) {
	if r.busyKeys == nil {
		r.busyKeys = map[string][]string{}
	}
	if len(r.busyKeys) < digest.MostKeys {
		key := digest.KeyOf(row, r.Subject.Key)
		r.busyKeys[strings.Join(key, "\x00")] = key
	}
}

// compareBusyRows can only find a difference, as there may have been more such rows than were noted.
func (r *round) compareBusyRows(ctx context.Context) outcome {
	if len(r.busyKeys) > 0 && r.compareAtOnePosition(ctx, slices.Collect(maps.Values(r.busyKeys))) == differs {
		return differs
	}
	return equalAtRest
}
