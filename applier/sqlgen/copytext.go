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
	// column and offset are how far the first row has been encoded.
	column, offset int
}

// copyPiece is how much of a long value is encoded at once.
const copyPiece = 256 << 10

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

// WriteTo writes all rows, in large pieces.
func (r *CopyReader) WriteTo(w io.Writer) (written int64, _ error) {
	for len(r.Rows) > 0 || len(r.unread) > 0 {
		if len(r.unread) == 0 {
			r.encode(copyPiece)
		}
		n, err := w.Write(r.unread)
		r.unread = r.unread[n:]
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// encode fills the buffer until it has the given size.
func (r *CopyReader) encode(size int) {
	r.buffer = r.buffer[:0]
	for len(r.Rows) > 0 && len(r.buffer) < size {
		if r.column < len(r.Columns) {
			r.encodePiece()
			continue
		}
		r.buffer = append(r.buffer, '\n')
		r.Rows = r.Rows[1:]
		r.column = 0
	}
	r.unread = r.buffer
}

// encodePiece adds the next field of the first row, or the next piece of a long one.
func (r *CopyReader) encodePiece() {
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
