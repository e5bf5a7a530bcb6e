package bench

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// only runs f with just one side replicating, so that the other takes no CPU from it.
func (d *duel) only(satchel bool, f func(replicas []*testbed.DB)) {
	replicas := d.ours
	if satchel {
		d.disable(d.theirs...)
	} else {
		replicas = d.theirDatabases()
		d.replica.Stop()
		d.origin.Node.Stop()
	}
	f(replicas)
	d.mark()
	d.cluster.Start()
	for _, s := range d.theirs {
		s.enable()
	}
	d.reach(d.replicas()...)
}

// latencies commits 500 rows a second, and returns the time from each COMMIT's
// return until the replica's NOTIFY, which PostgreSQL sends once the row is visible.
func (d *duel) latencies(replica *testbed.DB) []time.Duration {
	const count = 4000
	ctx, listener, writer := long(d.b), replica.Connect(), d.origin.Connect()
	defer listener.Close(ctx)
	defer writer.Close(ctx)
	_, err := listener.Exec(ctx, `LISTEN arrived`)
	testbed.Must(d.b, err)
	committed, arrived, failed := make([]time.Time, count), make([]time.Time, count), make(chan error, 1)
	go func() {
		for range count {
			notice, err := listener.WaitForNotification(ctx)
			if err != nil {
				failed <- err
				return
			}
			n, _ := strconv.Atoi(notice.Payload)
			arrived[n] = time.Now()
		}
		failed <- nil
	}()
	tick := time.NewTicker(time.Second / 500)
	defer tick.Stop()
	for n := range count {
		<-tick.C
		_, err := writer.Exec(ctx, `INSERT INTO ping (n) VALUES ($1)`, n)
		testbed.Must(d.b, err)
		committed[n] = time.Now()
	}
	testbed.Must(d.b, <-failed)
	latencies := make([]time.Duration, count)
	for n := range latencies {
		latencies[n] = arrived[n].Sub(committed[n])
	}
	return latencies
}

func createPings(db *testbed.DB) {
	db.Exec(`CREATE TABLE ping (id bigserial PRIMARY KEY, n int)`)
	if db.Name != "origin" {
		db.Exec(`CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('arrived', NEW.n::text); RETURN NULL; END $$;
			CREATE TRIGGER announce AFTER INSERT ON ping FOR EACH ROW EXECUTE FUNCTION announce();
			ALTER TABLE ping ENABLE REPLICA TRIGGER announce`)
	}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (d *duel) raceLatency(work string) {
	var ours, theirs []time.Duration
	for range *rounds {
		d.only(true, func(replicas []*testbed.DB) { ours = append(ours, d.latencies(replicas[0])...) })
		d.only(false, func(replicas []*testbed.DB) { theirs = append(theirs, d.latencies(replicas[0])...) })
	}
	d.requireEqual()
	say("latency at 500 transactions/s, "+work, fmt.Sprintf("Satchel %.2f ms (p99 %.2f), built-in %.2f ms (p99 %.2f): %.2f times as long",
		milliseconds(median(ours)), milliseconds(quantile(ours, 0.99)), milliseconds(median(theirs)), milliseconds(quantile(theirs, 0.99)),
		float64(median(ours))/float64(median(theirs))))
}

func BenchmarkLatency(b *testing.B) {
	for _, link := range []string{"loopback", "30 ms round trip"} {
		b.Run(link, func(b *testing.B) {
			d := newDuel(b, lineUp{replicas: 1, tunings: []tuning{binary}, proxied: link != "loopback"}, createPings, "ping").start()
			if link != "loopback" {
				d.delay()
			}
			d.raceLatency(link)
		})
	}
}

// small is TPC-B on few rows, for measurements with many copies.
var small = workload{tables: tpcb.tables, schema: tpcb.schema, fill: func(_ *testing.B, db *testbed.DB) {
	db.Tool("pgbench", "--initialize", "--init-steps=G")
}}

func (d *duel) steadyLoad() {
	pgbench(d.b, d.origin.DB, "--client=2", "--rate=500", "--transactions=2500")
	d.mark()
}

// BenchmarkOriginCPU counts what replication costs the origin's machine: the WAL
// senders, and for Satchel also its node and its sessions. The application's own
// sessions cost the same either way.
func BenchmarkOriginCPU(b *testing.B) {
	d := small.duel(b, lineUp{replicas: 8, tunings: slices.Repeat([]tuning{binary}, 8)})
	used := map[bool][]time.Duration{}
	for range *rounds {
		for _, satchel := range []bool{true, false} {
			d.only(satchel, func(replicas []*testbed.DB) {
				pids := backends(b, d.origin.DB, `backend_type = 'walsender' OR application_name LIKE 'satchel %'`)
				if satchel {
					pids = append(pids, d.origin.Node.Process().PID())
				}
				before := cpu(b, pids...)
				d.steadyLoad()
				d.reach(replicas...)
				used[satchel] = append(used[satchel], cpu(b, pids...)-before)
			})
		}
	}
	d.requireEqual()
	ours, theirs := median(used[true]).Seconds(), median(used[false]).Seconds()
	say("origin CPU, 8 replicas, 5,000 TPC-B at 500/s", fmt.Sprintf("Satchel %.2f s, built-in %.2f s: %.2f times as much", ours, theirs, ours/theirs))
}

// BenchmarkCostToThePrimary runs pgbench at full speed, by turns with Satchel, built-in replication and neither.
// The replica shares the cores, so its work counts too, as far as it keeps up.
func BenchmarkCostToThePrimary(b *testing.B) {
	const turn = 5 * time.Second
	d := tpcb.duel(b, oneOnOne)
	rate := func(replica *testbed.DB) float64 {
		d.settle(replica)
		before := d.origin.Int(`SELECT count(*) FROM pgbench_history`)
		pgbench(b, d.origin.DB, "--client=4", fmt.Sprint("--time=", turn.Seconds()))
		return float64(d.origin.Int(`SELECT count(*) FROM pgbench_history`)-before) / turn.Seconds()
	}
	var ours, theirs, alone []float64
	for range *rounds {
		d.only(true, func(replicas []*testbed.DB) { ours = append(ours, rate(replicas[0])) })
		d.only(false, func(replicas []*testbed.DB) {
			theirs = append(theirs, rate(replicas[0]))
			d.mark()
			d.reach(replicas...)
			d.disable(d.theirs...)
			alone = append(alone, rate(replicas[0]))
		})
	}
	d.requireEqual()
	cost := func(rates []float64) float64 { return 100 * (1 - median(rates)/median(alone)) }
	say("what one replica costs pgbench at the primary", fmt.Sprintf("Satchel %.0f%%, built-in %.0f%%, of %.0f/s", cost(ours), cost(theirs), median(alone)))
}

// BenchmarkWireBytes counts both directions. Satchel's include TLS and gossip; built-in runs without TLS.
func BenchmarkWireBytes(b *testing.B) {
	d := tpcb.duel(b, oneOnOne.overProxy())
	count := func(work string, f func()) {
		ours, theirs := d.ourLink.Bytes(), d.theirLink.Bytes()
		f()
		ours, theirs = d.ourLink.Bytes()-ours, d.theirLink.Bytes()-theirs
		d.requireEqual()
		say("bytes on the wire, "+work, fmt.Sprintf("Satchel %.2f MB, built-in %.2f MB: %.2f times as many", float64(ours)/1e6, float64(theirs)/1e6, float64(ours)/float64(theirs)))
	}
	count("TPC-B backlog", func() { d.catchUp(tpcb, fromQueue, timesByTuning{}) })
	count("TPC-B live at 500/s", func() {
		d.steadyLoad()
		d.reach(d.replicas()...)
	})
}
