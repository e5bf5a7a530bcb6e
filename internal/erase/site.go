package erase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/pg"
	"satchel/internal/placement"
)

// site answers for one local database.
type site struct {
	name  string
	rules func() placement.Map
	pool  *pgxpool.Pool
	// fault is set, and pool is not, if the connection string is bad.
	fault error
}

func newSite(name, url string, rules func() placement.Map) *site {
	pool, err := pg.NewPool(url, "delete", 0, 2, pg.Settings{"lock_timeout": "5s"})
	return &site{name: name, rules: rules, pool: pool, fault: err}
}

func (s *site) close() {
	if s.fault == nil {
		s.pool.Close()
	}
}

// use runs f in a transaction, which is rolled back unless f commits it.
func (s *site) use(ctx context.Context, f func(pgx.Tx) error) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	tx, err := conn.Begin(ctx)
	if err == nil {
		if err = f(tx); err == nil && conn.Conn().PgConn().TxStatus() != 'I' {
			err = tx.Rollback(ctx)
		}
	}
	if err != nil {
		pg.Close(conn.Conn()) // a table's code that failed was not cleaned up after
	}
	return err
}

func (s *site) locate(ctx context.Context, table string) ([]home, error) {
	rows, _ := s.pool.Query(ctx, `SELECT home, name, shared FROM satchel_private.homes(satchel_private.table_named($1))`, table) // the rows carry the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[home])
}

// declare says nothing of a namesake that has another primary.
func (s *site) declare(ctx context.Context, t target) (d declarations, _ error) {
	var table placement.Table
	var shared bool
	err := s.pool.QueryRow(ctx, `
		SELECT (SELECT jsonb_agg(k) FROM satchel_private.references_to(rel) AS k), satchel_private.path(rel), satchel_private.is_shy(rel), h.shared
		FROM satchel_private.table_named($1) AS rel, satchel_private.homes(rel) AS h WHERE h.name = $1 AND h.home = $2`,
		t.Table, t.Database).Scan(&d.Keys, &table.Path, &table.Shy, &shared)
	switch {
	case errors.Is(err, pgx.ErrNoRows) && t.Database == s.name:
		return d, fmt.Errorf("it does not write a table %s; `satchel status` shows where the maps disagree", t.Table)
	case errors.Is(err, pgx.ErrNoRows):
		return d, nil
	case shared && t.Database == s.name:
		d.Replicas = s.rules().Role(s.name, table).Replicas
	}
	return d, err
}

func (s *site) find(ctx context.Context, request findRequest) (found []match, _ error) {
	err := s.use(ctx, func(tx pgx.Tx) error {
		st := &statement{tx: tx}
		if err := st.selectMatches(ctx, request); err != nil {
			return err
		}
		rows, err := st.read(ctx)
		for _, row := range rows {
			found = append(found, match{Key: int(number(row[0])) - 1, Rows: number(row[1]), Values: row[2:]})
		}
		return err
	})
	return found, err
}

// number reads a count that PostgreSQL has printed.
func number(text *string) int64 {
	n, _ := strconv.ParseInt(*text, 10, 64)
	return n
}

func (s *site) change(ctx context.Context, request changeRequest) (result changeResult, _ error) {
	err := s.use(ctx, func(tx pgx.Tx) error {
		st := &statement{tx: tx}
		if err := st.applyEdits(ctx, request.Edits); err != nil {
			return err
		}
		rows, err := st.write(ctx)
		if err != nil {
			return err
		}
		for counts := range slices.Chunk(rows[0], 2) {
			if result.Rows = append(result.Rows, number(counts[0])); number(counts[1]) > 0 {
				return refusedError{"the columns would still hold the deleted key"}
			}
		}
		if request.Trial {
			return nil
		}
		return tx.Commit(ctx)
	})
	if refused, ok := errors.AsType[refusedError](err); ok {
		return changeResult{Refusal: refused.message}, nil
	}
	return result, err
}
