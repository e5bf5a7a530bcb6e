// Package schema owns what Satchel keeps in a database: it installs and removes
// the satchel schemas, and keeps the rules, publication and guards there in line
// with the map.
package schema

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// Version is the format of the satchel schemas. Install migrates every earlier one.
const Version = 3

//go:embed sql/*.sql
var files embed.FS

// Installed reports whether the database has been prepared. It refuses one that
// was prepared under another name or by an unknown version.
func Installed(ctx context.Context, db pg.Querier, name string) (bool, error) {
	var present bool
	if err := db.QueryRow(ctx, `SELECT to_regclass('satchel_private.database') IS NOT NULL`).Scan(&present); err != nil || !present {
		return false, err
	}
	var known string
	var version int
	err := db.QueryRow(ctx, `SELECT name, version FROM satchel_private.database`).Scan(&known, &version)
	switch {
	case errors.Is(err, pgx.ErrNoRows): // restored from a dump without data
		return false, nil
	case err != nil:
		return false, err
	case version < 1 || version > Version:
		return true, &status.Fault{
			Cause:  fmt.Sprintf("the satchel schema in database %q has version %d, and this Satchel knows version %d", name, version, Version),
			Remedy: "run the release that prepared it, or a later one",
		}
	case name != "" && known != name:
		return true, &status.Fault{
			Cause:  fmt.Sprintf("the database that [databases] calls %q was prepared as %q", name, known),
			Remedy: "correct its name or connection string; if it is a copy that should start afresh, run `satchel remove` with a file that lists only this database",
		}
	}
	return true, nil
}

// Claim keeps other nodes out of the database for as long as conn lasts.
func Claim(ctx context.Context, conn *pgx.Conn) error {
	// A node that was just killed may hold the lock for another moment.
	_, err := conn.Exec(ctx, `SET LOCAL lock_timeout = '2s'; SELECT pg_advisory_lock(hashtext('satchel'), hashtext('node'))`)
	if pg.Code(err) == pgerrcode.LockNotAvailable {
		return &status.Fault{
			Cause:  "another Satchel node is using this database",
			Remedy: "stop that node, or take the database out of one of the two files; pg_locks shows who holds the advisory lock",
		}
	}
	return err
}

// Install creates or updates the satchel schemas.
func Install(ctx context.Context, conn *pgx.Conn, name string) error {
	triggers, err := eventTriggers(ctx, conn)
	if err != nil {
		return err
	}
	if err := refuseDuringRestore(ctx, conn); err != nil {
		return err
	}
	if err := RequireWholeRestore(ctx, conn); err != nil {
		return err
	}
	installed, err := Installed(ctx, conn, name)
	if err != nil {
		return err
	}
	script, err := readScript()
	if err != nil {
		return err
	}
	// The script is run again whenever this fingerprint changes: with new SQL, after a restore or
	// an upgrade, when dblink becomes available, and when an event trigger or the role is lost.
	fingerprint := fmt.Sprintf(`concat_ws(' ', '%x', (SELECT system_identifier FROM pg_control_system()),
		(SELECT oid FROM pg_database WHERE datname = current_database()), to_regrole('satchel_user')::oid,
		(SELECT sum(oid::bigint) FROM pg_event_trigger WHERE %s AND evtenabled = 'A'),
		to_regproc('satchel_private.dblink_connect') IS NOT NULL OR NOT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'dblink'))`,
		sha256.Sum256([]byte(script)), ownEventTriggers)
	if installed {
		var current bool
		if err := conn.QueryRow(ctx, `SELECT (version = $1 AND install = `+fingerprint+`) IS TRUE FROM satchel_private.database`, Version).Scan(&current); err != nil || current {
			return err
		}
	}
	if err := createUserRole(ctx, conn); err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// The application's DDL queues behind a request for Satchel's tables. The time-out is
		// below PostgreSQL's for deadlocks, so the application is never the one to lose.
		if _, err := tx.Exec(ctx, `SET LOCAL lock_timeout = '250ms'`); err != nil {
			return err
		}
		if err := requireSuperuserOwners(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, script); err != nil {
			return fmt.Errorf("installing the satchel schemas: %w", err)
		}
		_, err := tx.Exec(ctx, `INSERT INTO satchel_private.database (name, version, install) VALUES ($1, $2, `+fingerprint+`)
			ON CONFLICT (name) DO UPDATE SET version = excluded.version, install = excluded.install`, name, Version)
		if err != nil {
			return err
		}
		return refuseIfRestoreHasBegun(ctx, tx, triggers)
	})
	if pg.Code(err) == pgerrcode.LockNotAvailable {
		return &status.Fault{
			Cause:  "the satchel schemas cannot be updated while a dump or a migration is using them",
			Remedy: "let that end (pg_locks shows who has locks in satchel_private); the node tries again by itself",
		}
	}
	return err
}

// createUserRole commits by itself. The role belongs to the server, so inside the install it would
// make the server's other databases wait for all of that, and run into their lock time-out.
func createUserRole(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `DO $$ BEGIN CREATE ROLE satchel_user NOLOGIN; EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$`)
	return err
}

// readScript joins the SQL files in the order of their names.
func readScript() (string, error) {
	var script strings.Builder
	err := fs.WalkDir(files, "sql", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var sql []byte
			sql, err = files.ReadFile(path)
			script.Write(sql)
		}
		return err
	})
	return strings.Replace(script.String(), "HISTORY_TABLES", strings.Join(placement.HistoryTables, ","), 1), err
}

// requireSuperuserOwners stops an install into an existing schema whose owner is not a superuser, as that
// role could swap Satchel's functions for its own.
func requireSuperuserOwners(ctx context.Context, db pg.Querier) error {
	var schema, owner string
	err := db.QueryRow(ctx, `
		SELECT nspname, rolname FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner
		WHERE nspname IN ('satchel', 'satchel_private', 'satchel_sealed') AND NOT rolsuper LIMIT 1`).Scan(&schema, &owner)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("schema %s belongs to the role %q, which is not a superuser", schema, owner),
		Remedy: "rename or drop that schema; Satchel needs the name for itself",
	}
}
