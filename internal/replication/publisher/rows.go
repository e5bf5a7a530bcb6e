package publisher

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/klauspost/compress/zstd"

	"satchel/internal/model/catalog"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/projector"
	"satchel/internal/replication/spool"
)

// reading is a table's turn in a copy.
type reading struct {
	*wire.Copied
	rows int64
	// lockedAhead is set if it is locked before any table is read.
	lockedAhead bool
}

// orderReadings puts the restless tables first, and the others from small to large. It has as many locked ahead
// as there is room for: the restless ones, and then those that would wait longest for their turn.
func orderReadings(readings []reading, restless map[uint32]bool, room int) {
	rank := func(t reading) int64 {
		if restless[t.Table.OID] {
			return -1
		}
		return t.rows
	}
	slices.SortStableFunc(readings, func(a, b reading) int { return cmp.Compare(rank(a), rank(b)) })
	first := 0
	for first < min(room, len(readings)) && restless[readings[first].Table.OID] {
		first++
	}
	for i := range readings {
		readings[i].lockedAhead = i < first || i >= len(readings)-(room-first)
	}
}

// writeRows writes the rows of a copy to its spool file. It first locks as many tables as the server's
// lock table allows, so that no schema change can spoil a long copy halfway, and unlocks each when it has
// been read. A table that spoils it all the same is added to the restless ones, for the next try.
func (r *subscription) writeRows(ctx context.Context, s *snapshot, job *copyJob, restless map[uint32]bool) (err error) {
	readings, err := s.inspectTables(ctx, job.Manifest.Tables)
	if err != nil {
		return err
	}
	server, err := pg.ReadLockTable(ctx, s.conn)
	if err != nil {
		return err
	}
	orderReadings(readings, restless, server.Share())
	total := int64(0)
	for _, t := range slices.Backward(readings) {
		total += t.rows
		if !t.lockedAhead {
			continue
		}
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
	if job.Manifest.MostRanges > 0 {
		if w.hashFile, err = disk.Create(r.spool(r.Replica).Hashes()); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, w.hashFile.Sync(), w.hashFile.Close()) }()
	}
	// Projections go first, as no lock taken ahead keeps their tables readable: a migration that waits for it shuts out their connection.
	for i, t := range job.Manifest.Tables {
		if !t.Table.Projected || t.Kept {
			continue
		}
		read := func() (int64, error) { return w.projection(ctx, s, s.projection(t.Table.OID)) }
		if err := w.add(&job.Manifest, &job.Manifest.Tables[i], read); err != nil {
			return err
		}
	}
	for _, t := range readings {
		if !t.lockedAhead {
			if err := s.lockTable(ctx, &t.Table); err != nil {
				restless[t.Table.OID] = true
				return err
			}
		}
		if err := w.add(&job.Manifest, t.Copied, func() (int64, error) { return w.table(ctx, s, t.Copied) }); err != nil {
			return err
		}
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
	// hashFile is nil unless the replica has asked for hashes. hashing takes the current table's rows.
	hashFile *os.File
	hashing  io.Writer
}

func newRowsWriter(file *os.File, report func(int64)) (*rowsWriter, error) {
	compressor, err := spool.NewCompressor(nil)
	return &rowsWriter{file: file, compressor: compressor, buffer: bufio.NewWriterSize(compressor, 64<<10), report: report}, err
}

func (w *rowsWriter) Write(row []byte) (int, error) {
	w.rows++
	if w.rows%4096 == 0 {
		w.report(w.rows)
	}
	if _, err := w.hashing.Write(row); err != nil {
		return 0, err
	}
	return w.buffer.Write(row)
}

// add appends the rows that read writes and counts, unless there are none, and notes their place in the manifest.
func (w *rowsWriter) add(m *wire.Manifest, t *wire.Copied, read func() (int64, error)) error {
	w.compressor.Reset(disk.WithinRoom(w.file))
	w.buffer.Reset(w.compressor) // an empty table may have left a header
	rows, err := w.withHashes(m, t, read)
	if err == nil && rows > 0 {
		err = errors.Join(w.buffer.Flush(), w.compressor.Close())
	}
	if err != nil {
		return err
	}
	t.Offset = m.Size
	m.Size, err = w.file.Seek(0, io.SeekCurrent)
	t.Length = m.Size - t.Offset
	return err
}

// withHashes is read, and also appends the rows' hashes if those are wanted.
func (w *rowsWriter) withHashes(m *wire.Manifest, t *wire.Copied, read func() (int64, error)) (rows int64, err error) {
	w.hashing = io.Discard
	if w.hashFile == nil {
		return read()
	}
	if t.HashesAt, err = w.hashFile.Seek(0, io.SeekCurrent); err != nil {
		return 0, err
	}
	hashes := ranges.NewWriter(disk.WithinRoom(w.hashFile))
	w.hashing = t.Hasher(m.ID).Into(hashes)
	if rows, err = read(); err != nil || rows == 0 {
		return rows, err
	}
	t.Total = new(hashes.Total)
	return rows, hashes.Flush()
}

func (w *rowsWriter) table(ctx context.Context, s *snapshot, t *wire.Copied) (int64, error) {
	read := "COPY " + pg.Columns(t.Table.SQL(), catalog.Names(t.Table.Stored())) + " TO STDOUT (" + t.Format() + ")"
	rows, err := w.copyRows(ctx, s, &t.Table, read)
	if pg.Unreadable(err) {
		return 0, &unreadableError{table: &t.Table, read: read, err: err}
	}
	return rows, err
}

func (w *rowsWriter) projection(ctx context.Context, s *snapshot, p *projector.Projection) (int64, error) {
	before := w.rows
	err := s.readProjection(ctx, p, func(conn *pgconn.PgConn, rows digest.Source) error { return rows.WriteRows(ctx, conn, w) })
	return w.rows - before, err
}
