package testbed

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// Failovers is the Options.Server for a cluster whose former primaries are to rejoin.
var Failovers = localpg.Options{Settings: testdb.Rewindable}

// Pair is a database on a primary and its standby. The two change places at each promotion.
type Pair struct {
	Primary, Standby Site
}

// WithStandbyNode gives the site's server a standby, with a node beside it that is not started.
// It needs Options.ServerPerNode.
func (s Site) WithStandbyNode(name string) *Pair {
	s.Node.t.Helper()
	server := s.Server.Standby()
	n := s.Node.cluster.nodeBeside(name, server)
	n.Config.Databases[s.Name] = server.URL(s.Name)
	return &Pair{Primary: s, Standby: Site{DB: server.Open(s.Name), Node: n}}
}

// WithStandbyHost gives the site's server a standby, which its node's URL names first from the next start on.
func (s Site) WithStandbyHost() *Pair {
	s.Node.t.Helper()
	server := s.Server.Standby()
	quoted := strings.ReplaceAll(server.Dir+","+s.Server.Dir, "'", `\'`)
	s.Node.Config.Databases[s.Name] = fmt.Sprintf("user=%s dbname=%s host='%s' port=%d,%d", localpg.Superuser, s.Name, quoted, server.Port, s.Server.Port)
	return &Pair{Primary: s, Standby: Site{DB: server.Open(s.Name), Node: s.Node}}
}

// Promote promotes the standby, whatever has become of the primary. That is the Standby from then on, though it has yet to Rejoin.
func (p *Pair) Promote() {
	p.Standby.Server.Set(localpg.Settings{"synchronous_standby_names": "", "synchronized_standby_slots": ""})
	p.Standby.Server.Promote()
	p.Primary, p.Standby = p.Standby, p.Primary
}

// Rejoin makes the former primary a standby again.
func (p *Pair) Rejoin() {
	if p.Standby.Server.Running() {
		p.Standby.Server.Stop()
	}
	p.Standby.Server.Rejoin(p.Primary.Server)
}

// MakeSynchronous has an origin's commits wait for the standby, until the next promotion.
func (p *Pair) MakeSynchronous() {
	p.Primary.Server.Set(localpg.Settings{"synchronous_standby_names": p.Standby.Server.Name()})
	p.Primary.Exec(`CHECKPOINT`) // the checkpointer tells the other processes
	p.Primary.Await(`SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`, "1")
	// An origin's node learns of a server's first standby at its next heartbeat.
	p.Primary.Await(`SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'satchel standby watch'`, "t")
}

// SynchroniseSlots returns once the standby has a lasting copy of the origin's slot. That takes PostgreSQL 17.
func (p *Pair) SynchroniseSlots() {
	p.Standby.Server.Set(localpg.Settings{"hot_standby_feedback": "on", "sync_replication_slots": "on"})
	// A slot moves on only at such a record, which the server otherwise writes every 15 s.
	Eventually(p.Primary.Node.t, func() error {
		p.Primary.Exec(`SELECT pg_log_standby_snapshot()`)
		if p.Standby.Int(`SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary`) == 0 {
			return fmt.Errorf("the standby of %s has no lasting copy of the slot", p.Primary.Name)
		}
		return nil
	})
}

// Retire ends a node and its server for good, and takes it out of the other nodes' files from their next start or reload.
func (c *Cluster) Retire(n *Node) {
	c.t.Helper()
	if n.Running() {
		n.Stop()
	}
	Must(c.t, n.Server.Remove())
	c.Nodes = slices.DeleteFunc(c.Nodes, func(other *Node) bool { return other == n })
	c.clones = append(c.clones, n) // its log is still inspected
	for _, other := range c.Nodes {
		other.Config.Join = slices.DeleteFunc(other.Config.Join, func(address string) bool { return address == n.Address() })
	}
}
