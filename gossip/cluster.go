// Package gossip owns membership: which nodes are alive, where they are, and
// which databases each hosts. Memberlist detects failures; each node's NodeInfo
// travels over the peer port and is remembered across restarts. Of two
// nodes that run under one name, or with one database, it fences the later, unless their servers are a primary and its standby.
package gossip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

// Options is what Start needs. Only Advertise, Join and Servers may be empty.
type Options struct {
	Port      *peer.Port
	Listen    string
	Advertise string
	DataDir   string
	Join      []string
	Info      NodeInfo
	// Secrets is as for SetSecrets.
	Secrets [][]byte
	// Servers is as for SetServers.
	Servers map[string]failover.Server
	Log     *slog.Logger
}

// Cluster is this node's view of the others. It is safe for concurrent use.
type Cluster struct {
	self    peer.Run
	port    *peer.Port
	list    *memberlist.Memberlist
	keyring *memberlist.Keyring
	log     *slog.Logger
	dir     string
	wake    chan struct{}

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	closing sync.Once
	saving  sync.Mutex // taken before mu

	mu       sync.Mutex
	roster   *roster
	registry *registry
	// startupPending has the targets that must be tried before this node takes part.
	startupPending map[peer.Run]bool
	digest         string // of this node's NodeInfo
	join           []string
	contacts       map[peer.Run]*contact
	changed        wake.Signal
	unsaved        bool
}

// Start begins to gossip and returns without waiting for any peer. It can be called
// only once for a port.
func Start(o Options) (*Cluster, error) {
	past, err := loadPeers(filepath.Join(o.DataDir, peersFile))
	if err != nil {
		return nil, err
	}
	runs, err := loadIdentity(filepath.Join(o.DataDir, identityFile), past.Members)
	if err != nil {
		return nil, err
	}
	peers := slices.Clone(o.Join)
	for _, member := range past.Members {
		peers = append(peers, member.Address)
	}
	address := o.Advertise
	if address == "" {
		address = ownAddress(o.Port.Addr(), peers)
	}
	c := &Cluster{
		self:           peer.NewRun(o.Info.Name, address),
		port:           o.Port,
		log:            o.Log,
		dir:            o.DataDir,
		wake:           make(chan struct{}, 1),
		digest:         o.Info.digest(),
		join:           o.Join,
		contacts:       map[peer.Run]*contact{},
		startupPending: map[peer.Run]bool{},
	}
	c.roster = newRoster(c.self, o.Info, past)
	c.registry = newRegistry(c.self, o.Info.Databases, runs, time.Now().Round(0))
	c.registry.setServers(o.Servers, time.Now().Round(0))
	c.registry.claimDatabases(o.Info.Databases)
	c.recordRun()
	// If this is a copy, its original is at the last run's address, or even at its own.
	for _, known := range append(slices.Clone(o.Join), address, cmp.Or(runs.Last.Address(), address)) {
		c.fetchAtStartup(peer.At(known))
	}
	for _, member := range past.Members {
		c.fetchAtStartup(member.Peer())
	}
	if err := o.Port.Guard(c.self, c.gate); err != nil {
		return nil, err
	}
	if err := c.startMemberlist(o); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	peer.Serve(o.Port, infoPath, c.serveGreeting)
	peer.Serve(o.Port, runningPath, c.runningAt)
	c.tasks.Go(c.endStartupWait)
	c.tasks.Go(c.fetchLoop)
	c.log.Info("gossip started", "advertise", address)
	return c, nil
}

// recordRun adds this run to data_dir before any peer hears of it. A full disk does not stop the node.
func (c *Cluster) recordRun() {
	c.registry.own.Recorded = true
	if err := c.registry.identity(time.Now()).save(filepath.Join(c.dir, identityFile)); err != nil {
		c.registry.own.Recorded = false
		c.log.Warn("cannot write to data_dir", "error", err)
	}
}

// Close tells the peers that this node is going down, and stops. It comes before
// the port's Close. The node stays a member, a dead one, until it is forgotten.
func (c *Cluster) Close() {
	c.closing.Do(func() {
		c.cancel()
		_ = c.list.Leave(300 * time.Millisecond) // peers that miss it find out by probing
		_ = c.list.Shutdown()
		c.tasks.Wait()
		c.mu.Lock()
		c.unsaved = len(c.roster.members) > 0 || c.unsaved
		c.mu.Unlock()
		c.saveOrLog()
	})
}

// Members lists every known node by name: this one, and dead ones too.
func (c *Cluster) Members() []Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.roster.list(time.Now())
}

// Member looks a node up by name. Unlike Members, it gives this node the Peer
// by which it reaches itself.
func (c *Cluster) Member(name string) (Member, bool) {
	for _, member := range c.Members() {
		if member.Name == name {
			return c.dialable(member), true
		}
	}
	return Member{}, false
}

// NoteHeard notes that a member has just answered.
func (c *Cluster) NoteHeard(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.roster.noteHeard(name, time.Now())
}

// Host returns the node that hosts a database. Of those whose servers no failover has left behind, that is the live one, or else the one
// seen last. It fails if none is known. A fenced node hosts nothing for the others.
func (c *Cluster) Host(database string) (Member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	servers := append(c.otherServers(database), failover.Named{Name: c.self.Name(), Server: c.registry.own.Servers[database]})
	member, err := c.roster.host(database, servers, time.Now())
	return c.dialable(member), err
}

func (c *Cluster) dialable(member Member) Member {
	if member.Name == c.self.Name() {
		member.run = c.port.Self()
	}
	return member
}

// Problems has a sentence, with its remedy, for each peer with another secret or version.
func (c *Cluster) Problems() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := c.misconfiguredPeers()
	slices.Sort(problems)
	return slices.Compact(problems)
}

// Changed returns a channel that is closed at the next change of members, their NodeInfo,
// the links or this node's admission. Call it before reading any of those.
func (c *Cluster) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed.Next()
}

// SetInfo replaces this node's NodeInfo, all but its name.
func (c *Cluster) SetInfo(info NodeInfo) {
	info.Name = c.self.Name()
	digest := info.digest()
	isNews := false
	c.updateRegistry(func(r *registry) {
		if isNews = digest != c.digest; isNews {
			c.roster.info = info
			c.digest = digest
			r.setServers(r.own.Servers, time.Now().Round(0)) // so that no earlier claim can overtake this one
			c.claimDatabases()
			c.changed.Fire()
		}
	})
	if !isNews {
		return
	}
	_ = c.list.UpdateNode(time.Millisecond) // the broadcast goes on after this time-out
	wake.Nudge(c.wake)
}

// SetJoin replaces the addresses that are tried until a live node answers at each.
func (c *Cluster) SetJoin(addresses []string) {
	c.mu.Lock()
	c.join = addresses
	c.mu.Unlock()
	wake.Nudge(c.wake)
}

// Forget drops a dead node from this node's view. Gossip does not spread dead
// nodes, so only the node itself can bring it back. Forgetting twice is no
// error; a name that was never seen gives ErrUnknownNode.
func (c *Cluster) Forget(name string) error {
	// Just after a start, even live peers are still listed as dead.
	if member, known := c.Member(name); known && !member.Alive {
		ctx, cancel := context.WithTimeout(c.ctx, 2*time.Second)
		defer cancel()
		if found := c.lookUp(ctx, member.Peer()); found.responder != nil && found.responder.Name() == name {
			return errAlive(member)
		}
	}
	var err error
	c.updateRoster(func(r *roster) bool {
		err = r.forget(name)
		return err == nil
	})
	if err != nil {
		return err
	}
	c.updateRegistry(func(r *registry) { r.forget(name) })
	return c.save()
}

// updateRoster changes the roster under the lock, and announces what follows from it.
// The function reports whether it made a change that roster.reconcile will not find.
func (c *Cluster) updateRoster(change func(*roster) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	news := change(c.roster)
	moved := c.roster.reconcile(time.Now())
	for _, member := range moved {
		if member.Alive {
			c.log.Info("peer is alive", "peer", member.Name, "address", member.Address)
		} else {
			c.log.Warn("peer is down", "peer", member.Name, "address", member.Address)
		}
	}
	if news || len(moved) > 0 {
		c.unsaved = true
		c.changed.Fire()
	}
}

func (c *Cluster) save() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	c.mu.Lock()
	if !c.unsaved {
		c.mu.Unlock()
		return nil
	}
	c.unsaved = false // after a failure, the next change or refresh tries again
	m := savedPeers{Members: c.roster.list(time.Now()), Forgotten: slices.Sorted(maps.Keys(c.roster.forgotten))}
	runs := c.registry.identity(time.Now())
	c.mu.Unlock()
	m.Members = slices.DeleteFunc(m.Members, func(member Member) bool { return member.Name == c.self.Name() })
	err := errors.Join(runs.save(filepath.Join(c.dir, identityFile)), m.save(filepath.Join(c.dir, peersFile)))
	if err != nil {
		return fmt.Errorf("remember the peers: %w", err)
	}
	return nil
}

func (c *Cluster) saveOrLog() {
	if err := c.save(); err != nil {
		c.log.Warn("cannot write to data_dir", "error", err)
	}
}
