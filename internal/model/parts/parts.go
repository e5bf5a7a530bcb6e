// Package parts reads the text that PostgreSQL prints for an array, a range or a composite.
package parts

// ReplaceQuoted copies a text, and has replace append each part that is in double quotes. That gets the
// part without its quotes, and the number of commas before it, which in a composite is its field.
func ReplaceQuoted(text []byte, replace func(out []byte, field int, part []byte) []byte) []byte {
	out := make([]byte, 0, len(text)+1)
	field := 0
	for len(text) > 0 {
		if text[0] == '"' {
			var part []byte
			part, text = Unquote(text)
			out = replace(out, field, part)
			continue
		}
		if text[0] == ',' {
			field++
		}
		out = append(out, text[0])
		text = text[1:]
	}
	return out
}

// Unquote reads the quoted part that text starts with. Its quote is escaped with a backslash, or doubled.
func Unquote(text []byte) (part, rest []byte) {
	quote := text[0]
	for i := 1; i < len(text); i++ {
		hasNext := i+1 < len(text)
		if hasNext && (text[i] == '\\' || text[i] == quote && text[i+1] == quote) {
			i++
		} else if text[i] == quote {
			return part, text[i+1:]
		}
		part = append(part, text[i])
	}
	return part, nil
}
