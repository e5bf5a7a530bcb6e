package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/model/failover"
	"satchel/internal/model/homes"
	"satchel/internal/platform/peer"
)

// defaultElectionTimeout leaves room for several round trips between continents.
const defaultElectionTimeout = 1500 * time.Millisecond

// Member is a node that gossip knows of.
type Member struct {
	Name  string
	Peer  peer.Run
	Alive bool
	// Voters, Homes and Databases are from that node's own configuration file.
	Voters    []string
	Homes     homes.Map
	Databases []string
	// Standby has those of its databases that it does not serve.
	Standby []string
}

// LockNodes names the members that have locks set up.
func LockNodes(members []Member) (names []string) {
	for _, m := range members {
		if len(m.Voters) > 0 {
			names = append(names, m.Name)
		}
	}
	return names
}

// Config describes a node's place in the cluster.
type Config struct {
	// Name is this node's.
	Name    string
	Port    *peer.Port
	Members func() []Member
	// Admitted returns nil if this node may take part in the cluster. It may wait to find out.
	Admitted func(context.Context) error
	// Topology may be nil where no node has a database.
	Topology Topology
	// ElectionTimeout scales every other interval. Zero suits a WAN.
	ElectionTimeout time.Duration
}

// Topology is what a node knows of the databases' servers.
type Topology interface {
	// Served returns the server of each database that this node serves.
	Served() map[string]failover.Server
	// Servers lists all nodes' servers of one database.
	Servers(database string) []failover.Named
	// Host returns the node that serves a database.
	Host(database string) (peer.Run, error)
}

// Servers is as Topology's.
func (p *Peers) Servers(database string) []failover.Named {
	if p.Topology == nil {
		return nil
	}
	return p.Topology.Servers(database)
}

func (p *Peers) served() map[string]failover.Server {
	if p.Topology == nil {
		return nil
	}
	return p.Topology.Served()
}

// Peers is one node's view of the others: which are to vote, where they are, and
// which answer. The node's client and its server share it.
type Peers struct {
	Config
	voters atomic.Pointer[[]string]
}

// NewPeers takes the voters from the node's configuration file.
func NewPeers(c Config, voters []string) *Peers {
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, defaultElectionTimeout)
	p := &Peers{Config: c}
	p.SetVoters(voters)
	return p
}

// SetVoters replaces the configured voters, after the file has been reloaded.
func (p *Peers) SetVoters(names []string) {
	sorted := slices.Sorted(slices.Values(names))
	p.voters.Store(&sorted)
}

// Voters returns the configured names, sorted.
func (p *Peers) Voters() []string { return *p.voters.Load() }

var errUnknownNode = errors.New("gossip has not met that node")

// Find returns how a node is called.
func (p *Peers) Find(name string) (peer.Run, error) {
	for _, m := range p.Members() {
		if m.Name == name {
			return m.Peer, nil
		}
	}
	return "", errUnknownNode
}

// Call asks a node what it serves at a path. Local is this node's handler.
func Call[Req, Res any](ctx context.Context, p *Peers, node, path string, req Req, local func(context.Context, Req) (Res, error)) (none Res, _ error) {
	if node == p.Name {
		return local(ctx, req)
	}
	target, err := p.Find(node)
	if err != nil {
		return none, fmt.Errorf("node %s: %w", node, err)
	}
	return peer.Call[Req, Res](ctx, p.Port, target, path, req)
}

// DatabaseNodes lists, by database, the nodes with locks that have it in their files.
func (p *Peers) DatabaseNodes() map[string][]string {
	nodes := map[string][]string{}
	for _, m := range p.Members() {
		if len(m.Voters) == 0 {
			continue
		}
		for _, database := range m.Databases {
			nodes[database] = append(nodes[database], m.Name)
		}
	}
	return nodes
}

// Alive names the nodes that gossip takes for alive.
func (p *Peers) Alive() (names []string) {
	for _, m := range p.Members() {
		if m.Alive {
			names = append(names, m.Name)
		}
	}
	return names
}

// AreMostVotersAlive goes by gossip.
func (p *Peers) AreMostVotersAlive() bool {
	voters := p.Voters()
	alive := slices.DeleteFunc(p.Alive(), func(name string) bool { return !slices.Contains(voters, name) })
	return 2*len(alive) > len(voters)
}

// Statuses has the status of each node that answered a poll, by name.
type Statuses map[string]PeerStatus

// Silent returns those of the names that did not answer.
func (s Statuses) Silent(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, answered := s[name]
		return answered
	})
}

// Poll asks the named nodes for their status in parallel, for at most one election
// timeout. It stops at the first answer that satisfies enough, which may be nil.
// The result always includes own, the status of this node.
func (p *Peers) Poll(ctx context.Context, own PeerStatus, names []string, enough func(PeerStatus) bool) Statuses {
	return p.callAll(ctx, StatusPath, own, names, enough)
}

// Silent returns those of the nodes that do not answer at all. A node that runs but
// cannot vote is not silent, as its transactions may still hold locks.
func (p *Peers) Silent(ctx context.Context, nodes []string) []string {
	return p.callAll(ctx, NamePath, PeerStatus{Name: p.Name}, nodes, nil).Silent(nodes)
}

func (p *Peers) callAll(ctx context.Context, path string, own PeerStatus, names []string, enough func(PeerStatus) bool) Statuses {
	ctx, cancel := context.WithTimeout(ctx, p.ElectionTimeout)
	defer cancel()
	statuses := Statuses{p.Name: own}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, m := range p.Members() {
		if m.Name == p.Name || !slices.Contains(names, m.Name) {
			continue
		}
		calls.Go(func() {
			status, err := peer.Call[struct{}, PeerStatus](ctx, p.Port, m.Peer, path, struct{}{})
			if err != nil || status.Name != m.Name {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			statuses[status.Name] = status
			if enough != nil && enough(status) {
				cancel()
			}
		})
	}
	calls.Wait()
	return statuses
}
