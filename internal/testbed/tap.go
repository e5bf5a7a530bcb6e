package testbed

import (
	"net/netip"
	"strings"

	"satchel/internal/testbed/testdb"
	"satchel/internal/testbed/wiretap"
)

// Tap records what a node receives. The cluster must have two nodes, neither started yet, and no Options.Faults.
func (c *Cluster) Tap(watched *Node) *wiretap.Tap {
	c.t.Helper()
	if len(c.Nodes) != 2 || c.options.Faults {
		c.t.Fatal("a tap needs two nodes, without Options.Faults")
	}
	tap, err := wiretap.New([]byte(strings.TrimSpace(c.secret)))
	Must(c.t, err)
	c.t.Cleanup(tap.Close)
	for i, n := range c.Nodes {
		port, err := testdb.Workspace(c.t).Port()
		Must(c.t, err)
		listen := netip.MustParseAddrPort(n.Config.Listen)
		front := netip.AddrPortFrom(listen.Addr(), uint16(port))
		Must(c.t, tap.Relay(front, listen, n == watched))
		n.Config.Advertise = front.String()
		c.Nodes[1-i].Config.Join = []string{n.Address()}
	}
	return tap
}
