package ship

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/catalog"
	"satchel/internal/change"
	"satchel/internal/pg"
)

// snapshot is the origin as it was at one position.
type snapshot struct {
	conn *pgx.Conn
	at   change.Position
	now  pg.Querier // sees the present
}

// errMoved says that a table changed in a way that a snapshot cannot see past.
var errMoved = errors.New("a table was altered or truncated while it was being read")

func (r *route) snapshot(ctx context.Context) (*snapshot, error) {
	conn, at, err := r.Capture.Snapshot(ctx)
	return &snapshot{conn: conn, at: at, now: r.DB}, err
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
	if code := pg.Code(err); code == pg.LockNotAvailable || code == pg.UndefinedTable || code == pg.UndefinedSchema {
		return errMoved
	} else if err != nil {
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
		} else if len(now) == 0 || !reflect.DeepEqual(now[0].Table.Types, t.Types) {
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
