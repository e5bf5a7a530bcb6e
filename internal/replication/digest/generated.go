package digest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
)

// Whole is the table with all its columns, generated ones too.
func Whole(t *catalog.Table) Source { return sourceOf(t, t.Columns) }

// Computed is the table's key and its stored generated columns, for ColumnSums.
// It has no columns if the table has no such column.
func Computed(t *catalog.Table) Source {
	if !slices.ContainsFunc(t.Columns, func(c catalog.Column) bool { return c.Generated == "s" }) {
		return Source{}
	}
	return sourceOf(t, slices.DeleteFunc(slices.Clone(t.Columns), func(c catalog.Column) bool {
		return c.Generated != "s" && !slices.Contains(t.Key, c.Num)
	}))
}

// ColumnSums has a sum for each of the columns, over its values and their rows' keys.
func (s Source) ColumnSums(ctx context.Context, conn *pgconn.PgConn) ([]uint64, error) {
	w := &columnWriter{key: s.Key, sums: make([]uint64, len(s.Columns))}
	return w.sums, s.copyTo(ctx, conn, w)
}

// columnWriter relies on COPY sending one row per message.
type columnWriter struct {
	key  []int
	sums []uint64
	buf  []byte
}

func (w *columnWriter) Write(line []byte) (int, error) {
	fields := bytes.Split(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"))
	w.buf = w.buf[:0]
	for _, place := range w.key {
		w.buf = append(append(w.buf, fields[place]...), '\t')
	}
	keyLength := len(w.buf)
	for place, field := range fields {
		w.buf = append(w.buf[:keyLength], field...)
		sum := sha256.Sum256(w.buf)
		w.sums[place] += binary.BigEndian.Uint64(sum[:])
	}
	return len(line), nil
}
