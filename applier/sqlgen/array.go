package sqlgen

import (
	"encoding/binary"

	"satchel/internal/model/change"
)

// Arrays travel in PostgreSQL's binary format, where text needs no escaping. The header has the
// number of dimensions, a flag for NULLs, the element type, and each dimension's length and first index.

const (
	textOID    = 25
	nullLength = -1
)

// Array encodes the parameter as a text array.
func (p Param) Array() []byte {
	b := make([]byte, 0, 20+p.size())
	b = appendInts(b, 1, 1, textOID, len(p.rows), 1)
	return p.appendValues(b)
}

// Matrix encodes all of the query's parameters as one text array, with a row for each. It is nil if there are none.
func (q Query) Matrix() []byte {
	if len(q.Params) == 0 {
		return nil
	}
	size := 28
	for _, p := range q.Params {
		size += p.size()
	}
	b := make([]byte, 0, size)
	b = appendInts(b, 2, 1, textOID, len(q.Params), 1, len(q.Params[0].rows), 1)
	for _, p := range q.Params {
		b = p.appendValues(b)
	}
	return b
}

func (p Param) size() (size int) {
	for _, row := range p.rows {
		size += 4 + len(row[p.place].Text)
	}
	return size
}

func (p Param) appendValues(b []byte) []byte {
	for _, row := range p.rows {
		v := row[p.place]
		if v.State != change.Text {
			b = appendInts(b, nullLength)
			continue
		}
		b = binary.BigEndian.AppendUint32(b, uint32(len(v.Text)))
		b = append(b, v.Text...)
	}
	return b
}

func appendInts(b []byte, values ...int) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, uint32(int32(v)))
	}
	return b
}

// DecodeArray reads a one-dimensional text array into space. The values alias b.
func DecodeArray(b []byte, space change.Row) change.Row {
	const header = 20
	b = b[min(header, len(b)):]
	row := space[:0]
	for len(b) >= 4 {
		length := int(int32(binary.BigEndian.Uint32(b)))
		b = b[4:]
		if length < 0 || length > len(b) {
			row = append(row, change.Value{State: change.Null})
			continue
		}
		row = append(row, change.Value{State: change.Text, Text: b[:length]})
		b = b[length:]
	}
	return row
}
