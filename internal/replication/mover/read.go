package mover

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/move"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
)

// The conditions that pick tables for tablesQuery.
const (
	allTables     = `true`
	stoppedTables = `r.stopped IS NOT NULL`
)

const tablesQuery = `
	SELECT rel::oid, satchel_private.path(rel), satchel_private.is_shy(rel), coalesce(r.origin, ''), p.rel IS NOT NULL,
	       CASE WHEN r.rel IS NULL THEN jsonb_build_object('primary', (SELECT name FROM satchel_private.database), 'term', p.term)
	            ELSE coalesce(satchel_private.place_of(rel), '{}') END,
	       r.stopped IS NOT NULL, r.live IS TRUE, coalesce((coalesce(p.entry, r.held) ->> 'version')::bigint, 0),
	       coalesce(p.lineage #> '{past,-1}', '{}'), r.differs_at IS NOT NULL, r.held #> '{table,projected}' IS NOT NULL
	FROM satchel_private.published p FULL JOIN satchel_private.replica r USING (rel)
	WHERE `

// readTables lists the database's shared tables that meet a condition. Parents come before their partitions.
func readTables(ctx context.Context, db pg.Querier, condition string) ([]move.Table, error) {
	rows, _ := db.Query(ctx, tablesQuery+condition+` ORDER BY 1`)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t move.Table, err error) {
		err = row.Scan(&t.OID, &t.Path, &t.SkipWildcards, &t.Origin, &t.Published, &t.Place, &t.Stopped, &t.Live, &t.Version, &t.Before, &t.Differs, &t.Projected)
		return t, err
	})
	// A table that is dropped during the query has no path.
	tables = slices.DeleteFunc(tables, func(t move.Table) bool { return len(t.Path) == 0 })
	slices.SortStableFunc(tables, func(a, b move.Table) int { return len(a.Path) - len(b.Path) })
	return tables, err
}

func readHandedOver(ctx context.Context, db pg.Querier) ([]move.HandedOver, error) {
	rows, _ := db.Query(ctx, `SELECT path, term, successor, replicas FROM satchel_private.handed_over WHERE replicas <> '{}' ORDER BY name`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (h move.HandedOver, err error) {
		err = row.Scan(&h.Path, &h.Term, &h.Successor, &h.Replicas)
		return h, err
	})
}

// readFacts reads the tables that meet a condition, and all else that decides how they flow.
func (d *Database) readFacts(ctx context.Context, condition string) (f move.Facts, err error) {
	f = move.Facts{Database: d.o.Name, File: d.service.o.File(), History: d.service.History()}
	if f.Last, err = schema.StoredMap(ctx, d.o.DB); err != nil {
		return f, err
	}
	if f.Tables, err = readTables(ctx, d.o.DB, condition); err != nil {
		return f, err
	}
	f.HandedOver, err = readHandedOver(ctx, d.o.DB)
	return f, err
}

// readNamed returns the shared tables that have the names among some keys, by name.
func readNamed(ctx context.Context, db pg.Querier, names map[string]uint64) (map[string]move.Table, error) {
	if len(names) == 0 {
		return nil, nil
	}
	var literals []string
	for name := range names {
		literals = append(literals, pg.Literal(name))
	}
	tables, err := readTables(ctx, db, `rel::oid IN (
		SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname || '.' || c.relname IN (`+strings.Join(literals, ", ")+`))`)
	named := map[string]move.Table{}
	for _, t := range tables {
		named[t.Name()] = t
	}
	return named, err
}

// readUnshared returns the tables of some names that are neither published nor guarded, by name.
func readUnshared(ctx context.Context, db pg.Querier, names []string) (map[string]move.Table, error) {
	rows, _ := db.Query(ctx, `
		SELECT c.oid, satchel_private.path(c.oid), satchel_private.is_shy(c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND n.nspname || '.' || c.relname IN (SELECT unnest($1::text[]))
		  AND NOT EXISTS (SELECT FROM satchel_private.published WHERE rel = c.oid::regclass)
		  AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = c.oid::regclass)`, names)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t move.Table, err error) {
		err = row.Scan(&t.OID, &t.Path, &t.SkipWildcards)
		return t, err
	})
	named := map[string]move.Table{}
	for _, t := range tables {
		if len(t.Path) > 0 {
			named[t.Name()] = t
		}
	}
	return named, err
}
