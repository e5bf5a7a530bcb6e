package ranges

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
)

// Entry stands for one row in a file of hashes.
type Entry struct {
	Place uint32
	// Version changes whenever the row is written. It is 0 where that is not needed, or not to be told.
	Version uint32
	Hash    uint64
}

// EntrySize is an entry's size in a file.
const EntrySize = 16

// Total sums up all of a table's rows.
type Total struct {
	Rows int64  `json:"rows"`
	Sum  uint64 `json:"sum"`
}

// Add counts one row.
func (t *Total) Add(hash uint64) {
	t.Rows++
	t.Sum += hash
}

// Size is that of the rows' entries in a file.
func (t Total) Size() int64 { return t.Rows * EntrySize }

// Writer writes a file of hashes. It must be flushed.
type Writer struct {
	Total Total
	out   *bufio.Writer
}

// NewWriter returns a Writer that has no rows yet.
func NewWriter(out io.Writer) *Writer { return &Writer{out: bufio.NewWriterSize(out, 32<<10)} }

// Add appends an entry.
func (w *Writer) Add(e Entry) error {
	w.Total.Add(e.Hash)
	packed := binary.LittleEndian.AppendUint32(w.out.AvailableBuffer(), e.Place)
	packed = binary.LittleEndian.AppendUint32(packed, e.Version)
	_, err := w.out.Write(binary.LittleEndian.AppendUint64(packed, e.Hash))
	return err
}

// Flush writes what is buffered.
func (w *Writer) Flush() error { return w.out.Flush() }

// Entries reads a file of hashes, until that or ctx ends.
func Entries(ctx context.Context, file io.Reader) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		buffer := make([]byte, 4096*EntrySize)
		for {
			n, err := io.ReadFull(file, buffer)
			for rest := buffer[:n]; len(rest) >= EntrySize; rest = rest[EntrySize:] {
				e := Entry{binary.LittleEndian.Uint32(rest), binary.LittleEndian.Uint32(rest[4:]), binary.LittleEndian.Uint64(rest[8:])}
				if !yield(e, nil) {
					return
				}
			}
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return
			}
			if err := errors.Join(err, ctx.Err()); err != nil {
				yield(Entry{}, err)
				return
			}
		}
	}
}

// maxQuestion bounds the ranges of one Question.
const maxQuestion = 1 << 16

// Question asks for the sums of some ranges.
type Question struct {
	Ranges Set `json:"ranges"`
	// Versions asks for the sums of the rows' versions too.
	Versions bool `json:"versions,omitempty"`
}

// Sums answers a Question, in the order of its ranges. They have only 32 bits: a range that
// differs unseen still shows in the totals.
type Sums struct {
	Hashes   Words `json:"hashes"`
	Versions Words `json:"versions,omitempty"`
}

// Answer reads a file of hashes.
func (q Question) Answer(ctx context.Context, file io.Reader) (Sums, error) {
	count := len(q.Ranges.Numbers)
	if count > maxQuestion {
		return Sums{}, fmt.Errorf("a question may have %d ranges", maxQuestion)
	}
	sums := Sums{Hashes: make(Words, count), Versions: make(Words, count)}
	for e, err := range Entries(ctx, file) {
		if err != nil {
			return Sums{}, err
		}
		if i, found := q.Ranges.find(e.Place); found {
			sums.Hashes[i] += uint32(e.Hash)
			sums.Versions[i] += e.Version
		}
	}
	if !q.Versions {
		sums.Versions = nil
	}
	return sums, nil
}

func (q Question) isAnsweredBy(sums Sums) bool {
	count := len(q.Ranges.Numbers)
	return len(sums.Hashes) == count && (!q.Versions || len(sums.Versions) == count)
}

// Words take half the room of a JSON array.
type Words []uint32

// MarshalText implements encoding.TextMarshaler.
func (w Words) MarshalText() ([]byte, error) {
	packed, err := binary.Append(nil, binary.LittleEndian, []uint32(w))
	return base64.StdEncoding.AppendEncode(nil, packed), err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Words) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return err
	}
	*w = make(Words, len(packed)/4)
	_, err = binary.Decode(packed, binary.LittleEndian, []uint32(*w))
	return err
}
