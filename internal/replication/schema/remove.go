package schema

import (
	"context"
	_ "embed"
	"errors"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// Remove takes everything of Satchel's out of a database, and leaves its tables
// as they were. It fails, changing nothing, if a user's object depends on Satchel's.
// The roles stay, as they belong to the whole server.
func Remove(ctx context.Context, conn *pgx.Conn) error {
	installed, err := Installed(ctx, conn, "")
	if err != nil {
		return err
	}
	if installed {
		if _, err := conn.Exec(ctx, removal); err != nil {
			return errors.New(pg.Explain(err))
		}
	}
	return DropSlot(ctx, conn)
}

//go:embed remove.sql
var removal string
