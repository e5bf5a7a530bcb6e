package applier

import (
	"errors"
	"time"

	"satchel/internal/pg"
	"satchel/internal/status"
	"satchel/internal/wire"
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
