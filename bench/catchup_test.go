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

// catchUp times each replica from the command that starts it until the last row is visible. It adds built-in's times to theirs.
func (d *duel) catchUp(w workload, o outage, theirs timesByTuning) (ours time.Duration) {
	away := d.replica
	if o.fromWAL {
		away = d.origin.Node
	}
	away.Stop()
	d.disable(d.theirs...)
	w.write(d.b, d.origin.DB)
	d.mark()
	if !o.fromWAL {
		awaitQueued(d.b, d.origin.DB)
	}
	side := func(replica *testbed.DB, start func()) time.Duration {
		d.settle(replica)
		if o.report {
			conn := replica.Connect()
			defer conn.Close(long(d.b))
			_, err := conn.Exec(long(d.b), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM sentinel`)
			testbed.Must(d.b, err)
		}
		return timed(func() {
			start()
			d.reach(replica)
		})
	}
	ours = side(d.ours[0], away.Start)
	for _, s := range d.theirs {
		theirs[s.tuning.name] = append(theirs[s.tuning.name], side(s.DB, s.enable))
	}
	return ours
}

// race takes built-in's time from all outages, which are the same work for it.
func (d *duel) race(w workload, outages ...outage) {
	ours := make([][]time.Duration, len(outages))
	theirs := timesByTuning{}
	for range *rounds {
		for i, o := range outages {
			ours[i] = append(ours[i], d.catchUp(w, o, theirs))
		}
	}
	d.requireEqual()
	fastest, all := theirs.fastest()
	say(w.name+", built-in", all)
	for i, o := range outages {
		sayTimes(w.name+", "+o.name, ours[i], fastest)
	}
}

// sayCopyLimit times a binary COPY of a million events from a file, which no replication can beat with one session.
func (d *duel) sayCopyLimit() {
	file := d.origin.Text(`SHOW data_directory`) + "/events.copy"
	plain := d.replica.Server.Database("plain")
	createEvents(plain)
	var times []time.Duration
	for round := range *rounds {
		exec(d.b, d.origin.DB, fmt.Sprintf(`COPY (SELECT * FROM event WHERE (id - 1) / 1000000 = %d) TO '%s' (FORMAT binary)`, round, file))
		d.settle(plain)
		times = append(times, timed(func() { exec(d.b, plain, `COPY event FROM '`+file+`' (FORMAT binary)`) }))
	}
	say("1,000,000 rows by binary COPY", fmt.Sprintf("%.2f s", median(times).Seconds()))
}

var fromQueue, fromWAL = outage{name: "from the queue"}, outage{name: "from WAL", fromWAL: true}

func BenchmarkCatchUp(b *testing.B) {
	b.Run("tpcb", func(b *testing.B) { tpcb.duel(b, againstEveryTuning).race(tpcb, fromQueue, fromWAL) })
	b.Run("report", func(b *testing.B) { tpcb.duel(b, oneOnOne).race(tpcb, outage{name: "report open", report: true}) })
	b.Run("scattered", func(b *testing.B) { scattered.duel(b, againstEveryTuning).race(scattered, fromQueue, fromWAL) })
	for name, w := range map[string]workload{"inserts": inserts, "parts": insertsInParts} {
		b.Run(name, func(b *testing.B) {
			d := w.duel(b, againstEveryTuning)
			d.race(w, fromQueue, fromWAL)
			d.sayCopyLimit()
		})
	}
	b.Run("far", func(b *testing.B) {
		d := tpcb.duel(b, oneOnOne.overProxy())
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
	d := newDuel(b, lineUp{replicas: 1, tunings: everyTuning[:2]}, createEvents, "event")
	addEvents(b, d.origin.DB, 4_000_000, 200)
	size := d.origin.Text(`SELECT pg_size_pretty(pg_table_size('event'))`)
	d.origin.Node.Start()
	wait(b, d.origin.Node)
	var spooling, existing, created []time.Duration
	theirs := timesByTuning{}
	copyOurs := func(then string) time.Duration {
		d.settle(d.ours[0])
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
		for _, s := range d.theirs {
			d.settle(s.DB)
			theirs[s.tuning.name] = append(theirs[s.tuning.name], timed(func() { d.subscribe(s) }))
			requireEqual(b, d.origin.DB, s.DB, "event")
			exec(b, s.DB, `DROP SUBSCRIPTION `+s.Name, `TRUNCATE event`)
		}
	}
	fastest, all := theirs.fastest()
	say("first copy of "+size+", built-in", all)
	sayTimes("first copy of "+size+", into a table that exists", existing, fastest)
	sayTimes("first copy of "+size+", creating the table", created, fastest)
	say("of which spooling at the origin", fmt.Sprintf("%.2f s", median(spooling).Seconds()))
}
