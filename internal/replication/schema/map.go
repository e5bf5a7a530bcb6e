package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// ErrMapRefused is in the errors of CheckMap that are about the map.
var ErrMapRefused = errors.New("the map is refused")

// ErrMoveRefused is one of those, about a primary that cannot move. It ends by itself if the table turns out to have moved already.
var ErrMoveRefused = fmt.Errorf("%w", ErrMapRefused)

// CheckMap refuses a map that the database's tables rule out.
func CheckMap(ctx context.Context, db pg.Querier, name string, next placement.Map) error {
	last, tables, err := storedMapAndTables(ctx, db)
	if err != nil {
		return err
	}
	for _, t := range tables {
		if err := t.check(name, last, next); err != nil {
			return TableError{t.Table, err}
		}
	}
	return nil
}

// TableError is a refusal of the map, with the table that it is about.
type TableError struct {
	Table placement.Table
	error
}

func (e TableError) Unwrap() error { return e.error }

// LeftOutReplicas returns the replica tables that the stored map has and the next one would make ordinary tables of.
func LeftOutReplicas(ctx context.Context, db pg.Querier, name string, next placement.Map) ([]string, error) {
	last, tables, err := storedMapAndTables(ctx, db)
	if err != nil {
		return nil, err
	}
	var left []string
	for _, t := range tables {
		if slices.Contains(last.Role(name, t.Table).Origins, t.Origin) && !t.keepsGuard(name, next) {
			left = append(left, t.Table.Path[0])
		}
	}
	slices.Sort(left)
	return left, nil
}

// LastNode returns the node that last served the database, or "" if none is recorded.
func LastNode(ctx context.Context, db pg.Querier) (node string, err error) {
	err = db.QueryRow(ctx, `SELECT coalesce(node, '') FROM satchel_private.database`).Scan(&node)
	return node, err
}

// StoreNode records which node serves the database.
func StoreNode(ctx context.Context, db pg.Querier, node string) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.database SET node = $1 WHERE node IS DISTINCT FROM $1`, node)
	return err
}

// StoredMap returns the database's part of the map that was last put in force.
func StoredMap(ctx context.Context, db pg.Querier) (m placement.Map, err error) {
	err = db.QueryRow(ctx, `SELECT map FROM satchel_private.database`).Scan(&m)
	return m, err
}

func storedMapAndTables(ctx context.Context, db pg.Querier) (placement.Map, []Local, error) {
	last, err := StoredMap(ctx, db)
	if err != nil {
		return nil, nil, err
	}
	tables, err := Tables(ctx, db)
	return last, tables, err
}

func (t Local) check(database string, last, next placement.Map) error {
	role := next.Role(database, t.Table)
	switch {
	case t.Published && t.Origin == "":
		return t.checkMove(database, last, next)
	case !t.Logged && role.Primary && role.Exact && !last.Role(database, t.Table).Exact:
		// A table that the application makes unlogged under a map that is in force must not stop the others.
		return &status.Fault{
			Err:    ErrMapRefused,
			Cause:  fmt.Sprintf("the map names %s, which is unlogged in %q and so cannot be replicated", t.Table.Path[0], database),
			Remedy: "run ALTER TABLE ... SET LOGGED on it, or take it out of the map",
		}
	}
	return nil
}

// checkMove refuses another primary for a table that is written here, if `satchel promote` could not move it there.
func (t Local) checkMove(database string, last, next placement.Map) error {
	name := t.Table.Path[0]
	role := next.Role(database, t.Table)
	before := last.Role(database, t.Table)
	if role.Primary {
		for _, replica := range before.Replicas {
			there := next.Role(replica, t.Table)
			if there.Exact && there.Primary && !role.Exact && len(there.Origins) == 0 && !last.Role(replica, t.Table).Primary {
				return &status.Fault{
					Err:    ErrMapRefused,
					Cause:  fmt.Sprintf("the map makes %q the primary of %s, and a wildcard keeps it a primary in %q too", replica, name, database),
					Remedy: fmt.Sprintf("list %q in the replicas of the new rule, or exclude the table from the wildcard", database),
				}
			}
		}
		return nil
	}
	for _, origin := range role.Origins {
		// If the last map's wildcards allowed this origin too, the new map only resolves their overlap.
		if !slices.Contains(before.Replicas, origin) && !slices.Contains(before.Origins, origin) {
			return &status.Fault{
				Err:   ErrMoveRefused,
				Cause: fmt.Sprintf("the map moves the primary of %s from %q to %q, which is not one of its replicas", name, database, origin),
				Remedy: fmt.Sprintf("keep %q as its primary and add %q to its replicas first; change the primary once `satchel wait` has returned there. "+
					"If the table was promoted while this site was down, start the node, which finds that out", database, origin),
			}
		}
	}
	return nil
}

// StoreMap makes the map the one that event triggers go by.
func StoreMap(ctx context.Context, conn *pgx.Conn, name string, m placement.Map) error {
	m = append(placement.Map{}, m.For(name)...)
	batch := &pgx.Batch{}
	batch.Queue(`UPDATE satchel_private.database SET map = $1`, m)
	batch.Queue(`DELETE FROM satchel_private.rule`)
	for _, rule := range m {
		// A rule that a move has added matters here only if it keeps tables primary.
		if rule.Idle || rule.Only != nil && rule.Primary != name {
			continue
		}
		if rule.Projection != nil {
			queueProjection(batch, name, rule)
			continue
		}
		names := slices.DeleteFunc(append([]string{}, rule.Match...), placement.IsWildcard)
		wildcards := slices.DeleteFunc(slices.Clone(rule.Match), func(p string) bool { return !placement.IsWildcard(p) })
		batch.Queue(`INSERT INTO satchel_private.rule (is_primary, names, wildcards, excluded, narrowed_to) VALUES ($1, $2, $3, $4, nullif($5::text[], '{}'))`,
			rule.Primary == name, names, like(wildcards), like(rule.Exclude), like(rule.Only))
	}
	batch.Queue(`SELECT satchel_private.require_installed()`)
	return conn.SendBatch(ctx, batch).Close()
}

func queueProjection(batch *pgx.Batch, database string, rule placement.Rule) {
	const insert = `INSERT INTO satchel_private.rule VALUES ($1, ARRAY[$2], '{}', '{}', true, coalesce($3::text[], '{}'))`
	if rule.Primary != database {
		batch.Queue(insert, false, rule.Target(), rule.Projection.LocalColumns)
		return
	}
	batch.Queue(insert, true, rule.Projection.From, nil)
	batch.Queue(`INSERT INTO satchel_private.projection (name, id)
		SELECT $1, coalesce(max(id), 0) + 1 FROM satchel_private.projection ON CONFLICT (name) DO NOTHING`, rule.Target())
}

func like(patterns []string) []string {
	escape := strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`)
	likes := make([]string, len(patterns))
	for i, pattern := range patterns {
		likes[i] = escape.Replace(pattern)
	}
	return likes
}
