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

// isDense takes a sample.
func (s *Search) isDense(ctx context.Context, ends Ends) (bool, error) {
	if s.Bytes <= smallestTable {
		return true, nil
	}
	depth := min(DepthFor(s.Bytes, sampledRange), DepthFor(s.Rows, sampledRows))
	if countAt(depth) < sampleSize {
		return false, nil // its rows are few and large, so narrowing costs next to nothing
	}
	rows, err := estimateDiffering(ctx, ends, depth, sampleSize)
	costOfPatch := rows * (perDifference + scattering*float64(s.Bytes)/float64(s.Rows))
	return costOfPatch > worthwhile*float64(s.Bytes), err
}

// MostRowsDiffer takes a finer sample than Run does. It is false for a table that is too small for that.
func (s *Search) MostRowsDiffer(ctx context.Context, ends Ends) (bool, error) {
	const size, rowsInRange = 256, 2
	depth := DepthFor(s.Rows, rowsInRange)
	if countAt(depth) < size {
		return false, nil
	}
	rows, err := estimateDiffering(ctx, ends, depth, size)
	return rows > float64(s.Rows)/2, err
}

// estimateDiffering estimates the rows that differ from some ranges at a depth. The first will do, as places are hashes.
// The estimate is infinite if all of those differ.
func estimateDiffering(ctx context.Context, ends Ends, depth int, size uint32) (rows float64, _ error) {
	sample := Set{Depth: depth}
	for number := range size {
		sample.Numbers = append(sample.Numbers, number)
	}
	differing, err := ends.differing(ctx, sample)
	share := float64(len(differing)) / float64(size)
	return -math.Log(1-share) * float64(countAt(depth)), err // rows fall into ranges at random
}
