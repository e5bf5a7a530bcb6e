package ranges

import (
	"context"
	"math"
)

// To split a range costs about 30 bytes on the link. These sizes are of compressed rows.
const (
	// A range of smallestRange costs about as much to split as to send.
	smallestRange = 32
	// A row takes at least smallestRow in a patch, however well it compresses among its neighbours.
	smallestRow = 6
	// perDifference estimates the bytes that it takes to find one row that differs, where many do.
	perDifference = 100
	// A table of smallestTable costs less than the round trips for it.
	smallestTable = 16 << 10
	// The sample is of ranges that have at most sampledRange or sampledRows.
	sampleSize, sampledRange, sampledRows = 64, 512, 8
	// Scattered rows take so many times their room in the table. A patch is made if it is expected to take at most worthwhile of that.
	scattering, worthwhile = 1.5, 0.8
)

// Search finds the ranges that a copy must send of a table that differs.
type Search struct {
	// Rows and Bytes are the table's size in the copy. MostRanges bounds the result.
	Rows, Bytes int64
	MostRanges  int

	narrowing *narrowing
}

// Run returns the ranges, or false if the whole table is better sent. After a failure it goes on from where it was.
func (s *Search) Run(ctx context.Context, ends Ends) (_ Set, isWorthIt bool, _ error) {
	if s.narrowing == nil {
		isDense, err := s.isDense(ctx, ends)
		if isDense || err != nil {
			return Set{}, false, err
		}
		s.narrowing = &narrowing{differing: everything()}
	}
	n := s.narrowing
	for n.differing.Depth < s.depth() {
		if err := n.splitAll(ctx, ends, s.MostRanges); err != nil {
			return Set{}, false, err
		}
		if len(n.found) > s.MostRanges {
			break
		}
		n.descend()
	}
	return n.differing, n.differing.Share() <= 0.5, nil
}

// depth stops short for large rows, once few ranges have a second one.
func (s *Search) depth() int {
	return min(DepthFor(max(s.Bytes, smallestRow*s.Rows), smallestRange), DepthFor(32*s.Rows, 1))
}

// isDense takes a sample. The first ranges will do, as places are hashes.
func (s *Search) isDense(ctx context.Context, ends Ends) (bool, error) {
	if s.Bytes <= smallestTable {
		return true, nil
	}
	sample := Set{Depth: min(DepthFor(s.Bytes, sampledRange), DepthFor(s.Rows, sampledRows))}
	if countAt(sample.Depth) < sampleSize {
		return false, nil // its rows are few and large, so narrowing costs next to nothing
	}
	for number := range uint32(sampleSize) {
		sample.Numbers = append(sample.Numbers, number)
	}
	differing, err := ends.differing(ctx, sample)
	return s.costOfPatch(float64(len(differing))/sampleSize, sample.Depth) > worthwhile*float64(s.Bytes), err
}

// costOfPatch estimates its bytes from the share of the ranges that differ at a depth. That is infinite if all do.
func (s *Search) costOfPatch(share float64, depth int) float64 {
	rows := -math.Log(1-share) * float64(countAt(depth)) // rows fall into ranges at random
	return rows * (perDifference + scattering*float64(s.Bytes)/float64(s.Rows))
}
