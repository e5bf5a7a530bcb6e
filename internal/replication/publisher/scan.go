package publisher

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/projector"
	"satchel/internal/replication/scan"
	"satchel/internal/replication/spool"
)

// commitsPatience is how long a scan waits for commits to become visible.
const commitsPatience = 10 * time.Second

var errOtherTable = &wire.Refusal{State: status.Streaming, Cause: "the table is locked or has changed at its primary", Remedy: "wait a moment"}

func (o *Origin) scanFiles(replica string) spool.Files {
	return spool.Files{Dir: o.ScanDir, Name: replica}
}

// scanTable takes one step of a replica's background verification.
func (r *subscription) scanTable(ctx context.Context, l duplex, request wire.ScanRequest) error {
	if _, fault := r.health(); fault != nil {
		return fault
	}
	if r.guest != nil {
		if err := r.allowance.steps.Wait(ctx); err != nil {
			return err
		}
	}
	if request.AwaitCommits {
		if err := r.awaitCommits(ctx); err != nil {
			return err
		}
	}
	total, err := r.step(ctx, request)
	if errors.Is(err, pg.ErrTableChanged) || errors.Is(err, scan.ErrRewritten) {
		return errOtherTable
	}
	if err != nil {
		return err
	}
	return reply(l, wire.MessageFrame, wire.ScanState{Total: total})
}

// awaitCommits relies on a snapshot, which is given only once it sees every commit that has been decoded.
func (r *subscription) awaitCommits(ctx context.Context) error {
	if r.guest != nil {
		if err := r.allowance.snapshots.Wait(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, commitsPatience)
	defer cancel()
	conn, _, err := r.Capture.Snapshot(ctx)
	if err == nil {
		pg.Close(conn)
	}
	return err
}

func (r *subscription) step(ctx context.Context, request wire.ScanRequest) (*ranges.Total, error) {
	release, err := acquire(ctx, r.permits().scans)
	if err != nil {
		return nil, err
	}
	defer release()
	if request.ID == "" {
		return nil, r.scanFiles(r.Replica).Remove()
	}
	if head, _ := r.Queue.Head(); head.Epoch != request.Epoch || len(request.ID) > maxClaimedName || len(request.Salt) > maxClaimedName {
		return nil, errOtherTable
	}
	find := func(ctx context.Context, conn *pgx.Conn) (scan.Table, error) {
		t, err := r.findScanned(ctx, conn, request.OID)
		if err == nil && (!slices.Equal(t.Columns, request.Columns) || !slices.Equal(t.Key, request.Key)) {
			return t, errOtherTable
		}
		return t, err
	}
	return scan.Scan{Files: r.scanFiles(r.Replica), ID: request.ID}.Step(ctx, r.Capture.Target, request.Salt, find)
}

// findScanned finds a table or projection that the replica gets.
func (r *subscription) findScanned(ctx context.Context, conn *pgx.Conn, oid uint32) (scan.Table, error) {
	described, err := readDescriptions(ctx, conn, []uint32{oid})
	if err != nil {
		return scan.Table{}, err
	}
	if len(described) == 1 && r.flows(described[0].Table.Table) {
		return scan.Whole(oid, digest.Whole(&described[0].Table), true), nil
	}
	projections, err := r.loadProjections(ctx, conn)
	if err != nil {
		return scan.Table{}, err
	}
	for _, p := range projections {
		if p.Table.OID == oid {
			return scannedProjection(p), nil
		}
	}
	return scan.Table{}, errOtherTable
}

// scannedProjection has no versions, as those would tell when a withheld column is written.
func scannedProjection(p *projector.Projection) scan.Table {
	source := digest.SourceOf(&p.Table)
	t := scan.Table{Columns: source.Columns, Key: source.Key}
	for _, table := range p.Tables {
		query := func(condition string) string { return p.Plan.SelectWhere([]*catalog.Table{table}, condition) }
		t.Parts = append(t.Parts, scan.Part{OID: table.OID, SQL: table.SQL(), Select: query})
	}
	return t
}

func (r *subscription) sumScanned(ctx context.Context, request wire.SumsRequest) (ranges.Sums, error) {
	return scan.Scan{Files: r.scanFiles(r.Replica), ID: request.ID}.Read(func(hashes io.Reader) (ranges.Sums, error) {
		return request.Answer(ctx, r.metered(ctx, hashes))
	})
}

// removeOtherScans removes those of databases that are replicas no more.
func (o *Origin) removeOtherScans(replicas []string) {
	for _, files := range spool.List(o.ScanDir) {
		if slices.Contains(replicas, files.Name) {
			continue
		}
		if err := files.Remove(); err != nil {
			o.Log.Warn("cannot remove a table's hashes", "error", err)
		}
	}
}
