package sqlgen

import (
	"io"

	"satchel/applier/table"
	"satchel/internal/model/change"
)

// CopyNull is NULL in COPY's text format.
const CopyNull = `\N`

// CopyReader encodes rows as they are read, while the server loads the earlier ones.
type CopyReader struct {
	Columns []table.Column
	Rows    []change.Row
	// unread is the end of buffer.
	buffer, unread []byte
}

func (r *CopyReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		r.encode(len(p)*7/8 + 1)
	}
	if len(r.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// encode fills the buffer with whole rows, until it has the given size.
func (r *CopyReader) encode(size int) {
	r.buffer = r.buffer[:0]
	for len(r.Rows) > 0 && len(r.buffer) < size {
		r.buffer = AppendCopyRow(r.buffer, r.Columns, r.Rows[0])
		r.Rows = r.Rows[1:]
	}
	r.unread = r.buffer
}

// AppendCopyRow adds some columns of a row in COPY's text format.
func AppendCopyRow(b []byte, columns []table.Column, row change.Row) []byte {
	for i, c := range columns {
		if i > 0 {
			b = append(b, '\t')
		}
		if v := row[c.Place]; v.State == change.Text {
			b = AppendCopyText(b, v.Text)
		} else {
			b = append(b, CopyNull...)
		}
	}
	return append(b, '\n')
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

// AppendCopyText adds one field that is not NULL.
func AppendCopyText(b, text []byte) []byte {
	start := 0
	for at, char := range text {
		if escape := copyEscapes[char]; escape != 0 {
			b = append(b, text[start:at]...)
			b = append(b, '\\', escape)
			start = at + 1
		}
	}
	return append(b, text[start:]...)
}

// copyUnescapes has every escape that COPY TO writes.
var copyUnescapes = [256]byte{'\\': '\\', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}

// ParseCopyText returns the text of a field that COPY TO wrote, or nil for NULL.
func ParseCopyText(field []byte) []byte {
	if string(field) == CopyNull {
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
