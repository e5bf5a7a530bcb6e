package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// BenchmarkRepair counts all bytes between the two nodes. The narrow rows compress to under a byte each.
func BenchmarkRepair(b *testing.B) {
	const narrow, random = `n, n / 100000, 0, ''`, `n, n / 100000, (random() * 1e9)::int, md5(n::text)`
	for _, c := range []struct {
		name, values string
		rows         int
		differing    []int
	}{
		{"narrow", narrow, 1_000_000, []int{20, 1_000_000}},
		{"random", random, 1_000_000, []int{20, 50_000, 1_000_000}},
		{"large", random, 20_000_000, []int{1000}},
	} {
		b.Run(c.name, func(b *testing.B) {
			cluster := testbed.New(b, testbed.Options{Faults: true})
			origin, replica := cluster.Site("hr"), cluster.Site("library")
			exec(b, origin.DB, `CREATE TABLE account (id int, branch int, balance int, note text)`,
				fmt.Sprintf(`INSERT INTO account SELECT %s FROM generate_series(1, %d) n`, c.values, c.rows), `ALTER TABLE account ADD PRIMARY KEY (id)`)
			cluster.Map(testbed.Rule("public.account", "hr", "library"))
			cluster.Start()
			wait(b, replica.Node)
			link := cluster.Link(origin.Node, replica.Node)
			full := link.Bytes()
			for _, differing := range c.differing {
				exec(b, replica.DB, fmt.Sprintf(`SET LOCAL session_replication_role = replica; UPDATE account SET balance = -1 WHERE id %% %d = 0`, c.rows/differing))
				before := link.Bytes()
				took := timed(func() { run(b, replica.Node, "resync") })
				sent := link.Bytes() - before
				await(b, replica.DB, time.Second, fmt.Sprintf(`SELECT count(*) = %d AND min(balance) >= 0 FROM account`, c.rows))
				say(fmt.Sprintf("%d of %d %s rows differ", differing, c.rows, c.name),
					fmt.Sprintf("%d kB of %d kB, %.2f%%, in %.0f s", sent/1000, full/1000, 100*float64(sent)/float64(full), took.Seconds()))
			}
		})
	}
}

// BenchmarkBackgroundVerification runs pgbench at the origin by turns with and without a comparison under way, at the default pace.
func BenchmarkBackgroundVerification(b *testing.B) {
	c := testbed.New(b, testbed.Options{ServerPerNode: true})
	origin, replica := c.Site("hr"), c.Site("library")
	origin.Tool("pgbench", "--initialize", "--scale=20")
	c.Map(testbed.Rule("public.*", "hr", "library"))
	c.Start()
	wait(b, replica.Node)
	exec(b, replica.DB, `UPDATE satchel_private.replica SET copied_at = now() - interval '7 days' WHERE rel = 'pgbench_accounts'::regclass`)
	const turn = 15 * time.Second
	rates := map[string][]float64{}
	var longest float64
	for range 2 * *rounds {
		for _, period := range []string{"off", "7d"} {
			replica.Node.Config.VerifyEvery = period
			replica.Node.Reload()
			before := origin.Int(`SELECT count(*) FROM pgbench_history`)
			age := peak(func() float64 {
				return float64(origin.Int(`SELECT coalesce(max(extract(epoch FROM clock_timestamp() - xact_start) * 1000), 0)::bigint
					FROM pg_stat_activity WHERE application_name = 'satchel verify'`))
			}, func() { pgbench(b, origin.DB, "--client=4", fmt.Sprint("--time=", turn.Seconds())) })
			rates[period] = append(rates[period], float64(origin.Int(`SELECT count(*) FROM pgbench_history`)-before)/turn.Seconds())
			longest = max(longest, age)
			wait(b, replica.Node)
		}
	}
	hashes, err := os.Stat(filepath.Join(origin.Node.Config.DataDir, "verify", "hr", "served", "library.hashes"))
	testbed.Must(b, err)
	if strings.Contains(replica.Node.Log(), "differs") {
		b.Fatal("a false alarm")
	}
	say("pgbench beside background verification", fmt.Sprintf("%.0f/s against %.0f/s, %.3f; %d rows read; oldest transaction seen %.0f ms\n%.0f against %.0f",
		mean(rates["7d"]), mean(rates["off"]), mean(rates["7d"])/mean(rates["off"]), hashes.Size()/16, longest, rates["7d"], rates["off"]))
}

func mean(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}
