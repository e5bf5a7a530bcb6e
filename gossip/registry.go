package gossip

import (
	"errors"
	"maps"
	"slices"
	"time"

	"satchel/internal/platform/peer"
)

const (
	// keptAncestors is how many of its latest runs a node lists, besides those that a fence mentions.
	keptAncestors = 16
	// longestRestart is the longest stop that is no break in a node's time in the cluster.
	// After a longer one it may have been replaced, unknown to the peers that it reaches.
	longestRestart = time.Hour
	// fencedFor is how long a fenced run is reported after its last sign of life.
	fencedFor = 5 * retryEvery
)

var errUndecided = errors.New("it is not yet known whether another node with the same name or database is still running")

// registry decides which run owns each name. It does no I/O and reads no clock.
type registry struct {
	own claim
	// lastRunStarted is when the last run that wrote data_dir started, or zero if that is not known.
	lastRunStarted time.Time
	// stale is set if another run has used this node's name since, as when data_dir comes from a snapshot.
	stale bool
	// seniority is the value for own.MemberSince, which a short restart carries over from the last run. If it
	// is zero, the time at which a peer accepts this run is used.
	seniority time.Time
	fences    fences
	// owners has the latest run of each other node, by name, dead ones too.
	owners map[string]claim
	// previousOwners has the run that each owner replaced.
	previousOwners map[string]claim
	// hearsay has, by name, the latest claim that any peer knows of each other node with one of this node's databases.
	hearsay map[string]claim
	// admitted has the owners that have greeted this run.
	admitted map[peer.Run]bool
	// fencedRuns has the fenced runs that have been heard from.
	fencedRuns map[peer.Run]fencedRun
}

type fencedRun struct {
	claim
	heard time.Time
}

// newRegistry begins a run from what the last one stored.
func newRegistry(self peer.Run, databases []string, past identity, now time.Time) *registry {
	r := &registry{
		own:            claim{Run: self, Databases: databases, Started: now, AddressSince: now, ServersSeen: past.Last.ServersSeen},
		lastRunStarted: past.Last.Started,
		stale:          past.Stale,
		fences:         past.Fences,
		owners:         map[string]claim{},
		previousOwners: map[string]claim{},
		hearsay:        map[string]claim{},
		admitted:       map[peer.Run]bool{},
		fencedRuns:     map[peer.Run]fencedRun{},
	}
	maps.Copy(r.owners, past.Owners)
	maps.Copy(r.previousOwners, past.PreviousOwners)
	delete(r.owners, self.Name())
	if last := past.Last; last.Run != "" {
		runs := append(slices.Clone(last.Ancestors), last.Run.Nonce())
		for i, nonce := range runs {
			if i >= len(runs)-keptAncestors || r.fences.mentions(nonce) {
				r.own.Ancestors = append(r.own.Ancestors, nonce)
			}
		}
		if last.Address() == self.Address() {
			r.own.AddressSince = last.AddressSince
			if now.Sub(past.Saved).Abs() <= longestRestart {
				r.seniority = past.Seniority
			}
		} else if !now.After(last.AddressSince) {
			r.own.AddressSince = last.AddressSince.Add(time.Nanosecond) // a copy is the later, even if its clock is behind
		}
	}
	r.mergeFences(nil)
	return r
}

func (r *registry) identity(now time.Time) identity {
	return identity{
		Last:           r.own,
		Saved:          now,
		Seniority:      r.seniority,
		Stale:          r.stale,
		Fences:         r.fences,
		Owners:         maps.Clone(r.owners),
		PreviousOwners: maps.Clone(r.previousOwners),
	}
}

// acceptedRuns lists the runs that this node has accepted under each name: the latest, and the one before.
func (r *registry) acceptedRuns() []claim {
	claims := slices.AppendSeq(slices.Collect(maps.Values(r.owners)), maps.Values(r.previousOwners))
	for i := range claims {
		claims[i].Ancestors = nil
		claims[i].Predecessors = nil
	}
	return claims
}

func (r *registry) isFenced(c claim) bool {
	_, fenced := r.fences.against(c)
	return fenced
}

// mergeFences adds fences, and lifts those that this run's claim has resolved. A fenced owner loses its
// name to the run that came first.
func (r *registry) mergeFences(news fences) {
	r.fences, _ = r.fences.merge(news)
	r.fences, _ = r.fences.merge(r.fences.lift(func(f fence) bool { return f.resolvedBy(r.own) }))
	for name, owner := range r.owners {
		f, fenced := r.fences.against(owner)
		if !fenced {
			continue
		}
		delete(r.owners, name)
		delete(r.admitted, owner.Run)
		if _, owned := r.owners[f.First.Name()]; !owned && f.First.Name() != r.own.Name() {
			r.owners[f.First.Name()] = f.First
		}
	}
	if f, fenced := r.fences.against(r.own); fenced {
		r.own.MemberSince = time.Time{}
		r.seniority = time.Time{}
		r.stale = r.stale || f.First.Name() == r.own.Name()
	}
}

// detectStale sets stale if a peer has accepted a run of this node that started after data_dir's last run,
// and that data_dir does not list.
func (r *registry) detectStale(known []claim) {
	if r.lastRunStarted.IsZero() {
		return
	}
	for _, c := range known {
		between := c.Started.After(r.lastRunStarted) && c.Started.Before(r.own.Started)
		unlisted := c.Recorded && !r.own.descendsFrom(c)
		if c.Name() == r.own.Name() && between && unlisted && !r.isFenced(c) {
			r.stale = true
		}
	}
}

// notePredecessors notes which of the runs that a peer has accepted were in the cluster before this one.
func (r *registry) notePredecessors(known []claim) {
	if !r.own.MemberSince.IsZero() || r.isFenced(r.own) {
		return
	}
	for _, c := range known {
		if !c.conflicts(r.own) || r.own.cameAfter(c) || r.isFenced(c) {
			continue
		}
		recent := r.own.Predecessors[max(0, len(r.own.Predecessors)-keptAncestors):]
		r.own.Predecessors = slices.Concat(recent, []string{c.Run.Nonce()})
		if c.Started.After(r.seniority) {
			r.seniority = time.Time{}
		}
	}
}

// markAccepted notes that this run has been accepted.
func (r *registry) markAccepted(now time.Time) {
	if r.seniority.IsZero() {
		r.seniority = now
	}
	r.own.MemberSince = r.seniority
}

// clearStale notes that data_dir's stale state has been dealt with.
func (r *registry) clearStale() {
	r.stale = false
	r.lastRunStarted = r.own.Started
}

// rivals lists the runs, this one included, whose claims stand in the way of another's.
func (r *registry) rivals(c claim) (rivals []claim) {
	if r.isFenced(c) {
		return nil
	}
	for _, owner := range r.owners {
		if owner.conflicts(c) {
			rivals = append(rivals, owner)
		}
	}
	if r.own.conflicts(c) && !r.isFenced(r.own) {
		rivals = append(rivals, r.own)
	}
	return rivals
}

// lookupResult is what came of looking for a run at its address.
type lookupResult struct {
	// responder is the run that answered there, if one did.
	responder *claim
	// inconclusive is set if nobody answered, though memberlist still reports the run alive.
	inconclusive bool
}

// lookupResults is by the run that was looked for.
type lookupResults map[peer.Run]lookupResult

// decide admits or fences a run that has just been heard from, given the lookups made since.
// If it needs more lookups, it changes nothing and returns the runs to look up. If a lookup
// was inconclusive, the run stays undecided.
//
// A run wins against another only by answering after that one was heard from.
// Otherwise a late greeting from a node's last run would fence its present one.
func (r *registry) decide(c claim, found lookupResults, now time.Time) (pending []peer.Run) {
	var running []claim
	inconclusive := false
	for _, rival := range r.rivals(c) {
		f, lookedUp := found[rival.Run]
		switch {
		case rival.Run == r.own.Run:
			running = append(running, rival)
		case !lookedUp:
			pending = append(pending, rival.Run)
		case f.responder != nil && f.responder.conflicts(c) && !r.isFenced(*f.responder):
			running = append(running, *f.responder)
		default:
			isUp, unasked := r.isServerUp(rival, c, found)
			if isUp {
				running = append(running, rival)
			}
			pending = append(pending, unasked...)
			inconclusive = inconclusive || f.inconclusive
		}
	}
	if len(pending) > 0 {
		return pending
	}
	if i := slices.IndexFunc(running, func(rival claim) bool { return r.fences.precedes(rival, c) }); i >= 0 {
		r.mergeFences(fences{r.fences.raise(running[i], c, now)})
	}
	if r.isFenced(c) {
		r.dropSilentFencedRuns(now)
		r.fencedRuns[c.Run] = fencedRun{c, now}
		return nil
	}
	if len(running) > 0 {
		f, lookedUp := found[c.Run]
		if !lookedUp {
			return []peer.Run{c.Run}
		}
		inconclusive = inconclusive || f.responder == nil || f.responder.Run != c.Run
	}
	if inconclusive {
		return nil
	}
	for _, rival := range running {
		r.mergeFences(fences{r.fences.raise(c, rival, now)})
	}
	r.admit(c)
	return nil
}

func (r *registry) admit(c claim) {
	for name, owner := range r.owners {
		if owner.conflicts(c) {
			r.previousOwners[name] = owner
			delete(r.owners, name)
			delete(r.admitted, owner.Run)
		}
	}
	delete(r.fencedRuns, c.Run)
	// Greetings can overtake each other.
	if owner := r.owners[c.Name()]; owner.Run == c.Run && owner.ServersSeen.After(c.ServersSeen) {
		c = owner
	}
	// A node's own word outranks what was heard of an earlier run, whatever their clocks said.
	if r.hearsay[c.Name()].Run != c.Run {
		delete(r.hearsay, c.Name())
	}
	r.owners[c.Name()] = c
	r.admitted[c.Run] = true
}

// admission returns nil for another node's run that may take part.
func (r *registry) admission(who peer.Run) error {
	if r.admitted[who] {
		return nil
	}
	if o, heard := r.fencedRuns[who]; heard {
		if f, fenced := r.fences.against(o.claim); fenced {
			return f.explain(o.claim)
		}
	}
	return errUndecided
}

// fenced lists the fenced runs that were heard lately, in that order, and then this one if it is fenced.
func (r *registry) fenced(now time.Time) (claims []claim) {
	r.dropSilentFencedRuns(now)
	byLastHeard := func(a, b fencedRun) int { return a.heard.Compare(b.heard) }
	for _, o := range slices.SortedFunc(maps.Values(r.fencedRuns), byLastHeard) {
		claims = append(claims, o.claim)
	}
	return slices.DeleteFunc(append(claims, r.own), func(c claim) bool { return !r.isFenced(c) })
}

func (r *registry) dropSilentFencedRuns(now time.Time) {
	maps.DeleteFunc(r.fencedRuns, func(_ peer.Run, o fencedRun) bool { return now.Sub(o.heard) > fencedFor })
}

// forget drops a node's claim, and lifts the fences that were raised in its favour.
func (r *registry) forget(name string) {
	r.mergeFences(r.fences.lift(func(f fence) bool { return f.First.Name() == name }))
	delete(r.admitted, r.owners[name].Run)
	delete(r.owners, name)
	delete(r.previousOwners, name)
	delete(r.hearsay, name)
}
