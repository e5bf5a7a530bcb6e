package ranges

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"satchel/internal/model/copyformat"
)

// Hasher hashes the rows of one table, as COPY gives them. One goroutine uses it.
type Hasher struct {
	format copyformat.Format
	// key has the key's fields, in ascending order. Without any, the whole row is the key.
	key  []int
	salt []byte
	seed uint64

	row    hash.Hash
	place  xxhash.Digest
	digest [sha256.Size]byte
}

// NewHasher takes a salt that is new for each comparison, so that nobody can write rows whose hashes cancel out.
func NewHasher(format copyformat.Format, key []int, salt string) *Hasher {
	return &Hasher{format: format, key: key, salt: []byte(salt), seed: xxhash.Sum64String(salt), row: sha256.New()}
}

func (h *Hasher) beginRow() {
	h.row.Reset()
	h.row.Write(h.salt)
}

func (h *Hasher) endRow() uint64 { return binary.BigEndian.Uint64(h.row.Sum(h.digest[:0])) }

// Entry hashes one row.
func (h *Hasher) Entry(row []byte) Entry {
	h.beginRow()
	h.row.Write(row)
	return Entry{Place: h.Place(row), Hash: h.endRow()}
}

// Place hashes only a row's key.
func (h *Hasher) Place(row []byte) uint32 {
	h.place.ResetWithSeed(h.seed)
	if len(h.key) == 0 {
		_, _ = h.place.Write(row) // a hash takes anything
		return uint32(h.place.Sum64())
	}
	rest := h.format.Fields(row)
	for i := range h.key[len(h.key)-1] + 1 {
		var field []byte
		field, rest = h.format.CutField(rest)
		if slices.Contains(h.key, i) {
			_, _ = h.place.Write(field)
		}
	}
	return uint32(h.place.Sum64())
}

// Into returns a writer for the output of COPY, which adds the rows to a file of hashes.
func (h *Hasher) Into(file *Writer) io.Writer {
	return h.format.EachRow(func(row []byte) error { return file.Add(h.Entry(row)) })
}

// Total reads rows that COPY has written. It holds none of them in memory.
func (h *Hasher) Total(output io.Reader) (total Total, _ error) {
	rows := h.format.NewReader(output)
	for {
		h.beginRow()
		err := rows.CopyRow(h.row)
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return total, err
		}
		total.Add(h.endRow())
	}
}

// ErrDamaged says that stored rows cannot be read.
var ErrDamaged = errors.New("the stored rows are damaged")

// CopyRows writes those of some rows that are in the ranges. The hashes are those rows', in their order.
func (s Set) CopyRows(ctx context.Context, out io.Writer, rows *copyformat.Reader, hashes io.Reader) error {
	buffer := bufio.NewWriter(out)
	for e, err := range Entries(ctx, hashes) {
		if err != nil {
			return err
		}
		target := io.Discard
		if s.Has(e.Place) {
			target = buffer
		}
		if err := rows.CopyRow(target); err != nil {
			return cmp.Or(buffer.Flush(), fmt.Errorf("%w: %w", ErrDamaged, err)) // the buffer remembers a failure to write
		}
	}
	return buffer.Flush()
}
