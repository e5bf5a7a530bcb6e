package safedelete

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// site answers for one local database.
type site struct {
	name string
	// node is this node's name, and savedDir its folder for saved rows.
	node, savedDir string
	log            *slog.Logger
	rules          func() placement.Map
	pool           *pgxpool.Pool
	// fault is set, and pool is not, if the connection string is bad.
	fault error
}

func newSite(name, url string, o Options) *site {
	pool, err := pg.NewPool(url, "delete", 0, 2, pg.Settings{"lock_timeout": "5s"})
	return &site{name: name, node: o.Node, savedDir: o.SavedDir, log: o.Log, rules: o.Map, pool: pool, fault: err}
}

func (s *site) close() {
	if s.fault == nil {
		s.pool.Close()
	}
}

// inTransaction runs f in a transaction, which is rolled back unless f commits it.
func (s *site) inTransaction(ctx context.Context, f func(pgx.Tx) error) error {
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
		pg.Close(conn.Conn()) // a table's code may have failed, and left its session state behind
	}
	return err
}

func (s *site) locate(ctx context.Context, table string) ([]location, error) {
	rows, _ := s.pool.Query(ctx, `SELECT home, name, shared FROM satchel_private.homes(satchel_private.table_named($1))`, table) // the rows carry the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[location])
}

// declare lists the foreign keys here that reference t. It lists none if the table of that name here has
// another primary.
func (s *site) declare(ctx context.Context, t target) (d declarations, _ error) {
	d.Saves = true
	var table placement.Table
	var shared bool
	err := s.pool.QueryRow(ctx, `
		SELECT (SELECT jsonb_agg(k) FROM satchel_private.references_to(rel) AS k), satchel_private.path(rel), satchel_private.is_shy(rel), h.shared
		FROM satchel_private.table_named($1) AS rel, satchel_private.homes(rel) AS h WHERE h.name = $1 AND h.home = $2`,
		t.Table, t.Database).Scan(&d.Keys, &table.Path, &table.SkipWildcards, &shared)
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
	err := s.inTransaction(ctx, func(tx pgx.Tx) error {
		st := &statement{tx: tx}
		if err := st.selectMatches(ctx, request); err != nil {
			return err
		}
		return st.read(ctx, func(row []*string) error {
			found = append(found, match{Key: int(number(row[0])) - 1, Rows: number(row[1]), Values: row[2:]})
			return nil
		})
	})
	return found, err
}

// number reads a count that PostgreSQL has printed.
func number(text *string) int64 {
	n, _ := strconv.ParseInt(*text, 10, 64)
	return n
}

func (s *site) change(ctx context.Context, request changeRequest) (result changeResult, _ error) {
	saver := s.newRowSaver(request.Cycle)
	defer func() { saver.file.Close() }()
	err := s.inTransaction(ctx, func(tx pgx.Tx) (err error) {
		if request.Save {
			for _, e := range request.Edits {
				if err := saver.add(ctx, tx, e, nil, true); err != nil {
					return err
				}
			}
		}
		if result.Rows, err = applyEdits(ctx, tx, request.Edits); err != nil || request.Trial {
			return err
		}
		var changed int64
		for _, n := range result.Rows {
			changed += n
		}
		if request.Save && changed > saver.rows {
			return errors.New("more rows were added while the others were being saved")
		}
		if result.Saved, err = saver.keep(); err != nil {
			return err
		}
		return tx.Commit(ctx)
	})
	if refused, ok := errors.AsType[refusedError](err); ok {
		return changeResult{Refusal: refused.message}, nil
	}
	return result, err
}

// applyEdits returns each edit's row count.
func applyEdits(ctx context.Context, tx pgx.Tx, edits []edit) (rows []int64, _ error) {
	st := &statement{tx: tx}
	if err := st.applyEdits(ctx, edits); err != nil {
		return nil, err
	}
	err := st.write(ctx, func(row []*string) error {
		for counts := range slices.Chunk(row, 2) {
			if number(counts[1]) > 0 {
				return refusedError{"the columns would still hold the deleted key"}
			}
			rows = append(rows, number(counts[0]))
		}
		return nil
	})
	return rows, err
}
