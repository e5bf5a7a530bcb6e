package homes

import "strings"

// Pattern stands for keys. A star stands for any text, and every other character for itself.
type Pattern string

// Matches reports whether the pattern stands for a key.
func (p Pattern) Matches(key string) bool {
	first, rest, hasStar := strings.Cut(string(p), "*")
	if !hasStar {
		return key == first
	}
	key, found := strings.CutPrefix(key, first)
	for found {
		var part string
		part, rest, hasStar = strings.Cut(rest, "*")
		if !hasStar {
			return strings.HasSuffix(key, part)
		}
		_, key, found = strings.Cut(key, part)
	}
	return false
}

// Covers reports whether p stands for every key that q stands for. Only a star of p can match a star of q.
func (p Pattern) Covers(q Pattern) bool { return p.Matches(string(q)) }

// Overlaps reports whether both patterns stand for some key.
func (p Pattern) Overlaps(q Pattern) bool {
	if p.isExact() || q.isExact() {
		return p.Covers(q) || q.Covers(p)
	}
	// The stars of each can take up whatever the other has between its ends.
	pStart, pEnd := p.ends()
	qStart, qEnd := q.ends()
	startsAgree := strings.HasPrefix(pStart, qStart) || strings.HasPrefix(qStart, pStart)
	endsAgree := strings.HasSuffix(pEnd, qEnd) || strings.HasSuffix(qEnd, pEnd)
	return startsAgree && endsAgree
}

func (p Pattern) isExact() bool { return !strings.Contains(string(p), "*") }

// ends returns the text before the first star, and that after the last.
func (p Pattern) ends() (start, end string) {
	parts := strings.Split(string(p), "*")
	return parts[0], parts[len(parts)-1]
}

var toLike = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`)

// Like is the same pattern for SQL's LIKE.
func (p Pattern) Like() string { return toLike.Replace(string(p)) }
