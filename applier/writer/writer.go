package writer

import (
	"context"
	"slices"
	"strconv"

	"satchel/applier/batch"
	"satchel/applier/dbconn"
	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/replication/ddlsync"
)

// From this many rows on, COPY is worth a round trip of its own.
const copyFromRows = 200

// Writer carries out one stream's plans in a transaction.
type Writer struct {
	Tx     *Tx
	Origin string
	// Epoch is that of the plans.
	Epoch uint64
	// Tables are the origin's tables here, as the transaction has left them so far. The map is replaced, never changed.
	Tables catalog.ReplicaTables
	// Accepts reports whether this node's map takes a table from the origin.
	Accepts func(placement.Table) bool
	Cache   *Cache
	// Refusals has the checks that have refused the stream's rows in earlier attempts.
	Refusals ddlsync.Refusals

	// inspected has what the cache gets after the commit.
	inspected Cache
	labels    *ddlsync.Labels
	changes   SchemaChanges
}

// Apply carries out a plan, as far as it is about the database. Errors name the transaction txn.
func (w *Writer) Apply(ctx context.Context, plan batch.Plan, txn change.Transaction) error {
	if plan.Bulk.Table != nil {
		if err := w.loadInBulk(ctx, plan.Bulk, txn); err != nil {
			return err
		}
	}
	if len(plan.Writes) > 0 {
		if err := w.Write(ctx, plan.Writes, txn); err != nil {
			return err
		}
		// The rows are many, or something is about to need the connection.
		if err := w.Tx.Conn.Flush(ctx); err != nil {
			return err
		}
	}
	if len(plan.Schema) > 0 {
		return w.changeSchema(ctx, plan.Schema)
	}
	return nil
}

// Write queues writes. Their failures may show only when the connection is next flushed.
func (w *Writer) Write(ctx context.Context, writes []batch.Write, txn change.Transaction) error {
	if err := w.Tx.confirmCached(ctx); err != nil {
		return err
	}
	for _, write := range writes {
		if err := w.writeInOrder(ctx, write, txn); err != nil {
			return err
		}
		if err := w.requireTruncated(ctx, write, txn); err != nil {
			return err
		}
		if err := w.compareGenerated(ctx, write); err != nil {
			return err
		}
	}
	return nil
}

// writeInOrder gives each row of a keyless table a statement of its own, if its triggers or actions must see them in
// their order. It finds them all in one pass first. Should a trigger move one, the attempt fails, and the next goes one by one.
func (w *Writer) writeInOrder(ctx context.Context, write batch.Write, txn change.Transaction) error {
	t := write.Table
	if !t.Keyless || !t.NeedsRowOrder || len(write.Old) < 2 {
		return w.write(ctx, write, txn)
	}
	places := make([]string, len(write.Old))
	_, err := w.Tx.Conn.Run(ctx, sqlgen.Locate(write), func(found change.Row) error {
		index, _ := strconv.Atoi(string(found[0].Text)) // the query returns what it was given
		places[index] = string(found[1].Text)
		return nil
	})
	if err != nil {
		return writeFault(err, write, txn)
	}
	for i, place := range places {
		single := write
		single.Place = place
		single.Old = write.Old[i : i+1]
		if write.Kind == change.Update {
			single.New = write.New[i : i+1]
		}
		if err := w.write(ctx, single, txn); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) write(ctx context.Context, write batch.Write, txn change.Transaction) error {
	t := write.Table
	conn := w.Tx.Conn
	if err := w.Tx.Checker.BeforeWrite(ctx, t); err != nil {
		return err
	}
	if write.Kind == change.Insert && len(write.New) >= copyFromRows && t.TakesCopy() {
		return w.copyIn(ctx, write, write.New, true, txn)
	}
	done := func(count int64, err error) error {
		want, isKnown := write.RowCount()
		if err == nil && isKnown && count != want {
			err = errNoRow
		}
		return writeFault(err, write, txn)
	}
	if len(t.Returning) == 0 {
		return conn.QueueQuery(ctx, sqlgen.Write(write), dbconn.Handler{Done: done})
	}
	recorder := w.Tx.Checker.RecordWrite(write)
	err := conn.QueueQuery(ctx, sqlgen.Write(write), dbconn.Handler{Row: recorder.Row, Done: done})
	if err != nil || !recorder.HasActions() {
		return err
	}
	if err := conn.Flush(ctx); err != nil {
		return err
	}
	return recorder.RunActions(ctx)
}

// requireTruncated queues a check that a table's triggers have let a truncate through. It has no row count to go by.
func (w *Writer) requireTruncated(ctx context.Context, write batch.Write, txn change.Transaction) error {
	if write.Kind != change.Truncate || !write.Table.HasTriggers {
		return nil
	}
	survived := func(change.Row) error { return writeFault(errRowsLeft, write, txn) }
	return w.Tx.Conn.QueueQuery(ctx, sqlgen.AnyRow(write.Table), dbconn.Handler{Row: survived})
}

// compareGenerated queues a check of the generated columns in the rows that a write has just stored.
func (w *Writer) compareGenerated(ctx context.Context, write batch.Write) error {
	t := write.Table
	if len(write.New) == 0 {
		return nil
	}
	// The rows of one write leave the same columns unchanged.
	compared := slices.DeleteFunc(slices.Clone(t.Generated), func(g table.Generated) bool {
		return !g.IsCompared() || write.New[0][g.Place].State == change.Unchanged
	})
	if len(compared) == 0 {
		return nil
	}
	differs := func(found change.Row) error {
		row, _ := strconv.Atoi(string(found[0].Text))    // the query makes both numbers
		column, _ := strconv.Atoi(string(found[1].Text)) // likewise
		return t.Differs(compared[column], "its value differs for key "+t.KeyText(write.New[row-1])).OrCopy()
	}
	return w.Tx.Conn.QueueQuery(ctx, sqlgen.FirstDifference(t, compared, write.New), dbconn.Handler{Row: differs})
}
