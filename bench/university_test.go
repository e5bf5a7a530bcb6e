package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

const (
	servers, databases    = 4, 32
	tables, copies        = 1500, 4500 // a primary counts as a copy
	everywhere, tableRows = 29, 200
)

// defaults are PostgreSQL's own limits.
var defaults = localpg.Options{Durable: true, Settings: localpg.Settings{
	"max_connections": "100", "max_replication_slots": "10", "max_wal_senders": "10", "max_prepared_transactions": "0", "shared_buffers": "128MB",
}}

// placeTables gives table 0 to nearly every database. Each other table goes from
// its primary to two of that database's eight neighbours.
func placeTables(name func(int) string) (m placement.Map) {
	random := rand.New(rand.NewPCG(1, 1))
	for table, left := 0, copies; table < tables; table++ {
		primary := table % databases
		offsets := random.Perm(8)[:min(2, left-2*(tables-table-1)-1)]
		if table == 0 {
			offsets = random.Perm(everywhere - 1)
		}
		rule := testbed.Rule(fmt.Sprint("public.t", table), name(primary))
		for _, offset := range offsets {
			rule.Replicas = append(rule.Replicas, name((primary+1+offset)%databases))
		}
		m, left = append(m, rule), left-1-len(offsets)
	}
	return m
}

func BenchmarkUniversity(b *testing.B) {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: defaults})
	for i := range servers {
		c.Node(fmt.Sprint("campus", i))
	}
	name := func(i int) string { return fmt.Sprintf("db%02d", i) }
	dbs := map[string]*testbed.DB{}
	for i := range databases {
		dbs[name(i)] = c.Nodes[i%servers].Database(name(i))
	}
	m, placed := placeTables(name), 0
	for _, rule := range m {
		placed += 1 + len(rule.Replicas)
		dbs[rule.Primary].Exec(fmt.Sprintf(`SET LOCAL synchronous_commit = off;
			CREATE TABLE %s (id int PRIMARY KEY, name text NOT NULL, amount numeric(12, 2), changed timestamptz);
			INSERT INTO %[1]s SELECT g, md5(g::text), g, now() FROM generate_series(1, %d) AS g`, rule.Match[0], tableRows))
	}
	c.Map(m...)
	c.Voters("campus0", "campus1", "campus2")

	var took time.Duration
	var megabytes float64
	connections := peak(func() (most float64) {
		for i := range servers {
			most = max(most, float64(len(backends(b, dbs[name(i)], `backend_type = 'client backend' AND application_name LIKE 'satchel %'`))))
		}
		return most
	}, func() {
		megabytes = peakHeap(c.Nodes, func() {
			took = timed(func() {
				c.Start()
				for _, n := range c.Nodes {
					wait(b, n)
				}
			})
		})
	})
	streams := len(c.Nodes[0].Status().Streams)
	say(fmt.Sprintf("first copy: %d tables, %d copies, %d streams", len(m), placed, streams),
		fmt.Sprintf("%.0f s, largest heap %.0f MB, at most %.0f connections on a server", took.Seconds(), megabytes, connections))
	for _, rule := range m {
		for _, replica := range rule.Replicas {
			requireEqual(b, dbs[rule.Primary], dbs[replica], rule.Match[0])
		}
	}
	spread := fanOut(b, dbs, m[0])
	say(fmt.Sprintf("a commit visible in all %d replicas", len(m[0].Replicas)),
		fmt.Sprintf("median %.0f ms; the first %.0f ms, the slowest after it %.0f ms",
			milliseconds(median(spread)), milliseconds(spread[0]), milliseconds(slices.Max(spread[1:]))))
	say("idle, per node", idleCost(b, c.Nodes))
}

// fanOut times commits until they can be read everywhere. The first finds the
// replicas' caches cold, as they have written nothing since their copies.
func fanOut(b *testing.B, dbs map[string]*testbed.DB, rule placement.Rule) (times []time.Duration) {
	for i := range 15 {
		time.Sleep(300 * time.Millisecond)
		id := tableRows + 1 + i
		dbs[rule.Primary].Exec(`INSERT INTO t0 VALUES ($1, 'new')`, id)
		times = append(times, timed(func() {
			for _, replica := range rule.Replicas {
				await(b, dbs[replica], 2*time.Millisecond, fmt.Sprintf(`SELECT EXISTS (SELECT FROM t0 WHERE id = %d)`, id))
			}
		}))
	}
	return times
}

func idleCost(b *testing.B, nodes []*testbed.Node) string {
	const period = 10 * time.Second
	used := func() (times []time.Duration) {
		for _, n := range nodes {
			times = append(times, cpu(b, n.Process().PID()))
		}
		return times
	}
	before := used()
	time.Sleep(period)
	after, largest := used(), 0.0
	for i, n := range nodes {
		after[i], largest = after[i]-before[i], max(largest, heap(n))
	}
	return fmt.Sprintf("%.1f%% of a core (busiest %.1f%%), heap %.0f MB", 100*median(after).Seconds()/period.Seconds(), 100*slices.Max(after).Seconds()/period.Seconds(), largest/1e6)
}

// BenchmarkGossip runs nodes that have one database each, in a ring of streams.
func BenchmarkGossip(b *testing.B) {
	for _, size := range []int{4, 10, 20, 40} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			c := testbed.New(b, testbed.Options{Faults: true, Server: localpg.Options{Settings: localpg.Settings{"max_connections": "400"}}})
			var m placement.Map
			for i := range size {
				c.Site(fmt.Sprint("n", i)).Exec(fmt.Sprintf(`CREATE TABLE t%d (id int PRIMARY KEY)`, i))
				m = append(m, testbed.Rule(fmt.Sprint("public.t", i), fmt.Sprint("n", i), fmt.Sprint("n", (i+1)%size)))
			}
			c.Map(m...)
			c.Voters("n0", "n1", "n2")
			c.Start()
			var waiting errgroup.Group
			for _, n := range c.Nodes {
				waiting.Go(func() error {
					_, err := n.Node.Run(long(b), "wait")
					return err
				})
			}
			testbed.Must(b, waiting.Wait())
			c.Nodes[0].AwaitStatus(func(report status.Report) error {
				if len(report.Members) < size || slices.ContainsFunc(report.Streams, func(s status.Stream) bool { return s.State != status.Streaming }) {
					return fmt.Errorf("%+v", report)
				}
				return nil
			})
			traffic := func() (total int64) {
				for _, link := range c.Links(c.Nodes[size-1]) {
					total += link.Bytes()
				}
				return total
			}
			before := traffic()
			var cost string
			took := timed(func() { cost = idleCost(b, c.Nodes) })
			say(fmt.Sprintf("idle, %d nodes, per node", size), strings.Join([]string{cost, fmt.Sprintf("%.1f kB/s", float64(traffic()-before)/1e3/took.Seconds())}, ", "))
		})
	}
}
