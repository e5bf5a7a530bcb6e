package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
	"golang.org/x/text/unicode/norm"
)

const (
	maxNameBytes = 63
	// NameRule words what ValidName accepts.
	NameRule = "use up to 63 letters, digits, _, - and . (no spaces), starting with a letter, a digit or _"
)

var namePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]*$`)

// ValidName reports whether a node or a database may be called name. Names
// become parts of file names and log lines.
func ValidName(name string) bool { return len(name) <= maxNameBytes && namePattern.MatchString(name) }

// nearest returns the known key that word was probably meant to be, or "".
func nearest(word string, known []string) string {
	if len(word) > maxNameBytes {
		return ""
	}
	best := ""
	bestScore := 0.8
	for _, key := range known {
		if score := smetrics.JaroWinkler(strings.ToLower(word), key, 0.7, 4); score > bestScore {
			best = key
			bestScore = score
		}
	}
	return best
}

var (
	separators = strings.NewReplacer("_", "", "-", "", ".", "")
	numbers    = regexp.MustCompile(`\pN+`)
	words      = regexp.MustCompile(`\pL{3,}`)
)

// stem leaves out what tells the members of a family apart: campus2, site-b, db_ii.
func stem(name string) string { return strings.Join(words.FindAllString(name, -1), " ") }

func fold(name string) string { return strings.ToLower(norm.NFKC.String(name)) }

// respelt reports whether two names differ only in case, punctuation or Unicode form.
func respelt(a, b string) bool {
	a = fold(a)
	b = fold(b)
	return separators.Replace(a) == separators.Replace(b) &&
		slices.Equal(numbers.FindAllString(a, -1), numbers.FindAllString(b, -1)) // db1_11 is not db11_1
}

// likelyTypo reports whether two names differ by a slip of the hand. The names
// of other sites cannot be looked up here, so it must stay quiet about families
// such as campus1 and campus2, or sitea and siteb.
func likelyTypo(a, b string) bool {
	if a == b {
		return false
	}
	if respelt(a, b) {
		return true
	}
	a = fold(a)
	b = fold(b)
	if len(a) > len(b) {
		a, b = b, a
	}
	if len(b) < 5 || stem(a) == stem(b) {
		return false
	}
	i := 0
	for i < len(a) && a[i] == b[i] {
		i++
	}
	if len(a) != len(b) {
		return a[i:] == b[i+1:] // a letter dropped or added
	}
	if i == len(a)-1 {
		return false
	}
	swapped := a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
	return swapped || (i > 0 && a[i+1:] == b[i+1:])
}
