package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"satchel/applier"
	"satchel/applier/receive"
	"satchel/capture"
	"satchel/internal/admin/config"
	"satchel/internal/admin/preflight"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/mover"
	"satchel/internal/replication/schema"
	"satchel/internal/replication/servers"
)

const retryEvery = 500 * time.Millisecond

// database is one database beside the node, as replica and perhaps as origin.
type database struct {
	node    *node
	name    string
	target  *pg.Target
	servers *servers.Watcher
	log     *slog.Logger
	pool    *pgxpool.Pool
	applier *applier.Database
	moves   *mover.Database
	origin  atomic.Pointer[origin]
	// differing has the tables that were last known to differ, by origin.
	differing atomic.Pointer[map[string][]string]
	// remap is signalled when the node's map has changed, and rearrange when tables may have moved.
	remap, rearrange chan struct{}
	// warned has the warnings that have been logged.
	warned map[string]bool
	// openAtMapChange has the transactions that were open when the map was stored. As they end, it is applied again.
	openAtMapChange []string

	// refused is the map with which the node would last not take the database over.
	refused refusedMap

	// looking is held while the servers are asked, and until the outcome is in force. decided fires if that is news.
	looking sync.Mutex
	decided wake.Signal

	mu       sync.Mutex
	standing standing
	// fault is why the database is not served, and pending why its tables do not all have their roles.
	fault, pending error
	// appliedConfig is the configuration whose map is fully in force here.
	appliedConfig *config.Config
	// rules is the file's map with what moves have added to it, as far as that is known.
	rules placement.Map
}

const longestRetry = 5 * retryEvery

var errPreparing = errors.New("the database is being prepared")

// findDatabases has a first look at each database's servers, as what the node claims in the cluster depends on them.
func (n *node) findDatabases(ctx context.Context, c *config.Config) error {
	var looks sync.WaitGroup
	defer looks.Wait()
	for name, url := range c.Databases {
		log := n.Log.With("database", name)
		watcher, err := servers.Open(url, serversPath(c, name), log)
		if err != nil {
			return err
		}
		db := &database{node: n, name: name, target: pg.NewTarget(url), servers: watcher, log: log, remap: make(chan struct{}, 1), fault: errPreparing}
		db.rearrange = make(chan struct{}, 1)
		db.warned = map[string]bool{}
		n.databases[name] = db
		looks.Go(func() { db.choose(watcher.Look(ctx), nil) })
	}
	return nil
}

func (db *database) open(c *config.Config) (err error) {
	n, name := db.node, db.name
	if db.pool, err = db.target.NewPool("node", 0, 2, nil); err != nil {
		return fmt.Errorf("%s: %w", c.Where("databases", name), err)
	}
	db.addToMoves(c)
	db.applier, err = applier.New(applier.Options{
		Moves:      db.moves,
		Name:       name,
		Target:     db.target,
		DB:         db.pool,
		Source:     n.source,
		LongJobs:   n.longJobs,
		QueueLimit: func() int64 { return n.currentConfig().QueueLimit },
		CopyDir:    filepath.Join(c.DataDir, incomingDir, name),
		Scratch:    filepath.Join(c.DataDir, scratchDir),
		SavedDir:   filepath.Join(c.DataDir, savedDir),
		VerifyDir:  filepath.Join(c.DataDir, verifyDir, name),
		Log:        n.Log,
	})
	if err != nil {
		db.pool.Close()
		return err
	}
	db.setInForce(db.moves.Unseen(c.Tables))
	db.applier.Declare(db.inForce())
	// The queue is opened at once, so that replicas can drain it while the database is down.
	if db.inForce().IsOrigin(name) && db.isServed() {
		if err = db.openOrigin(c); err != nil {
			db.close()
			return err
		}
	}
	return nil
}

// source is the way to an origin, wherever that is found.
func (n *node) source(origin string) receive.Source {
	return receive.Peer{Origin: origin, Port: n.port, Host: n.membership.Host, HostsChanged: n.membership.Changed}
}

func (db *database) close() {
	db.applier.Close()
	db.closeOrigin()
	db.pool.Close()
}

// run serves the database until ctx ends, starting over after any failure.
func (db *database) run(ctx context.Context) {
	if o := db.origin.Load(); o != nil {
		o.start()
	}
	var checkpointing sync.WaitGroup
	defer checkpointing.Wait()
	checkpointing.Go(func() { db.applier.Run(ctx) })
	delays := backoff.ExponentialBackOff{InitialInterval: retryEvery, MaxInterval: longestRetry, Multiplier: 2, RandomizationFactor: 0.2}
	for {
		began := time.Now()
		err := db.sessionUnlessFenced(ctx)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRemapped) || errors.Is(err, capture.ErrRewound) || errors.Is(err, errServerChanged) || errors.Is(err, servers.ErrSlow) {
			continue
		}
		db.setFault(err)
		// Trying a server that is down costs nothing; preparing one that then fails does.
		if pg.Unreachable(err) || !db.isServed() || time.Since(began) > longestRetry {
			delays.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-db.remap:
		case <-time.After(delays.NextBackOff()):
		}
	}
}

func (db *database) setFault(err error) {
	if pg.Unreachable(err) || errors.Is(err, pg.ErrBadURL) {
		finding := preflight.Unreachable(err)
		err = &status.Fault{Cause: fmt.Sprintf("cannot use the database %q", db.name), Detail: finding.Problem, Remedy: finding.Remedy, Err: err}
		db.pool.Reset()
	}
	db.mu.Lock()
	before := db.fault
	db.fault = err
	db.mu.Unlock()
	switch {
	case err == nil && before != nil:
		db.log.Info("the database is being served")
	case err == nil, before != nil && before.Error() == err.Error():
	case errors.Is(err, errStandby):
		db.log.Info("the database's server is a standby, and the node waits for its promotion")
	default:
		db.log.Error("the database is not being served", "error", err)
	}
	if o := db.origin.Load(); o != nil {
		o.SetFault(err)
	}
}

// session serves the database for as long as one connection to it lasts.
func (db *database) session(ctx context.Context, at standing) (err error) {
	c := db.node.currentConfig()
	conn, err := db.prepare(ctx, c, at)
	if err != nil {
		db.applier.Suspend(nil, err)
		db.setInForce(db.moves.Unseen(c.Tables))
		db.applier.Declare(db.inForce())
		db.applier.Suspend(nil, err)
		if o := db.origin.Load(); o != nil && pg.Unreachable(err) {
			o.SetRules(db.inForce())
		}
		return err
	}
	defer pg.Close(conn)
	if err := db.applyMap(ctx, c); err != nil {
		return err
	}
	isOrigin := db.inForce().IsOrigin(db.name)
	db.node.locks.Prepared(db.name)

	ready := func() {
		db.servers.SetClone(at.Host.Name, false)
		db.setFault(nil)
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return db.followMap(running) })
	if o := db.origin.Load(); o != nil && isOrigin {
		defer func() { o.SetFault(err) }()
		group.Go(func() error { return o.capture.Run(running, conn, ready) })
	} else {
		ready()
		group.Go(func() error { return watchConnection(running, conn) })
	}
	return group.Wait()
}

// watchConnection returns when the server ends the connection, as it does to shut down.
func watchConnection(ctx context.Context, conn *pgx.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.PgConn().Conn().SetDeadline(time.Now()) })()
	_, err := conn.WaitForNotification(context.WithoutCancel(ctx)) // none ever comes
	return err
}

// prepare connects, checks the server, and installs the schema. The connection
// holds the lock that keeps other nodes away.
func (db *database) prepare(ctx context.Context, c *config.Config, at standing) (_ *pgx.Conn, err error) {
	if err := at.failure(); err != nil {
		return nil, err
	}
	conn, err := db.target.Connect(ctx, "node", nil)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			pg.Close(conn)
		}
	}()
	findings, err := preflight.Database(ctx, conn, db.name, c)
	if err != nil {
		return nil, err
	}
	for _, f := range findings {
		if !f.Fatal && !db.warned[f.Problem] {
			db.warned[f.Problem] = true
			db.log.Warn(f.Problem, "remedy", f.Remedy)
		}
	}
	if err := preflight.Fault(findings); err != nil {
		return nil, err
	}
	if err := schema.Claim(ctx, conn); err != nil {
		return nil, err
	}
	if err := schema.Install(ctx, conn, db.name); err != nil {
		return nil, err
	}
	if err := schema.CheckMap(ctx, conn, db.name, c.Tables); err != nil {
		if errors.Is(err, schema.ErrMapRefused) {
			err = errors.Join(err, db.moves.GiveWay(ctx, c.Tables))
		}
		return nil, err
	}
	if err := db.takeOver(ctx, conn, c); err != nil {
		return nil, err
	}
	return conn, nil
}

func (db *database) health() (fault, pending error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.fault, db.pending
}
