package sqlgen

import (
	"io"

	"satchel/applier/table"
	"satchel/internal/model/change"
)

// CopyNull is NULL in COPY's text format.
const CopyNull = `\N`

// copyPiece is how much text is encoded at once.
const copyPiece = 256 << 10

// TextRows is rows in COPY's text format.
type TextRows struct {
	Columns []table.Column
	Rows    []change.Row
	buffer  []byte
	// column and offset are how far the first row has been encoded.
	column, offset int
}

// WriteTo writes all rows in pieces, so that a long value is never in memory twice.
func (r *TextRows) WriteTo(w io.Writer) (written int64, _ error) {
	for len(r.Rows) > 0 {
		r.fillBuffer()
		n, err := w.Write(r.buffer)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *TextRows) fillBuffer() {
	r.buffer = r.buffer[:0]
	for len(r.Rows) > 0 && len(r.buffer) < copyPiece {
		if r.column < len(r.Columns) {
			r.encodePiece()
			continue
		}
		r.buffer = append(r.buffer, '\n')
		r.Rows = r.Rows[1:]
		r.column = 0
	}
}

// encodePiece adds the next field of the first row, or the next piece of a long one.
func (r *TextRows) encodePiece() {
	if r.column > 0 && r.offset == 0 {
		r.buffer = append(r.buffer, '\t')
	}
	v := r.Rows[0][r.Columns[r.column].Place]
	end := min(r.offset+copyPiece, len(v.Text))
	if v.State == change.Text {
		r.buffer = AppendCopyText(r.buffer, v.Text[r.offset:end])
	} else {
		r.buffer = append(r.buffer, CopyNull...)
	}
	r.offset = end
	if end == len(v.Text) {
		r.column++
		r.offset = 0
	}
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
