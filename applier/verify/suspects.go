package verify

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"satchel/internal/model/ranges"
)

// Two scans of a table that is being written differ in the rows that were written. So a range that differs is only
// suspect. Both ends scan again, and between two passes the stream catches up.
//
// If no row of the range has been written at either end from the first of three passes to the last, then the second
// pass saw both ends at rest, and the difference is real. Versions cannot show that for a projection, nor without a key:
// a row that is deleted and inserted again may not be written at the replica. A row that keeps changing or moving then
// looks wrong in the same way in about a quarter of the passes at most.
const (
	passesToConfirm, passesWithoutVersions = 3, 16
	// A range is left out once it has changed so often; see compareBusyRows.
	changesToLeaveOut = 2
)

// outcome is what a comparison has found.
type outcome int

const (
	undecided outcome = iota
	equal
	// equalAtRest says that nothing differs but some rows that keep changing.
	equalAtRest
	differs
	// tooBusy says that more was written meanwhile than could be looked at again.
	tooBusy
)

// suspects are the ranges that have differed in every pass so far.
type suspects struct {
	Ranges ranges.Set `json:"ranges"`
	// Histories has an entry for each range.
	Histories []history `json:"histories"`
	// IsSample says that there were more, and LeftOut that some were given up.
	IsSample bool `json:"sample,omitempty"`
	LeftOut  bool `json:"left_out,omitempty"`
}

type history struct {
	// Sums stands for both ends' hashes and versions in the last pass, and Passes counts those in a row that had it.
	Sums    uint64 `json:"s"`
	Passes  int    `json:"p"`
	Changes int    `json:"c,omitempty"`
}

func newSuspects(found ranges.Set, isAll bool) *suspects {
	return &suspects{Ranges: found, Histories: make([]history, len(found.Numbers)), IsSample: !isAll}
}

// mostSuspects keeps the traffic for a table that differs throughout well below its size.
func mostSuspects(rows int64, isKnownToDiffer bool) int {
	const least, most = 1 << 10, 1 << 18
	if isKnownToDiffer {
		return least
	}
	return int(max(least, min(rows/16, most)))
}

// judge takes both ends' sums of the ranges in one pass, and keeps those that are still suspect.
func (s *suspects) judge(ours, theirs ranges.Sums, versionsTell bool) outcome {
	needed := passesWithoutVersions
	if versionsTell {
		needed = passesToConfirm
	}
	kept := 0
	for i, h := range s.Histories {
		if ours.Hashes[i] == theirs.Hashes[i] {
			continue
		}
		h.note(ours.Hashes[i], theirs.Hashes[i], ours.Versions[i], theirs.Versions[i])
		if h.Passes >= needed {
			return differs
		}
		if h.Changes >= changesToLeaveOut {
			s.LeftOut = true
			continue
		}
		s.Histories[kept] = h
		s.Ranges.Numbers[kept] = s.Ranges.Numbers[i]
		kept++
	}
	s.Histories = s.Histories[:kept]
	s.Ranges.Numbers = s.Ranges.Numbers[:kept]
	switch {
	case kept > 0:
		return undecided
	case s.IsSample:
		return tooBusy
	case s.LeftOut:
		return equalAtRest
	}
	return equal
}

func (h *history) note(sums ...uint32) {
	var packed []byte
	for _, sum := range sums {
		packed = binary.LittleEndian.AppendUint32(packed, sum)
	}
	now := xxhash.Sum64(packed)
	if h.Passes > 0 && now != h.Sums {
		h.Passes = 0
		h.Changes++
	}
	h.Sums = now
	h.Passes++
}
