package applier

import (
	"encoding/binary"
	"io"

	"satchel/internal/model/change"
)

// Arrays travel in PostgreSQL's binary format, where text needs no escaping.

const textOID = 25

func appendInts(b []byte, values ...int) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, uint32(int32(v)))
	}
	return b
}

// encodeArray makes one text array of the parameters: one-dimensional if flat,
// and otherwise with a row for each.
func encodeArray(flat bool, params ...param) []byte {
	if len(params) == 0 {
		return nil
	}
	size := 28
	for _, p := range params {
		for _, row := range p.rows {
			size += 4 + len(row[p.place].Text)
		}
	}
	b := make([]byte, 0, size)
	if flat {
		b = appendInts(b, 1, 1, textOID, len(params[0].rows), 1)
	} else {
		b = appendInts(b, 2, 1, textOID, len(params), 1, len(params[0].rows), 1)
	}
	for _, p := range params {
		for _, row := range p.rows {
			if v := row[p.place]; v.State == change.Text {
				b = append(binary.BigEndian.AppendUint32(b, uint32(len(v.Text))), v.Text...)
			} else {
				b = appendInts(b, -1)
			}
		}
	}
	return b
}

// decodeArray reads a one-dimensional text array into space. The values alias b.
func decodeArray(b []byte, space change.Row) change.Row {
	const header = 20
	space = space[:0]
	for b = b[min(header, len(b)):]; len(b) >= 4; {
		n := int(int32(binary.BigEndian.Uint32(b)))
		if b = b[4:]; n < 0 || n > len(b) {
			space = append(space, change.Value{})
		} else {
			space, b = append(space, change.Value{State: change.Text, Text: b[:n]}), b[n:]
		}
	}
	return space
}

// copyReader encodes rows as they are read, while the server loads the earlier ones.
type copyReader struct {
	columns    []column
	rows       []change.Row
	text, rest []byte
}

func (r *copyReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 {
		for r.text = r.text[:0]; len(r.rows) > 0 && len(r.text) < len(p)*7/8+1; r.rows = r.rows[1:] {
			r.text = appendCopyRow(r.text, r.columns, r.rows[0])
		}
		if r.rest = r.text; len(r.rest) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

// appendCopyRow adds a row in COPY's text format.
func appendCopyRow(b []byte, columns []column, row change.Row) []byte {
	for i, c := range columns {
		if i > 0 {
			b = append(b, '\t')
		}
		if v := row[c.place]; v.State == change.Text {
			b = appendCopyText(b, v.Text)
		} else {
			b = append(b, copyNull...)
		}
	}
	return append(b, '\n')
}

const copyNull = `\N`

func appendCopyText(b, text []byte) []byte {
	start := 0
	for at, char := range text {
		if escape := copyEscapes[char]; escape != 0 {
			b = append(append(b, text[start:at]...), '\\', escape)
			start = at + 1
		}
	}
	return append(b, text[start:]...)
}

// copyUnescapes has every escape that COPY TO writes.
var copyUnescapes = [256]byte{'\\': '\\', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}

// unescapeCopy returns the text of a field that COPY TO wrote, or nil for NULL.
func unescapeCopy(field []byte) []byte {
	if string(field) == copyNull {
		return nil
	}
	text := make([]byte, 0, len(field))
	for i := 0; i < len(field); i++ {
		char := field[i]
		if char == '\\' && i+1 < len(field) {
			i++
			char = copyUnescapes[field[i]]
		}
		text = append(text, char)
	}
	return text
}
