package sequence

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// PassRows sets a table's sequences beyond the keys in its own rows, plus margin steps. The margin is cut down
// to 1 % of the values that the sequence and the column have left. Without keys it counts from the sequence's
// START. Keys outside a sequence's bounds are another site's, and do not count. Each sequence stays in its own
// series and never goes backwards, so repeating this is harmless. unset has a phrase for each that could not be set.
//
// Outside a transaction it commits by itself. Inside one, calls of nextval on a sequence that was set wait
// for its end. If the table or a sequence is not free within 250 ms, it fails with lock_not_available,
// has changed nothing, and can be tried again.
func PassRows(ctx context.Context, conn *pgx.Conn, table uint32, margin int64) (unset []string, err error) {
	tables, err := TablesToPass(ctx, conn, []uint32{table})
	if err != nil || len(tables) == 0 {
		return nil, err
	}
	pass := func() error {
		var moves []move
		err := inSavepoint(ctx, conn, func() (err error) {
			moves, unset, err = movesToPass(ctx, conn, table, margin)
			return err
		})
		if err != nil {
			return err
		}
		return advance(ctx, conn, moves)
	}
	if conn.PgConn().TxStatus() == 'I' {
		err = pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return pass() })
	} else {
		err = pass()
	}
	if err != nil {
		return nil, err
	}
	return unset, nil
}

// movesToPass locks no sequence against nextval, as reading the rows may take long.
func movesToPass(ctx context.Context, conn *pgx.Conn, oid uint32, margin int64) (moves []move, unset []string, _ error) {
	table, err := openTable(ctx, conn, oid)
	if err != nil {
		return nil, nil, err
	}
	sequences, err := ofTables(ctx, conn, oid)
	if err != nil {
		return nil, nil, err
	}
	for _, s := range sequences {
		column, err := table.column(ctx, s.Column)
		if err != nil {
			return nil, nil, err
		}
		if column.kind == otherKind {
			unset = append(unset, fmt.Sprintf("%s: column %s is %s", s.sql, pg.Ident(s.Column), column.description))
			continue
		}
		key, err := table.lastKey(ctx, column, s.series)
		if err != nil {
			return nil, nil, fmt.Errorf("reading the keys of %s: %w", table.sql, err)
		}
		if key == nil && margin <= 0 {
			continue
		}
		next, ok := s.passing(key, margin, column.bounds)
		if ok {
			moves = append(moves, move{s, next})
		} else if key != nil {
			unset = append(unset, fmt.Sprintf("%s: no value is left after %d", s.sql, *key))
		}
	}
	return moves, unset, nil
}

// inSavepoint rolls the work back in any case, which ends its settings, its locks on tables and its failure.
func inSavepoint(ctx context.Context, conn *pgx.Conn, work func() error) error {
	if _, err := conn.Exec(ctx, `SAVEPOINT satchel_sequence`); err != nil {
		return err
	}
	failure := work()
	_, err := conn.Exec(ctx, `ROLLBACK TO satchel_sequence; RELEASE satchel_sequence`)
	if failure != nil {
		return failure
	}
	return err
}
