package sequence

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
)

// keyFormat says how a text column's default writes the value of its sequence.
type keyFormat struct {
	// width is the number of digits that it pads or cuts the value to, or 0.
	width int
}

// longestWidth is the most digits that always fit an int64.
const longestWidth = 18

// The expressions are matched as pg_get_expr writes them, since running one would run its owner's code.
const nextvalCall = `nextval\('(?:[^']|'')*'::regclass\)`

var (
	counter = regexp.MustCompile(
		`lpad\(\(` + nextvalCall + `\)::text, (\d+), '0'::text\)|to_char\(` + nextvalCall + `, '(?i:FM)?([09]+)'::text\)|` + nextvalCall)
	// passedToFunction matches what precedes a value that is a function's first argument, such as to_hex's.
	passedToFunction = regexp.MustCompile(`[\w"]\(+$`)
	// withoutDigits matches casts, closing parentheses, and appended text that has no digit.
	withoutDigits = regexp.MustCompile(`^(?:\)|::[a-z ]+(?:\(\d+\))?| \|\| '[^'\d]*')*$`)
)

// readKeyFormat fails unless the last digits of a key are the sequence's value. That is taken for granted
// if the default does not call the sequence, as the keys then come from a trigger or the application.
func readKeyFormat(expression string) (_ keyFormat, ok bool) {
	found := counter.FindStringSubmatchIndex(expression)
	if found == nil {
		return keyFormat{}, true
	}
	if passedToFunction.MatchString(expression[:found[0]]) || !withoutDigits.MatchString(expression[found[1]:]) {
		return keyFormat{}, false
	}
	groups := counter.FindStringSubmatch(expression)
	padded, _ := strconv.Atoi(groups[1])
	return keyFormat{width: cmp.Or(padded, len(groups[2]))}, true
}

// bounds returns the values that the format writes whole.
func (f keyFormat) bounds() bounds {
	if f.width == 0 || f.width > longestWidth {
		return allValues
	}
	limit := int64(math.Pow10(f.width))
	return bounds{1 - limit, limit - 1}
}
