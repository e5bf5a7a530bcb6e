package sequence

import (
	"bytes"
	"strconv"
)

// columnKind says how a column's values stand for those of a sequence.
type columnKind int

const (
	otherKind columnKind = iota
	numberKind
	textKind
)

// keyScanner finds the last key of a series in the text that COPY writes for one column.
type keyScanner struct {
	series series
	kind   columnKind
	format keyFormat
	// last is nil until a key within the bounds has come.
	last *int64
}

// Write takes one row, which is what the server puts into each message.
func (k *keyScanner) Write(row []byte) (int, error) {
	parse := k.parseNumber
	if k.kind == textKind {
		parse = k.parseText
	}
	key, ok := parse(bytes.TrimSuffix(row, []byte("\n")))
	if !ok || key < k.series.min || key > k.series.max {
		return len(row), nil
	}
	if k.last == nil {
		k.last = new(key)
	}
	if k.series.isBefore(*k.last, key) {
		*k.last = key
	}
	return len(row), nil
}

// parseNumber rounds a fraction backwards, so the next whole number is beyond it. NULL, NaN and infinity are no keys.
func (k *keyScanner) parseNumber(value []byte) (key int64, ok bool) {
	whole, fraction, _ := bytes.Cut(value, []byte("."))
	key, err := strconv.ParseInt(string(whole), 10, 64)
	if err != nil {
		return 0, false
	}
	if len(bytes.Trim(fraction, "0")) == 0 {
		return key, true
	}
	// The value lies between these two, which must both be within the bounds.
	lower, upper := key, key+1
	if whole[0] == '-' {
		lower, upper = key-1, key
	}
	if lower > upper || lower < k.series.min || upper > k.series.max {
		return 0, false
	}
	if k.series.ascends() {
		return lower, true
	}
	return upper, true
}

// parseText takes the last run of digits, or as many of them as the format has. COPY writes no escape that has any. A hyphen before them
// is usually no sign, so they count as negative only for a sequence that has no positive values.
func (k *keyScanner) parseText(value []byte) (key int64, ok bool) {
	const digits = "0123456789"
	value = value[:bytes.LastIndexAny(value, digits)+1]
	prefix := bytes.TrimRight(value, digits)
	number := string(value[len(prefix):])
	if width := k.format.width; width > 0 {
		number = number[max(0, len(number)-width):]
	}
	if k.series.max <= 0 {
		number = "-" + number
	}
	key, err := strconv.ParseInt(number, 10, 64)
	return key, err == nil
}
