package writer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/applier/batch"
	"satchel/applier/dbconn"
	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/copyformat"
)

// rowsPerPiece is how many rows are encoded at once, while the server loads those before.
const rowsPerPiece = 500

// bulkCopy loads the rows of one or several plans into a table. Until it ends, it has the connection to itself.
// It sends them in the binary format as far as it can, and the rest in a second COPY, as text.
type bulkCopy struct {
	conn   *pgconn.PgConn
	table  *table.Target
	format copyformat.Format
	binary []byte
	text   sqlgen.TextRows

	// out is nil unless a COPY is open. Loaded is set before done gives its outcome.
	out          *io.PipeWriter
	sent, loaded int64
	done         chan error
}

// loadInBulk sends a plan's part of a bulk load.
func (w *Writer) loadInBulk(ctx context.Context, part batch.Bulk, txn change.Transaction) error {
	if w.Tx.bulk == nil {
		if err := w.Tx.Checker.BeforeWrite(ctx, part.Table); err != nil {
			return err
		}
	}
	return w.copyIn(ctx, batch.Write{Table: part.Table, Kind: change.Insert}, part.Rows, part.Last, txn)
}

// copyIn leaves the COPY open for more rows, unless these are the last. Errors name the write.
func (w *Writer) copyIn(ctx context.Context, write batch.Write, rows []change.Row, isLast bool, txn change.Transaction) error {
	tx := w.Tx
	if tx.bulk == nil {
		if err := tx.confirmTypes(ctx, write.Table); err != nil {
			return err
		}
		if err := tx.Conn.Flush(ctx); err != nil {
			return err
		}
		tx.bulk = &bulkCopy{conn: tx.Conn.Raw().PgConn(), table: write.Table, format: copyformat.Binary}
	}
	err := tx.bulk.send(ctx, rows)
	if err == nil && !isLast {
		return nil
	}
	err = cmp.Or(tx.bulk.end(), err)
	tx.bulk = nil
	return writeFault(err, write, txn)
}

// confirmTypes queues a check that a table's columns have the types that they were inspected with. Had one changed
// without firing an event trigger, binary values of the same width would be misread without an error.
func (tx *Tx) confirmTypes(ctx context.Context, t *table.Target) error {
	types := map[string]uint32{}
	for _, c := range t.Columns {
		types[c.Name] = c.TypeOID
	}
	expected, _ := json.Marshal(types) // cannot fail
	requireAll := dbconn.Handler{Done: func(count int64, err error) error {
		if err == nil && count != int64(len(types)) {
			return table.ErrSchemaChanged
		}
		return err
	}}
	return tx.Conn.QueuePrepared(ctx, requireAll, `SELECT FROM pg_attribute WHERE attrelid = to_regclass($1) AND $2::jsonb ->> attname = atttypid::text`,
		t.SQL, string(expected))
}

// send fails if the COPY has, and end then says why.
func (b *bulkCopy) send(ctx context.Context, rows []change.Row) error {
	for piece := range slices.Chunk(rows, rowsPerPiece) {
		if err := b.sendPiece(ctx, piece); err != nil {
			return err
		}
	}
	return nil
}

func (b *bulkCopy) sendPiece(ctx context.Context, rows []change.Row) (err error) {
	if b.format == copyformat.Binary {
		var isConverted bool
		if b.binary, isConverted = sqlgen.AppendBinaryRows(b.binary[:0], b.table.Columns, rows); isConverted {
			return b.write(ctx, bytes.NewReader(b.binary), len(rows))
		}
		if err := b.end(); err != nil {
			return err
		}
		b.format = copyformat.Text
	}
	b.text.Columns = b.table.Columns
	b.text.Rows = rows
	return b.write(ctx, &b.text, len(rows))
}

func (b *bulkCopy) write(ctx context.Context, encoded io.WriterTo, rows int) error {
	if b.out == nil {
		b.start(ctx)
	}
	b.sent += int64(rows)
	_, err := encoded.WriteTo(b.out)
	return err
}

func (b *bulkCopy) start(ctx context.Context) {
	in, out := io.Pipe()
	b.out = out
	b.sent = 0
	b.done = make(chan error, 1)
	input := io.MultiReader(strings.NewReader(b.format.Header()), in, strings.NewReader(b.format.Trailer()))
	sql := sqlgen.CopyFrom(b.table) + " (" + b.format.Option() + ")"
	go func() {
		tag, err := b.conn.CopyFrom(ctx, input, sql)
		b.loaded = tag.RowsAffected()
		_ = in.Close() // never fails
		b.done <- err
	}()
}

// end closes the open COPY, if there is one.
func (b *bulkCopy) end() error {
	if b.out == nil {
		return nil
	}
	_ = b.out.Close() // never fails
	b.out = nil
	if err := <-b.done; err != nil {
		return err
	}
	if b.loaded != b.sent {
		return errNoRow
	}
	return nil
}
