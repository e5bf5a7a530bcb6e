package gossip

import (
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	// keptForebears is how many of its latest runs a node lists, besides those that a fence mentions.
	keptForebears = 16
	// longestRestart is the longest stop that is no break in a node's time in the cluster.
	// After a longer one it may have been replaced, unknown to the peers that it reaches.
	longestRestart = time.Hour
	// fencedFor is how long a fenced run is reported after its last sign of life.
	fencedFor = 5 * retryEvery
)

var errUndecided = errors.New("it is not yet known whether another node with the same name or database is still running")

// register decides which run holds each name. It does no I/O and reads no clock.
type register struct {
	own claim
	// stateFrom is when the last run that wrote data_dir started, or zero if that is not known.
	stateFrom time.Time
	// outdated is set if another run has held this node's name since, as when data_dir comes from a snapshot.
	outdated bool
	// seniority is what own.Welcomed is or will be set to, or zero for the time of the welcome.
	seniority time.Time
	fences    fences
	// holders has the latest run of each other node, dead ones too, and displaced the run that it followed.
	holders, displaced map[string]claim
	// admitted has the holders that have greeted this run.
	admitted map[instance]bool
	// outcasts has the fenced runs that have been heard from.
	outcasts map[instance]outcast
}

type outcast struct {
	claim
	heard time.Time
}

// newRegister begins a run from what the last one stored.
func newRegister(self instance, databases []string, past identity, now time.Time) *register {
	r := &register{
		own:       claim{Instance: self, Databases: databases, Started: now, Settled: now},
		stateFrom: past.Last.Started, outdated: past.Outdated, fences: past.Fences,
		holders: map[string]claim{}, displaced: map[string]claim{}, admitted: map[instance]bool{}, outcasts: map[instance]outcast{},
	}
	maps.Copy(r.holders, past.Holders)
	maps.Copy(r.displaced, past.Displaced)
	delete(r.holders, self.name())
	if last := past.Last; last.Instance != "" {
		runs := append(slices.Clone(last.Forebears), last.Instance.nonce())
		for i, nonce := range runs {
			if i >= len(runs)-keptForebears || r.fences.mention(nonce) {
				r.own.Forebears = append(r.own.Forebears, nonce)
			}
		}
		if last.address() == self.address() {
			r.own.Settled = last.Settled
			if now.Sub(past.Saved).Abs() <= longestRestart {
				r.seniority = past.Seniority
			}
		} else if !now.After(last.Settled) {
			r.own.Settled = last.Settled.Add(time.Nanosecond) // a copy is the later, even if its clock is behind
		}
	}
	r.learn(nil)
	return r
}

func (r *register) identity(now time.Time) identity {
	return identity{
		Last: r.own, Saved: now, Seniority: r.seniority, Outdated: r.outdated,
		Fences: r.fences, Holders: maps.Clone(r.holders), Displaced: maps.Clone(r.displaced),
	}
}

// known lists the runs that this node has accepted under each name: the latest, and the one before.
func (r *register) known() []claim {
	claims := slices.AppendSeq(slices.Collect(maps.Values(r.holders)), maps.Values(r.displaced))
	for i := range claims {
		claims[i].Forebears = nil
		claims[i].Follows = nil
	}
	return claims
}

func (r *register) isFenced(c claim) bool {
	_, fenced := r.fences.binding(c)
	return fenced
}

// learn takes in fences, and turns out the holders that they bind.
func (r *register) learn(news fences) {
	r.fences, _ = r.fences.merge(news)
	r.fences, _ = r.fences.merge(r.fences.lift(func(f fence) bool { return f.outgrownBy(r.own) }))
	for name, holder := range r.holders {
		f, fenced := r.fences.binding(holder)
		if !fenced {
			continue
		}
		delete(r.holders, name)
		delete(r.admitted, holder.Instance)
		if _, held := r.holders[f.First.name()]; !held && f.First.name() != r.own.name() {
			r.holders[f.First.name()] = f.First
		}
	}
	if f, fenced := r.fences.binding(r.own); fenced {
		r.own.Welcomed = time.Time{}
		r.seniority = time.Time{}
		r.outdated = r.outdated || f.First.name() == r.own.name()
	}
}

// compare looks among the runs that a peer has accepted for one that data_dir has missed.
func (r *register) compare(known []claim) {
	if r.stateFrom.IsZero() {
		return
	}
	for _, c := range known {
		between := c.Started.After(r.stateFrom) && c.Started.Before(r.own.Started)
		if c.name() == r.own.name() && c.Recorded && between && !r.own.descendsFrom(c) && !r.isFenced(c) {
			r.outdated = true
		}
	}
}

// follow notes which of the runs that a peer has accepted were in the cluster before this one.
func (r *register) follow(known []claim) {
	if !r.own.Welcomed.IsZero() || r.isFenced(r.own) {
		return
	}
	for _, c := range known {
		if !c.conflicts(r.own) || r.own.cameAfter(c) || r.isFenced(c) {
			continue
		}
		recent := r.own.Follows[max(0, len(r.own.Follows)-keptForebears):]
		r.own.Follows = slices.Concat(recent, []string{c.Instance.nonce()})
		if c.Started.After(r.seniority) {
			r.seniority = time.Time{}
		}
	}
}

// welcome notes that this run has been accepted.
func (r *register) welcome(now time.Time) {
	if r.seniority.IsZero() {
		r.seniority = now
	}
	r.own.Welcomed = r.seniority
}

// renew notes that data_dir's outdated state has been dealt with.
func (r *register) renew() {
	r.outdated = false
	r.stateFrom = r.own.Started
}

// rivals lists the runs, this one included, whose claims stand in the way of another's.
func (r *register) rivals(c claim) (rivals []claim) {
	if r.isFenced(c) {
		return nil
	}
	for _, holder := range r.holders {
		if holder.conflicts(c) {
			rivals = append(rivals, holder)
		}
	}
	if r.own.conflicts(c) && !r.isFenced(r.own) {
		rivals = append(rivals, r.own)
	}
	return rivals
}

// finding is what came of looking for a run at its address.
type finding struct {
	// resident is the run that answered there, if one did.
	resident *claim
	// doubtful is set if nobody answered, though gossip still holds the run to be alive.
	doubtful bool
}

// findings is by the run that was looked for.
type findings map[instance]finding

// judge decides on a run that has just been heard from, given what was found since. If
// that is not enough, it changes nothing and returns the runs to look for.
//
// A run wins against another only by answering after that one was heard from.
// Otherwise a late greeting from a node's last run would fence its present one.
func (r *register) judge(c claim, found findings, now time.Time) (sought []instance) {
	var living []claim
	doubtful := false
	for _, rival := range r.rivals(c) {
		f, looked := found[rival.Instance]
		switch {
		case rival.Instance == r.own.Instance:
			living = append(living, rival)
		case !looked:
			sought = append(sought, rival.Instance)
		case f.resident != nil && f.resident.conflicts(c) && !r.isFenced(*f.resident):
			living = append(living, *f.resident)
		default:
			doubtful = doubtful || f.doubtful
		}
	}
	if len(sought) > 0 {
		return sought
	}
	if i := slices.IndexFunc(living, func(rival claim) bool { return r.fences.precedes(rival, c) }); i >= 0 {
		r.learn(fences{r.fences.raise(living[i], c, now)})
	}
	if r.isFenced(c) {
		r.dropSilentOutcasts(now)
		r.outcasts[c.Instance] = outcast{c, now}
		return nil
	}
	if len(living) > 0 {
		f, looked := found[c.Instance]
		if !looked {
			return []instance{c.Instance}
		}
		doubtful = doubtful || f.resident == nil || f.resident.Instance != c.Instance
	}
	if doubtful {
		return nil
	}
	for _, rival := range living {
		r.learn(fences{r.fences.raise(c, rival, now)})
	}
	r.admit(c)
	return nil
}

func (r *register) admit(c claim) {
	for name, holder := range r.holders {
		if holder.conflicts(c) {
			r.displaced[name] = holder
			delete(r.holders, name)
			delete(r.admitted, holder.Instance)
		}
	}
	delete(r.outcasts, c.Instance)
	r.holders[c.name()] = c
	r.admitted[c.Instance] = true
}

// verdict returns nil for another node's run that may take part.
func (r *register) verdict(who instance) error {
	if r.admitted[who] {
		return nil
	}
	if o, heard := r.outcasts[who]; heard {
		if f, fenced := r.fences.binding(o.claim); fenced {
			return f.explain(o.claim)
		}
	}
	return errUndecided
}

// fenced lists the fenced runs that are alive, this one included.
func (r *register) fenced(now time.Time) (claims []claim) {
	r.dropSilentOutcasts(now)
	for _, o := range r.outcasts {
		claims = append(claims, o.claim)
	}
	return slices.DeleteFunc(append(claims, r.own), func(c claim) bool { return !r.isFenced(c) })
}

func (r *register) dropSilentOutcasts(now time.Time) {
	maps.DeleteFunc(r.outcasts, func(_ instance, o outcast) bool { return now.Sub(o.heard) > fencedFor })
}

// forget drops a node's claim, and lifts the fences that were raised in its favour.
func (r *register) forget(name string) {
	r.learn(r.fences.lift(func(f fence) bool { return f.First.name() == name }))
	delete(r.admitted, r.holders[name].Instance)
	delete(r.holders, name)
	delete(r.displaced, name)
}
