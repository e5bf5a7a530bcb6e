package digest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Whole is the table with all its columns, generated ones too. If it has any, it can be
// read only in a transaction that may write, although nothing stays written.
func Whole(t *catalog.Table) Source { return sourceOf(t, t.Columns) }

// Computed is the table's key and its stored generated columns, for ColumnSums.
// It is read like Whole. It has no columns if the table has no such column.
func Computed(t *catalog.Table) Source {
	if !slices.ContainsFunc(t.Columns, func(c catalog.Column) bool { return c.Generated == "s" }) {
		return Source{}
	}
	return sourceOf(t, slices.DeleteFunc(slices.Clone(t.Columns), func(c catalog.Column) bool {
		return c.Generated != "s" && !slices.Contains(t.Key, c.Num)
	}))
}

// ColumnSums has a sum for each of the columns, over its values and their rows' keys.
func (s Source) ColumnSums(ctx context.Context, conn *pgconn.PgConn) ([]uint64, error) {
	w := &columnWriter{key: s.Key, sums: make([]uint64, len(s.Columns))}
	return w.sums, s.copyTo(ctx, conn, w)
}

// columnWriter relies on COPY sending one row per message.
type columnWriter struct {
	key  []int
	sums []uint64
	buf  []byte
}

func (w *columnWriter) Write(line []byte) (int, error) {
	fields := bytes.Split(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"))
	w.buf = w.buf[:0]
	for _, place := range w.key {
		w.buf = append(append(w.buf, fields[place]...), '\t')
	}
	keyLength := len(w.buf)
	for place, field := range fields {
		w.buf = append(w.buf[:keyLength], field...)
		sum := sha256.Sum256(w.buf)
		w.sums[place] += binary.BigEndian.Uint64(sum[:])
	}
	return len(line), nil
}

// Only a query can read a generated column, and planning a query runs the functions in
// the table's indexes and statistics, which any owner may choose. So the query is planned
// inside a function of a role that can read nothing but one view, in a read-only
// savepoint. Called in a select list, the function hands its rows over one by one.
const (
	openContained = `
		SAVEPOINT contained;
		SET LOCAL session_replication_role = replica;
		INSERT INTO satchel_private.nested DEFAULT VALUES;
		CREATE TEMP VIEW satchel_read AS SELECT %s FROM ONLY %s;
		GRANT SELECT ON pg_temp.satchel_read TO pg_database_owner;
		CREATE FUNCTION pg_temp.satchel_read() RETURNS SETOF pg_temp.satchel_read
			LANGUAGE sql STABLE SECURITY DEFINER AS 'TABLE pg_temp.satchel_read';
		ALTER FUNCTION pg_temp.satchel_read OWNER TO pg_database_owner;
		SET LOCAL transaction_read_only = on`
	readContained  = `COPY (SELECT (r).* FROM (SELECT pg_temp.satchel_read()) AS found(r)) TO STDOUT`
	closeContained = `ROLLBACK TO contained; RELEASE contained; SELECT satchel_private.refuse_prepared()`
)

func (s Source) copyContained(ctx context.Context, conn *pgconn.PgConn, w io.Writer) error {
	if err := conn.Exec(ctx, fmt.Sprintf(openContained, pg.Idents(s.Columns), s.SQL)).Close(); err != nil {
		return err
	}
	if _, err := conn.CopyTo(ctx, w, readContained); err != nil {
		return err
	}
	return conn.Exec(ctx, closeContained).Close()
}
