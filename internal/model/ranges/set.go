// Package ranges owns how two ends find the rows in which they differ, without sending rows.
//
// A row's place is the hash of its key, so collations play no part. A range has the places that begin with the same
// bits, and its sum is the sum of its rows' hashes, so their order does not matter. Each end reads its rows once, into
// a file of hashes. Ranges whose sums differ are then split in four, again and again.
package ranges

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
)

// maxDepth is the depth at which a range is a single place.
const maxDepth = 16

// Set is some of the ranges that there are after Depth splits.
type Set struct {
	Depth int
	// Numbers count from 0, and ascend.
	Numbers []uint32
}

func everything() Set { return Set{Numbers: []uint32{0}} }

// Has reports whether a place is in one of the ranges.
func (s Set) Has(place uint32) bool {
	_, found := s.find(place)
	return found
}

func (s Set) find(place uint32) (index int, found bool) {
	number := place >> (2 * (maxDepth - s.Depth))
	if len(s.Numbers) == 0 || number < s.Numbers[0] || number > s.Numbers[len(s.Numbers)-1] {
		return 0, false
	}
	return slices.BinarySearch(s.Numbers, number)
}

// Share is the part of all places that the ranges have.
func (s Set) Share() float64 { return float64(len(s.Numbers)) / float64(countAt(s.Depth)) }

func countAt(depth int) int64 { return 1 << (2 * depth) }

func (s Set) split() Set {
	quarters := Set{Depth: s.Depth + 1}
	for _, number := range s.Numbers {
		quarters.Numbers = append(quarters.Numbers, 4*number, 4*number+1, 4*number+2, 4*number+3)
	}
	return quarters
}

// DepthFor returns the least depth at which a range has at most share of a total, on average.
func DepthFor(total, share int64) int {
	depth := 0
	for depth < maxDepth && total > share*countAt(depth) {
		depth++
	}
	return depth
}

var errMalformed = errors.New("malformed ranges")

// MarshalText gives the depth and then the gaps between the numbers, as most take one byte.
func (s Set) MarshalText() ([]byte, error) {
	packed := []byte{byte(s.Depth)}
	next := uint32(0)
	for _, number := range s.Numbers {
		packed = binary.AppendUvarint(packed, uint64(number-next))
		next = number + 1
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

// UnmarshalText takes only ranges that exist.
func (s *Set) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed) == 0 || packed[0] > maxDepth {
		return errMalformed
	}
	*s = Set{Depth: int(packed[0])}
	next := uint64(0)
	for rest := packed[1:]; len(rest) > 0; {
		gap, size := binary.Uvarint(rest)
		if size <= 0 || gap >= uint64(countAt(s.Depth))-next {
			return errMalformed
		}
		s.Numbers = append(s.Numbers, uint32(next+gap))
		next += gap + 1
		rest = rest[size:]
	}
	return nil
}
