package capture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// PostgreSQL accepts values that it cannot print, and its decoding then fails at the same change for ever.
// Capture skips from there to the end of the log. In place of that stretch the queue gets one transaction,
// which says of each table written in it that its rows came outside the log. Replicas stop there, and get past
// it with a copy of those tables, so their readers see no state in between.
//
// If those tables cannot be told, the queue starts anew, and all are copied.

// undecodableError is the server's failure to decode a change.
type undecodableError struct {
	err   error
	start startPoint
	// txn is the transaction that failed after so many changes. It is zero for a message outside any.
	txn     change.Transaction
	changes int
	// isBeforeHead is set if the queue is past the change already: a crash has set the slot back.
	isBeforeHead bool
}

func (e *undecodableError) Error() string { return e.err.Error() }
func (e *undecodableError) Unwrap() error { return e.err }

// classify returns an undecodableError if that is what ended the stream, and otherwise err.
func (d *decoder) classify(err error) error {
	failure := &undecodableError{err: err, start: d.start, isBeforeHead: d.isSeekingHead()}
	switch {
	case d.inTransaction && pg.Unreadable(err):
		failure.txn = d.txn
		failure.changes = d.changes
	case !pg.BadValue(err): // outside a transaction, other errors are about the slot or the log
		return err
	}
	if err := d.flush(); err != nil {
		return err
	}
	return failure
}

// skip moves the slot past a failure. It returns the fault to show until the next run.
func (c *Capture) skip(ctx context.Context, failure *undecodableError) error {
	if err := c.skipGap(ctx, failure); err != nil {
		return fmt.Errorf("skipping a change that cannot be decoded (%w): %w", failure, err)
	}
	return &status.Fault{
		Cause:  "PostgreSQL cannot decode a change, so the tables that were written since are copied again",
		Detail: pg.Explain(failure),
		Remedy: "wait a moment; a table that cannot be read either is then named",
	}
}

func (c *Capture) skipGap(ctx context.Context, failure *undecodableError) error {
	if err := c.Queue.DiscardPartial(); err != nil {
		return err
	}
	// With this encoding the server converts nothing. It keeps the decoded messages in a temporary file.
	conn, err := c.Target.Connect(ctx, "capture", pg.Settings{"client_encoding": "SQL_ASCII", "temp_file_limit": "4GB"})
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	if err := awaitIdleSlot(ctx, conn); err != nil {
		return err
	}
	head, _ := c.Queue.Head()
	g := &gap{failure: failure, head: head, tables: map[uint32]bool{}}
	end, err := c.passGap(ctx, conn, g)
	if err != nil {
		return err
	}
	if err := c.Queue.Flush(); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, `SELECT pg_replication_slot_advance(`+schema.SlotName+`, $1::text::pg_lsn)`, pglogrepl.LSN(end).String())
	if err != nil || g.culprit == 0 {
		return err
	}
	return c.noteCulprit(ctx, g.culprit, failure)
}

// awaitIdleSlot waits for the WAL sender to let go of the slot.
func awaitIdleSlot(ctx context.Context, conn *pgx.Conn) error {
	for {
		var active bool
		err := conn.QueryRow(ctx, `SELECT active FROM pg_replication_slots WHERE slot_name = `+schema.SlotName).Scan(&active)
		if err != nil || !active {
			return err
		}
		wake.After(ctx, 20*time.Millisecond)
	}
}

// passGap prepares the queue for the slot to be moved, and returns where to. If the queue does not reach
// that far, the next run starts it anew.
func (c *Capture) passGap(ctx context.Context, conn *pgx.Conn, g *gap) (end uint64, _ error) {
	// This commit ends the gap, even if the failure is in no transaction.
	if _, err := conn.Exec(ctx, `SELECT pg_logical_emit_message(true, '`+markerPrefix+`', '')`); err != nil {
		return 0, err
	}
	err := readGap(ctx, conn, g)
	isKnown := err == nil
	if !isKnown && !pg.Unreadable(err) && !pgerrcode.IsInsufficientResources(pg.Code(err)) {
		return 0, err
	}
	switch {
	case g.failure.isBeforeHead && g.hasHead:
		return g.head.LSN, nil
	case g.failure.isBeforeHead && !isKnown && g.failure.txn != change.Transaction{}:
		return g.failure.txn.CommitStart + 1, nil // the next run goes on looking for the head
	case g.failure.isBeforeHead:
		return 0, ErrRewound
	case isKnown:
		return g.end, c.queueGap(ctx, g)
	}
	err = conn.QueryRow(ctx, `SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint`).Scan(&end)
	return end, err
}

func readGap(ctx context.Context, conn *pgx.Conn, g *gap) error {
	rows, _ := conn.Query(ctx, `
		SELECT CASE get_byte(data, 0) WHEN ascii('T') THEN data ELSE substring(data FOR $1::int) END
		FROM pg_logical_slot_peek_binary_changes(`+schema.SlotName+`, NULL, NULL,
			'proto_version', '1', 'publication_names', 'satchel', 'messages', 'true', 'binary', 'true')`, gapMessageSize)
	var message []byte
	_, err := pgx.ForEachRow(rows, []any{&message}, func() error { return g.add(message) })
	return err
}

// queueGap appends the transaction that stands for a gap. It appends nothing if a copy of some tables cannot
// make up for the gap.
func (c *Capture) queueGap(ctx context.Context, g *gap) error {
	entries, err := schema.RequireCopies(ctx, c.DB, slices.Collect(maps.Keys(g.tables)))
	if errors.Is(err, schema.ErrNotAllPublished) || pg.Unreadable(err) {
		return nil
	}
	if err != nil {
		return err
	}
	builder := change.NewBuilder(g.head, func(header change.Chunk, records []byte) error {
		return c.Queue.Append(ctx, header.With(records))
	})
	builder.Begin(g.last)
	for _, entry := range entries {
		if err := builder.Describe(entry); err != nil {
			return err
		}
	}
	if err := builder.Commit(g.end); err != nil {
		return err
	}
	return builder.Flush()
}
