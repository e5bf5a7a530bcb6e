package bench

import (
	"fmt"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// BenchmarkFailover times a crash failover of an origin with a table of 1 GB, under pgbench: from the promotion
// until the replica has a row that was written at the new primary.
func BenchmarkFailover(b *testing.B) {
	for _, slot := range []string{"synchronised", "lost"} {
		b.Run(slot, func(b *testing.B) {
			c := testbed.New(b, testbed.Options{ServerPerNode: true})
			origin, replica := c.Site("hr"), c.Site("library")
			if slot == "synchronised" && !origin.Server.HasFailoverSlots() {
				say("failover with a synchronised slot", "needs PostgreSQL 17")
				return
			}
			origin.Tool("pgbench", "--initialize", "--scale=75")
			exec(b, origin.DB, `CREATE TABLE promoted (id int PRIMARY KEY)`)
			hr := origin.WithStandbyNode("hr2")
			c.Map(testbed.Rule("public.*", "hr", "library"))
			c.Start()
			wait(b, replica.Node)
			hr.MakeSynchronous()
			load := origin.StartPgbench("--rate=100")
			if slot == "synchronised" {
				hr.SynchroniseSlots()
			}
			replica.Await(`SELECT count(*) > 500 FROM pgbench_history`, "t")
			origin.Server.Crash()
			load.Abandon()
			hr.Promote()
			took := timed(func() {
				load = hr.Primary.StartPgbench("--rate=100")
				exec(b, hr.Primary.DB, `INSERT INTO promoted VALUES (1)`)
				await(b, replica.DB, 50*time.Millisecond, `SELECT count(*) = 1 FROM promoted`)
			})
			load.Stop()
			wait(b, replica.Node)
			run(b, replica.Node, "verify")
			say("failover with a "+slot+" slot", fmt.Sprintf("%.1f s, with a table of %d MB", took.Seconds(),
				hr.Primary.Int(`SELECT pg_table_size('pgbench_accounts') / 1000000`)))
		})
	}
}
