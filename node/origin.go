package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/capture"
	"satchel/internal/admin/config"
	"satchel/internal/model/change"
	"satchel/internal/model/failover"
	"satchel/internal/model/placement"
	"satchel/internal/replication/projector"
	"satchel/internal/replication/publisher"
	"satchel/internal/replication/schema"
	"satchel/store"
)

// origin is the queue, capture and publisher that a database has while it is the primary of any table.
type origin struct {
	*publisher.Origin
	queue   *store.Queue
	capture *capture.Capture
	stop    context.CancelFunc
	writer  sync.WaitGroup
}

func (n *node) feeds(origin, replica string) bool {
	return n.databases[origin] != nil && slices.Contains(n.mapInForce().Replicas(origin), replica)
}

func queuePath(c *config.Config, database string) string {
	return filepath.Join(c.DataDir, queueDir, database+".db")
}

func servedScansPath(c *config.Config, database string) string {
	return filepath.Join(c.DataDir, verifyDir, database, "served")
}

func grantsPath(c *config.Config, database string) string {
	return filepath.Join(c.DataDir, grantsDir, database+".json")
}

func (db *database) openOrigin(c *config.Config) error {
	projections, err := projector.New(db.target)
	if err != nil {
		return err
	}
	queue, err := store.Open(queuePath(c, db.name), func(size int64) int64 { return db.node.queueLimit(db, size) }, db.log)
	if err != nil {
		projections.Close()
		return err
	}
	queue.SetReplicas(db.inForce().Replicas(db.name))
	o := &origin{queue: queue, stop: func() {}}
	publish := func(ctx context.Context, conn *pgx.Conn, all bool) error {
		err := db.moves.Hold(func() error { return schema.Reconcile(ctx, conn, db.name, db.inForce(), all, db.log) })
		if errors.Is(err, schema.ErrTablesPending) {
			return nil // the audit reports those tables and tries them again, while the others flow
		}
		return err
	}
	o.capture = capture.New(capture.Options{
		Target:              db.target,
		DB:                  db.pool,
		Queue:               queue,
		Log:                 db.log,
		Publish:             publish,
		Server:              func() failover.Server { return db.currentStanding().Host.Server },
		Audited:             projections.Recount,
		Waiting:             db.setFault,
		ProjectionBaselines: func(ctx context.Context, tx pgx.Tx) ([]schema.Baseline, error) { return o.Baselines(ctx, tx) },
	})
	o.capture.OnCommit(func(commit change.LockedCommit) { db.node.locks.Committed(db.name, commit) })
	o.Origin = db.node.publishers.Add(publisher.Options{
		Name:           db.name,
		Queue:          queue,
		Capture:        o.capture,
		DB:             db.pool,
		Projector:      projections,
		Map:            func() placement.Map { return db.node.currentConfig().Tables },
		History:        db.node.moves.History,
		RefusePromoted: db.refusePromoted,
		SpoolDir:       filepath.Join(c.DataDir, outgoingDir, db.name),
		ScanDir:        servedScansPath(c, db.name),
		Scratch:        filepath.Join(c.DataDir, scratchDir),
		GrantsFile:     grantsPath(c, db.name),
		Log:            db.log,
	})
	db.origin.Store(o)
	return nil
}

// start writes the queue in the background.
func (o *origin) start() {
	ctx, stop := context.WithCancel(context.Background())
	o.stop = stop
	o.writer.Go(func() { o.queue.Run(ctx) })
}

// auditBriefly has capture find the tables that a new map could not publish, so that replicas
// hear of them as they reconnect. If capture is stopped or behind, its next audit finds them.
func (o *origin) auditBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = o.capture.Audit(ctx)
}

func (db *database) closeOrigin() {
	o := db.origin.Swap(nil)
	if o == nil {
		return
	}
	o.Close()
	o.stop()
	o.writer.Wait()
	if err := o.queue.Close(); err != nil {
		db.log.Warn("cannot close the queue", "error", err)
	}
}

// retire removes what is left in a database, and in data_dir, from when the database was an origin.
func (db *database) retire(ctx context.Context, conn *pgx.Conn, c *config.Config) error {
	if err := schema.Retire(ctx, conn); err != nil {
		return err
	}
	return removeOriginFiles(c, db.name)
}

func removeOriginFiles(c *config.Config, database string) error {
	return errors.Join(
		os.RemoveAll(queuePath(c, database)),
		os.RemoveAll(filepath.Join(c.DataDir, outgoingDir, database)),
		os.RemoveAll(servedScansPath(c, database)),
		os.RemoveAll(grantsPath(c, database)),
	)
}
