package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

// tuned is how a good DBA would set up a server for logical replication. Both sides get it.
var tuned = localpg.Options{Durable: true, Settings: localpg.Settings{
	"shared_buffers": "1GB", "max_wal_size": "16GB", "checkpoint_timeout": "1h", "maintenance_work_mem": "256MB",
	"logical_decoding_work_mem": "256MB", "wal_retrieve_retry_interval": "20ms",
	"max_logical_replication_workers": "12", "max_worker_processes": "16",
}}

// duel is one origin that both Satchel and built-in replication copy, each into
// its own databases on a second server.
type duel struct {
	b       *testing.B
	cluster *testbed.Cluster
	origin  testbed.Site
	replica *testbed.Node
	ours    []*testbed.DB
	theirs  []subscriber
	tables  []string
	// With a proxied duel, these are the two links.
	ourLink, theirLink *faultnet.Link
	source             string
	sentinel           int
}

// lineUp says who takes part in a duel.
type lineUp struct {
	// replicas counts Satchel's. Built-in replication gets one for each tuning.
	replicas int
	tunings  []tuning
	// Without a proxy the two servers talk directly over loopback.
	proxied bool
}

var (
	againstEveryTuning = lineUp{replicas: 1, tunings: everyTuning}
	oneOnOne           = lineUp{replicas: 1, tunings: []tuning{binary}}
)

func (l lineUp) overProxy() lineUp {
	l.proxied = true
	return l
}

// newDuel creates the schema everywhere, and starts neither side.
func newDuel(b *testing.B, l lineUp, schema func(*testbed.DB), tables ...string) *duel {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned, Faults: l.proxied})
	d := &duel{b: b, cluster: c, origin: c.Site("origin"), replica: c.Node("replica"), tables: append(tables, "sentinel")}
	var names []string
	for i := range l.replicas {
		names = append(names, fmt.Sprint("ours", i))
		d.ours = append(d.ours, d.replica.Database(names[i]))
	}
	for i, t := range l.tunings {
		d.theirs = append(d.theirs, subscriber{d.replica.Server.Database(fmt.Sprint("theirs", i)), t})
	}
	for _, db := range append(d.replicas(), d.origin.DB) {
		schema(db)
		db.Exec(`CREATE TABLE sentinel (n int PRIMARY KEY)`)
	}
	c.Map(testbed.Rule("public.*", "origin", names...))
	d.origin.Exec(`CREATE PUBLICATION builtin FOR TABLE ` + strings.Join(d.tables, ", "))
	d.source = d.origin.Server.TCPURL("origin")
	if l.proxied {
		d.ourLink, d.theirLink = c.Link(d.origin.Node, d.replica), d.proxyServer()
	}
	return d
}

// proxyServer puts the same kind of link before the origin's server as the nodes have.
func (d *duel) proxyServer() *faultnet.Link {
	network := faultnet.New()
	d.b.Cleanup(network.Close)
	address := func(ip string, port int) netip.AddrPort {
		if port == 0 {
			var err error
			port, err = testdb.Workspace(d.b).Port()
			testbed.Must(d.b, err)
		}
		return netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port))
	}
	server, front := address("127.0.0.1", d.origin.Server.Port), address("127.0.0.1", 0)
	testbed.Must(d.b, network.Add("server", front, server))
	d.source = strings.Replace(d.source, server.String(), front.String(), 1)
	return network.Link("server", "server") // the subscriber connects from the server's own address
}

func (d *duel) replicas() []*testbed.DB { return slices.Concat(d.ours, d.theirDatabases()) }

// start brings both sides up to date.
func (d *duel) start() *duel {
	d.cluster.Start()
	wait(d.b, d.replica)
	for _, s := range d.theirs {
		d.subscribe(s)
	}
	d.mark()
	d.reach(d.replicas()...)
	return d
}

// mark commits a row whose arrival shows that all before it has arrived.
func (d *duel) mark() {
	d.sentinel++
	d.origin.Exec(`INSERT INTO sentinel VALUES ($1)`, d.sentinel)
}

func (d *duel) reach(replicas ...*testbed.DB) {
	for _, db := range replicas {
		await(d.b, db, 5*time.Millisecond, fmt.Sprintf(`SELECT EXISTS (SELECT FROM sentinel WHERE n = %d)`, d.sentinel))
	}
}

// settle keeps one side's clean-up out of the other's time.
func (d *duel) settle(next *testbed.DB) {
	for _, db := range []*testbed.DB{d.origin.DB, next} {
		exec(d.b, db, `VACUUM ANALYZE`, `CHECKPOINT`)
	}
}

func (d *duel) requireEqual() {
	for _, db := range d.replicas() {
		requireEqual(d.b, d.origin.DB, db, d.tables...)
	}
}
