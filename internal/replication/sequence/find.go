package sequence

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

//go:embed uses.sql
var uses string

// usesOfTables gives rel, attname and seq for the tables in $1. OFFSET 0 has each table looked up by
// index, whatever the catalog's statistics say. Another session's temporary sequence cannot be read.
var usesOfTables = `
	SELECT DISTINCT t.rel, u.attname, u.seq
	FROM unnest($1::oid[]) AS t(rel),
	LATERAL (SELECT t.rel UNION SELECT relid::oid FROM pg_partition_ancestors(t.rel)) AS above(rel),
	LATERAL (SELECT attname, seq FROM (` + uses + `) AS u WHERE u.rel = above.rel OFFSET 0) AS u
	WHERE (SELECT relkind = 'S' AND relpersistence <> 't' FROM pg_class WHERE oid = u.seq)`

// TablesToPass returns those of the tables for which PassRows has work: they have sequences,
// and can have rows. It is one query, which locks none of them.
func TablesToPass(ctx context.Context, db pg.Querier, tables []uint32) ([]uint32, error) {
	rows, _ := db.Query(ctx, `
		SELECT DISTINCT rel FROM (`+usesOfTables+`) AS u
		WHERE (SELECT relkind = 'r' FROM pg_class WHERE oid = rel) ORDER BY rel`, tables)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// Split names the sequences of some tables that also feed another table which is written here.
func Split(ctx context.Context, db pg.Querier, tables []uint32) (names []string, _ error) {
	type used struct {
		OID  uint32
		Name string
	}
	// One that a single column of an ordinary table uses cannot be shared.
	rows, _ := db.Query(ctx, `
		SELECT seq, seq::regclass::text FROM (`+uses+`) AS u JOIN pg_class c ON c.oid = u.rel
		WHERE seq IN (SELECT seq FROM (`+usesOfTables+`) AS moving)
		GROUP BY seq HAVING count(DISTINCT rel) > 1 OR bool_or(c.relkind = 'p') ORDER BY 2`, tables)
	candidates, err := pgx.CollectRows(rows, pgx.RowToStructByPos[used])
	if err != nil {
		return nil, err
	}
	for _, candidate := range candidates {
		isShared, err := feedsOtherTable(ctx, db, candidate.OID, tables)
		if err != nil {
			return nil, err
		}
		if isShared {
			names = append(names, candidate.Name)
		}
	}
	return names, nil
}

// feedsOtherTable reports whether a table that is written here uses the sequence, apart from those that are
// moving. A partitioned table never has a guard, so its partitions count in its place.
func feedsOtherTable(ctx context.Context, db pg.Querier, sequence uint32, moving []uint32) (feeds bool, err error) {
	err = db.QueryRow(ctx, `
		WITH RECURSIVE fed(rel) AS (
			SELECT rel FROM (`+uses+`) AS u WHERE seq = $1
			UNION
			SELECT c.oid FROM fed JOIN pg_inherits i ON i.inhparent = fed.rel JOIN pg_class c ON c.oid = i.inhrelid WHERE c.relispartition)
		SELECT EXISTS (
			SELECT FROM fed JOIN pg_class c ON c.oid = fed.rel
			WHERE c.relkind = 'r' AND c.oid <> ALL ($2::oid[])
			  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'satchel_guard'))`,
		sequence, moving).Scan(&feeds)
	return feeds, err
}
