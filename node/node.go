// Package node owns a running Satchel: it wires the parts together, starts and
// ends them in order, and answers commands.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"satchel/gossip"
	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/admin/dashboard"
	"satchel/internal/model/files"
	"satchel/internal/platform/endpoint"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/guest"
	"satchel/internal/replication/mover"
	"satchel/internal/replication/publisher"
	"satchel/internal/replication/safedelete"
	"satchel/internal/replication/schema"
	"satchel/lock"
)

// longJobs bounds a node's connections for copies and large transactions.
const longJobs = 4

// stopWithin bounds an orderly stop.
const stopWithin = 7 * time.Second

// Options are what Run needs besides the configuration.
type Options struct {
	Version string
	Log     *slog.Logger
	// Hangups asks for the files to be read again.
	Hangups <-chan os.Signal
	// Ready, if set, is called once commands can reach the node.
	Ready func()
}

// node's fields are set before anything can call it, except those under mu.
type node struct {
	Options
	name       string
	port       *peer.Port
	membership membership
	// A member has cluster and guests, and a guest has directory.
	cluster    *gossip.Cluster
	guests     *guest.Register
	directory  *guest.Directory
	publishers *publisher.Service
	longJobs   *semaphore.Weighted
	endpoint   *endpoint.Server
	locks      *lock.Service
	moves      *mover.Service
	deletes    *safedelete.Service
	databases  map[string]*database

	mu     sync.Mutex
	config *config.Config
	// ownKeys are those of the secrets in force, and keys what the node tells its peers of them.
	ownKeys []peer.Key
	keys    files.Keys
	// refused is why the file, as it was last read, is not in force.
	refused error

	lastKnown   lastKnown
	unusedCache unusedCache
	// announcing keeps an earlier announcement from overtaking a later one.
	announcing sync.Mutex
	// reloading lets one reload run at a time.
	reloading sync.Mutex
}

// Run runs a node until ctx ends. A database that is down or misconfigured is
// reported and retried; only faults of the node as a whole end it.
//
// It returns within stopWithin of that, even if a server or a disk does not answer. The caller must then
// end the process. That loses nothing, as every part is made to survive a crash.
func Run(ctx context.Context, c *config.Config, o Options) error {
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, c, o) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-ended:
		return err
	case <-time.After(stopWithin):
		o.Log.Warn("the node stops without waiting any longer for a server, peer or disk that does not answer; nothing is lost")
		return nil
	}
}

func run(ctx context.Context, c *config.Config, o Options) (err error) {
	n := &node{Options: o, name: c.Name, config: c, longJobs: semaphore.NewWeighted(longJobs), databases: map[string]*database{}}
	secrets, err := c.Secrets()
	if err != nil {
		return err
	}
	release, err := claimDataDir(c)
	if err != nil {
		return err
	}
	defer release()
	n.ownKeys = secrets.Keys
	n.keys = n.nextKeys(c, storedKeys(c), secrets)
	if err := checkMaps(ctx, c); err != nil && !errors.Is(err, schema.ErrMoveRefused) {
		return err
	}
	defer func() {
		for _, db := range n.databases {
			db.servers.Close()
		}
	}()
	if err := n.openMoves(c); err != nil {
		return err
	}
	if err := n.findDatabases(ctx, c); err != nil {
		return err
	}
	if n.port, err = peer.Listen(c.Listen, secrets.Lines[0], n.access(c.Tables), o.Log); err != nil {
		return err
	}
	defer n.port.Close()
	n.port.SetSendLimit(c.SendLimit)
	if c.IsGuest() {
		if err := n.joinAsGuest(c); err != nil {
			return err
		}
	} else {
		if err := n.joinAsMember(c, secrets); err != nil {
			return err
		}
		defer n.cluster.Close()
	}

	n.publishers = publisher.NewService(n.admitGuest, n.feeds)
	for _, db := range n.sorted() {
		if err := db.open(c); err != nil {
			return err
		}
		defer db.close()
	}
	n.endpoint, err = endpoint.Listen(n.pools(), n.hostOf, o.Log)
	if err != nil {
		return err
	}
	if err := n.startLocks(c); err != nil {
		n.endpoint.Close()
		return err
	}
	defer n.locks.Close()
	// Calls from SQL must have ended before the locks close.
	defer n.endpoint.Close()
	n.startDeletes(c)
	defer n.deletes.Close()
	n.publishers.Serve(n.port)
	n.moves.Serve(n.port, moveCluster{n.membership, n})
	n.loadKnownTables()
	n.servePeers()
	return n.serve(ctx, c)
}

// serve runs the databases, the dashboard and the control socket.
func (n *node) serve(ctx context.Context, c *config.Config) error {
	if c.Dashboard != "" {
		page, err := dashboard.Start(dashboard.Options{Address: c.Dashboard, DataDir: c.DataDir, Log: n.Log, Source: n})
		if err != nil {
			return err
		}
		defer func() {
			if err := page.Close(); err != nil {
				n.Log.Warn("cannot close the dashboard's history", "error", err)
			}
		}()
	}
	listener, err := control.Listen(c.DataDir)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	if c.IsGuest() {
		workers.Go(func() { n.directory.Run(ctx) })
	} else {
		workers.Go(func() { n.discardStaleVote(ctx) })
		workers.Go(func() { n.followOrigins(ctx) })
		workers.Go(func() { n.guests.LogPresence(ctx, n.Log) })
	}
	for _, db := range n.databases {
		workers.Go(func() { db.run(ctx) })
	}
	workers.Go(func() { n.moves.Run(ctx) })
	workers.Go(func() { n.verifyInBackground(ctx) })
	workers.Go(func() { n.rememberSites(ctx) })
	workers.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-n.Hangups:
				_, _ = n.reload(ctx) // it logs the outcome
			}
		}
	})
	n.Log.Info("the node is running", "name", n.name, "version", n.Version, "listen", c.Listen)
	if n.Ready != nil {
		n.Ready()
	}
	if err := control.Serve(ctx, listener, n); err != nil && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("serving commands: %w", err)
	}
	n.Log.Info("the node is stopping")
	return nil
}

func (n *node) currentConfig() *config.Config {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.config
}

// pools returns the node's connections to each database, by name.
func (n *node) pools() map[string]pg.Querier {
	pools := map[string]pg.Querier{}
	for name, db := range n.databases {
		pools[name] = db.pool
	}
	return pools
}

// targets returns the way to each database, by name.
func (n *node) targets() map[string]*pg.Target {
	targets := map[string]*pg.Target{}
	for name, db := range n.databases {
		targets[name] = db.target
	}
	return targets
}
