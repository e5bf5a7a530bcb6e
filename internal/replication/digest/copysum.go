package digest

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

// binaryHeader is the length of what comes before the rows in COPY's binary format.
const binaryHeader = 19

// CopySum sums up the output of COPY, whatever the order of its rows. That may be written in any pieces.
type CopySum struct {
	Binary bool

	count, sum uint64
	row        hash.Hash
	// In the binary format, fields is how many the row still has, and rest how many bytes its current one has.
	// Number has the first bytes of a count of fields, or of a field's length.
	header, fields, rest int
	number               []byte
}

// Equal reports whether both have seen the same rows.
func (s *CopySum) Equal(other *CopySum) bool { return s.count == other.count && s.sum == other.sum }

func (s *CopySum) Write(output []byte) (int, error) {
	if s.row == nil {
		s.row = sha256.New()
	}
	for rest := output; len(rest) > 0; {
		if s.Binary {
			rest = s.readBinary(rest)
		} else {
			rest = s.readText(rest)
		}
	}
	return len(output), nil
}

func (s *CopySum) readText(output []byte) []byte {
	line, rest, ends := bytes.Cut(output, []byte("\n"))
	s.row.Write(line)
	if ends {
		s.endRow()
	}
	return rest
}

func (s *CopySum) readBinary(output []byte) []byte {
	if skipped := min(binaryHeader-s.header, len(output)); skipped > 0 {
		s.header += skipped
		return output[skipped:]
	}
	n := max(1, min(s.rest, len(output)))
	s.row.Write(output[:n])
	if s.rest > 0 {
		s.rest -= n
	} else {
		s.readNumber(output[0])
	}
	if s.fields == 0 && s.rest == 0 && len(s.number) == 0 {
		s.endRow()
	}
	return output[n:]
}

// readNumber takes one byte of a row's count of fields, or of a field's length. The last count, and the length of NULL, are -1.
func (s *CopySum) readNumber(next byte) {
	s.number = append(s.number, next)
	if s.fields == 0 && len(s.number) == 2 {
		s.fields = int(int16(binary.BigEndian.Uint16(s.number)))
		s.number = s.number[:0]
	} else if len(s.number) == 4 {
		s.rest = max(0, int(int32(binary.BigEndian.Uint32(s.number))))
		s.fields--
		s.number = s.number[:0]
	}
}

func (s *CopySum) endRow() {
	s.count++
	s.sum += binary.BigEndian.Uint64(s.row.Sum(nil))
	s.row.Reset()
}
