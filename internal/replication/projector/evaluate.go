package projector

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/projection"
	"satchel/internal/platform/pg"
)

// Evaluate is a projection.Evaluator for a state's plan. It fails with catalog.ErrNeedCopy if PostgreSQL refuses a
// row. That may be an old one which no longer fits today's types, so only a copy shows whether the mistake lasts.
func (p *Projector) Evaluate(ctx context.Context, state *projection.State, inputs []change.Row) (computed []change.Row, _ error) {
	err := p.pool.AcquireFunc(ctx, func(pooled *pgxpool.Conn) error {
		conn := pooled.Conn()
		call, err := prepareFunction(ctx, conn, state)
		if err == nil {
			computed, err = callFunction(ctx, conn, call, inputs)
		}
		if err != nil {
			pg.Close(conn) // its function may be for objects that are gone
		}
		return err
	})
	if !isTransient(err) {
		return nil, fmt.Errorf("%w: %w", catalog.ErrNeedCopy, err)
	}
	return computed, err
}

// The function's body is bound as it is created, so its owner needs no rights to name anything. Without the rows
// in pg_depend it keeps no migration from dropping a type or a function; a call then fails.
const createFunction = `
	SET LOCAL lock_timeout = '250ms';
	CREATE FUNCTION %[1]s(text[], int) RETURNS SETOF record LANGUAGE sql STABLE SECURITY DEFINER BEGIN ATOMIC %[2]s; END;
	ALTER FUNCTION %[1]s OWNER TO pg_database_owner;
	DELETE FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = '%[1]s'::regproc AND refclassid <> 'pg_namespace'::regclass`

// prepareFunction gives the connection a temporary function for the plan, once, and returns the query that calls it.
func prepareFunction(ctx context.Context, conn *pgx.Conn, state *projection.State) (string, error) {
	name := fmt.Sprintf("pg_temp.satchel_project_%d", state.Basis())
	if call, isKnown := conn.PgConn().CustomData()[name].(string); isKnown {
		return call, nil
	}
	var detours map[string]string
	err := conn.QueryRow(ctx, `SELECT jsonb_object_agg(name, satchel_private.input_detour(type_oid)) FROM jsonb_to_recordset($1) AS c(name text, type_oid oid)`,
		append([]catalog.Column{}, state.Plan.Inputs()...)).Scan(&detours)
	if err != nil {
		return "", err
	}
	query, width := state.Plan.Evaluation(detours)
	if _, err := conn.Exec(ctx, fmt.Sprintf(createFunction, name, query)); err != nil {
		return "", err
	}
	columns := []string{"number int"}
	for i := range width {
		columns = append(columns, fmt.Sprintf("value_%d text", i))
	}
	call := fmt.Sprintf("SELECT * FROM %s($1, $2) AS (%s)", name, strings.Join(columns, ", "))
	conn.PgConn().CustomData()[name] = call
	return call, nil
}

// callFunction takes one round trip. It prepares no statement, which the function's code could replace.
func callFunction(ctx context.Context, conn *pgx.Conn, call string, inputs []change.Row) ([]change.Row, error) {
	array, err := conn.TypeMap().Encode(pgtype.TextArrayOID, pgtype.BinaryFormatCode, byColumn(inputs), nil)
	if err != nil {
		return nil, err
	}
	batch := &pgconn.Batch{}
	batch.ExecParams("BEGIN READ ONLY", nil, nil, nil, nil)
	batch.ExecParams(call, [][]byte{array, []byte(strconv.Itoa(len(inputs)))}, nil, []int16{pgtype.BinaryFormatCode, pgtype.TextFormatCode}, nil)
	batch.ExecParams("ROLLBACK", nil, nil, nil, nil)
	batch.ExecParams("SELECT satchel_private.refuse_prepared()", nil, nil, nil, nil)
	results, err := conn.PgConn().ExecBatch(ctx, batch).ReadAll()
	if err != nil {
		return nil, err
	}
	computed := make([]change.Row, len(inputs))
	for _, texts := range results[1].Rows {
		number, err := strconv.Atoi(string(texts[0]))
		if err != nil {
			return nil, err
		}
		computed[number-1] = rowOf(texts[1:])
	}
	return computed, nil
}

// byColumn lists the rows' values column after column. NULL is nil.
func byColumn(rows []change.Row) pgtype.FlatArray[[]byte] {
	texts := make([][]byte, 0, len(rows)*len(rows[0]))
	for column := range rows[0] {
		for _, row := range rows {
			texts = append(texts, row[column].Text)
		}
	}
	return texts
}

func rowOf(texts [][]byte) change.Row {
	row := make(change.Row, len(texts))
	for i, text := range texts {
		if text != nil {
			row[i] = change.Value{State: change.Text, Text: text}
		}
	}
	return row
}
