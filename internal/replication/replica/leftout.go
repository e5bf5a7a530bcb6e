package replica

import (
	"context"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// ListLeftOut lists what the database's replica tables and their domains do without.
func ListLeftOut(ctx context.Context, db pg.Querier) ([]status.LeftOut, error) {
	rows, _ := db.Query(ctx, `SELECT owner, kind, name, reason FROM satchel_private.list_left_out()`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[status.LeftOut])
}
