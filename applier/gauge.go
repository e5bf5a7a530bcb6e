package applier

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

const (
	maxPendingBeats = 64
	clockSamples    = 8
)

// gauge is what others can see of a stream: where it is, how old, and what ails it.
// Its times are on this node's monotonic clock.
type gauge struct {
	log *slog.Logger

	mu      sync.Mutex
	changed wake.Signal
	reading
	durable change.Position
	// pending has the heartbeats that the stream has not reached yet, oldest first.
	pending []heartbeat
	// samples tie the origin server's clock to this one.
	samples   []heartbeat
	roundTrip time.Duration
	// unrated is the last commit, while no sample tells when it was by this clock.
	unrated   int64
	appliedAt time.Time
}

// reading is the gauge at one moment.
type reading struct {
	// loads counts the times that the position was read from the database.
	loads int
	at    change.Position
	batch int64
	held  catalog.ReplicaTables
	// isCopying is set from when a copy is known to be needed until it is committed.
	isCopying bool
	progress  *status.Progress
	fault     error
	unfed     unfed
	// uncaptured is the origin's word that it is not capturing some table, and uncapturedAt is when that came.
	uncaptured   *status.Fault
	uncapturedAt time.Time
	// freshAt is a time before which the replica has every commit; zero if there is none.
	freshAt     time.Time
	committedAt time.Time
	latency     time.Duration
}

type heartbeat struct {
	at        change.Position
	asOf      time.Time
	roundTrip time.Duration
}

// storedState is a stream's row in the database. The ages are in seconds.
type storedState struct {
	batch                         int64
	at                            change.Position
	latency, commitAge, staleness *float64
}

func newGauge(log *slog.Logger) *gauge {
	return &gauge{log: log, reading: reading{fault: ErrStarting}}
}

func (g *gauge) update(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	g.changed.Fire()
}

func (g *gauge) read() (reading, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reading, g.changed.Next()
}

func (g *gauge) load(stored storedState, held catalog.ReplicaTables) {
	seconds := func(s *float64) time.Duration { return time.Duration(*s * float64(time.Second)) }
	g.update(func() {
		if g.loads == 0 || stored.batch != g.batch {
			g.freshAt, g.committedAt, g.latency, g.unrated = time.Time{}, time.Time{}, 0, 0
			if seconds(stored.staleness) < status.NeverCurrent/2 {
				g.freshAt = time.Now().Add(-seconds(stored.staleness) - time.Second) // the answer took time too
			}
			if stored.commitAge != nil && stored.latency != nil {
				g.committedAt, g.latency = time.Now().Add(-seconds(stored.commitAge)), seconds(stored.latency)
			}
		}
		g.loads, g.at, g.durable, g.batch, g.held, g.pending = g.loads+1, stored.at, stored.at, stored.batch, held, nil
	})
}

func (g *gauge) advance(at change.Position, batch int64, applied change.Transaction, held catalog.ReplicaTables) {
	g.update(func() {
		g.at, g.batch, g.held = at, batch, held
		if applied.Time != 0 {
			g.unrated, g.appliedAt = applied.Time, time.Now()
		}
		g.settle()
	})
}

// beat notes that at includes every commit before asOf. With a round trip, it is
// a heartbeat, whose own commit was at about that time.
func (g *gauge) beat(at change.Position, asOf time.Time, roundTrip time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.pending) == maxPendingBeats { // thinning keeps some for every stretch of a long backlog
		n := 0
		g.pending = slices.DeleteFunc(g.pending, func(heartbeat) bool { n++; return n%2 == 0 })
	}
	beat := heartbeat{at, asOf, roundTrip}
	if g.pending = append(g.pending, beat); roundTrip > 0 {
		g.samples = append(g.samples[max(0, len(g.samples)+1-clockSamples):], beat)
	}
	g.settle()
}

func (g *gauge) settle() {
	g.pending = slices.DeleteFunc(g.pending, func(beat heartbeat) bool {
		reached := beat.at.Epoch == g.at.Epoch && !g.at.Before(beat.at)
		if reached {
			g.reach(beat)
		}
		return reached
	})
	if g.unrated != 0 && len(g.samples) > 0 {
		g.committedAt, g.unrated = g.onThisClock(g.unrated), 0
		if g.committedAt.After(g.appliedAt) {
			g.committedAt = g.appliedAt
		}
		g.latency = g.appliedAt.Sub(g.committedAt)
	}
}

// reach takes a heartbeat's word, as far as it covers every table.
func (g *gauge) reach(beat heartbeat) {
	if g.uncaptured != nil && beat.asOf.After(g.uncapturedAt) {
		g.changeState(func() { g.uncaptured = nil })
	}
	// A guarded table that is not fed has a staleness of its own.
	complete := g.uncaptured == nil && g.unfed.unlogged == nil
	if complete && beat.asOf.After(g.freshAt) {
		g.freshAt = beat.asOf
	}
}

// onThisClock converts a time of the origin's server. Each sample errs early by
// its delays, so the latest estimate is the best, and lacks half the shortest round trip.
func (g *gauge) onThisClock(micros int64) time.Time {
	if len(g.samples) == 0 {
		return time.UnixMicro(micros)
	}
	// A sample that disagrees with the newest by more than delays explain is from before the clock was set.
	estimate := func(s heartbeat) time.Time { return s.asOf.Add(time.Duration(micros-s.at.Time) * time.Microsecond) }
	newest := g.samples[len(g.samples)-1]
	best, roundTrip := estimate(newest), g.roundTrip
	for _, s := range g.samples {
		if t := estimate(s); t.After(best) && t.Sub(estimate(newest)) < time.Second {
			best = t
		}
		roundTrip = min(roundTrip, s.roundTrip)
	}
	return best.Add(roundTrip / 2)
}

func (g *gauge) local(micros int64) time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.onThisClock(micros)
}

func (g *gauge) durablePosition() change.Position {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.durable
}

// age takes the longer of what the two clocks say: the monotonic one stands
// still while the machine is suspended.
func age(t time.Time) time.Duration { return max(time.Since(t), time.Since(t.Round(0))) }
