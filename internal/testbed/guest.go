package testbed

import (
	"slices"
	"strings"

	"satchel/internal/platform/peer"
	"satchel/internal/sandbox/site"
)

// Dialing says who dials whom.
type Dialing int

// The two ways for a guest to be connected.
const (
	GuestDials Dialing = iota
	MembersDial
)

// Guest is like Site, for a guest with a secret of its own. Every member gets its entry, from its next Start or Reload.
func (c *Cluster) Guest(name string, dialing Dialing) Site {
	c.t.Helper()
	s := c.Site(name)
	n := s.Node
	n.Config.GuestOf = []string{n.Key()}
	n.Config.Voters = nil
	n.Config.Locks = nil
	n.Config.Guests = nil
	secret, err := site.Keygen(Context(c.t), n.Binary)
	Must(c.t, err)
	n.Secret = secret
	entry := site.Guest{Name: name, Key: n.Key(), Databases: []string{name}}
	if dialing == MembersDial {
		entry.Address = n.Address()
		n.Config.Join = nil
	}
	c.guests = append(c.guests, entry)
	for _, member := range c.Members() {
		member.Config.Guests = append(member.Config.Guests, entry)
		member.Config.Join = slices.DeleteFunc(member.Config.Join, func(address string) bool { return address == n.Address() })
	}
	return s
}

// Members lists the nodes that are not guests.
func (c *Cluster) Members() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return len(n.Config.GuestOf) > 0 })
}

// Key is the public key of the secret that the node uses.
func (n *Node) Key() string {
	n.t.Helper()
	key, err := peer.PublicKey([]byte(strings.Fields(n.Secret)[0]))
	Must(n.t, err)
	return key.String()
}
