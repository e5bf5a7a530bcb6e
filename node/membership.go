package node

import (
	"context"

	"satchel/gossip"
	"satchel/internal/admin/config"
	"satchel/internal/model/failover"
	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/platform/peer"
	"satchel/internal/replication/guest"
)

// membership is what a node's databases need to know of its place in the cluster.
type membership interface {
	// Host returns the node beside a database.
	Host(database string) (peer.Run, error)
	// Servers lists those that other nodes have for a database.
	Servers(database string) []failover.Named
	// Changed returns a channel that is closed when any other method may answer otherwise.
	Changed() <-chan struct{}
	// Admission and AwaitAdmission are as gossip.Cluster's.
	Admission() error
	AwaitAdmission(context.Context) error
}

// asMember is the membership of a node that gossips.
type asMember struct{ *gossip.Cluster }

func (m asMember) Host(database string) (peer.Run, error) {
	member, err := m.Cluster.Host(database)
	return member.Peer(), err
}

// asGuest is the membership of a guest. Nothing fences it: each member decides whether to serve it.
type asGuest struct{ *guest.Directory }

func (asGuest) Servers(string) []failover.Named { return nil }

func (asGuest) Admission() error { return nil }

func (asGuest) AwaitAdmission(context.Context) error { return nil }

// joinAsMember starts gossip, and takes the reports of guests.
func (n *node) joinAsMember(c *config.Config, secrets config.Secrets) (err error) {
	n.cluster, err = gossip.Start(gossip.Options{
		Port: n.port, Listen: c.Listen, Advertise: c.Advertise, DataDir: c.DataDir, Join: c.Join, Secrets: secrets.Lines,
		Info: n.nodeInfo(c), Servers: n.ownServers(), Log: n.Log,
	})
	if err != nil {
		return err
	}
	n.membership = asMember{n.cluster}
	n.guests = guest.NewRegister(guest.RegisterOptions{
		Port:      n.port,
		Node:      n.name,
		Databases: func() []string { return n.namesOf(true) },
		Guests:    n.admittedGuests,
		Map:       func() placement.Map { return n.currentConfig().Tables },
		InForce:   n.mapInForce,
		Host:      n.membership.Host,
	})
	n.guests.Serve(n.port)
	return nil
}

func (n *node) nodeInfo(c *config.Config) gossip.NodeInfo {
	return gossip.NodeInfo{
		Name: n.name, Version: n.Version, Databases: n.namesOf(true), Waiting: n.namesOf(false),
		Voters: c.Voters, Homes: homes.NewMap(c.Locks), Tables: c.Tables, GuestDatabases: c.GuestDatabases(), Moves: n.moves.Digest(),
		Sums: c.Sums(), Keys: n.currentKeys(),
	}
}

// namesOf lists the databases that are this node's to serve, or those that are not.
func (n *node) namesOf(areServed bool) (names []string) {
	for _, db := range n.sorted() {
		if db.isServed() == areServed {
			names = append(names, db.name)
		}
	}
	return names
}

func (n *node) ownServers() map[string]failover.Server {
	servers := map[string]failover.Server{}
	for name, db := range n.databases {
		servers[name] = db.currentStanding().Host.Server
	}
	return servers
}

// announce tells the cluster what the node's file and its servers now say.
func (n *node) announce() {
	if n.cluster == nil {
		return
	}
	n.announcing.Lock()
	defer n.announcing.Unlock()
	// The servers come first. A claim to a database without its new timeline would be taken for a clone's.
	info := n.nodeInfo(n.currentConfig())
	n.cluster.SetServers(n.ownServers())
	n.cluster.SetInfo(info)
}
