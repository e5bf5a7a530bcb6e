package safedelete

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/projector"
)

// site answers for one local database.
type site struct {
	name string
	// node is this node's name, and savedDir its folder for saved rows.
	node, savedDir string
	log            *slog.Logger
	rules          func() placement.Map
	pool           *pgxpool.Pool
	projector      *projector.Projector
	// fault is set, and those two are not, if the connection string is bad.
	fault error
}

func newSite(name string, target *pg.Target, o Options) *site {
	s := &site{name: name, node: o.Node, savedDir: o.SavedDir, log: o.Log, rules: o.Map}
	s.pool, s.fault = target.NewPool("delete", 0, 2, pg.Settings{"lock_timeout": "5s"})
	if s.fault == nil {
		s.projector, s.fault = projector.New(target)
	}
	return s
}

func (s *site) close() {
	if s.fault == nil {
		s.pool.Close()
		s.projector.Close()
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

func (s *site) find(ctx context.Context, request findRequest) (found []match, _ error) {
	err := s.inTransaction(ctx, func(tx pgx.Tx) error {
		st := &statement{site: s, tx: tx, contained: request.usesProjections()}
		if err := st.selectMatches(ctx, request); err != nil {
			return err
		}
		return st.read(ctx, func(row []*string) error {
			found = append(found, request.readMatch(row))
			return nil
		})
	})
	return found, err
}

// readMatch reads a row of selectMatches.
func (r findRequest) readMatch(row []*string) match {
	m := match{Key: int(number(row[0])) - 1, Rows: number(row[1]), Values: row[2:][:len(r.Wanted)]}
	foreseen := row[2+len(r.Wanted):]
	if len(foreseen) == 0 {
		return m
	}
	m.Leaves = *foreseen[0] == "t"
	for i, name := range r.Wanted {
		if *foreseen[1+i] == "t" {
			m.Changed = append(m.Changed, name)
		}
	}
	return m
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
		if result.Rows, err = s.applyEdits(ctx, tx, request.Edits); err != nil || request.Trial {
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
func (s *site) applyEdits(ctx context.Context, tx pgx.Tx, edits []edit) (rows []int64, _ error) {
	st := &statement{site: s, tx: tx}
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
