package publisher

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/digest"
)

// copyRows writes a table's rows as the COPY in read gives them, and counts them. COPY cannot name a generated column, so a table
// that is sent with the values of one is read by a query. It is sent as text, as inspectTable finds other columns than it has.
func (w *rowsWriter) copyRows(ctx context.Context, s *snapshot, t *catalog.Table, read string) (rows int64, _ error) {
	source := digest.SourceOf(t)
	if !source.Generated {
		tag, err := s.conn.PgConn().CopyTo(ctx, w, read)
		return tag.RowsAffected(), err
	}
	before := w.rows
	err := s.read(ctx, source, func(conn *pgconn.PgConn) error { return source.WriteRows(ctx, conn, w) })
	return w.rows - before, err
}
