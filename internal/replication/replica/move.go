package replica

import (
	"context"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/platform/pg"
)

// Namesake is a replica table that has the name of one which a primary describes.
type Namesake struct {
	move.Copy
	Local uint32
	// Held is the description that it was last fed by, or nil.
	Held *catalog.Table
}

// Namesakes returns the replica tables that have some quoted names, by those names.
func Namesakes(ctx context.Context, db pg.Querier, names []string) (map[string]Namesake, error) {
	rows, _ := db.Query(ctx, `
		SELECT name, r.rel::oid, r.origin, r.live, coalesce(satchel_private.place_of(r.rel), '{}'), r.stopped IS NOT NULL,
		       r.held #> '{table,past}' IS NOT NULL, r.held -> 'table'
		FROM unnest($1::text[]) AS name JOIN satchel_private.replica r ON r.rel = to_regclass(name)`, names)
	defer rows.Close()
	found := map[string]Namesake{}
	for rows.Next() {
		var name string
		var n Namesake
		if err := rows.Scan(&name, &n.Local, &n.Origin, &n.Live, &n.Place, &n.Stopped, &n.HasMoved, &n.Held); err != nil {
			return nil, err
		}
		found[name] = n
	}
	return found, rows.Err()
}

// Stop takes an origin's tables out of its stream, to wait for a successor's. They are given by their OIDs here.
func Stop(ctx context.Context, db pg.Querier, tables []uint32, origin, successor string) error {
	_, err := db.Exec(ctx, `SELECT set_config('lock_timeout', '750ms', true), satchel_private.stop_replicas($1, $2, $3)`, tables, origin, successor)
	return err
}

// NoteHandOver adds the statement to a batch that stops a table at the end of its term. The stream must have reached that.
func NoteHandOver(batch *pgx.Batch, local uint32, word catalog.HandOver) {
	batch.Queue(`
		UPDATE satchel_private.replica r
		SET stopped = satchel_private.place_of(r.rel) || jsonb_build_object('next', $3::bigint, 'successor', $2::text), stopped_at = now(), origin = $2, live = false
		WHERE rel = $1::oid`, local, word.To, word.Term)
}

// Redirect has a stopped table wait for another origin.
func Redirect(ctx context.Context, db pg.Querier, local uint32, origin string) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.replica SET origin = $2 WHERE rel = $1::oid AND stopped IS NOT NULL`, local, origin)
	return err
}

// Outside returns the terms of those of some tables that are not in an origin's stream, by their names.
func Outside(ctx context.Context, db pg.Querier, origin string, tables []uint32) (terms map[string]uint64, err error) {
	if len(tables) == 0 {
		return nil, nil
	}
	err = db.QueryRow(ctx, `
		SELECT jsonb_object_agg(name, term) FILTER (WHERE name IS NOT NULL) FROM (
			SELECT held #>> '{table,path,0}', satchel_private.place_of(r.rel) -> 'term' FROM satchel_private.replica r
			WHERE rel = ANY ($2::oid[]::regclass[]) AND (origin <> $1 OR stopped IS NOT NULL)
			UNION ALL
			SELECT entry #>> '{table,path,0}', to_jsonb(term) FROM satchel_private.published WHERE rel = ANY ($2::oid[]::regclass[])) AS t(name, term)`,
		origin, tables).Scan(&terms)
	return terms, err
}

// HasOnlyStopped reports whether none of an origin's tables has ever been in its stream.
func HasOnlyStopped(ctx context.Context, db pg.Querier, origin string) (only bool, err error) {
	err = db.QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM satchel_private.replica WHERE origin = $1 AND stopped IS NULL)`, origin).Scan(&only)
	return only, err
}

// Overdue names the tables that have waited to join an origin's stream for longer than a move takes.
func Overdue(ctx context.Context, db pg.Querier, origin string) (names []string, err error) {
	err = db.QueryRow(ctx, `
		SELECT ARRAY(
			SELECT n.nspname || '.' || c.relname FROM satchel_private.replica JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE origin = $1 AND NOT live AND stopped_at < now() - interval '5 s' AND NOT held ? 'passed_over')`, origin).Scan(&names)
	return names, err
}
