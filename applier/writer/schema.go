package writer

import (
	"context"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/ddlsync"
)

// SchemaChanges is what a transaction has done to the origin's tables here.
type SchemaChanges struct {
	// Any is set after a schema change or a copy.
	Any bool
	// Dropped names the tables that went because the origin recorded a DROP of them.
	Dropped []string
	// HandedOver is set if the origin has handed a table over.
	HandedOver bool
}

// AddLabels adds the enum labels that a description brings. A transaction cannot use a
// label of its own making, so this does nothing once the transaction has begun.
func (w *Writer) AddLabels(ctx context.Context, described *catalog.Table) error {
	if w.Tx.begun {
		return nil
	}
	if w.labels == nil {
		w.labels = ddlsync.NewLabels(w.Tables)
	}
	return w.labels.Add(ctx, w.Tx.Conn.Raw(), described)
}

func (w *Writer) changeSchema(ctx context.Context, entries []catalog.Entry) error {
	migration, err := w.BeginMigration(ctx, entries, nil, nil)
	if err != nil {
		return err
	}
	return w.FinishMigration(ctx, migration)
}

// BeginMigration starts making the tables match their descriptions. With copying, the caller loads
// their rows before it finishes the migration. Earlier rows must have been written. For later, see ddlsync.Request.
// Only a copy gives beforeTruncate.
func (w *Writer) BeginMigration(ctx context.Context, entries []catalog.Entry, later []*catalog.Table, beforeTruncate ddlsync.BeforeTruncate) (*ddlsync.Migration, error) {
	conn, err := w.beginSchemaChange(ctx)
	if err != nil {
		return nil, err
	}
	return ddlsync.Begin(ctx, ddlsync.Request{
		Conn:           conn,
		Origin:         w.Origin,
		Epoch:          w.Epoch,
		Tables:         w.Tables,
		Entries:        entries,
		Later:          later,
		Copying:        beforeTruncate != nil,
		BeforeTruncate: beforeTruncate,
		Accepts:        w.Accepts,
	})
}

// FinishMigration does what must follow the rows, such as building indexes.
func (w *Writer) FinishMigration(ctx context.Context, migration *ddlsync.Migration) error {
	if _, err := w.Tx.Conn.Direct(ctx); err != nil {
		return err
	}
	after, err := migration.Finish(ctx)
	if err != nil {
		return err
	}
	w.changes.Dropped = append(w.changes.Dropped, migration.Dropped...)
	w.changes.HandedOver = w.changes.HandedOver || migration.HandedOver
	w.Tables = after
	w.inspected.Clear()
	return nil
}

// beginSchemaChange readies the transaction for DDL, and returns the connection to run that on.
func (w *Writer) beginSchemaChange(ctx context.Context) (*pgx.Conn, error) {
	w.Tx.beginSchemaChange()
	conn, err := w.Tx.Conn.Direct(ctx)
	if err != nil {
		return nil, err
	}
	w.Tx.Checker.BeforeSchemaChange()
	w.changes.Any = true
	w.inspected.Clear()
	return conn, nil
}
