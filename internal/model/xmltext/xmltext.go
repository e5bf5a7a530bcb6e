// Package xmltext owns making the printed form of xml fit to be read back.
// PostgreSQL drops a value's first character when it prints it, if that is a newline.
// So a printed value that still starts with one would lose another at each hop.
package xmltext

import (
	"bytes"

	"satchel/internal/model/parts"
)

// Layout says where a type's values have xml: in an array's elements, in a
// composite's fields, or, with neither set, as the whole value. Nil is a type without xml.
type Layout struct {
	Element *Layout   `json:"element"`
	Fields  []*Layout `json:"fields"`
}

// Input returns the text to read in, so that the value is printed as the given
// text again. It never changes printed, and returns it if it will do.
func (l *Layout) Input(printed []byte) []byte {
	switch {
	case l == nil || bytes.IndexByte(printed, '\n') < 0:
		return printed
	case l.Element != nil || l.Fields != nil:
		return l.inputParts(printed)
	case printed[0] == '\n':
		return append([]byte{'\n'}, printed...)
	}
	return printed
}

// inputParts goes through an array or a composite. A part with a newline is always quoted.
func (l *Layout) inputParts(printed []byte) []byte {
	return parts.ReplaceQuoted(printed, func(input []byte, field int, part []byte) []byte {
		return appendQuoted(input, l.part(field).Input(part))
	})
}

func (l *Layout) part(field int) *Layout {
	if field < len(l.Fields) {
		return l.Fields[field]
	}
	return l.Element
}

// appendQuoted escapes with backslashes, which both arrays and composites accept.
func appendQuoted(text, part []byte) []byte {
	text = append(text, '"')
	for _, char := range part {
		if char == '"' || char == '\\' {
			text = append(text, '\\')
		}
		text = append(text, char)
	}
	return append(text, '"')
}
