package digest

import (
	"context"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/platform/pg"
)

// Only a query can read a generated column or a projection, and planning a query runs the functions in
// the table's indexes and statistics, which any owner may choose. So the query is planned
// inside a function of a role that can read nothing but one view, in a read-only
// savepoint. Called in a select list, the function hands its rows over one by one.
const (
	containedView = "pg_temp.satchel_read"
	openContained = `
		SAVEPOINT contained;
		SET LOCAL session_replication_role = replica;
		INSERT INTO satchel_private.nested DEFAULT VALUES;
		CREATE TEMP VIEW satchel_read AS %s;
		GRANT SELECT ON pg_temp.satchel_read TO pg_database_owner;
		CREATE FUNCTION pg_temp.satchel_read() RETURNS SETOF pg_temp.satchel_read
			LANGUAGE sql STABLE SECURITY DEFINER AS 'TABLE pg_temp.satchel_read';
		ALTER FUNCTION pg_temp.satchel_read OWNER TO pg_database_owner;
		SET LOCAL transaction_read_only = on`
	readContained  = `SELECT (r).* FROM (SELECT pg_temp.satchel_read()) AS found(r)`
	closeContained = `ROLLBACK TO contained; RELEASE contained; SELECT satchel_private.refuse_prepared()`
)

// NeedsQuery reports whether the source can be read only in a transaction that may write, although nothing stays written.
func (s Source) NeedsQuery() bool { return s.Generated || s.EachQuery != nil }

func (s Source) copyContained(ctx context.Context, conn *pgconn.PgConn, w io.Writer) error {
	read := func(query string) error { return s.copyQuery(ctx, conn, query, w) }
	if s.EachQuery != nil {
		return s.EachQuery(read)
	}
	return read("SELECT " + pg.Idents(s.Columns) + " FROM ONLY " + s.SQL)
}

func (s Source) copyQuery(ctx context.Context, conn *pgconn.PgConn, query string, w io.Writer) error {
	s.SQL = containedView
	return Contain(ctx, conn, query, func(rows string) error {
		w, err := s.inUnicodeOrder(ctx, conn, w)
		if err != nil {
			return err
		}
		_, err = conn.CopyTo(ctx, w, "COPY ("+rows+") TO STDOUT")
		return err
	})
}

// Contain calls read with a statement that gives the rows of a query, and runs none of the query's code with the
// node's rights. It needs a transaction, which must be rolled back if it fails.
func Contain(ctx context.Context, conn *pgconn.PgConn, query string, read func(rows string) error) error {
	if err := conn.Exec(ctx, fmt.Sprintf(openContained, query)).Close(); err != nil {
		return err
	}
	if err := read(readContained); err != nil {
		return err
	}
	return conn.Exec(ctx, closeContained).Close()
}
