package ship

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/klauspost/compress/zstd"

	"satchel/internal/catalog"
	"satchel/internal/change"
	"satchel/internal/disk"
	"satchel/internal/pg"
	"satchel/internal/status"
	"satchel/internal/wake"
	"satchel/internal/wire"
)

// makeCopy writes the copy to disk, so that a slow link holds no snapshot or lock.
func (r *route) makeCopy(ctx context.Context, job *copyJob, request wire.CopyRequest) error {
	for {
		err := r.tryCopy(ctx, job, request)
		if !errors.Is(err, errMoved) {
			return spoolFault(err)
		}
		job.progress.Store(&status.Progress{Step: "waiting for a schema change at " + r.Name})
		if !wake.After(ctx, 200*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (r *route) tryCopy(ctx context.Context, job *copyJob, request wire.CopyRequest) error {
	giveBack, err := r.service.take(ctx)
	if err != nil {
		return err
	}
	defer giveBack()
	from, err := r.admit(ctx, request.At)
	head, _ := r.Queue.Head()
	continues := err == nil && from.Epoch == head.Epoch
	if err != nil && !errors.Is(err, change.ErrGone) {
		return err
	} else if !continues {
		from = head
	}
	r.Queue.Acknowledge(r.Replica, from)
	// A replica may ask for a table because its rows did not fit its description.
	if len(request.Want) > 0 && continues {
		_, err := r.DB.Exec(ctx, `SELECT set_config('lock_timeout', '250ms', true), satchel_private.refresh($1)`, request.Want)
		if pg.Code(err) == pg.LockNotAvailable {
			return errMoved
		} else if err != nil {
			return err
		}
	}
	job.progress.Store(&status.Progress{Step: "taking a snapshot at " + r.Name})
	s, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	defer pg.Close(s.conn)
	if job.Manifest, err = r.plan(ctx, s, request, continues && from.Epoch == s.at.Epoch); err != nil {
		return err
	}
	if job.Manifest.Unrelated = !continues && request.At.Epoch == s.at.Epoch && !r.Queue.WasSent(r.Replica, request.At); job.Manifest.Unrelated {
		job.Manifest.Ended = nil
	}
	if err := r.writeRows(ctx, s, job); err != nil {
		return err
	}
	return disk.WriteJSON(r.spoolPath(r.Replica, ".json"), job.spool)
}

// plan decides which tables to copy. One that was altered in any way since the
// replica's position is copied too, so that the replica can pass over every
// description on its way to the snapshot.
func (r *route) plan(ctx context.Context, s *snapshot, request wire.CopyRequest, continues bool) (wire.Manifest, error) {
	m := wire.Manifest{ID: rand.Text(), At: s.at}
	tables, err := r.flowing(ctx, s.conn)
	if err != nil {
		return m, err
	}
	flowing := oids(tables)
	described, err := entries(ctx, s.conn, flowing)
	if err != nil {
		return m, err
	}
	versions := map[uint32]uint64{}
	var ended []uint32
	for _, t := range request.Tables {
		if versions[t.OID] = t.Version; !slices.Contains(flowing, t.OID) {
			ended = append(ended, t.OID)
		}
	}
	for _, e := range described {
		kept := continues && versions[e.Table.OID] == e.Version && !slices.Contains(request.Want, e.Table.OID)
		m.Tables = append(m.Tables, wire.Copied{Entry: e, Kept: kept})
	}
	recopyDefaults(m.Tables, request.Tables)
	if request.At.Epoch != s.at.Epoch || len(ended) == 0 {
		return m, nil // another epoch's numbers say nothing of this one's tables
	}
	rows, _ := s.conn.Query(ctx, `
		SELECT jsonb_strip_nulls(jsonb_build_object('fate', CASE WHEN c.oid IS NULL THEN 'dropped' END, 'table', jsonb_build_object(
			'oid', e.oid::bigint, 'schema', n.nspname, 'name', c.relname,
			'path', CASE WHEN c.oid IS NOT NULL THEN satchel_private.path(c.oid) END, 'bound', pg_get_expr(c.relpartbound, c.oid),
			'inherits', (SELECT jsonb_agg(inhparent::bigint ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = e.oid))))
		FROM unnest($1::oid[]) AS e(oid) LEFT JOIN pg_class c USING (oid) LEFT JOIN pg_namespace n ON n.oid = c.relnamespace`, ended)
	m.Ended, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (catalog.Entry, error) {
		e, err := pgx.RowTo[catalog.Entry](row)
		return ending(e), err
	})
	return m, err
}

// recopyDefaults has a default partition copied along with any sibling that changed
// or went. Its rows in the stream may be ones that the replica's sibling still claims.
func recopyDefaults(tables []wire.Copied, held []wire.Holding) {
	kept, changedRoots := map[uint32]bool{}, map[string]bool{}
	for _, t := range tables {
		kept[t.Table.OID] = t.Kept
	}
	for _, h := range held {
		if path := h.Path; !kept[h.OID] && len(path) > 1 {
			changedRoots[path[len(path)-1]] = true
		}
	}
	isDefault := func(t catalog.Table) bool { return t.Bound == "DEFAULT" }
	for i, t := range tables {
		if path := t.Table.Path; (isDefault(t.Table) || slices.ContainsFunc(t.Table.Parents, isDefault)) && changedRoots[path[len(path)-1]] {
			tables[i].Kept = false
		}
	}
}

// writeRows locks every table first, so that no change can spoil a long copy
// halfway. It reads the small ones first and lets go of each in turn.
func (r *route) writeRows(ctx context.Context, s *snapshot, job *copyJob) (err error) {
	var tables []*wire.Copied
	sizes, total := map[uint32]int64{}, int64(0)
	for i := range job.Manifest.Tables {
		if t := &job.Manifest.Tables[i]; !t.Kept && !t.Table.Partitioned() {
			var size int64
			if err := s.conn.QueryRow(ctx, `SELECT greatest(reltuples, 0)::bigint FROM pg_class WHERE oid = $1`, t.Table.OID).Scan(&size); err != nil {
				return err
			}
			tables, sizes[t.Table.OID], total = append(tables, t), size, total+size
		}
	}
	slices.SortStableFunc(tables, func(a, b *wire.Copied) int { return cmp.Compare(sizes[a.Table.OID], sizes[b.Table.OID]) })
	for _, t := range slices.Backward(tables) {
		if err := s.hold(ctx, &t.Table); err != nil {
			return err
		}
	}
	file, err := disk.Create(r.spoolPath(r.Replica, ".rows"))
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
		t.Binary = !slices.ContainsFunc(t.Table.Stored(), func(c catalog.Column) bool { return !c.Portable() })
		if job.Manifest.Size, err = w.table(ctx, s, t); err != nil {
			return err
		}
		t.Length = job.Manifest.Size - t.Offset
		if err := s.release(ctx, &t.Table); err != nil {
			return err
		}
	}
	return file.Sync()
}

// rowsWriter compresses COPY's output, which comes a row at a time.
type rowsWriter struct {
	file   *os.File
	packer *zstd.Encoder
	buffer *bufio.Writer
	rows   int64
	report func(rows int64)
}

func newRowsWriter(file *os.File, report func(int64)) (*rowsWriter, error) {
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true),
		zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(2))
	return &rowsWriter{file: file, packer: packer, buffer: bufio.NewWriterSize(packer, 64<<10), report: report}, err
}

func (w *rowsWriter) Write(row []byte) (int, error) {
	if w.rows++; w.rows%4096 == 0 {
		w.report(w.rows)
	}
	return w.buffer.Write(row)
}

// table appends one table, unless it is empty, and returns the file's new size.
func (w *rowsWriter) table(ctx context.Context, s *snapshot, t *wire.Copied) (int64, error) {
	w.packer.Reset(w.file)
	w.buffer.Reset(w.packer) // an empty table may have left a header
	tag, err := s.conn.PgConn().CopyTo(ctx, w, "COPY "+pg.Columns(t.Table.SQL(), catalog.Names(t.Table.Stored()))+" TO STDOUT ("+t.Format()+")")
	if err == nil && tag.RowsAffected() > 0 {
		err = errors.Join(w.buffer.Flush(), w.packer.Close())
	}
	if err != nil {
		return 0, err
	}
	return w.file.Seek(0, io.SeekCurrent)
}
