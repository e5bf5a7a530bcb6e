package bench

import (
	"fmt"
	"net/netip"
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
	b            *testing.B
	cluster      *testbed.Cluster
	origin       testbed.Site
	replica      *testbed.Node
	ours, theirs []*testbed.DB
	tables       []string
	// With a proxied duel, these are the two links.
	ourLink, theirLink *faultnet.Link
	source             string
	sentinel           int
}

// newDuel creates the schema everywhere, and starts neither side. Without a proxy
// the two servers talk directly over loopback.
func newDuel(b *testing.B, replicas int, proxied bool, schema func(*testbed.DB), tables ...string) *duel {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned, Faults: proxied})
	d := &duel{b: b, cluster: c, origin: c.Site("origin"), replica: c.Node("replica"), tables: append(tables, "sentinel")}
	var names []string
	for i := range replicas {
		names = append(names, fmt.Sprint("ours", i))
		d.ours, d.theirs = append(d.ours, d.replica.Database(names[i])), append(d.theirs, d.replica.Server.Database(fmt.Sprint("theirs", i)))
	}
	for _, db := range append(append([]*testbed.DB{d.origin.DB}, d.ours...), d.theirs...) {
		schema(db)
		db.Exec(`CREATE TABLE sentinel (n int PRIMARY KEY)`)
	}
	c.Map(testbed.Rule("public.*", "origin", names...))
	d.origin.Exec(`CREATE PUBLICATION builtin FOR TABLE ` + strings.Join(d.tables, ", "))
	d.source = d.origin.Server.TCPURL("origin")
	if proxied {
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

func (d *duel) subscribe() {
	for _, db := range d.theirs {
		db.Exec(fmt.Sprintf(`CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION builtin WITH (binary = true, streaming = on, synchronous_commit = off)`, db.Name, d.source))
	}
	for _, db := range d.theirs {
		await(d.b, db, 10*time.Millisecond, `SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel`)
	}
}

// start brings both sides up to date.
func (d *duel) start() *duel {
	d.cluster.Start()
	wait(d.b, d.replica)
	d.subscribe()
	d.mark()
	d.reach(d.theirs)
	return d
}

func (d *duel) enableBuiltin(on bool) {
	for _, db := range d.theirs {
		db.Exec(`ALTER SUBSCRIPTION ` + db.Name + map[bool]string{true: ` ENABLE`, false: ` DISABLE`}[on])
	}
	if !on {
		await(d.b, d.origin.DB, 10*time.Millisecond, `SELECT NOT bool_or(active) FROM pg_replication_slots WHERE slot_name LIKE 'theirs%'`)
	}
}

// mark commits a row whose arrival shows that all before it has arrived.
func (d *duel) mark() {
	d.sentinel++
	d.origin.Exec(`INSERT INTO sentinel VALUES ($1)`, d.sentinel)
}

func (d *duel) reach(replicas []*testbed.DB) {
	for _, db := range replicas {
		await(d.b, db, 5*time.Millisecond, fmt.Sprintf(`SELECT EXISTS (SELECT FROM sentinel WHERE n = %d)`, d.sentinel))
	}
}

// settle keeps one side's clean-up out of the other's time.
func (d *duel) settle() {
	for _, db := range []*testbed.DB{d.origin.DB, d.ours[0], d.theirs[0]} {
		exec(d.b, db, `VACUUM ANALYZE`, `CHECKPOINT`)
	}
}

func (d *duel) requireEqual() {
	for _, db := range append(d.ours, d.theirs...) {
		requireEqual(d.b, d.origin.DB, db, d.tables...)
	}
}
