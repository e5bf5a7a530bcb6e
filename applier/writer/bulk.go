package writer

import (
	"context"
	"io"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/applier/batch"
	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
)

// bulkCopy is an open COPY that takes the rows of several plans. Until it ends, it has the connection to itself.
type bulkCopy struct {
	table *table.Target
	out   *io.PipeWriter
	text  sqlgen.CopyReader
	sent  int64
	// loaded is set before done gives the COPY's outcome.
	loaded int64
	done   chan error
}

// loadInBulk sends a plan's part of a bulk load.
func (w *Writer) loadInBulk(ctx context.Context, part batch.Bulk, txn change.Transaction) error {
	tx := w.Tx
	if tx.bulk == nil {
		if err := tx.Checker.BeforeWrite(ctx, part.Table); err != nil {
			return err
		}
		if err := tx.Conn.Flush(ctx); err != nil {
			return err
		}
		tx.bulk = startBulkCopy(ctx, tx.Conn.Raw().PgConn(), part.Table)
	}
	isRunning := tx.bulk.send(part.Rows)
	if isRunning && !part.Last {
		return nil
	}
	err := tx.bulk.end()
	tx.bulk = nil
	return writeFault(err, batch.Write{Table: part.Table, Kind: change.Insert}, txn)
}

func startBulkCopy(ctx context.Context, conn *pgconn.PgConn, t *table.Target) *bulkCopy {
	in, out := io.Pipe()
	b := &bulkCopy{table: t, out: out, done: make(chan error, 1)}
	go func() {
		tag, err := conn.CopyFrom(ctx, in, sqlgen.CopyFrom(t))
		b.loaded = tag.RowsAffected()
		_ = in.Close() // never fails
		b.done <- err
	}()
	return b
}

// send reports false if the COPY has failed, and end then says why.
func (b *bulkCopy) send(rows []change.Row) bool {
	b.text.Columns = b.table.Columns
	b.text.Rows = rows
	b.sent += int64(len(rows))
	_, err := b.text.WriteTo(b.out)
	return err == nil
}

func (b *bulkCopy) end() error {
	_ = b.out.Close() // never fails
	if err := <-b.done; err != nil {
		return err
	}
	if b.loaded != b.sent {
		return errNoRow
	}
	return nil
}
