package publisher

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/projector"
	"satchel/internal/replication/schema"
)

// copiedProjections returns the manifest's entries for the snapshot's projections. One is kept if the replica has
// its revision, and none of its tables was described since: that might end the stream on its way to the snapshot.
func (s *snapshot) copiedProjections(ctx context.Context, request wire.CopyRequest, continues bool) (tables []wire.Copied, _ error) {
	for _, p := range s.projections {
		baseline, err := schema.BaselineOf(ctx, s.conn, p.Table.OID, p.Table.Revision)
		if err != nil {
			return nil, err
		}
		isHeld := slices.ContainsFunc(request.Tables, func(t wire.ReplicaTable) bool { return t.OID == p.Table.OID && t.Revision == p.Table.Revision })
		tables = append(tables, wire.Copied{
			Entry: catalog.Entry{Version: p.Version, Table: p.Table, Baseline: baseline},
			Kept:  continues && isHeld && p.Version <= request.At.LSN && !slices.Contains(request.Want, p.Table.OID),
		})
	}
	return tables, nil
}

// projection returns the snapshot's projection with an ID, or nil.
func (s *snapshot) projection(id uint32) *projector.Projection {
	for _, p := range s.projections {
		if p.Table.OID == id {
			return p
		}
	}
	return nil
}

// readProjection calls f with a projection's rows, and a connection on which they can be read.
func (s *snapshot) readProjection(ctx context.Context, p *projector.Projection, f func(*pgconn.PgConn, digest.Source) error) error {
	rows := p.Rows(func(tables []*catalog.Table, read func() error) error { return s.whileLocked(ctx, tables, read) })
	return s.read(ctx, rows, func(conn *pgconn.PgConn) error { return f(conn, rows) })
}

func (s *snapshot) whileLocked(ctx context.Context, tables []*catalog.Table, read func() error) error {
	for _, t := range tables {
		if err := s.lockTable(ctx, t); err != nil {
			return err
		}
	}
	if err := read(); err != nil {
		return err
	}
	for _, t := range slices.Backward(tables) {
		if err := s.unlockTable(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// Baselines returns the digests of the projections' rows, in a transaction that has a snapshot and may write. A table's
// own must not go to their replicas. A projection that cannot be made gets none, and its streams say why.
func (o *Origin) Baselines(ctx context.Context, tx pgx.Tx) (baselines []schema.Baseline, _ error) {
	o.mu.Lock()
	rules := o.rules
	o.mu.Unlock()
	for _, rule := range rules.ProjectionsAt(o.Name) {
		baseline, err := o.baseline(ctx, tx, rule)
		if projector.AsMistake(err) != nil {
			continue
		}
		if err != nil {
			return nil, err
		}
		baselines = append(baselines, baseline)
	}
	return baselines, nil
}

func (o *Origin) baseline(ctx context.Context, tx pgx.Tx, rule placement.Rule) (schema.Baseline, error) {
	p, err := o.Projector.Load(ctx, tx, rule)
	if err != nil {
		return schema.Baseline{}, err
	}
	savepoint, err := tx.Begin(ctx)
	if err != nil {
		return schema.Baseline{}, err
	}
	rows := p.Rows(func(_ []*catalog.Table, read func() error) error { return read() })
	total, failure := rows.Total(ctx, tx.Conn().PgConn())
	if err := savepoint.Rollback(ctx); err != nil {
		return schema.Baseline{}, err
	}
	return schema.Baseline{Table: p.Table.OID, Version: p.Table.Revision, Digest: total}, failure
}
