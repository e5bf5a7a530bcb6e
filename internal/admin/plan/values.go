package plan

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// normalize reduces a heading or a mark to one spelling: lower case, single plain
// spaces, and no full-width letters or digits.
func normalize(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(norm.NFKC.String(text))), " ")
}

// isNothing reports whether a folded cell is one of the ways to leave it empty.
func isNothing(cell string) bool {
	return slices.Contains([]string{"", "-", "--", "–", "—", "−"}, cell)
}

// isUnstated is isNothing for the optional columns, where n/a cannot hide a count.
func isUnstated(cell string) bool {
	return isNothing(cell) || slices.Contains([]string{"n/a", "none", "null"}, cell)
}

var (
	plainNumber = regexp.MustCompile(`^\d+([.,]\d+)?(e[+-]?\d{1,2})?$`)
	// groupedNumber captures the whole part, its separator and the fraction.
	groupedNumber = regexp.MustCompile(`^([1-9]\d{0,2}([.,'’ _])\d{3}(?:[.,'’ _]\d{3})*)([.,]\d+)?$`)

	errNotNumber = errors.New("not a number")
)

// numbers reads numbers as one file writes them.
type numbers struct {
	// thousands is "," or "." where the file shows which of them groups digits.
	thousands string
}

// newNumbers learns the thousands separator from a cell such as 1,234,567. Short
// of that it trusts the field separator: spreadsheets use semicolons where the
// decimal mark is a comma.
func newNumbers(s *sheet, columns ...int) numbers {
	var proven []string
	for _, r := range s.rows {
		for _, column := range columns {
			for _, mark := range []string{",", "."} {
				if cell := r.cell(column); strings.Count(cell, mark) > 1 && groupedNumber.MatchString(cell) {
					proven = append(proven, mark)
				}
			}
		}
	}
	switch proven = sortedSet(proven); len(proven) {
	case 0:
		return numbers{map[rune]string{',': ",", ';': "."}[s.separator]}
	case 1:
		return numbers{proven[0]}
	}
	return numbers{}
}

// parse reads a folded cell as a number that is not negative.
func (n numbers) parse(cell string) (float64, error) {
	if whole, err := strconv.ParseUint(cell, 10, 63); err == nil {
		return float64(whole), nil
	}
	if parts := groupedNumber.FindStringSubmatch(cell); parts != nil {
		whole := strings.ReplaceAll(parts[1], parts[2], "")
		mark := parts[2]
		fraction := parts[3]
		if plainNumber.MatchString(cell) && mark != n.thousands {
			return 0, fmt.Errorf("%q could be %s or a fraction; write numbers without thousands separators", cell, whole)
		}
		if strings.HasPrefix(fraction, mark) {
			return 0, errNotNumber
		}
		cell = whole + fraction
	}
	if !plainNumber.MatchString(cell) {
		return 0, errNotNumber
	}
	value, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
	if err != nil {
		return 0, errNotNumber
	}
	return value, nil
}

// count reads a cell of the reads or the writes column; verb is "read" or "write".
func (n numbers) count(raw, verb string) (Count, error) {
	const largest = 1e15 // a float64 is exact up to here
	cell := normalize(raw)
	switch {
	case isNothing(cell) || slices.Contains([]string{"n", "no", "f", "false"}, cell):
		return Count{}, nil
	case slices.Contains([]string{"x", "y", "yes", "t", "true", "*", "✓", "✔", "✔\ufe0f", "✅", verb, verb[:1]}, cell):
		return Count{N: 1, Mark: true}, nil
	}
	value, err := n.parse(cell)
	switch {
	case errors.Is(err, errNotNumber):
		return Count{}, fmt.Errorf("%s is neither a count nor a mark; write a whole number, x for some, or - for none", quote(raw))
	case err != nil:
		return Count{}, err
	case value != math.Trunc(value):
		return Count{}, fmt.Errorf("%s is a fraction; write a whole number", quote(raw))
	case value > largest:
		return Count{}, fmt.Errorf("%s is above the limit of 10^15; count over a shorter time", quote(raw))
	}
	return Count{N: int64(value)}, nil
}

// unitSeconds returns the length of a unit of time, or 0 if there is no such unit.
func unitSeconds(unit string) float64 {
	switch unit {
	case "ms", "msec", "millisecond", "milliseconds":
		return 0.001
	case "s", "sec", "secs", "second", "seconds":
		return 1
	case "m", "min", "mins", "minute", "minutes":
		return 60
	case "h", "hr", "hrs", "hour", "hours":
		return 3600
	case "d", "day", "days":
		return 86400
	case "w", "week", "weeks":
		return 7 * 86400
	}
	return 0
}

var (
	clockTime = regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)
	timeTerm  = regexp.MustCompile(`^(\d[\d.,' ]*?) ?([a-z]+) ?`)
)

// latency reads a cell of the max_latency column. A bare number is in the unit
// that the heading names, if it names one.
func (n numbers) latency(raw, headingUnit string) (Latency, error) {
	const longest = 1e9 // seconds; about 30 years
	cell := clockTime.ReplaceAllString(normalize(raw), "${1}h${2}m${3}s")
	if isUnstated(cell) {
		return Latency{}, nil
	}
	latency := Latency{Stated: true}
	var err error
	if latency.Amount, err = n.parse(cell); errors.Is(err, errNotNumber) {
		latency.Amount, err = n.seconds(cell)
	} else if headingUnit != "" {
		latency.Amount *= unitSeconds(headingUnit)
	} else {
		latency.Unitless = latency.Amount != 0
	}
	if errors.Is(err, errNotNumber) || latency.Amount > longest {
		return Latency{}, fmt.Errorf("%s is not a time; write one such as 500ms, 30s, 5 min, 2h, 1 day or 00:05:00", quote(raw))
	}
	// Without rounding, 700ms and 0.7s would not tie.
	latency.Amount = math.Round(latency.Amount*1e6) / 1e6
	return latency, err
}

// seconds adds up the terms of a time such as "1h 30min".
func (n numbers) seconds(cell string) (total float64, err error) {
	for cell != "" {
		term := timeTerm.FindStringSubmatch(cell)
		if term == nil || unitSeconds(term[2]) == 0 {
			return 0, errNotNumber
		}
		amount, err := n.parse(term[1])
		if err != nil {
			return 0, err
		}
		total += amount * unitSeconds(term[2])
		cell = cell[len(term[0]):]
	}
	return total, nil
}

// access reads a cell of the matrix.
func access(raw string) (reads, writes, ok bool) {
	cell := normalize(raw)
	if isNothing(cell) {
		return false, false, true
	}
	for word := range strings.FieldsFuncSeq(cell, func(r rune) bool { return strings.ContainsRune(",;/+&- ", r) }) {
		switch word {
		case "r", "read":
			reads = true
		case "w", "write":
			writes = true
		case "rw", "wr":
			reads = true
			writes = true
		default:
			return false, false, false
		}
	}
	return reads, writes, reads || writes
}

// quote shows a cell in a message, cut short if it is long.
func quote(cell string) string {
	const longest = 80
	if letters := []rune(cell); len(letters) > longest {
		cell = string(letters[:longest]) + "…"
	}
	return strconv.Quote(cell)
}
