package publisher

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
)

// snapshot is the origin as it was at one position.
type snapshot struct {
	conn *pgx.Conn
	at   change.Position
	name string     // by which another connection can share it
	now  pg.Querier // sees the present
}

// errMoved says that a table changed in a way that a snapshot cannot see past.
var errMoved = errors.New("a table was altered or truncated while it was being read")

func (r *route) snapshot(ctx context.Context) (*snapshot, error) {
	conn, at, err := r.Capture.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	s := &snapshot{conn: conn, at: at, now: r.DB}
	if err := conn.QueryRow(ctx, `SELECT pg_export_snapshot()`).Scan(&s.name); err != nil {
		pg.Close(conn)
		return nil, err
	}
	return s, nil
}

// read calls f with a connection on which the source, which must be held, can be read.
// Generated columns need a transaction that is not read-only, and so a second connection.
func (s *snapshot) read(ctx context.Context, source digest.Source, f func(*pgconn.PgConn) error) error {
	if !source.Generated {
		return f(s.conn.PgConn())
	}
	conn, err := pgx.ConnectConfig(ctx, s.conn.Config())
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	// Its lock may queue behind a migration that waits for the first connection's.
	_, err = conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT `+pg.Literal(s.name)+`; SET LOCAL lock_timeout = '500ms'`)
	if err == nil {
		err = f(conn.PgConn())
	}
	if pg.Code(err) == pgerrcode.LockNotAvailable {
		return errMoved
	}
	return err
}

// sums returns what a replica checks the table's generated columns by, if it has any.
func (s *snapshot) sums(ctx context.Context, t *catalog.Table) (sums []uint64, _ error) {
	source := digest.Computed(t)
	if !source.Generated {
		return nil, nil
	}
	err := s.read(ctx, source, func(conn *pgconn.PgConn) (err error) {
		sums, err = source.ColumnSums(ctx, conn)
		return err
	})
	return sums, err
}

// survey estimates a table's rows, and says whether they can travel in binary. Those
// would be misread without an error if a type had changed behind the event triggers' back.
func (s *snapshot) survey(ctx context.Context, t *catalog.Table) (rows int64, binary bool, err error) {
	var types []uint32
	err = s.conn.QueryRow(ctx, `
		SELECT greatest(reltuples, 0)::bigint, ARRAY(
			SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)
		FROM pg_class c WHERE oid = $1`, t.OID).Scan(&rows, &types)
	return rows, slices.EqualFunc(t.Stored(), types, func(c catalog.Column, actual uint32) bool { return c.Portable() && c.TypeOID == actual }), err
}

// hold locks a table until the matching release, and fails with errMoved unless
// it is still as the snapshot saw it: a rewritten table would look empty.
func (s *snapshot) hold(ctx context.Context, t *catalog.Table) error {
	// The time-out is below PostgreSQL's for deadlocks, so a migration is never the one to lose.
	_, err := s.conn.Exec(ctx, fmt.Sprintf(`SAVEPOINT held; SET LOCAL lock_timeout = '500ms'; LOCK TABLE ONLY %s IN ACCESS SHARE MODE`, t.SQL()))
	if code := pg.Code(err); code == pgerrcode.LockNotAvailable || code == pgerrcode.UndefinedTable || code == pgerrcode.InvalidSchemaName {
		return errMoved
	}
	if err != nil {
		return err
	}
	var same bool
	// The functions see the present, and the catalog's rows are the snapshot's.
	err = s.conn.QueryRow(ctx, `
		SELECT (to_regclass($1) = oid AND relfilenode = pg_relation_filenode(oid)) IS TRUE AND NOT EXISTS (
			SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
			AND (pg_identify_object_as_address('pg_class'::regclass, c.oid, attnum)).object_names[3] IS DISTINCT FROM attname)
		FROM pg_class c WHERE oid = $2`, t.SQL(), t.OID).Scan(&same)
	if err == nil && !same {
		return errMoved
	}
	return err
}

// release ends the latest hold, after the table has been read. No lock keeps an
// enum's labels from changing meanwhile, so they are checked now.
func (s *snapshot) release(ctx context.Context, t *catalog.Table) error {
	if len(t.Types) > 0 {
		now, err := entries(ctx, s.now, []uint32{t.OID})
		if err != nil {
			return err
		}
		if len(now) == 0 || !reflect.DeepEqual(now[0].Table.Types, t.Types) {
			return errMoved
		}
	}
	_, err := s.conn.Exec(ctx, `ROLLBACK TO held; RELEASE held`)
	return err
}

// take waits for one of the node's turns at reading a snapshot.
func (s *Service) take(ctx context.Context) (giveBack func(), err error) {
	select {
	case s.snapshots <- struct{}{}:
		return func() { <-s.snapshots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
