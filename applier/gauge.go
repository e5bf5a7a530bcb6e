package applier

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"satchel/internal/change"
	"satchel/internal/pg"
	"satchel/internal/reshape"
	"satchel/internal/status"
	"satchel/internal/wire"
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
	changed chan struct{}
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
	held  reshape.Holdings
	// isCopying is set from when a copy is known to be needed until it is committed.
	isCopying bool
	progress  *status.Progress
	fault     error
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

// ErrStarting is the fault of a stream that has not reached its origin yet.
var ErrStarting error = &wire.Refusal{State: status.Offline, Cause: "the stream is starting", Remedy: "wait a moment"}

func newGauge(log *slog.Logger) *gauge {
	return &gauge{log: log, changed: make(chan struct{}), reading: reading{fault: ErrStarting}}
}

func (g *gauge) update(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	close(g.changed)
	g.changed = make(chan struct{})
}

func (g *gauge) read() (reading, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reading, g.changed
}

func (g *gauge) load(stored storedState, held reshape.Holdings) {
	seconds := func(s *float64) time.Duration { return time.Duration(*s * float64(time.Second)) }
	g.update(func() {
		if g.loads == 0 || stored.batch != g.batch {
			g.freshAt, g.committedAt, g.latency, g.unrated = time.Time{}, time.Time{}, 0, 0
			if stored.staleness != nil && *stored.staleness >= 0 {
				g.freshAt = time.Now().Add(-seconds(stored.staleness) - time.Second) // the answer took time too
			}
			if stored.commitAge != nil && stored.latency != nil {
				g.committedAt, g.latency = time.Now().Add(-seconds(stored.commitAge)), seconds(stored.latency)
			}
		}
		g.loads, g.at, g.durable, g.batch, g.held, g.pending = g.loads+1, stored.at, stored.at, stored.batch, held, nil
	})
}

func (g *gauge) advance(at change.Position, batch int64, applied change.Transaction, held reshape.Holdings) {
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
		if reached && beat.asOf.After(g.freshAt) {
			g.freshAt = beat.asOf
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

// connected notes that the origin has answered, after roundTrip if that was measured.
func (g *gauge) connected(roundTrip time.Duration) {
	g.mu.Lock()
	if roundTrip > 0 {
		g.roundTrip = roundTrip
	}
	_, remote := errors.AsType[*wire.Refusal](g.fault)
	remote = remote || g.fault != nil && stateOf(g.fault) == status.Offline
	g.mu.Unlock()
	if remote { // a block here stands until a commit lifts it
		g.report(nil)
	}
}

func (g *gauge) copying() { g.update(func() { g.isCopying = true }) }

func (g *gauge) copied() { g.update(func() { g.isCopying, g.progress = false, nil }) }

func (g *gauge) setProgress(p *status.Progress) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.progress = p
}

func (g *gauge) durablePosition() change.Position {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.durable
}

// report sets or clears the fault, logs what is news, and returns the state.
func (g *gauge) report(err error) status.StreamState {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && g.fault == nil {
		return g.state()
	}
	before := g.describe()
	g.fault = err
	// The log is read more widely than the database, so it gets no row data.
	switch now := g.describe(); {
	case now.State == before.State && now.Cause == before.Cause:
	case now.State == status.Blocked:
		g.log.Error("the stream is blocked", "cause", now.Cause, "remedy", now.Remedy)
	case now.State == status.Offline:
		g.log.Warn("the stream is offline", "error", now.Error)
	default:
		g.log.Info("the stream is " + string(now.State))
	}
	return g.state()
}

func stateOf(fault error) status.StreamState {
	if refusal, ok := errors.AsType[*wire.Refusal](fault); ok {
		return refusal.State
	} else if pg.Unreachable(fault) || errors.Is(fault, errMoved) {
		return status.Offline
	}
	return status.Blocked
}

func (r reading) state() status.StreamState {
	switch {
	case r.fault != nil:
		return stateOf(r.fault)
	case r.isCopying || r.at.IsZero():
		return status.Copying
	}
	return status.Streaming
}

// describe gives the state and its reasons.
func (r reading) describe() status.Stream {
	s := status.Stream{State: r.state()}
	if r.fault == nil {
		return s
	}
	fault := status.AsFault(r.fault)
	if fault == nil {
		fault = &status.Fault{Cause: "cannot apply changes", Detail: pg.Explain(r.fault), Remedy: "mend what `satchel status` names; the stream retries by itself"}
		if s.State == status.Offline {
			fault.Cause, fault.Remedy = "cannot use the replica database", "start its server; the stream resumes by itself"
		} else if hint := pg.Hint(r.fault); hint != "" {
			fault.Detail += ". " + hint
		}
	}
	s.Error, s.Cause, s.Remedy = fault.Error(), fault.Cause, fault.Remedy
	return s
}

// age takes the longer of what the two clocks say: the monotonic one stands
// still while the machine is suspended.
func age(t time.Time) time.Duration { return max(time.Since(t), time.Since(t.Round(0))) }

func (g *gauge) status() status.Stream {
	r, _ := g.read()
	s := r.describe()
	if s.StalenessSeconds = status.NeverCurrent.Seconds(); !r.freshAt.IsZero() {
		s.StalenessSeconds = age(r.freshAt).Seconds()
	}
	if !r.committedAt.IsZero() {
		s.LatencySeconds, s.CommitAgeSeconds = r.latency.Seconds(), time.Since(r.committedAt).Seconds()
	}
	if r.isCopying && s.State != status.Blocked {
		s.Copy = r.progress
	}
	return s
}
