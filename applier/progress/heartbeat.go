package progress

import (
	"slices"
	"time"

	"satchel/internal/model/change"
)

const (
	maxPendingHeartbeats = 64
	clockSamples         = 8
)

// Heartbeat says that At includes every commit before AsOf, which is on this node's clock.
type Heartbeat struct {
	At   change.Position
	AsOf time.Time
	// RoundTrip is set if At is a commit that was made at about AsOf, and so shows the origin's clock.
	RoundTrip time.Duration
}

// AddHeartbeat makes the stream as fresh as the heartbeat, once it reaches that position.
func (t *Tracker) AddHeartbeat(beat Heartbeat) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.pending) == maxPendingHeartbeats {
		t.pending = everyOther(t.pending) // this keeps some for every stretch of a long backlog
	}
	t.pending = append(t.pending, beat)
	if beat.RoundTrip > 0 {
		t.clock.add(beat)
	}
	t.updateFigures()
}

func everyOther(beats []Heartbeat) []Heartbeat {
	kept := beats[:0]
	for i := 0; i < len(beats); i += 2 {
		kept = append(kept, beats[i])
	}
	return kept
}

// updateFigures works out staleness and latency, as far as the heartbeats allow. It expects the mutex.
func (t *Tracker) updateFigures() {
	// While a copy is loaded in rounds, the position stands for only some of the tables.
	reached := func(beat Heartbeat) bool {
		return beat.At.Epoch == t.now.At.Epoch && !t.now.At.Before(beat.At) && !t.now.IsCopying
	}
	for _, beat := range t.pending {
		if reached(beat) {
			t.accept(beat)
		}
	}
	t.pending = slices.DeleteFunc(t.pending, reached)
	if t.untimed.originTime == 0 || len(t.clock.samples) == 0 {
		return
	}
	t.now.Latency = max(0, t.untimed.appliedAt.Sub(t.clock.toLocal(t.untimed.originTime)))
	t.now.CommittedAt = t.untimed.appliedAt.Add(-t.now.Latency)
	t.untimed = appliedCommit{}
}

// accept takes the word of a heartbeat that the stream has reached, if that covers every table.
func (t *Tracker) accept(beat Heartbeat) {
	if t.now.uncaptured != nil && beat.AsOf.After(t.now.uncapturedAt) {
		t.changeState(func() { t.now.uncaptured = nil })
	}
	// A guarded table that is not fed has a staleness of its own, and does not hold the others back.
	coversAll := t.now.uncaptured == nil && t.now.unfed.unlogged == nil
	if !coversAll || !beat.AsOf.After(t.now.FreshAt) {
		return
	}
	isFirst := t.now.FreshAt.IsZero()
	t.now.FreshAt = beat.AsOf
	if isFirst { // locks wait for this
		t.changed.Fire()
	}
}

// LocalTime converts a time of the origin's server, in Unix microseconds, to this node's clock.
func (t *Tracker) LocalTime(micros int64) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clock.toLocal(micros)
}

// originClock ties the clock of the origin's server to this node's.
type originClock struct {
	samples []Heartbeat
	// roundTrip is that of the stream's opening.
	roundTrip time.Duration
}

func (c *originClock) add(sample Heartbeat) {
	c.samples = append(c.samples, sample)
	c.samples = c.samples[max(0, len(c.samples)-clockSamples):]
}

// toLocal converts a time. Each sample errs early by its delays, so the latest
// estimate is the best, and it still lacks half of the shortest round trip.
func (c *originClock) toLocal(micros int64) time.Time {
	if len(c.samples) == 0 {
		return time.UnixMicro(micros)
	}
	estimate := func(sample Heartbeat) time.Time {
		return sample.AsOf.Add(time.Duration(micros-sample.At.Time) * time.Microsecond)
	}
	newest := estimate(c.samples[len(c.samples)-1])
	best := newest
	roundTrip := c.roundTrip
	for _, sample := range c.samples {
		// A sample that disagrees with the newest by more than delays explain is from before the clock was set.
		if t := estimate(sample); t.After(best) && t.Sub(newest) < time.Second {
			best = t
		}
		roundTrip = min(roundTrip, sample.RoundTrip)
	}
	return best.Add(roundTrip / 2)
}
