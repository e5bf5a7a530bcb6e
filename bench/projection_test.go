package bench

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
)

var shrink = flag.Int("shrink", 1, "what the sizes of the projection benchmarks are divided by")

const (
	createSales = `CREATE TABLE sale (id bigint PRIMARY KEY, region int NOT NULL, amount numeric(12, 2), at timestamptz, card text, note text);
		CREATE TABLE sentinel (n int PRIMARY KEY)`
	createListedSales = `CREATE TABLE sale (id bigint PRIMARY KEY, region int NOT NULL, amount numeric(12, 2), at timestamptz);
		CREATE TABLE sentinel (n int PRIMARY KEY)`
	listed = "id, region, amount, at"
)

// rowFilter passes half of the sales.
type rowFilter struct {
	name, where string
	// identity is what built-in replication needs, as the replica identity must have the filter's columns.
	identity string
}

var (
	byRegion = rowFilter{"ten values", "region < 5",
		`CREATE UNIQUE INDEX sale_identity ON sale (id, region); ALTER TABLE sale REPLICA IDENTITY USING INDEX sale_identity`}
	byID = rowFilter{"distinct values", "id % 2 = 0", `ALTER TABLE sale REPLICA IDENTITY DEFAULT`}
)

func addSales(b *testing.B, db *testbed.DB, transactions, rowsEach int) {
	for range transactions {
		exec(b, db, fmt.Sprintf(`
			INSERT INTO sale SELECT g, g %% 10, random() * 1000, clock_timestamp(), left(md5(g::text), 16), 'paid by card at the counter'
			FROM (SELECT coalesce(max(id), 0) FROM sale) AS last(id), generate_series(last.id + 1, last.id + %d) AS g`, rowsEach))
	}
}

// updateSales changes one of the first sales in each transaction.
func updateSales(b *testing.B, db *testbed.DB, among, transactions int) {
	pgbench(b, db, "--client=4", fmt.Sprint("--transactions=", transactions/4),
		script(b, fmt.Sprintf("\\set id random(1, %d)\nUPDATE sale SET amount = amount + 1 WHERE id = :id;", among)))
}

// filtered is one side's way from an origin to a replica. Each side has an origin of its own, because PostgreSQL
// allows no column list on a table with the full replica identity that a projection needs.
type filtered struct {
	b               *testing.B
	origin, replica *testbed.DB
	sentinel        int
}

func (f *filtered) mark() {
	f.sentinel++
	f.origin.Exec(`INSERT INTO sentinel VALUES ($1)`, f.sentinel)
}

func (f *filtered) reach() {
	await(f.b, f.replica, 5*time.Millisecond, fmt.Sprintf(`SELECT EXISTS (SELECT FROM sentinel WHERE n = %d)`, f.sentinel))
}

func (f *filtered) settle() {
	exec(f.b, f.origin, `VACUUM ANALYZE`, `CHECKPOINT`)
	exec(f.b, f.replica, `VACUUM ANALYZE`, `CHECKPOINT`)
}

// catchUp times the work from start, after write has made a backlog.
func (f *filtered) catchUp(stop, write, start func()) time.Duration {
	// The slot passes a checkpoint first, so that it does not read the other side's WAL again.
	f.settle()
	f.mark()
	f.reach()
	time.Sleep(time.Second)
	stop()
	write()
	f.settle()
	return timed(func() {
		start()
		f.reach()
	})
}

// requireProjected compares a replica's sales with a query of the origin's.
func requireProjected(b *testing.B, origin, replica *testbed.DB, p placement.Projection) {
	b.Helper()
	exec(b, origin, fmt.Sprintf(`CREATE OR REPLACE VIEW expected AS SELECT %s FROM sale WHERE %s`, strings.Join(p.Columns, ", "), p.Where))
	exec(b, replica, `CREATE OR REPLACE VIEW expected AS TABLE sale`)
	requireEqual(b, origin, replica, "expected")
}

func awaitQueued(b *testing.B, origin *testbed.DB) {
	await(b, origin, 50*time.Millisecond, fmt.Sprintf(`SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE slot_name LIKE 'satchel%%'`,
		origin.Text(`SELECT pg_current_wal_lsn()`)))
}

// filteredDuel has both sides send the same columns and rows between the same two servers.
type filteredDuel struct {
	b               *testing.B
	cluster         *testbed.Cluster
	origin, replica *testbed.Node
	ours, theirs    *filtered
	projection      placement.Projection
}

// newFilteredDuel starts neither side.
func newFilteredDuel(b *testing.B, filter rowFilter) *filteredDuel {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned})
	origin, replica := c.Site("origin"), c.Site("replica")
	d := &filteredDuel{
		b: b, cluster: c, origin: origin.Node, replica: replica.Node,
		ours:       &filtered{b: b, origin: origin.DB, replica: replica.DB},
		theirs:     &filtered{b: b, origin: origin.Server.Database("publisher"), replica: replica.Server.Database("subscriber")},
		projection: placement.Projection{From: "public.sale", Columns: strings.Split(listed, ", "), Where: filter.where},
	}
	for _, side := range d.sides() {
		side.origin.Exec(createSales)
		side.replica.Exec(createListedSales)
	}
	c.Map(testbed.Rule("public.sentinel", "origin", "replica"), testbed.Projection("public.sale", d.projection, "origin", "replica"))
	d.theirs.origin.Exec(filter.identity)
	d.theirs.origin.Exec(fmt.Sprintf(`CREATE PUBLICATION builtin FOR TABLE sentinel, sale (%s) WHERE (%s)`, listed, filter.where))
	return d
}

func (d *filteredDuel) sides() []*filtered { return []*filtered{d.ours, d.theirs} }

func (d *filteredDuel) subscribe() {
	d.theirs.replica.Exec(fmt.Sprintf(`CREATE SUBSCRIPTION theirs CONNECTION '%s' PUBLICATION builtin`, d.origin.Server.TCPURL("publisher")))
	await(d.b, d.theirs.replica, 10*time.Millisecond, `SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel`)
}

func (d *filteredDuel) start() *filteredDuel {
	d.cluster.Start()
	wait(d.b, d.replica)
	d.subscribe()
	return d
}

func (d *filteredDuel) enableBuiltin() { d.theirs.replica.Exec(`ALTER SUBSCRIPTION theirs ENABLE`) }

func (d *filteredDuel) disableBuiltin() {
	d.theirs.replica.Exec(`ALTER SUBSCRIPTION theirs DISABLE`)
	await(d.b, d.theirs.origin, 10*time.Millisecond, `SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'theirs'`)
}

func (d *filteredDuel) requireEqual() {
	for _, side := range d.sides() {
		requireProjected(d.b, side.origin, side.replica, d.projection)
	}
}

// race times built-in once in a round, as both outages are the same work for it.
func (d *filteredDuel) race(work string, write func(*testbed.DB)) {
	backlog := func(side *filtered) func() {
		return func() {
			write(side.origin)
			side.mark()
		}
	}
	queued := func() {
		backlog(d.ours)()
		awaitQueued(d.b, d.ours.origin)
	}
	var queue, wal, theirs []time.Duration
	for range *rounds {
		queue = append(queue, d.ours.catchUp(d.replica.Stop, queued, d.replica.Start))
		theirs = append(theirs, d.theirs.catchUp(d.disableBuiltin, backlog(d.theirs), d.enableBuiltin))
		wal = append(wal, d.ours.catchUp(d.origin.Stop, backlog(d.ours), d.origin.Start))
	}
	sayTimes(work+", "+fromQueue.name, queue, theirs)
	sayTimes(work+", "+fromWAL.name, wal, theirs)
}

// BenchmarkProjectionCatchUp sets a projection beside a publication with the same column list and row filter.
func BenchmarkProjectionCatchUp(b *testing.B) {
	rows, updates := 1_000_000 / *shrink, 100_000 / *shrink
	for _, filter := range []rowFilter{byRegion, byID} {
		b.Run(filter.name, func(b *testing.B) {
			d := newFilteredDuel(b, filter).start()
			d.race(fmt.Sprintf("%d inserted rows, %s", rows, filter.name), func(db *testbed.DB) { addSales(b, db, 100, rows/100) })
			d.race(fmt.Sprintf("%d one-row updates, %s", updates, filter.name), func(db *testbed.DB) { updateSales(b, db, rows, updates) })
			d.requireEqual()
		})
	}
}

// BenchmarkProjectionFirstCopy copies into a table that exists.
func BenchmarkProjectionFirstCopy(b *testing.B) {
	rows := 2_000_000 / *shrink
	d := newFilteredDuel(b, byID)
	for _, side := range d.sides() {
		addSales(b, side.origin, 1, rows)
	}
	d.origin.Start()
	wait(b, d.origin)
	var ours, theirs []time.Duration
	for range *rounds {
		d.ours.settle()
		ours = append(ours, timed(func() {
			d.replica.Start()
			wait(b, d.replica)
		}))
		d.theirs.settle()
		theirs = append(theirs, timed(d.subscribe))
		d.requireEqual()
		d.replica.Stop()
		d.replica.Exits(0, "remove")
		exec(b, d.ours.replica, `TRUNCATE sale`)
		exec(b, d.theirs.replica, `DROP SUBSCRIPTION theirs`, `TRUNCATE sale`)
	}
	sayTimes(fmt.Sprintf("first copy of a projection of %d rows", rows), ours, theirs)
}

// BenchmarkProjectionLatency has a filter that every row passes. A full replica identity does not hinder inserts, but
// Satchel would refuse a column list beside it, so built-in has the filter alone.
func BenchmarkProjectionLatency(b *testing.B) {
	const where = "n >= 0"
	d := newDuel(b, oneOnOne, createPings, "ping")
	d.cluster.Map(testbed.Rule("public.sentinel", "origin", "ours0"),
		testbed.Projection("public.ping", placement.Projection{From: "public.ping", Where: where}, "origin", "ours0"))
	d.origin.Exec(`ALTER PUBLICATION builtin SET TABLE sentinel, ping WHERE (` + where + `)`)
	d.start().raceLatency("with a filter")
}
