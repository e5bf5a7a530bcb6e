package schema

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// ErrNotAllPublished says that some table is gone, has left the map, or has no rows of its own.
var ErrNotAllPublished = errors.New("not every table is published")

// RequireCopies gives tables new descriptions which say that their rows came outside the log, and returns those.
func RequireCopies(ctx context.Context, db pg.Querier, tables []uint32) ([][]byte, error) {
	// The time-out is below PostgreSQL's for deadlocks, so a migration is never the one to lose. The entries
	// are locked first, as one that another transaction is writing must get the lower version.
	rows, _ := db.Query(ctx, `
		WITH locked AS (
			SELECT rel FROM satchel_private.published
			WHERE rel::oid = ANY ($1) AND entry ? 'table' AND NOT entry -> 'table' ? 'partition_by'
			  AND (SELECT set_config('lock_timeout', '250ms', true)) IS NOT NULL
			ORDER BY rel FOR UPDATE)
		UPDATE satchel_private.published
		SET entry = entry || jsonb_build_object('contents', 'unlogged', 'version', (SELECT satchel_private.next_version() FROM (SELECT count(*) FROM locked) AS l))
		WHERE rel IN (SELECT rel FROM locked) RETURNING entry::text`, tables)
	entries, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	if err == nil && len(entries) < len(tables) {
		return nil, ErrNotAllPublished
	}
	return entries, err
}

// Suspend takes a table out of the publication, and leaves its description. An audit puts it back, unless
// its Scope withholds the table.
func Suspend(ctx context.Context, db pg.Querier, table uint32) error {
	_, err := db.Exec(ctx, fmt.Sprintf(`
		SET LOCAL lock_timeout = '250ms';
		SELECT satchel_private.lock_publication(false);
		SELECT satchel_private.leave_publication_quietly(%d)`, table))
	return err
}
