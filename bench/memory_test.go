package bench

import (
	"fmt"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// BenchmarkLarge shows that memory does not grow with the size of the work.
func BenchmarkLarge(b *testing.B) {
	const rows, noteLength = 2_000_000, 1000
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned})
	origin, replica, late := c.Site("origin"), c.Site("replica"), c.Site("late")
	createEvents(origin.DB)
	c.Map(testbed.Rule("public.*", "origin", "replica"))
	c.Start()
	wait(b, replica.Node)
	measure := func(work string, to testbed.Site, f func()) {
		var took time.Duration
		megabytes := peakHeap(c.Nodes, func() { took = timed(f) })
		requireEqual(b, origin.DB, to.DB, "event")
		say(work+" of "+origin.Text(`SELECT pg_size_pretty(pg_table_size('event'))`), fmt.Sprintf("%.0f s, largest heap %.0f MB", took.Seconds(), megabytes))
	}
	addEvents(b, origin.DB, rows, noteLength)
	measure("one transaction", replica, func() { wait(b, replica.Node) })
	c.Map(testbed.Rule("public.*", "origin", "replica", "late"))
	measure("first copy", late, func() {
		await(b, late.DB, 100*time.Millisecond, `SELECT to_regclass('event') IS NOT NULL`)
	})
}

// BenchmarkBacklogGrowth shows that catching up takes time in step with the backlog.
func BenchmarkBacklogGrowth(b *testing.B) {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned})
	origin, replica := c.Site("origin"), c.Site("replica")
	tpcb.schema(origin.DB)
	tpcb.fill(b, origin.DB)
	c.Map(testbed.Rule("public.*", "origin", "replica"))
	c.Start()
	wait(b, replica.Node)
	for _, transactions := range []int{60_000, 600_000} {
		replica.Node.Stop()
		pgbench(b, origin.DB, "--client=4", fmt.Sprint("--transactions=", transactions/4))
		exec(b, origin.DB, `VACUUM`)
		var took time.Duration
		megabytes := peakHeap(c.Nodes, func() {
			took = timed(func() {
				replica.Node.Start()
				wait(b, replica.Node)
			})
		})
		requireEqual(b, origin.DB, replica.DB, tpcb.tables...)
		say(fmt.Sprintf("backlog of %d TPC-B transactions", transactions), fmt.Sprintf("%.1f s, largest heap %.0f MB", took.Seconds(), megabytes))
	}
}
