package digest

import (
	"context"
	"io"

	"github.com/jackc/pgx/v5/pgconn"
)

// WriteRows writes the source's rows in COPY's text format, each by one call of w.
func (s Source) WriteRows(ctx context.Context, conn *pgconn.PgConn, w io.Writer) error {
	return s.copyTo(ctx, conn, w)
}
