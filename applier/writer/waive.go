package writer

import (
	"context"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/ddlsync"
)

// waiveChecks comes before a table is written. It keeps the checks that the origin has enforced from refusing the rows here.
func (w *Writer) waiveChecks(ctx context.Context, replica *catalog.ReplicaTable) error {
	waivers, err := ddlsync.FindWaivers(ctx, w.Tx.Conn.Raw(), replica.Local, &replica.Table, w.Refusals)
	if err != nil || len(waivers) == 0 {
		return err
	}
	conn, err := w.beginSchemaChange(ctx)
	if err != nil {
		return err
	}
	return ddlsync.Waive(ctx, conn, replica.Table.String(), waivers)
}
