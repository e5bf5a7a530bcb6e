package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

// defaultLockTable undoes the harness's settings that make the lock table larger.
var defaultLockTable = localpg.Options{Settings: localpg.Settings{
	"max_connections": "100", "max_wal_senders": "10", "max_prepared_transactions": "0", "shared_buffers": "128MB",
}}

const halfOfLockTable = 64 * 121 / 2

// run runs a command that must succeed, and may take long.
func run(b *testing.B, n *testbed.Node, command string) {
	b.Helper()
	result, err := n.Node.Run(long(b), command)
	if err != nil || result.Code != 0 {
		b.Fatalf("%s: %v\n%.2000s", n.Name, err, result.Output())
	}
}

// endedSessionsCPU is the time that the sites' sessions have used, as far as they have ended. A copy's all have.
func endedSessionsCPU(b *testing.B, sites ...testbed.Site) (total time.Duration) {
	const childrensUser, childrensSystem, tick = 15, 16, 10 * time.Millisecond
	for _, site := range sites {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", site.Server.PID()))
		testbed.Must(b, err)
		for _, field := range strings.Fields(string(stat))[childrensUser : childrensSystem+1] {
			ticks, err := strconv.Atoi(field)
			testbed.Must(b, err)
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

// BenchmarkManyTables copies, verifies and resyncs tables that each have a key, a unique index, a serial and a TOAST table.
func BenchmarkManyTables(b *testing.B) {
	for _, tables := range []int{1500, 15_000} {
		b.Run(fmt.Sprint(tables), func(b *testing.B) {
			c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: defaultLockTable})
			origin, replica := c.Site("origin"), c.Site("replica")
			exec(b, origin.DB, fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
				EXECUTE format('CREATE TABLE t%%s (id serial PRIMARY KEY, v text UNIQUE); INSERT INTO t%%1$s (v) VALUES (''x'')', i); COMMIT;
				END LOOP; END $$`, tables))
			c.Map(testbed.Rule("public.*", "origin", "replica"))
			origin.Node.Start()
			await(b, origin.DB, time.Second, fmt.Sprintf(`SELECT count(*) = %d FROM satchel_private.published`, tables))
			mostLocks := func() float64 {
				const held = `SELECT count(DISTINCT (locktype, relation, classid, objid)) FROM pg_locks`
				time.Sleep(time.Second)
				return float64(max(origin.Int(held), replica.Int(held)))
			}
			measure := func(work string, f func()) {
				var took time.Duration
				var locks float64
				before := endedSessionsCPU(b, origin, replica)
				megabytes := peakHeap(c.Nodes, func() { locks = peak(mostLocks, func() { took = timed(f) }) })
				say(fmt.Sprintf("%s of %d tables", work, tables), fmt.Sprintf("%.1f s, servers' CPU %.1f s, largest heap %.0f MB, most locks %.0f",
					took.Seconds(), (endedSessionsCPU(b, origin, replica)-before).Seconds(), megabytes, locks))
				if locks > halfOfLockTable {
					b.Errorf("more than %d locks were held", halfOfLockTable)
				}
			}
			measure("first copy", func() {
				replica.Node.Start()
				await(b, replica.DB, time.Second, `SELECT state = 'streaming' FROM satchel.streams`)
				wait(b, replica.Node)
			})
			measure("verify", func() { run(b, replica.Node, "verify") })
			exec(b, replica.DB, `SET LOCAL session_replication_role = replica; DELETE FROM t1`)
			measure("resync", func() { run(b, replica.Node, "resync") })
			requireEqual(b, origin.DB, replica.DB, "t1", fmt.Sprint("t", tables))
		})
	}
}

// BenchmarkMerge resyncs a table in which every row differs.
func BenchmarkMerge(b *testing.B) {
	for _, rows := range []int{200_000, 2_000_000} {
		origin, replica := startPair(b, fmt.Sprintf(`CREATE TABLE reading (id int PRIMARY KEY, tags int[]);
			INSERT INTO reading SELECT n, ARRAY[n] FROM generate_series(1, %d) n`, rows))
		exec(b, replica.DB, `SET LOCAL session_replication_role = replica; UPDATE reading SET tags = NULL`)
		var took time.Duration
		megabytes := peakHeap([]*testbed.Node{replica.Node}, func() { took = timed(func() { run(b, replica.Node, "resync") }) })
		requireEqual(b, origin.DB, replica.DB, "reading")
		say(fmt.Sprintf("resync of %d rows that differ", rows), fmt.Sprintf("%.1f s, largest heap %.0f MB", took.Seconds(), megabytes))
	}
}
