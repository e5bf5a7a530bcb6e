package publisher

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/pg"
)

// writeRows writes the rows of a copy to its spool file. It locks every table first, so that no schema
// change can spoil a long copy halfway. It reads the small tables first, and unlocks each when it has been
// read.
func (r *subscription) writeRows(ctx context.Context, s *snapshot, job *copyJob) (err error) {
	var tables []*wire.Copied
	sizes := map[uint32]int64{}
	total := int64(0)
	for i := range job.Manifest.Tables {
		if t := &job.Manifest.Tables[i]; !t.Kept && !t.Table.Partitioned() {
			var size int64
			if size, t.Binary, err = s.inspectTable(ctx, &t.Table); err != nil {
				return err
			}
			tables = append(tables, t)
			sizes[t.Table.OID] = size
			total += size
		}
	}
	slices.SortStableFunc(tables, func(a, b *wire.Copied) int { return cmp.Compare(sizes[a.Table.OID], sizes[b.Table.OID]) })
	for _, t := range slices.Backward(tables) {
		if err := s.lockTable(ctx, &t.Table); err != nil {
			return err
		}
	}
	file, err := disk.Create(r.spool(r.Replica).Rows())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	w, err := newRowsWriter(file, func(rows int64) {
		job.progress.Store(&status.Progress{Step: "reading rows at " + r.Name, Done: rows, Total: max(rows, total)})
	})
	if err != nil {
		return err
	}
	for _, t := range tables {
		t.Offset = job.Manifest.Size
		if job.Manifest.Size, err = w.table(ctx, s, t); err != nil {
			return err
		}
		t.Length = job.Manifest.Size - t.Offset
		if t.Length > 0 {
			if t.Sums, err = s.sums(ctx, &t.Table, job.Manifest.Unicode); err != nil {
				return err
			}
		}
		if err := s.unlockTable(ctx, &t.Table); err != nil {
			return err
		}
	}
	return file.Sync()
}

// rowsWriter compresses COPY's output, which comes a row at a time.
type rowsWriter struct {
	file       *os.File
	compressor *zstd.Encoder
	buffer     *bufio.Writer
	rows       int64
	report     func(rows int64)
}

func newRowsWriter(file *os.File, report func(int64)) (*rowsWriter, error) {
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true),
		zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(2))
	return &rowsWriter{file: file, compressor: compressor, buffer: bufio.NewWriterSize(compressor, 64<<10), report: report}, err
}

func (w *rowsWriter) Write(row []byte) (int, error) {
	w.rows++
	if w.rows%4096 == 0 {
		w.report(w.rows)
	}
	return w.buffer.Write(row)
}

// table appends one table, unless it is empty, and returns the file's new size.
func (w *rowsWriter) table(ctx context.Context, s *snapshot, t *wire.Copied) (int64, error) {
	w.compressor.Reset(disk.WithinRoom(w.file))
	w.buffer.Reset(w.compressor) // an empty table may have left a header
	read := "COPY " + pg.Columns(t.Table.SQL(), catalog.Names(t.Table.Stored())) + " TO STDOUT (" + t.Format() + ")"
	rows, err := w.copyRows(ctx, s, &t.Table, read)
	if pg.Unreadable(err) {
		return 0, &unreadableError{table: &t.Table, read: read, err: err}
	}
	if err == nil && rows > 0 {
		err = errors.Join(w.buffer.Flush(), w.compressor.Close())
	}
	if err != nil {
		return 0, err
	}
	return w.file.Seek(0, io.SeekCurrent)
}
