package differences

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

//go:embed sql/*.sql
var files embed.FS

// reading runs a function in a read-only transaction, under the settings that fix how definitions are printed.
func reading(ctx context.Context, conn *pgx.Conn, read func(tx pgx.Tx) error) error {
	if conn.PgConn().TxStatus() != 'I' {
		return errors.New("the connection is in a transaction; end that first")
	}
	settings, err := files.ReadFile("sql/settings.sql")
	if err != nil {
		return err
	}
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return pgx.BeginTxFunc(ctx, conn, options, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, string(settings)); err != nil {
			return err
		}
		return read(tx)
	})
}

// query returns the one column of a file's query.
func query[T any](ctx context.Context, tx pgx.Tx, file string, args ...any) ([]T, error) {
	sql, err := files.ReadFile("sql/" + file + ".sql")
	if err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, string(sql), args...)
	items, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		return nil, fmt.Errorf("reading the catalog (%s): %w", file, err)
	}
	return items, nil
}

// readSequences returns the sequences that have one of the names, or belong to a table that has.
func readSequences(ctx context.Context, tx pgx.Tx, names []Name) ([]Sequence, error) {
	relations, err := query[uint32](ctx, tx, "relations", names)
	if err != nil {
		return nil, err
	}
	return query[Sequence](ctx, tx, "sequences", relations)
}

func (inv *Inventory) tableNames() (names []Name) {
	for _, t := range inv.Tables {
		names = append(names, t.Name)
	}
	return names
}

// roleNames returns those of all roles that the SQL for an inventory may name.
func (inv *Inventory) roleNames() (names []string) {
	for _, t := range inv.Tables {
		for _, g := range t.Grants {
			names = append(names, g.Role)
		}
	}
	for _, f := range inv.Functions {
		names = append(names, f.Owner)
		names = append(names, f.Callers...)
	}
	for _, needs := range inv.needs() {
		names = append(names, needs.Roles...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
