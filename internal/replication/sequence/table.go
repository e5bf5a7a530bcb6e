package sequence

import (
	"context"
	"fmt"
	"math"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"satchel/internal/platform/pg"
)

// openedTable reads the keys of a table, and runs no code of its owner's.
type openedTable struct {
	conn *pgx.Conn
	oid  uint32
	// sql is the quoted name.
	sql string
}

// openTable locks a table for reading. It changes settings of the transaction, so it belongs in a savepoint.
//
// Constraint exclusion would evaluate parts of the table's checks. Without row_security, a policy that applies
// is an error and hides nothing. After deadlock_timeout, PostgreSQL cancels an autovacuum that is in the way.
func openTable(ctx context.Context, conn *pgx.Conn, oid uint32) (openedTable, error) {
	t := openedTable{conn: conn, oid: oid}
	if err := conn.QueryRow(ctx, `SELECT $1::oid::regclass::text`, oid).Scan(&t.sql); err != nil {
		return t, err
	}
	_, err := conn.Exec(ctx, fmt.Sprintf(`
		SET LOCAL constraint_exclusion = off; SET LOCAL row_security = off;
		SET LOCAL lock_timeout = %d; SET LOCAL deadlock_timeout = '10ms';
		LOCK TABLE ONLY %s IN ACCESS SHARE MODE`, longestWait.Milliseconds(), t.sql))
	if err != nil {
		return t, fmt.Errorf("locking %s to read its keys: %w", t.sql, err)
	}
	var locked uint32
	if err := conn.QueryRow(ctx, `SELECT $1::text::regclass::oid`, t.sql).Scan(&locked); err != nil {
		return t, err
	}
	if locked != oid {
		return t, fmt.Errorf("%s: %w", t.sql, pg.ErrTableChanged)
	}
	return t, nil
}

// column is one that uses a sequence.
type column struct {
	name   string
	kind   columnKind
	format keyFormat
	// bounds are the numbers that fit into it.
	bounds bounds
	// description completes "the column is".
	description string
}

func (t openedTable) column(ctx context.Context, name string) (column, error) {
	c := column{name: name, bounds: allValues}
	var base uint32
	var modifier int32
	var isText, isGenerated bool
	var expression string
	err := t.conn.QueryRow(ctx, `
		WITH RECURSIVE a AS (SELECT * FROM pg_attribute WHERE attrelid = $1 AND attname = $2),
		types(oid, modifier, depth) AS (
			SELECT atttypid, atttypmod, 0 FROM a
			UNION ALL
			SELECT t.typbasetype, t.typtypmod, depth + 1 FROM types JOIN pg_type t USING (oid) WHERE t.typtype = 'd')
		SELECT t.oid, modifier, t.typcategory = 'S', a.attgenerated <> '', 'of type ' || format_type(a.atttypid, a.atttypmod),
		       coalesce(
		           (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = $1 AND adnum = a.attnum AND a.attgenerated = ''),
		           (SELECT pg_get_expr(d.adbin, 0) FROM pg_partition_ancestors($1::oid) WITH ORDINALITY AS above(rel, depth)
		            JOIN pg_attribute p ON p.attrelid = rel AND p.attname = $2 AND p.attgenerated = ''
		            JOIN pg_attrdef d ON d.adrelid = rel AND d.adnum = p.attnum ORDER BY depth LIMIT 1),
		           (SELECT pg_get_expr(typdefaultbin, 0) FROM types JOIN pg_type USING (oid) WHERE typdefaultbin IS NOT NULL ORDER BY depth LIMIT 1),
		           '')
		FROM a, types JOIN pg_type t USING (oid) WHERE t.typtype <> 'd'`,
		t.oid, name).Scan(&base, &modifier, &isText, &isGenerated, &c.description, &expression)
	format, isReadable := readKeyFormat(expression)
	switch {
	case isGenerated:
		// It can own a sequence, but COPY refuses it.
		c.description = "generated"
	case isText && !isReadable:
		c.description = "filled by a default whose keys do not end with the sequence's value in decimal digits"
	case isText:
		c.kind = textKind
		c.format = format
		c.bounds = format.bounds()
	case base == pgtype.Int2OID:
		c.kind = numberKind
		c.bounds = bounds{math.MinInt16, math.MaxInt16}
	case base == pgtype.Int4OID:
		c.kind = numberKind
		c.bounds = bounds{math.MinInt32, math.MaxInt32}
	case base == pgtype.Int8OID:
		c.kind = numberKind
	case base == pgtype.NumericOID:
		c.kind = numberKind
		c.bounds = numericBounds(modifier)
	}
	return c, err
}

// lastKey returns the column's last key in the direction of the series and within its bounds, or nil if it has none.
func (t openedTable) lastKey(ctx context.Context, c column, s series) (key *int64, err error) {
	if c.kind == textKind {
		return t.copyLastKey(ctx, c, s)
	}
	var canPlan bool
	err = inSavepoint(ctx, t.conn, func() (err error) {
		canPlan, err = t.lockToPlan(ctx, c)
		if canPlan {
			key, err = t.selectLastKey(ctx, c, s)
		}
		return err
	})
	if err != nil && pg.Code(err) != pgerrcode.LockNotAvailable {
		return nil, err
	}
	if !canPlan {
		return t.copyLastKey(ctx, c, s)
	}
	return key, err
}

// lockToPlan reports whether a query on the column can be planned and run with none but the server's own code.
// The planner evaluates the constant parts of all index expressions, index predicates and statistics expressions.
// The lock keeps new ones out, and no reader or writer waits for it. An older snapshot might not show them all.
func (t openedTable) lockToPlan(ctx context.Context, c column) (canPlan bool, err error) {
	if _, err := t.conn.Exec(ctx, `LOCK TABLE ONLY `+t.sql+` IN SHARE UPDATE EXCLUSIVE MODE`); err != nil {
		return false, err
	}
	err = t.conn.QueryRow(ctx, `
		SELECT current_setting('transaction_isolation') = 'read committed'
		   AND NOT EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = $1 AND stxexprs IS NOT NULL)
		   AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND (indexprs IS NOT NULL OR indpred IS NOT NULL))
		   AND NOT EXISTS (
			SELECT FROM pg_index i, unnest(i.indkey::int2[], i.indclass::oid[]) AS k(attnum, class), pg_attribute a
			WHERE i.indrelid = $1 AND a.attrelid = $1 AND a.attname = $2 AND a.attnum = k.attnum AND k.class >= 16384)`,
		t.oid, c.name).Scan(&canPlan)
	return canPlan, err
}

// selectLastKey can use an index. A fraction is rounded backwards, so the next whole number is beyond it.
func (t openedTable) selectLastKey(ctx context.Context, c column, s series) (key *int64, err error) {
	last := `ceil(min(%[1]s)::numeric)`
	if s.ascends() {
		last = `floor(max(%[1]s)::numeric)`
	}
	query := fmt.Sprintf(`SELECT `+last+`::bigint FROM ONLY %[2]s WHERE %[1]s BETWEEN '%[3]d'::bigint AND '%[4]d'::bigint`,
		pg.Ident(c.name), t.sql, s.min, s.max)
	// A prepared statement would be planned again later, without the lock.
	err = t.conn.QueryRow(ctx, query, pgx.QueryExecModeExec).Scan(&key)
	return key, err
}

// copyLastKey reads every row, and involves no planner. SQL_ASCII leaves text as it is stored, so none fails to convert.
func (t openedTable) copyLastKey(ctx context.Context, c column, s series) (*int64, error) {
	keys := keyScanner{series: s, kind: c.kind, format: c.format}
	_, err := t.conn.PgConn().CopyTo(ctx, &keys, `COPY `+pg.Columns(t.sql, []string{c.name})+` TO STDOUT (ENCODING 'SQL_ASCII')`)
	return keys.last, err
}
