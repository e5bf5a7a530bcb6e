package applier

import (
	"cmp"
	"errors"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// ErrStarting is the fault of a stream that has not reached its origin yet.
var ErrStarting error = &wire.Refusal{State: status.Offline, Cause: "the stream is starting", Remedy: "wait a moment"}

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

// report sets or clears the fault, logs what is news, and returns the state.
func (g *gauge) report(err error) status.StreamState {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && g.fault == nil {
		return g.state()
	}
	g.changeState(func() { g.fault = err })
	return g.state()
}

func (g *gauge) setUnfed(tables unfed) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.changeState(func() { g.unfed = tables })
}

// setUncaptured takes the origin's word that it is not capturing some table.
func (g *gauge) setUncaptured(why *wire.Refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.changeState(func() {
		g.uncaptured = status.AsFault(why)
		g.uncapturedAt = time.Now()
	})
}

// changeState runs f, and logs what is news afterwards. It expects the mutex.
func (g *gauge) changeState(f func()) {
	before := g.describe()
	f()
	now := g.describe()
	if now.State == before.State && now.Cause == before.Cause {
		return
	}
	g.changed.Fire()
	// The log is read more widely than the database, so it gets no row data.
	switch now.State {
	case status.Blocked:
		g.log.Error("the stream is blocked", "cause", now.Cause, "remedy", now.Remedy)
	case status.Offline:
		g.log.Warn("the stream is offline", "error", now.Error)
	default:
		g.log.Info("the stream is " + string(now.State))
	}
}

func stateOf(fault error) status.StreamState {
	if refusal, ok := errors.AsType[*wire.Refusal](fault); ok {
		return refusal.State
	} else if pg.Unreachable(fault) || errors.Is(fault, errMoved) {
		return status.Offline
	}
	return status.Blocked
}

// unfedFault says why some table is not being fed, or is nil if all are.
func (r reading) unfedFault() *status.Fault {
	return cmp.Or(r.uncaptured, r.unfed.guarded, r.unfed.unlogged)
}

// trouble is why the stream is offline or blocked, or nil. A copy may be about to feed any table.
func (r reading) trouble() error {
	unfed := r.unfedFault()
	if r.fault != nil || unfed == nil || r.isCopying || r.at.IsZero() {
		return r.fault
	}
	return unfed
}

func (r reading) state() status.StreamState {
	switch trouble := r.trouble(); {
	case trouble != nil:
		return stateOf(trouble)
	case r.isCopying || r.at.IsZero():
		return status.Copying
	}
	return status.Streaming
}

// describe gives the state and its reasons.
func (r reading) describe() status.Stream {
	s := status.Stream{State: r.state()}
	trouble := r.trouble()
	if trouble == nil {
		return s
	}
	fault := status.AsFault(trouble)
	if fault == nil {
		fault = &status.Fault{Cause: "cannot apply changes", Detail: pg.Explain(trouble), Remedy: "mend what `satchel status` names; the stream retries by itself"}
		if s.State == status.Offline {
			fault.Cause, fault.Remedy = "cannot use the replica database", "start its server; the stream resumes by itself"
		} else if hint := pg.Hint(trouble); hint != "" {
			fault.Detail += ". " + hint
		}
	}
	s.Error, s.Cause, s.Remedy = fault.Error(), fault.Cause, fault.Remedy
	return s
}

func (g *gauge) status() status.Stream {
	r, _ := g.read()
	s := r.describe()
	s.StalenessSeconds = status.NeverCurrent.Seconds()
	if !r.freshAt.IsZero() && r.unfed.guarded == nil {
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
