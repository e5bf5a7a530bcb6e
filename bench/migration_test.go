package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

// BenchmarkLongMigration shows that a statement costs the primary the same, however many share its transaction.
func BenchmarkLongMigration(b *testing.B) {
	// PostgreSQL itself keeps several locks for each table until the transaction ends.
	c := testbed.New(b, testbed.Options{Server: localpg.Options{Settings: localpg.Settings{"max_locks_per_transaction": "1024"}}})
	origin := c.Site("origin")
	plain := origin.Server.Database("plain")
	origin.Exec(`CREATE TABLE first ()`)
	c.Map(testbed.Rule("public.*", "origin", "replica"))
	c.Start()
	origin.Await(`SELECT count(*) FROM pg_replication_slots WHERE active`, "1")
	origin.Node.Stop() // the cost is in the event triggers
	for _, n := range []int{200, 2000} {
		ours, theirs := migrate(b, origin.DB, n), migrate(b, plain, n)
		for i, step := range migrationSteps {
			each := func(total time.Duration) float64 { return total.Seconds() * 1000 / float64(n) }
			say(fmt.Sprintf("%s, %d times in one transaction", step.name, n),
				fmt.Sprintf("CPU for each: %.1f ms with Satchel, %.1f ms without", each(ours[i]), each(theirs[i])))
		}
	}
}

// migrationSteps have a table's number in place of each #.
var migrationSteps = []struct{ name, sql string }{
	{"create a table", `CREATE TABLE a# (LIKE parent INCLUDING ALL)`},
	{"attach", `ALTER TABLE parent ATTACH PARTITION a# FOR VALUES IN (#)`},
	{"add an index", `CREATE INDEX ON a# (v)`},
	{"grant", `GRANT SELECT ON a# TO PUBLIC`},
	{"detach", `ALTER TABLE parent DETACH PARTITION a#`},
	{"drop", `DROP TABLE a#`},
	{"create a partition", `CREATE TABLE b# PARTITION OF parent FOR VALUES IN (#)`},
}

// migrate runs each step n times, all in one transaction, and returns the server's CPU time for each step.
func migrate(b *testing.B, db *testbed.DB, n int) (spent []time.Duration) {
	conn := db.Connect()
	run := func(sql string) {
		_, err := conn.Exec(long(b), sql)
		testbed.Must(b, err)
	}
	pid := int(conn.PgConn().PID())
	run(`BEGIN; CREATE TABLE parent (id int PRIMARY KEY, v int) PARTITION BY LIST (id)`)
	for _, step := range migrationSteps {
		before := cpu(b, pid)
		for i := range n {
			run(strings.ReplaceAll(step.sql, "#", fmt.Sprint(i)))
		}
		spent = append(spent, cpu(b, pid)-before)
	}
	run(`ROLLBACK`)
	return spent
}
