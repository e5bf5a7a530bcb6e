package bench

import (
	"flag"
	"fmt"
	"maps"
	"testing"
	"time"

	"satchel/internal/testbed"
)

var millions = flag.Int("millions", 10, "how many million rows the larger table of BenchmarkLifeOfATable has")

// BenchmarkLifeOfATable sets each step on a large table beside the same on a million rows. A million rows need about 450 MB of disk.
func BenchmarkLifeOfATable(b *testing.B) {
	server := tuned
	server.Settings = maps.Clone(tuned.Settings)
	server.Settings["max_wal_size"] = "2GB"
	small := map[string]time.Duration{}
	for _, size := range []int{1, *millions} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: server})
			origin, replica := c.Site("origin"), c.Site("replica")
			rows := size * 1_000_000
			exec(b, origin.DB,
				fmt.Sprintf(`CREATE TABLE entry AS SELECT n AS id, n %% 5000 AS account, (random() * 1e6)::int AS cents FROM (SELECT generate_series(1, %d)) AS g (n)`, rows),
				`ALTER TABLE entry ADD PRIMARY KEY (id)`, `VACUUM ANALYZE`, `CHECKPOINT`)
			c.Map(testbed.Rule("public.entry", "origin", "replica"))
			measure := func(step string, f func()) {
				var took time.Duration
				megabytes := peakHeap(c.Nodes, func() { took = timed(f) })
				if size == 1 {
					small[step] = took
				}
				say(fmt.Sprintf("%d million rows, %s", size, step),
					fmt.Sprintf("%.1f s, %.0f times a million's; largest heap %.0f MB", took.Seconds(), took.Seconds()/small[step].Seconds(), megabytes))
			}
			measure("first copy", func() {
				c.Start()
				wait(b, replica.Node)
			})
			exec(b, origin.DB, `ALTER TABLE entry ALTER cents TYPE int USING cents + 1`)
			measure("following a rewrite", func() { wait(b, replica.Node) })
			measure("verify", func() { run(b, replica.Node, "verify") })
			exec(b, replica.DB, fmt.Sprintf(`SET LOCAL session_replication_role = replica;
				UPDATE entry SET cents = -1 WHERE id = ANY (ARRAY(SELECT generate_series(1, %d, %d)))`, rows, rows/1000))
			measure("repair of 1,000 rows", func() { run(b, replica.Node, "resync") })
			requireEqual(b, origin.DB, replica.DB, "entry")
		})
	}
}
