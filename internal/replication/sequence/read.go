// Package sequence sets the sequences of a table that begins to be written in this database, since
// replication leaves them behind its rows.
//
// A table's sequences are those that its columns own or use in a default, be it their domain's. A partition
// also has those of the tables above it. The package needs a superuser's connection with the settings
// that package pg pins, and nothing of Satchel's schemas.
package sequence

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Read returns the states of the tables' sequences, ordered by column. A table without sequences has no entry.
// It takes one query, and a second if a sequence has not been called. It waits only for a
// transaction that alters one of the sequences, and for as long as the caller's lock_timeout allows.
func Read(ctx context.Context, db pg.Querier, tables []uint32) (map[uint32][]catalog.Sequence, error) {
	found, err := ofTables(ctx, db, tables...)
	if err != nil {
		return nil, fmt.Errorf("reading sequences: %w", err)
	}
	states := map[uint32][]catalog.Sequence{}
	for _, s := range found {
		states[s.table] = append(states[s.table], s.Sequence)
	}
	return states, nil
}

// local is a sequence in this database, and the table whose column uses it, if it was found through one.
type local struct {
	series
	oid, table uint32
	cache      int64
	// sql is the quoted name.
	sql string
}

func ofTables(ctx context.Context, db pg.Querier, tables ...uint32) ([]local, error) {
	rows, _ := db.Query(ctx, statesQuery(usesOfTables), tables)
	return collect(ctx, db, rows)
}

// named returns the sequence of that name, or none.
func named(ctx context.Context, db pg.Querier, schema, name string) ([]local, error) {
	rows, _ := db.Query(ctx, statesQuery(`
		SELECT 0::oid, '', c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind = 'S' AND c.relpersistence <> 't'`), schema, name)
	return collect(ctx, db, rows)
}

// reread returns the present state of a sequence.
func reread(ctx context.Context, db pg.Querier, s local) (local, error) {
	rows, _ := db.Query(ctx, statesQuery(`SELECT 0::oid, '', $1::oid`), s.oid)
	found, err := collect(ctx, db, rows)
	if err != nil {
		return local{}, err
	}
	if len(found) == 0 {
		return local{}, fmt.Errorf("the sequence %s was dropped meanwhile; try again", s.sql)
	}
	return found[0], nil
}

// statesQuery adds the states to a query for a table, a column and a sequence. pg_sequence_last_value locks
// the sequence as nextval does. The name is printed after that, so that it cannot pass to another relation.
func statesQuery(sequences string) string {
	return `
		SELECT u.rel, u.attname::text, u.seq, u.seq::regclass::text, n.nspname, c.relname, u.last_value,
			s.seqstart, s.seqincrement, s.seqmin, s.seqmax, s.seqcache
		FROM (SELECT *, pg_sequence_last_value(seq) AS last_value FROM (` + sequences + ` OFFSET 0) AS u(rel, attname, seq) OFFSET 0) AS u
		JOIN pg_sequence s ON s.seqrelid = u.seq
		JOIN pg_class c ON c.oid = u.seq
		JOIN pg_namespace n ON n.oid = c.relnamespace
		ORDER BY u.rel, u.attname, n.nspname, c.relname`
}

// collect takes the rows of a statesQuery.
func collect(ctx context.Context, db pg.Querier, rows pgx.Rows) ([]local, error) {
	found, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (s local, err error) {
		var last *int64
		err = row.Scan(&s.table, &s.Column, &s.oid, &s.sql, &s.Schema, &s.Name, &last, &s.Start, &s.Increment, &s.min, &s.max, &s.cache)
		if last != nil {
			s.LastValue = *last
			s.IsCalled = true
		}
		return s, err
	})
	if err != nil {
		return nil, err
	}
	return found, readUncalled(ctx, db, found)
}

// readUncalled completes the states of the sequences that have not been called. After a RESTART or a
// setval their next value is not their START, and only a SELECT from the sequence shows it.
func readUncalled(ctx context.Context, db pg.Querier, found []local) error {
	places := map[uint32][]int{}
	var selects []string
	for i, s := range found {
		if s.IsCalled {
			continue
		}
		if places[s.oid] == nil {
			selects = append(selects, fmt.Sprintf(`(%d::oid, (SELECT ARRAY[last_value, is_called::int] FROM %s))`, s.oid, s.sql))
		}
		places[s.oid] = append(places[s.oid], i)
	}
	if len(selects) == 0 {
		return nil
	}
	// VALUES is planned in linear time, which UNION ALL is not. The statement is of no use again, so it is not prepared.
	rows, _ := db.Query(ctx, `SELECT oid, state[1], state[2] = 1 FROM (VALUES `+strings.Join(selects, ", ")+`) AS v(oid, state)`, pgx.QueryExecModeExec)
	var oid uint32
	var last int64
	var isCalled bool
	_, err := pgx.ForEachRow(rows, []any{&oid, &last, &isCalled}, func() error {
		for _, i := range places[oid] {
			found[i].LastValue = last
			found[i].IsCalled = isCalled
		}
		return nil
	})
	return err
}
