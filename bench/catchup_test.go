package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// outage is what is away while a backlog builds up.
type outage struct {
	name string
	// fromWAL stops the origin's node, so that capture is part of the time. Otherwise it is the replica's.
	fromWAL bool
	// report holds a snapshot open at the replicas.
	report bool
}

// catchUp times both sides from the command that starts them until the last row is visible.
func (d *duel) catchUp(w workload, o outage) (ours, theirs time.Duration) {
	away := d.replica
	if o.fromWAL {
		away = d.origin.Node
	}
	away.Stop()
	d.enableBuiltin(false)
	w.write(d.b, d.origin.DB)
	d.mark()
	if !o.fromWAL {
		awaitQueued(d.b, d.origin.DB)
	}
	side := func(replicas []*testbed.DB, start func()) time.Duration {
		d.settle()
		if o.report {
			conn := replicas[0].Connect()
			defer conn.Close(long(d.b))
			_, err := conn.Exec(long(d.b), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM sentinel`)
			testbed.Must(d.b, err)
		}
		return timed(func() {
			start()
			d.reach(replicas)
		})
	}
	return side(d.ours, away.Start), side(d.theirs, func() { d.enableBuiltin(true) })
}

func (d *duel) race(w workload, outages ...outage) {
	for _, o := range outages {
		var ours, theirs []time.Duration
		for range *rounds {
			a, b := d.catchUp(w, o)
			ours, theirs = append(ours, a), append(theirs, b)
		}
		d.requireEqual()
		sayTimes(w.name+", "+o.name, ours, theirs)
	}
}

var fromQueue, fromWAL = outage{name: "from the queue"}, outage{name: "from WAL", fromWAL: true}

func BenchmarkCatchUp(b *testing.B) {
	b.Run("tpcb", func(b *testing.B) { tpcb.duel(b, 1, false).race(tpcb, fromQueue, fromWAL) })
	b.Run("report", func(b *testing.B) { tpcb.duel(b, 1, false).race(tpcb, outage{name: "report open", report: true}) })
	b.Run("scattered", func(b *testing.B) { scattered.duel(b, 1, false).race(scattered, fromQueue, fromWAL) })
	b.Run("inserts", func(b *testing.B) { inserts.duel(b, 1, false).race(inserts, fromQueue, fromWAL) })
	b.Run("far", func(b *testing.B) {
		d := tpcb.duel(b, 1, true)
		d.delay()
		d.race(tpcb, outage{name: "30 ms round trip"})
	})
}

func (d *duel) delay() {
	d.ourLink.Delay(15 * time.Millisecond)
	d.theirLink.Delay(15 * time.Millisecond)
}

// BenchmarkFirstCopy copies into a table that exists, as built-in replication must,
// and then has Satchel create it, which lets it build the index afterwards.
func BenchmarkFirstCopy(b *testing.B) {
	d := newDuel(b, 1, false, createEvents, "event")
	addEvents(b, d.origin.DB, 4_000_000, 200)
	size := d.origin.Text(`SELECT pg_size_pretty(pg_table_size('event'))`)
	d.origin.Node.Start()
	wait(b, d.origin.Node)
	var spooling, existing, created, theirs []time.Duration
	copyOurs := func(then string) time.Duration {
		d.settle()
		copies := strings.Count(d.replica.Log(), "receiving a copy")
		took := timed(func() {
			spooling = append(spooling, timed(func() {
				for d.replica.Start(); strings.Count(d.replica.Log(), "receiving a copy") == copies && d.replica.Running(); {
					time.Sleep(20 * time.Millisecond)
				}
			}))
			wait(b, d.replica)
		})
		requireEqual(b, d.origin.DB, d.ours[0], "event")
		d.replica.Stop()
		d.replica.Exits(0, "remove")
		exec(b, d.ours[0], then)
		return took
	}
	for range *rounds {
		existing, created = append(existing, copyOurs(`DROP TABLE event`)), append(created, copyOurs(`TRUNCATE event`))
		d.settle()
		theirs = append(theirs, timed(d.subscribe))
		requireEqual(b, d.origin.DB, d.theirs[0], "event")
		exec(b, d.theirs[0], `DROP SUBSCRIPTION theirs0`, `TRUNCATE event`)
	}
	sayTimes("first copy of "+size+", into a table that exists", existing, theirs)
	sayTimes("first copy of "+size+", creating the table", created, theirs)
	say("of which spooling at the origin", fmt.Sprintf("%.2f s", median(spooling).Seconds()))
}
