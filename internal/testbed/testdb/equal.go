package testdb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// display makes equal values read the same in any database.
const display = `SET LOCAL DateStyle = 'ISO,YMD'; SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC';
	SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL lc_monetary = 'C'; SET LOCAL search_path = pg_catalog`

// listTables gives each table's columns in name order, as the two ends may number them differently.
const listTables = `
	SELECT c.oid::regclass::text,
	       (SELECT coalesce(string_agg(quote_ident(attname), ', ' ORDER BY attname), '')
	        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind IN ('r', 'p') AND n.nspname || '.' || c.relname LIKE ANY ($1)
	ORDER BY 1`

type table struct{ Name, Columns string }

// Diff returns nil if both databases have the same tables that match the patterns
// ("schema.table", with * as wildcard), and each holds the same columns and rows:
// compared as text, FROM ONLY, with duplicates counted. It is an error if none match.
func Diff(a, b *DB, patterns ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return a.snapshot(ctx, patterns, func(inA pgx.Tx, tables []table) error {
		return b.snapshot(ctx, patterns, func(inB pgx.Tx, others []table) error {
			if len(tables) == 0 || !slices.Equal(tables, others) {
				return fmt.Errorf("tables matching %v: %s has %v, %s has %v", patterns, a.Name, tables, b.Name, others)
			}
			var errs []error
			for _, t := range tables {
				if err := diffTable(ctx, inA, inB, t); err != nil {
					errs = append(errs, fmt.Errorf("%s (%s) in %s and %s: %w", t.Name, t.Columns, a.Name, b.Name, err))
				}
			}
			return errors.Join(errs...)
		})
	})
}

// Equal requires Diff to find nothing, now.
func (db *DB) Equal(other *DB, patterns ...string) {
	db.t.Helper()
	Must(db.t, Diff(db, other, patterns...))
}

// AwaitEqual waits until Diff finds nothing.
func (db *DB) AwaitEqual(other *DB, patterns ...string) {
	db.t.Helper()
	Eventually(db.t, func() error { return Diff(db, other, patterns...) })
}

func (db *DB) snapshot(ctx context.Context, patterns []string, read func(pgx.Tx, []table) error) error {
	like := make([]string, len(patterns))
	for i, pattern := range patterns {
		like[i] = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`, "*", "%").Replace(pattern)
	}
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, display); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, listTables, like)
		tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
		if err != nil {
			return err
		}
		return read(tx, tables)
	})
}

func diffTable(ctx context.Context, a, b pgx.Tx, t table) error {
	rows := fmt.Sprintf(`SELECT ROW(%s)::text AS r FROM ONLY %s`, t.Columns, t.Name)
	digest := `SELECT count(*) || ' rows, digest ' || coalesce(sum(('x' || left(md5(r), 16))::bit(64)::bigint), 0) FROM (` + rows + `) t`
	var inA, inB string
	if err := errors.Join(a.QueryRow(ctx, digest).Scan(&inA), b.QueryRow(ctx, digest).Scan(&inB)); err != nil || inA == inB {
		return err
	}
	surplus := map[string]int{}
	for sign, tx := range map[int]pgx.Tx{1: a, -1: b} {
		var row string
		result, _ := tx.Query(ctx, rows)
		if _, err := pgx.ForEachRow(result, []any{&row}, func() error { surplus[row] += sign; return nil }); err != nil {
			return err
		}
	}
	var sample []string
	for row, n := range surplus {
		if n != 0 && len(sample) < 6 {
			sample = append(sample, fmt.Sprintf("\n  %+d in the first: %.200s", n, row))
		}
	}
	return fmt.Errorf("%s against %s%s", inA, inB, strings.Join(sample, ""))
}
