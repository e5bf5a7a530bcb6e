// Package testbed runs clusters of real nodes beside real PostgreSQL servers, for
// end-to-end tests and benchmarks:
//
//	c := testbed.New(t, testbed.Options{})
//	hr, library := c.Site("hr"), c.Site("library")
//	hr.Exec(`CREATE TABLE person (id int PRIMARY KEY)`)
//	c.Map(testbed.Rule("public.*", "hr", "library"))
//	c.Start()
//	c.Sync()
//	hr.Equal(library.DB, "public.*")
//
// Clusters share nothing, so their tests can run in parallel. A failed test shows
// each node's log and status. Tests that need only a database use package testdb.
package testbed

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/sandbox/site"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/netns"
	"satchel/internal/testbed/testdb"
)

// DB is a database with its SQL helpers.
type DB = testdb.DB

// Helpers of testdb that nearly every test needs.
var (
	Must       = testdb.Must
	Eventually = testdb.Eventually
	Within     = testdb.Within
	Context    = testdb.Context
)

// Options describes a cluster.
type Options struct {
	// Faults puts each node behind a proxy, for Link and Isolate. The nodes then
	// use 127.0.0.11 and up, which macOS needs as aliases of lo0.
	Faults bool
	// ServerPerNode is for tests that stop, crash or restore a server. Without it
	// one server holds all of the cluster's databases.
	ServerPerNode bool
	// Server describes the servers.
	Server localpg.Options
}

// Cluster is one test's nodes, servers and network.
type Cluster struct {
	Nodes []*Node

	t         testing.TB
	options   Options
	secret    string
	server    *testdb.Server
	network   *faultnet.Network
	addresses int
	host      *netns.Host
	tables    placement.Map
	voters    []string
	locks     []homes.Rule
	guests    []site.Guest
	clones    []*Node
	inspected sync.Once
}

// New returns a cluster without nodes, which is taken down after the test.
func New(t testing.TB, o Options) *Cluster {
	t.Helper()
	binary := Binary(t) // before any deadline starts: a first build takes minutes
	secret, err := site.Keygen(Context(t), binary)
	Must(t, err)
	c := &Cluster{t: t, options: o, secret: secret, network: faultnet.New()}
	t.Cleanup(c.network.Close)
	return c
}

// Site is a node with one database of the same name.
type Site struct {
	*DB
	Node *Node
}

// Site adds a node, not yet started, and its empty database.
func (c *Cluster) Site(name string) Site {
	c.t.Helper()
	node := c.Node(name)
	return Site{DB: node.Database(name), Node: node}
}

// Node adds a node, not yet started and without databases. It joins the nodes
// that exist, and they will join it; it has the cluster's map and voters.
func (c *Cluster) Node(name string) *Node {
	c.t.Helper()
	if c.server == nil || c.options.ServerPerNode {
		c.server = testdb.NewServer(c.t, c.options.Server)
	}
	return c.nodeBeside(name, c.server)
}

func (c *Cluster) nodeBeside(name string, server *testdb.Server) *Node {
	c.t.Helper()
	process, err := site.New(testdb.Workspace(c.t), Binary(c.t), name, "127.0.0.1", c.secret)
	Must(c.t, err)
	n := &Node{Node: process, Name: name, Server: server, t: c.t, cluster: c}
	n.Env = []string{"GORACE=atexit_sleep_ms=0"} // or each command would take a second
	n.Config.Tables = slices.Clone(c.tables)
	n.Config.Voters = c.voters
	n.Config.Locks = c.locks
	if c.options.Faults {
		n.Move()
	}
	if c.host != nil {
		n.Namespace = c.host.Namespace
		n.Config.Listen = c.host.IP + ":7400"
	}
	n.Config.Guests = slices.Clone(c.guests)
	for _, other := range c.Members() {
		n.Config.Join = append(n.Config.Join, other.Address())
		other.Config.Join = append(other.Config.Join, n.Address())
	}
	c.Nodes = append(c.Nodes, n)
	c.t.Cleanup(n.finish)
	return n
}

// On puts the nodes that are added from now on, and a new server for them, on a host. They listen on its port 7400.
func (c *Cluster) On(host *netns.Host) *Cluster {
	c.host = host
	c.server = nil
	c.options.Server.Namespace = host.Namespace
	return c
}

// Rule is a [[tables]] entry; match holds its patterns, separated by spaces.
func Rule(match, primary string, replicas ...string) placement.Rule {
	return placement.Rule{Match: strings.Fields(match), Primary: primary, Replicas: replicas}
}

// Projection is a [[projections]] entry that makes the table as.
func Projection(as string, p placement.Projection, primary string, replicas ...string) placement.Rule {
	return placement.Rule{Match: []string{as}, Primary: primary, Replicas: replicas, Projection: &p}
}

// Map gives every node these rules in place of its own, and reloads those that run.
func (c *Cluster) Map(rules ...placement.Rule) {
	c.t.Helper()
	c.tables = rules
	for _, n := range c.Nodes {
		n.Map(rules...)
	}
}

// Voters gives every node these voters, from its next Start or Reload.
func (c *Cluster) Voters(names ...string) {
	c.voters = names
	for _, n := range c.Members() {
		n.Config.Voters = names
	}
}

// Home is a [[locks]] entry.
func Home(database string, match ...homes.Pattern) homes.Rule {
	return homes.Rule{Match: match, Home: database}
}

// Locks gives every node these [[locks]] entries, from its next Start or Reload.
func (c *Cluster) Locks(rules ...homes.Rule) {
	c.locks = rules
	for _, n := range c.Members() {
		n.Config.Locks = rules
	}
}

// AwaitHomes waits until each running member has heard that the homes of the last call of Locks, and no others, grant their keys.
func (c *Cluster) AwaitHomes() {
	c.t.Helper()
	var want []string
	agreed := homes.NewMap(c.locks)
	for _, home := range agreed.Homes() {
		want = append(want, fmt.Sprint(home, agreed.KeysOf(home).Texts(), status.Granting))
	}
	for _, n := range c.Members() {
		if !n.Running() {
			continue
		}
		n.AwaitStatus(func(report status.Report) error {
			var got []string
			for _, h := range report.Homes {
				got = append(got, fmt.Sprint(h.Database, h.Keys, h.State))
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("the homes are %q, want %q", got, want)
			}
			return nil
		})
	}
}

// Start starts the nodes that are not running.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, n := range c.Nodes {
		if !n.Running() {
			n.Start()
		}
	}
}

// Sync runs `satchel wait` at every running node.
func (c *Cluster) Sync() {
	c.t.Helper()
	for _, n := range c.Nodes {
		if n.Running() {
			n.Wait()
		}
	}
}

// Link returns the link between two nodes.
func (c *Cluster) Link(a, b *Node) *faultnet.Link {
	c.t.Helper()
	if !c.options.Faults {
		c.t.Fatal("links need Options.Faults")
	}
	return c.network.Link(a.Name, b.Name)
}

// Links returns all of one node's links.
func (c *Cluster) Links(n *Node) []*faultnet.Link {
	c.t.Helper()
	var links []*faultnet.Link
	for _, other := range c.Nodes {
		if other != n {
			links = append(links, c.Link(n, other))
		}
	}
	return links
}

// Isolate cuts all of a node's links, resetting their connections.
func (c *Cluster) Isolate(n *Node) {
	c.t.Helper()
	for _, link := range c.Links(n) {
		link.Cut()
	}
}

// Crash kills a node and resets its connections. After a plain Kill, the kernel goes on sending what the
// process had written, which on a limited link can be megabytes.
func (c *Cluster) Crash(n *Node) {
	c.t.Helper()
	n.Kill()
	for _, link := range c.Links(n) {
		link.Cut()
		link.Heal()
	}
}

// Blackhole makes all of a node's links silent.
func (c *Cluster) Blackhole(n *Node) {
	c.t.Helper()
	for _, link := range c.Links(n) {
		link.Blackhole()
	}
}

// EachLink calls f once for each pair of nodes.
func (c *Cluster) EachLink(f func(*faultnet.Link)) {
	c.t.Helper()
	for i, a := range c.Nodes {
		for _, b := range c.Nodes[:i] {
			f(c.Link(a, b))
		}
	}
}

// Heal ends every cut and black hole.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.EachLink((*faultnet.Link).Heal)
}

// Move gives the node a new address from its next Start. No other node's file is told.
func (n *Node) Move() {
	n.t.Helper()
	c := n.cluster
	ip := "127.0.0.1"
	if c.options.Faults {
		c.addresses++
		ip = fmt.Sprintf("127.0.0.%d", 10+c.addresses)
	}
	address := func() netip.AddrPort {
		port, err := testdb.Workspace(n.t).Port()
		Must(n.t, err)
		return netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port))
	}
	listen := address()
	n.Config.Listen = listen.String()
	if c.options.Faults {
		front := address()
		n.Config.Advertise = front.String()
		Must(n.t, c.network.Add(n.Name, front, listen))
	}
}
