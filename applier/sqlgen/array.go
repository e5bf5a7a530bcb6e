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
	return p.appendValues(p.appendHeader(make([]byte, 0, 20+p.size())))
}

// ArrayPieces is Array in pieces, which share memory with the values.
func (p Param) ArrayPieces() [][]byte { return p.appendPieces([][]byte{p.appendHeader(nil)}) }

func (p Param) appendHeader(b []byte) []byte { return appendInts(b, 1, 1, textOID, len(p.rows), 1) }

// Matrix encodes all of the query's parameters as one text array, with a row for each. It is nil if there are none.
func (q Query) Matrix() []byte {
	if len(q.Params) == 0 {
		return nil
	}
	b := q.appendHeader(make([]byte, 0, 28+q.Size()))
	for _, p := range q.Params {
		b = p.appendValues(b)
	}
	return b
}

// MatrixPieces is Matrix in pieces, which share memory with the values. The query must have parameters.
func (q Query) MatrixPieces() [][]byte {
	pieces := [][]byte{q.appendHeader(nil)}
	for _, p := range q.Params {
		pieces = p.appendPieces(pieces)
	}
	return pieces
}

func (q Query) appendHeader(b []byte) []byte {
	return appendInts(b, 2, 1, textOID, len(q.Params), 1, len(q.Params[0].rows), 1)
}

// Size is about the length of the query's encoded parameters.
func (q Query) Size() (size int) {
	for _, p := range q.Params {
		size += p.size()
	}
	return size
}

func (p Param) appendPieces(pieces [][]byte) [][]byte {
	for _, row := range p.rows {
		if v := row[p.place]; v.State == change.Text {
			pieces = append(pieces, appendInts(nil, len(v.Text)), v.Text)
		} else {
			pieces = append(pieces, appendInts(nil, nullLength))
		}
	}
	return pieces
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
