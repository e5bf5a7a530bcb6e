package node

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/applier/verify"
	"satchel/internal/model/status"
	"satchel/internal/replication/replica"
)

func (n *node) verifyInBackground(ctx context.Context) {
	background := verify.Background{
		Period: func() time.Duration { return n.currentConfig().VerifyEvery },
		Databases: func() map[*pgxpool.Pool]map[string]*verify.Stream {
			all := map[*pgxpool.Pool]map[string]*verify.Stream{}
			for _, db := range n.databases {
				if streams := db.applier.VerifiedStreams(); len(streams) > 0 {
					all[db.pool] = streams
				}
			}
			return all
		},
	}
	background.Run(ctx)
}

// streams reports on those into the database. While that does not answer, the last known differences stand.
func (db *database) streams(ctx context.Context) []status.Stream {
	if !db.isServed() {
		return nil // the node beside the primary reports them
	}
	streams := db.applier.Streams()
	if fault, _ := db.health(); fault == nil && len(streams) > 0 {
		if names, err := replica.Differing(ctx, db.pool); err == nil {
			db.differing.Store(&names)
		}
	}
	if names := db.differing.Load(); names != nil {
		for i, s := range streams {
			streams[i].Differing = (*names)[s.Origin]
		}
	}
	return streams
}

// verifiedTables returns the database's replica tables that can be compared, by their OIDs.
func (db *database) verifiedTables(ctx context.Context) (map[uint32]status.Table, error) {
	verdicts, err := replica.Verdicts(ctx, db.pool)
	tables := map[uint32]status.Table{}
	for _, v := range verdicts {
		verification := &status.Verification{
			EqualAt: v.EqualAt, DiffersAt: v.DiffersAt, IsOverdue: verify.IsOverdue(v, db.node.currentConfig().VerifyEvery),
		}
		tables[v.Local] = status.Table{Name: v.Name, Database: db.name, Role: status.Replica, Origin: v.Origin, Verification: verification}
	}
	return tables, err
}

// VerifiedTables implements dashboard.Source. A database that does not answer has a metric of its own.
func (n *node) VerifiedTables(ctx context.Context) (all []status.Table, _ error) {
	for _, db := range n.sorted() {
		if fault, _ := db.health(); fault != nil {
			continue
		}
		tables, _ := db.verifiedTables(ctx)
		for _, t := range tables {
			all = append(all, t)
		}
	}
	return all, nil
}
