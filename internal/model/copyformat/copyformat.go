// Package copyformat finds the rows and fields in the output of PostgreSQL's COPY. A row of text includes its newline.
package copyformat

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// Format is one of COPY's formats.
type Format bool

// The formats that Satchel uses.
const (
	Text   Format = false
	Binary Format = true
)

// In the binary format a row is a count of fields, and a field is a length and so many bytes. The length of NULL is -1.
const (
	binaryHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	binaryTrailer = "\xff\xff"
	countSize     = 2
	lengthSize    = 4
)

// Option names the format to COPY.
func (f Format) Option() string {
	if f == Binary {
		return "FORMAT binary"
	}
	return "FORMAT text"
}

// Header is what comes before the rows.
func (f Format) Header() string {
	if f == Binary {
		return binaryHeader
	}
	return ""
}

// Trailer is what follows the rows.
func (f Format) Trailer() string {
	if f == Binary {
		return binaryTrailer
	}
	return ""
}

// Fields returns the part of a row that CutField takes.
func (f Format) Fields(row []byte) []byte {
	if f == Binary {
		return row[countSize:]
	}
	return row
}

// CutField returns the first field with its length or its separator, and the others.
func (f Format) CutField(fields []byte) (first, rest []byte) {
	end := len(fields)
	if f == Binary {
		end = lengthSize + fieldLength(fields)
	} else if tab := bytes.IndexByte(fields, '\t'); tab >= 0 {
		end = tab + 1
	}
	return fields[:end], fields[end:]
}

// SplitLast takes a row that has one field more than count, which must be at least 1. It appends the row without that
// last field to row, and a row of only that field to last.
func (f Format) SplitLast(both []byte, count int, row, last []byte) (_, _ []byte) {
	if f == Text {
		tab := bytes.LastIndexByte(both, '\t')
		return append(append(row, both[:tab]...), '\n'), append(last, both[tab+1:]...)
	}
	fields := f.Fields(both)
	rest := fields
	for range count {
		_, rest = f.CutField(rest)
	}
	row = append(binary.BigEndian.AppendUint16(row, uint16(count)), fields[:len(fields)-len(rest)]...)
	return row, append(binary.BigEndian.AppendUint16(last, 1), rest...)
}

func fieldLength(field []byte) int { return max(0, int(int32(binary.BigEndian.Uint32(field)))) }

// EachRow returns a writer for the messages of one COPY, each of which has one row.
func (f Format) EachRow(take func(row []byte) error) io.Writer {
	return &messageWriter{format: f, header: len(f.Header()), take: take}
}

type messageWriter struct {
	format Format
	// header is the length of what comes before the next message's row.
	header int
	take   func(row []byte) error
}

func (w *messageWriter) Write(message []byte) (int, error) {
	row := message[w.header:]
	w.header = 0
	if string(row) == w.format.Trailer() {
		return len(message), nil
	}
	return len(message), w.take(row)
}

// Reader reads rows that were stored without the messages' bounds.
type Reader struct {
	format Format
	in     *bufio.Reader
	header int
}

// NewReader starts at the header.
func (f Format) NewReader(in io.Reader) *Reader {
	return &Reader{format: f, in: bufio.NewReaderSize(in, 64<<10), header: len(f.Header())}
}

// CopyRow writes the next row, in pieces. It returns io.EOF after the last.
func (r *Reader) CopyRow(out io.Writer) error {
	if r.format == Text {
		return r.copyLine(out)
	}
	if err := r.copyBytes(io.Discard, r.header); err != nil {
		return err
	}
	r.header = 0
	count, err := r.peek(countSize)
	if err != nil {
		return err
	}
	if string(count) == binaryTrailer {
		return io.EOF
	}
	fields := binary.BigEndian.Uint16(count)
	if err := r.copyBytes(out, countSize); err != nil {
		return err
	}
	for range fields {
		length, err := r.peek(lengthSize)
		if err != nil {
			return err
		}
		if err := r.copyBytes(out, lengthSize+fieldLength(length)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) copyLine(out io.Writer) error {
	if _, err := r.in.Peek(1); err != nil {
		return err
	}
	for {
		piece, err := r.in.ReadSlice('\n')
		isLong := errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !isLong {
			return unexpected(err)
		}
		if _, err := out.Write(piece); err != nil || !isLong {
			return err
		}
	}
}

func (r *Reader) copyBytes(out io.Writer, count int) error {
	for count > 0 {
		piece, err := r.peek(min(count, r.in.Size()))
		if err != nil {
			return err
		}
		if _, err := out.Write(piece); err != nil {
			return err
		}
		_, _ = r.in.Discard(len(piece)) // it is buffered
		count -= len(piece)
	}
	return nil
}

func (r *Reader) peek(count int) ([]byte, error) {
	piece, err := r.in.Peek(count)
	return piece, unexpected(err)
}

func unexpected(err error) error {
	if err == io.EOF { //nolint:errorlint // a reader returns it unwrapped
		return io.ErrUnexpectedEOF
	}
	return err
}
