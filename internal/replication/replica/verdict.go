package replica

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// Verdict is what comparisons have found of a live table that holds rows. Its times are by the server's clock.
type Verdict struct {
	Local        uint32
	Origin, Name string
	// EqualAt is when it was last found equal. DiffersAt is set from when it is found to differ, until it is found equal or copied.
	EqualAt, DiffersAt *time.Time
	// Age is the time since the latest of those, or since it was copied.
	Age time.Duration
	// Bytes estimates its size.
	Bytes int64
}

// Verdicts takes no lock on the tables. A table that a restore has made anew was not the one found equal.
func Verdicts(ctx context.Context, db pg.Querier) ([]Verdict, error) {
	rows, _ := db.Query(ctx, `
		SELECT c.oid, origin, n.nspname || '.' || c.relname, found.equal_at, differs_at,
		       (abs(extract(epoch FROM now() - greatest(found.equal_at, differs_at, copied_at))) * 1e9)::bigint,
		       (c.relpages::bigint + coalesce(toast.relpages, 0)) * current_setting('block_size')::int
		FROM satchel_private.replica JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = c.relnamespace
		LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid,
		LATERAL (SELECT CASE WHEN equal_as = c.oid THEN equal_at END) AS found(equal_at)
		WHERE live AND c.relkind = 'r'`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Verdict])
}

// Differing returns the names of the live tables that were found to differ, by origin.
func Differing(ctx context.Context, db pg.Querier) (names map[string][]string, err error) {
	err = db.QueryRow(ctx, `
		SELECT jsonb_object_agg(origin, names) FROM (
			SELECT origin, jsonb_agg(n.nspname || '.' || c.relname ORDER BY n.nspname, c.relname) AS names
			FROM satchel_private.replica JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE live AND differs_at IS NOT NULL GROUP BY origin) AS differing`).Scan(&names)
	return names, err
}

// DifferingTables returns the OIDs of all that were found to differ.
func DifferingTables(ctx context.Context, db pg.Querier) (locals []uint32, err error) {
	err = db.QueryRow(ctx, `SELECT ARRAY(SELECT rel::oid FROM satchel_private.replica WHERE differs_at IS NOT NULL)`).Scan(&locals)
	return locals, err
}

// Now is the server's time, at which a comparison begins.
func Now(ctx context.Context, db pg.Querier) (now time.Time, err error) {
	err = db.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&now)
	return now, err
}

// supersededSQL is true for a table that has been copied or compared since $1. A time in the future is of a clock that was set back.
const supersededSQL = `(greatest(copied_at, equal_at, differs_at) BETWEEN $1::timestamptz + interval '1 us' AND clock_timestamp())`

// Standing reports whether a comparison that began at that time could tell nothing new, and whether the table is known to differ.
func Standing(ctx context.Context, db pg.Querier, local uint32, began time.Time) (isSuperseded, differs bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(bool_or(`+supersededSQL+`), true), count(differs_at) > 0 FROM satchel_private.replica WHERE rel = $2::oid`,
		began, local).Scan(&isSuperseded, &differs)
	return isSuperseded, differs, err
}

// RecordVerdicts stores what a comparison has found of some tables, given by their OIDs here, and counts those. It passes
// over one that is superseded, or that a copy or a migration is busy with.
func RecordVerdicts(ctx context.Context, db pg.Querier, began time.Time, equal, differing []uint32) (int64, error) {
	tag, err := db.Exec(ctx, `
		UPDATE satchel_private.replica SET
			equal_at = CASE WHEN rel::oid = ANY ($2) THEN $1 ELSE equal_at END,
			equal_as = CASE WHEN rel::oid = ANY ($2) THEN rel::oid ELSE equal_as END,
			differs_at = CASE WHEN rel::oid = ANY ($3) THEN clock_timestamp() END
		WHERE satchel_private.is_installed() AND rel IN (
			SELECT rel FROM satchel_private.replica WHERE rel::oid = ANY ($2::oid[] || $3::oid[]) AND NOT `+supersededSQL+` FOR UPDATE SKIP LOCKED)`,
		began, equal, differing)
	return tag.RowsAffected(), err
}

// NoteCopied belongs in the transaction that loads a copy into the tables.
func NoteCopied(ctx context.Context, db pg.Querier, locals []uint32) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.replica SET copied_at = clock_timestamp(), differs_at = NULL WHERE rel::oid = ANY ($1)`, locals)
	return err
}
