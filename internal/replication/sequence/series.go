package sequence

import (
	"math"
	"math/big"

	"satchel/internal/model/catalog"
)

// bounds is a range of values, with both of its ends.
type bounds struct{ min, max int64 }

var allValues = bounds{math.MinInt64, math.MaxInt64}

func (b bounds) has(value *big.Int) bool {
	return value.IsInt64() && b.min <= value.Int64() && value.Int64() <= b.max
}

func (b bounds) intersect(other bounds) bounds {
	return bounds{max(b.min, other.min), min(b.max, other.max)}
}

// series is the values of a sequence in this database. They are counted from its last value and not from
// its START, as sites also set their offsets with setval. Sums are big, since they may overflow an int64.
type series struct {
	catalog.Sequence
	bounds
}

func (s series) ascends() bool { return s.Increment > 0 }

// isBefore reports whether a comes before b in the direction of the sequence.
func (s series) isBefore(a, b int64) bool {
	if s.ascends() {
		return a < b
	}
	return a > b
}

// hasReached reports whether the sequence will hand out nothing before value.
func (s series) hasReached(value int64) bool {
	return s.steps(big.NewInt(value), s.next()).Sign() >= 0
}

func (s series) next() *big.Int {
	last := big.NewInt(s.LastValue)
	if !s.IsCalled {
		return last
	}
	return s.add(last, 1)
}

// add returns the value that is a number of steps after another.
func (s series) add(value *big.Int, steps int64) *big.Int {
	distance := new(big.Int).Mul(big.NewInt(steps), big.NewInt(s.Increment))
	return distance.Add(distance, value)
}

// steps counts the steps from one value to another, rounded down. It is negative if they lead backwards.
func (s series) steps(from, to *big.Int) *big.Int {
	distance := new(big.Int).Sub(to, from)
	step := big.NewInt(s.Increment)
	if !s.ascends() {
		distance.Neg(distance)
		step.Neg(step)
	}
	return distance.Div(distance, step)
}

// after returns the first value of the series beyond key, whatever the bounds and the sequence's position.
func (s series) after(key int64) *big.Int {
	last := big.NewInt(s.LastValue)
	value := s.steps(last, big.NewInt(key))
	value.Mul(value, big.NewInt(s.Increment))
	value.Add(value, last)
	return s.add(value, 1)
}

// from is like after, but returns key itself if that is in the series.
func (s series) from(key int64) *big.Int {
	value := s.after(key)
	previous := s.add(value, -1)
	if previous.Cmp(big.NewInt(key)) == 0 {
		return previous
	}
	return value
}

// following returns the first value of the series beyond all that theirs has handed out. There is none
// outside the bounds, and none if the two count in opposite directions, which keeps sites apart too.
func (s series) following(theirs catalog.Sequence) (next int64, ok bool) {
	if s.ascends() != (theirs.Increment > 0) {
		return 0, false
	}
	value := s.from(theirs.LastValue)
	if theirs.IsCalled {
		value = s.after(theirs.LastValue)
	}
	if !s.has(value) {
		return 0, false
	}
	return value.Int64(), true
}

// isInEarlierRange reports whether the sequence has been used, and only for values before the START of theirs.
func (s series) isInEarlierRange(theirs catalog.Sequence) bool {
	return s.IsCalled && s.isBefore(s.LastValue, theirs.Start)
}

// passing returns the first value of the series beyond key, or from its START if key is nil, plus a margin of
// steps. The margin takes at most 1 % of the values that are left. It fails if no value fits the sequence and the column.
func (s series) passing(key *int64, margin int64, column bounds) (next int64, ok bool) {
	value := s.from(s.Start)
	if key != nil {
		value = s.after(*key)
	}
	room := s.intersect(column)
	if !room.has(value) {
		return 0, false
	}
	end := room.min
	if s.ascends() {
		end = room.max
	}
	allowed := s.steps(value, big.NewInt(end))
	allowed.Div(allowed, big.NewInt(100))
	margin = min(max(margin, 0), allowed.Int64())
	return s.add(value, margin).Int64(), true
}

// numericBounds returns the whole numbers that fit a numeric column with this type modifier.
func numericBounds(modifier int32) bounds {
	if modifier < 0 {
		return allValues
	}
	// After an offset of 4, the upper half is the precision, and the lowest 11 bits are the scale with its sign.
	modifier -= 4
	precision := modifier >> 16
	scale := modifier << 21 >> 21
	if precision-scale > 18 {
		return allValues
	}
	limit := int64(1)
	for range precision - scale {
		limit *= 10
	}
	return bounds{1 - limit, limit - 1}
}
