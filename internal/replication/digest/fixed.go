package digest

import (
	"context"
	"hash/crc32"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// A node of the first release compares by a fixed number of ranges. This lets `verify` work while only some sites are upgraded.
const (
	maxRanges    = 1 << 14
	rowsPerRange = 64
	// maxSample bounds the differing ranges whose rows are compared.
	maxSample = 64
)

// Sums reads the whole table, and returns the sum of each range.
func (s Source) Sums(ctx context.Context, conn *pgconn.PgConn) (Answer, error) {
	a := Answer{Sums: make([]uint64, maxRanges)}
	err := s.scan(ctx, conn, func(row, key []byte) {
		a.Count++
		a.Sums[rangeOf(key, maxRanges)] += hashOf(row)
	})
	return a, err
}

// Compact merges the sums into as few ranges as suit the row count.
func (a Answer) Compact() Answer {
	n := len(a.Sums)
	for n > 1 && int64(n)*rowsPerRange > a.Count {
		n /= 2
	}
	a.Sums = mergeRanges(a.Sums, n)
	return a
}

func mergeRanges(sums []uint64, n int) []uint64 {
	folded := make([]uint64, n)
	for i, sum := range sums {
		folded[i%n] += sum
	}
	return folded
}

// Differing returns the ranges of theirs, which was compacted, that differ in ours.
func Differing(ours, theirs Answer) []int {
	if len(theirs.Sums) == 0 {
		return nil
	}
	var ranges []int
	for i, sum := range mergeRanges(ours.Sums, len(theirs.Sums)) {
		if sum != theirs.Sums[i] {
			ranges = append(ranges, i)
		}
	}
	return ranges
}

// Sample picks as many of the differing ranges as both ends can list in full.
func Sample(ranges []int, ours, theirs Answer) []int {
	perRange := max(ours.Count, theirs.Count)/int64(len(theirs.Sums)) + 1
	return ranges[:min(len(ranges), maxSample, max(1, int(maxRows/2/perRange)))]
}

// Rows returns the rows in some of the table's ranges, of which there are n.
func (s Source) Rows(ctx context.Context, conn *pgconn.PgConn, n int, ranges []int) (Answer, error) {
	return s.list(ctx, conn, func(_, key []byte) bool {
		_, isWanted := slices.BinarySearch(ranges, rangeOf(key, min(max(n, 1), maxRanges)))
		return isWanted
	})
}

func rangeOf(key []byte, n int) int { return int(crc32.ChecksumIEEE(key) % uint32(n)) }
