package digest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"satchel/internal/model/parts"
)

// layout says where a type's values have parts that PostgreSQL sorts by their bytes: the keys of jsonb and
// hstore, and the words of tsvector. It is from satchel_private.sorted_layout, and nil for a type without any.
type layout struct {
	// Printer names the output function of one of those types.
	Printer string `json:"printer"`
	// Element is set for an array, Bound for a range or multirange, and Fields for a composite.
	Element *layout   `json:"element"`
	Bound   *layout   `json:"bound"`
	Fields  []*layout `json:"fields"`
}

// inUnicodeOrder takes a value's text in UTF-8, and returns it as a database in that encoding would print it.
func (l *layout) inUnicodeOrder(text []byte) []byte {
	if l == nil || len(text) == 0 {
		return text
	}
	switch l.Printer {
	case "jsonb_out":
		sorted, _ := sortJSON(text)
		return sorted
	case "hstore_out":
		return sortEntries(text, ", ", '"', shorterFirst)
	case "tsvectorout":
		return sortEntries(text, " ", '\'', bytes.Compare)
	}
	return l.sortParts(text)
}

// sortParts goes through an array, range or composite. A part with anything to sort is always quoted.
func (l *layout) sortParts(text []byte) []byte {
	return parts.ReplaceQuoted(text, func(sorted []byte, field int, part []byte) []byte {
		return l.appendQuoted(sorted, l.part(field).inUnicodeOrder(part))
	})
}

func (l *layout) part(field int) *layout {
	if field < len(l.Fields) {
		return l.Fields[field]
	}
	return cmp.Or(l.Element, l.Bound)
}

// appendQuoted quotes as PostgreSQL does: an array escapes with a backslash, and the others by doubling.
func (l *layout) appendQuoted(text, part []byte) []byte {
	text = append(text, '"')
	for _, char := range part {
		switch {
		case char == '\\', char == '"' && l.Element != nil:
			text = append(text, '\\')
		case char == '"':
			text = append(text, '"')
		}
		text = append(text, char)
	}
	return append(text, '"')
}

// entry is a key or a word, and its whole text with what belongs to it.
type entry struct{ key, text []byte }

func shorterFirst(a, b []byte) int { return cmp.Or(cmp.Compare(len(a), len(b)), bytes.Compare(a, b)) }

func joinSorted(entries []entry, separator string, order func(a, b []byte) int) []byte {
	slices.SortStableFunc(entries, func(a, b entry) int { return order(a.key, b.key) })
	texts := make([][]byte, len(entries))
	for i, e := range entries {
		texts[i] = e.text
	}
	return bytes.Join(texts, []byte(separator))
}

// sortEntries sorts a list in which each entry starts with its quoted key.
func sortEntries(text []byte, separator string, quote byte, order func(a, b []byte) int) []byte {
	var entries []entry
	for len(text) > 0 {
		key, rest := parts.Unquote(text)
		for len(rest) > 0 && !bytes.HasPrefix(rest, []byte(separator)) {
			if rest[0] == quote {
				_, rest = parts.Unquote(rest)
			} else {
				rest = rest[1:]
			}
		}
		entries = append(entries, entry{key, text[:len(text)-len(rest)]})
		text = bytes.TrimPrefix(rest, []byte(separator))
	}
	return joinSorted(entries, separator, order)
}

// sortJSON sorts the objects in the jsonb value that text starts with.
func sortJSON(text []byte) (sorted, rest []byte) {
	switch {
	case len(text) == 0:
		return nil, nil
	case text[0] == '{' || text[0] == '[':
		return sortMembers(text)
	case text[0] == '"':
		_, rest = parts.Unquote(text)
	default:
		rest = bytes.TrimLeftFunc(text[1:], func(char rune) bool { return char != ',' && char != ']' && char != '}' })
	}
	return text[:len(text)-len(rest)], rest
}

// sortMembers is sortJSON for an object or an array. An array's members have no keys, and so keep their order.
func sortMembers(text []byte) (sorted, rest []byte) {
	var members []entry
	for rest = text[1:]; len(rest) > 0 && rest[0] != '}' && rest[0] != ']'; rest = bytes.TrimPrefix(rest, []byte(", ")) {
		var member entry
		member.text, rest = sortJSON(rest)
		if after, isKey := bytes.CutPrefix(rest, []byte(": ")); isKey {
			var key string
			_ = json.Unmarshal(member.text, &key) // PostgreSQL has printed it
			var value []byte
			value, rest = sortJSON(after)
			member = entry{[]byte(key), slices.Concat(member.text, []byte(": "), value)}
		}
		members = append(members, member)
	}
	end := min(1, len(rest))
	return slices.Concat(text[:1], joinSorted(members, ", ", shorterFirst), rest[:end]), rest[end:]
}
