package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jackc/pgerrcode"

	"satchel/internal/admin/config"
	"satchel/internal/model/status"
	"satchel/internal/platform/endpoint"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/schema"
)

// Remove takes everything of Satchel's out of the file's databases, whose tables
// stay. The node must be stopped.
func Remove(ctx context.Context, c *config.Config, out io.Writer) error {
	release, err := claimDataDir(c)
	if err != nil {
		return err
	}
	defer release()
	var failures error
	for _, name := range c.DatabaseNames() {
		if err := removeFrom(ctx, c, name, out); err != nil {
			failures = errors.Join(failures, fmt.Errorf("database %q: %w", name, err))
		} else if _, err := fmt.Fprintf(out, "removed Satchel from database %s\n", name); err != nil {
			return err
		}
	}
	return failures
}

func removeFrom(ctx context.Context, c *config.Config, name string, out io.Writer) error {
	conn, err := pg.Connect(ctx, c.Databases[name], "remove", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	if conn.PgConn().ParameterStatus("in_hot_standby") == "on" {
		return errors.New("its server is a standby; run the command beside the primary, and the standby follows")
	}
	if err := schema.Claim(ctx, conn); err != nil {
		return err
	}
	lacking, err := replica.ListLeftOut(ctx, conn)
	// Satchel may be gone already, or be of a release that kept no such list.
	if code := pg.Code(err); err != nil && code != pgerrcode.UndefinedFunction && code != pgerrcode.InvalidSchemaName {
		return err
	}
	waiting := func(what string) {
		_, _ = fmt.Fprintf(out, "database %s: waiting for %s (see pg_locks)\n", name, what)
	}
	err = schema.Remove(ctx, conn, waiting)
	if unset, ok := errors.AsType[schema.UnsetSequencesError](err); ok {
		_, err = fmt.Fprintf(out, "database %s: %v\n", name, unset)
	}
	if err != nil {
		return err
	}
	for _, l := range lacking {
		if l.Kind == status.Default {
			_, _ = fmt.Fprintf(out, "database %s: %s lacks its primary's default for %s; add it before the table is written\n", name, l.Owner, l.Name)
		}
	}
	// The secrets ended with the node's last run, so a file that stays does no harm.
	if err := endpoint.RemoveSecrets(ctx, conn); err != nil {
		if _, err := fmt.Fprintf(out, "database %s: %v\n", name, err); err != nil {
			return err
		}
	}
	return errors.Join(removeOriginFiles(c, name), os.RemoveAll(serversPath(c, name)), os.RemoveAll(mapPath(c, name)),
		os.RemoveAll(filepath.Join(c.DataDir, incomingDir, name)), os.RemoveAll(filepath.Join(c.DataDir, verifyDir, name)))
}
