package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"satchel/internal/admin/config"
	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/servers"
)

// lookEvery is how often a node asks a standby whether it has been promoted.
const lookEvery = 500 * time.Millisecond

// errServerChanged ends a session whose server is no longer the one to serve.
var errServerChanged = errors.New("the database has failed over")

func (db *database) currentStanding() standing {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.standing
}

// isServed is false while the database's server is a standby or fenced.
func (db *database) isServed() bool { return db.currentStanding().Role == failover.Primary }

// refusal says why a command cannot be run on the database here, or is nil.
func (db *database) refusal() error {
	if why := db.target.Refusal(); why != nil {
		return fmt.Errorf("database %q: %w", db.name, why)
	}
	return nil
}

// hostOf returns the server of a database that the node serves, or why it does not.
func (n *node) hostOf(database string) (string, error) {
	target := n.databases[database].target
	return target.Host(), target.Refusal()
}

// look asks the database's servers, and decides anew.
func (db *database) look(ctx context.Context) standing {
	db.looking.Lock()
	defer db.looking.Unlock()
	sight := db.servers.Look(ctx)
	if ctx.Err() != nil {
		return db.currentStanding() // no server had its time to answer
	}
	return db.decide(sight)
}

// reconsider decides anew by what the other nodes now say of their servers.
func (db *database) reconsider() {
	db.looking.Lock()
	defer db.looking.Unlock()
	db.decide(db.currentStanding().sight)
}

// decide also tells the cluster of any change. The caller holds looking.
func (db *database) decide(sight servers.Sight) standing {
	before := db.currentStanding()
	now := db.choose(sight, db.node.membership.Servers(db.name))
	if now.Role != before.Role || now.Host != before.Host {
		db.decided.Fire()
		db.node.announce()
	}
	return now
}

// choose leads the database's connections to the server to serve, or cuts them if there is none.
func (db *database) choose(sight servers.Sight, remote []failover.Named) standing {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.standing = standing{failover.Choose(sight.Hosts, remote, db.standing.Host.Name), sight}
	if why := db.standing.refusal(remote); why != nil {
		db.target.Refuse(why)
	} else {
		db.target.Use(db.standing.Host.Name)
	}
	return db.standing
}

// hasLeft reports whether the server on which a session began is no longer the one to serve.
func (db *database) hasLeft(began standing) bool {
	now := db.currentStanding()
	return now.Role != failover.Primary || now.Host.Name != began.Host.Name
}

// followServer returns once the node has left the server on which a session began, or ctx ends.
func (db *database) followServer(ctx context.Context, began standing) {
	var due <-chan time.Time
	// The session itself notices what becomes of a URL's only server.
	if !began.hasSeveralHosts() {
		db.servers.Disconnect()
	} else {
		ticker := time.NewTicker(lookEvery)
		defer ticker.Stop()
		due = ticker.C
	}
	for {
		changed := db.node.membership.Changed()
		decided := db.decided.Next()
		db.reconsider()
		if db.hasLeft(began) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-decided:
		case <-due:
			db.look(ctx)
		}
	}
}

// standAside stops serving a database whose server is a standby or fenced, and returns why. The queue stays
// on disk, as the server may be promoted again.
func (db *database) standAside(s standing) error {
	why := db.target.Refusal()
	if why == nil {
		return errServerChanged // a command has looked again since
	}
	db.applier.Suspend(nil, why)
	db.closeOrigin()
	db.refused = refusedMap{}
	if s.failure() != nil && !errors.Is(s.failure(), servers.ErrSlow) {
		return s.failure()
	}
	return why
}

// servedDatabases returns those that a command applies to. It passes over standbys, unless there is no other.
func (n *node) servedDatabases(ctx context.Context) []*database {
	all := n.sorted()
	var looks sync.WaitGroup
	for _, db := range all {
		if !db.isServed() || db.currentStanding().hasSeveralHosts() {
			looks.Go(func() { db.look(ctx) }) // there may have been a promotion a moment ago
		}
	}
	looks.Wait()
	served := slices.DeleteFunc(slices.Clone(all), func(db *database) bool { return db.currentStanding().Role == failover.Standby })
	if len(served) == 0 {
		return all
	}
	return served
}

// followOrigins has the streams leave an origin's node once another has taken over. The first may have
// vanished without closing its connections.
func (n *node) followOrigins(ctx context.Context) {
	hosts := map[string]string{}
	for ctx.Err() == nil {
		changed := n.membership.Changed()
		for _, db := range n.databases {
			for _, origin := range db.inForce().Origins(db.name) {
				host, err := n.membership.Host(origin)
				if err != nil {
					continue
				}
				stream := db.name + "\x00" + origin
				if last, isKnown := hosts[stream]; isKnown && last != host.Name() {
					db.applier.Interrupt(origin)
				}
				hosts[stream] = host.Name()
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
			wake.After(ctx, 50*time.Millisecond) // changes come in bursts
		}
	}
}

// Predecessors implements lock.Replication.
func (r replication) Predecessors(database string) (nodes []string) {
	own := r.databases[database].currentStanding().Host
	for _, other := range r.membership.Servers(database) {
		if own.AnswersFor(other.Server) {
			nodes = append(nodes, other.Name)
		}
	}
	return nodes
}

// topology implements quorum.Topology.
type topology struct{ *node }

func (t topology) Served() map[string]failover.Server {
	served := map[string]failover.Server{}
	for name, db := range t.databases {
		if now := db.currentStanding(); now.Role == failover.Primary {
			served[name] = now.Host.Server
		}
	}
	return served
}

func (t topology) Servers(database string) []failover.Named {
	all := t.membership.Servers(database)
	if db := t.databases[database]; db != nil {
		all = append(all, failover.Named{Name: t.name, Server: db.currentStanding().Host.Server})
	}
	return all
}

func (t topology) Host(database string) (peer.Run, error) { return t.membership.Host(database) }

func serversPath(c *config.Config, database string) string {
	return filepath.Join(c.DataDir, serversDir, database+".json")
}
