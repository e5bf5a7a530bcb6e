package digest

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/copyformat"
	"satchel/internal/model/ranges"
	"satchel/internal/platform/disk"
)

// Hashes is a table's file of hashes, which ends with the process.
type Hashes struct {
	Total ranges.Total
	file  *os.File
}

// NewHashes hashes what read writes, which is the output of COPY.
func NewHashes(folder string, hasher *ranges.Hasher, read func(io.Writer) error) (*Hashes, error) {
	file, err := disk.Scratch(folder)
	if err != nil {
		return nil, err
	}
	w := ranges.NewWriter(disk.WithinRoom(file))
	if err := read(hasher.Into(w)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if err := w.Flush(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Hashes{Total: w.Total, file: file}, nil
}

// Hashes reads the whole table.
func (s Source) Hashes(ctx context.Context, conn *pgconn.PgConn, folder, salt string) (*Hashes, error) {
	return NewHashes(folder, s.hasher(salt), func(w io.Writer) error { return s.copyTo(ctx, conn, w) })
}

func (s Source) hasher(salt string) *ranges.Hasher {
	return ranges.NewHasher(copyformat.Text, s.Key, salt)
}

// Reader reads the file from its start.
func (h *Hashes) Reader() io.Reader { return io.NewSectionReader(h.file, 0, h.Total.Size()) }

// Answer is one of ranges.Ends.
func (h *Hashes) Answer(ctx context.Context, q ranges.Question) (ranges.Sums, error) {
	return q.Answer(ctx, h.Reader())
}

// Close frees the file, if there is one.
func (h *Hashes) Close() {
	if h != nil {
		_ = h.file.Close() // nothing in it is to be kept
	}
}
