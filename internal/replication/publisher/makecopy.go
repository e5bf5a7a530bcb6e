package publisher

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/spool"
)

// makeCopy writes the copy to disk, so that a slow link holds no snapshot or lock.
func (r *subscription) makeCopy(ctx context.Context, job *copyJob, request wire.CopyRequest) error {
	for {
		err := r.tryCopy(ctx, job, request)
		if !errors.Is(err, pg.ErrTableChanged) {
			return spoolFault(err)
		}
		job.progress.Store(&status.Progress{Step: "waiting for a schema change at " + r.Name})
		if !wake.After(ctx, 200*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (r *subscription) tryCopy(ctx context.Context, job *copyJob, request wire.CopyRequest) error {
	release, err := r.service.acquireSnapshotPermit(ctx)
	if err != nil {
		return err
	}
	defer release()
	from, err := r.checkPosition(ctx, request.At)
	head, _ := r.Queue.Head()
	continues := err == nil && from.Epoch == head.Epoch
	if err != nil && !errors.Is(err, change.ErrGone) {
		return err
	}
	if !continues {
		from = head
	}
	r.Queue.Acknowledge(r.Replica, from)
	// The copy must not go by a description that a change has slipped past.
	if err := r.Capture.Audit(ctx); err != nil {
		return err
	}
	// A replica may ask for a table because its rows did not fit its description.
	if len(request.Want) > 0 && continues {
		_, err := r.DB.Exec(ctx, `SELECT set_config('lock_timeout', '250ms', true), satchel_private.refresh($1)`, request.Want)
		if pg.Code(err) == pgerrcode.LockNotAvailable {
			return pg.ErrTableChanged
		}
		if err != nil {
			return err
		}
	}
	job.progress.Store(&status.Progress{Step: "taking a snapshot at " + r.Name})
	s, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	defer pg.Close(s.conn)
	if job.Manifest, err = r.buildManifest(ctx, s, request, continues && from.Epoch == s.at.Epoch); err != nil {
		return err
	}
	job.Manifest.Unrelated = !continues && request.At.Epoch == s.at.Epoch && !r.Queue.WasSent(r.Replica, request.At)
	if job.Manifest.Unrelated {
		job.Manifest.Ended = nil
	}
	if err := r.writeRows(ctx, s, job); err != nil {
		return err
	}
	return spool.WriteHeader(r.spool(r.Replica), job.copyHeader)
}

// buildManifest decides which tables to copy. One that was altered in any way since the
// replica's position is copied too, so that the replica can pass over every
// description on its way to the snapshot.
func (r *subscription) buildManifest(ctx context.Context, s *snapshot, request wire.CopyRequest, continues bool) (wire.Manifest, error) {
	m := wire.Manifest{ID: rand.Text(), At: s.at}
	tables, err := r.listTables(ctx, s.conn)
	if err != nil {
		return m, err
	}
	published := oids(tables)
	described, err := readDescriptions(ctx, s.conn, published)
	if err != nil {
		return m, err
	}
	versions := map[uint32]uint64{}
	var ended []uint32
	for _, t := range request.Tables {
		versions[t.OID] = t.Version
		if !slices.Contains(published, t.OID) {
			ended = append(ended, t.OID)
		}
	}
	for _, e := range described {
		kept := continues && versions[e.Table.OID] == e.Version && !slices.Contains(request.Want, e.Table.OID)
		m.Tables = append(m.Tables, wire.Copied{Entry: e, Kept: kept})
	}
	recopyDefaults(m.Tables, request.Tables)
	if request.At.Epoch != s.at.Epoch || len(ended) == 0 {
		return m, nil // another epoch's numbers say nothing of this one's tables
	}
	// Of a table that is gone, only the record of how it went is passed on. Without one, the replica keeps it.
	rows, _ := s.conn.Query(ctx, `
		SELECT jsonb_strip_nulls(jsonb_build_object('table', jsonb_build_object(
			'oid', c.oid::bigint, 'schema', n.nspname, 'name', c.relname,
			'path', satchel_private.path(c.oid), 'bound', pg_get_expr(c.relpartbound, c.oid),
			'inherits', (SELECT jsonb_agg(inhparent::bigint ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = c.oid))))
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY ($1)
		UNION ALL
		SELECT entry FROM satchel_private.unpublished WHERE rel = ANY ($1) AND NOT EXISTS (SELECT FROM pg_class WHERE oid = rel)`, ended)
	m.Ended, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (catalog.Entry, error) {
		e, err := pgx.RowTo[catalog.Entry](row)
		return tombstone(e), err
	})
	return m, err
}

// recopyDefaults has a default partition copied along with any sibling that changed
// or went. Its rows in the stream may be ones that the replica's sibling still claims.
func recopyDefaults(tables []wire.Copied, replicaTables []wire.Holding) {
	kept := map[uint32]bool{}
	changedRoots := map[string]bool{}
	for _, t := range tables {
		kept[t.Table.OID] = t.Kept
	}
	for _, h := range replicaTables {
		if path := h.Path; !kept[h.OID] && len(path) > 1 {
			changedRoots[path[len(path)-1]] = true
		}
	}
	isDefault := func(t catalog.Table) bool { return t.Bound == "DEFAULT" }
	for i, t := range tables {
		if path := t.Table.Path; (isDefault(t.Table) || slices.ContainsFunc(t.Table.Parents, isDefault)) && changedRoots[path[len(path)-1]] {
			tables[i].Kept = false
		}
	}
}
