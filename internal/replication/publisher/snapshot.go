package publisher

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/projector"
)

// snapshot is the origin as it was at one position.
type snapshot struct {
	conn    *pgx.Conn
	at      change.Position
	name    string     // by which another connection can share it
	current pg.Querier // sees the present
	// projections are those that the replica gets.
	projections []*projector.Projection
}

func (r *subscription) snapshot(ctx context.Context) (*snapshot, error) {
	conn, at, err := r.Capture.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	s := &snapshot{conn: conn, at: at, current: r.DB}
	err = conn.QueryRow(ctx, `SELECT pg_export_snapshot()`).Scan(&s.name)
	if err == nil {
		s.projections, err = r.loadProjections(ctx, conn)
	}
	if err != nil {
		pg.Close(conn)
		return nil, err
	}
	return s, nil
}

// read calls f with a connection on which the source can be read. Its tables must be locked. Generated
// columns and projections need a transaction that is not read-only, and so a second connection.
func (s *snapshot) read(ctx context.Context, source digest.Source, f func(*pgconn.PgConn) error) error {
	if !source.NeedsQuery() {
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
		return pg.ErrTableChanged
	}
	return err
}

// sums returns the checksums with which a replica verifies the table's generated columns, if it has any.
func (s *snapshot) sums(ctx context.Context, t *catalog.Table, unicode bool) (sums []uint64, _ error) {
	source := digest.Computed(t)
	source.AsPrinted = !unicode
	if !source.Generated {
		return nil, nil
	}
	err := s.read(ctx, source, func(conn *pgconn.PgConn) (err error) {
		sums, err = source.ColumnSums(ctx, conn)
		return err
	})
	return sums, err
}

// inspectTables lists the tables whose rows are copied, estimates those, and sets Binary where they can be sent
// in COPY's binary format. It checks the actual column types: had one changed without firing an event trigger,
// binary rows would be misread without an error.
func (s *snapshot) inspectTables(ctx context.Context, tables []wire.Copied) (readings []reading, _ error) {
	var list []uint32
	for i := range tables {
		if t := &tables[i]; !t.Kept && !t.Table.Partitioned() && !t.Table.Projected {
			readings = append(readings, reading{Copied: t})
			list = append(list, t.Table.OID)
		}
	}
	rows, _ := s.conn.Query(ctx, `
		SELECT place - 1, greatest((SELECT reltuples FROM pg_class WHERE oid = rel), 0)::bigint, ARRAY(
			SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)
		FROM unnest($1::oid[]) WITH ORDINALITY AS t(rel, place)`, list)
	var place, estimate int64
	var types []uint32
	_, err := pgx.ForEachRow(rows, []any{&place, &estimate, &types}, func() error {
		t := &readings[place]
		t.rows = estimate
		t.Binary = slices.EqualFunc(t.Table.Stored(), types, func(c catalog.Column, actual uint32) bool { return c.Portable() && c.TypeOID == actual })
		return nil
	})
	return readings, err
}

// lockTable locks a table until the matching unlockTable. It fails with pg.ErrTableChanged if the table
// has changed since the snapshot.
func (s *snapshot) lockTable(ctx context.Context, t *catalog.Table) error {
	// The time-out is below PostgreSQL's for deadlocks, so a migration is never the one to lose.
	return pg.LockForSnapshot(ctx, s.conn, t.SQL(), t.OID, 500*time.Millisecond)
}

// unlockTable undoes the latest lockTable, after the table has been read. No lock keeps an enum's labels
// from changing meanwhile, so they are checked now.
func (s *snapshot) unlockTable(ctx context.Context, t *catalog.Table) error {
	if len(t.Types) > 0 {
		now, err := readDescriptions(ctx, s.current, []uint32{t.OID})
		if err != nil {
			return err
		}
		if len(now) == 0 || !reflect.DeepEqual(now[0].Table.Types, t.Types) {
			return pg.ErrTableChanged
		}
	}
	return pg.UnlockForSnapshot(ctx, s.conn)
}
