package gossip

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"satchel/internal/model/status"
)

// maxFences bounds what every node stores and sends. The oldest go first.
const maxFences = 64

// fence records that two runs with conflicting claims were alive together. It keeps
// the later run, and those that descend from it, out of the cluster. Any node may
// raise one, and every node keeps all that it hears of, so no quorum is needed.
type fence struct {
	First claim     `json:"first"`
	Later claim     `json:"later"`
	Seen  time.Time `json:"seen"`
	// Revision is even while the fence is in force, and odd once it is lifted. Of two
	// records for the same runs, the higher revision counts.
	Revision int `json:"revision"`
}

func (f fence) lifted() bool { return f.Revision%2 == 1 }

func (f fence) sameRuns(other fence) bool {
	return f.First.Run == other.First.Run && f.Later.Run == other.Later.Run
}

// isLater reports whether a run is on the later side of the fence.
func (f fence) isLater(c claim) bool {
	first := c.generation(f.First.Run)
	later := c.generation(f.Later.Run)
	if first >= 0 || later >= 0 {
		return later > first // one of the two may be a copy of the other
	}
	// A clone that is made afresh has no ancestors, but is found in the same place.
	return c.Name() == f.Later.Name() && c.Address() == f.Later.Address() && c.Address() != f.First.Address()
}

func (f fence) appliesTo(c claim) bool { return f.isLater(c) && c.overlaps(f.First) }

// resolvedBy reports whether one of the two nodes has given up the contested names.
func (f fence) resolvedBy(c claim) bool {
	if f.isLater(c) {
		return !c.overlaps(f.First)
	}
	return c.Name() == f.First.Name() && !c.overlaps(f.Later)
}

// explain says why a run is fenced, and what to do about it.
func (f fence) explain(c claim) *status.Fault {
	first := f.First.Name()
	fault := &status.Fault{
		Cause: fmt.Sprintf("the node at %s is fenced: it and the node at %s are both named %q, and it came later",
			c.Address(), f.First.Address(), first),
		Remedy: "stop it",
	}
	if c.Name() != first {
		fault.Cause = fmt.Sprintf("node %q at %s is fenced: nodes %s and %s each have a database named %q, and it came later",
			c.Name(), c.Address(), first, c.Name(), c.sharedDatabase(f.First))
		fault.Remedy = "stop it, or take that database out of one of the two files and restart that node"
	}
	fault.Remedy += fmt.Sprintf("; or, if it is to take over, stop the first for good and run `satchel forget %s`", first)
	return fault
}

// fences is in the order in which they were seen, which is the same at every node.
type fences []fence

// merge returns both lists as one, and whether that differs from the first.
func (fs fences) merge(others fences) (merged fences, changed bool) {
	merged = slices.Clone(fs)
	for _, other := range others {
		switch i := slices.IndexFunc(merged, other.sameRuns); {
		case i < 0:
			merged = append(merged, other)
		case cmp.Or(cmp.Compare(other.Revision, merged[i].Revision), merged[i].Seen.Compare(other.Seen)) > 0:
			merged[i] = other
		}
	}
	slices.SortFunc(merged, func(a, b fence) int {
		return cmp.Or(a.Seen.Compare(b.Seen), cmp.Compare(a.First.Run, b.First.Run), cmp.Compare(a.Later.Run, b.Later.Run))
	})
	merged = merged[max(0, len(merged)-maxFences):]
	same := func(a, b fence) bool { return a.sameRuns(b) && a.Revision == b.Revision && a.Seen.Equal(b.Seen) }
	return merged, !slices.EqualFunc(fs, merged, same)
}

// raise returns the record of a new fence, which outranks a lifted one for the same runs.
func (fs fences) raise(first, later claim, now time.Time) fence {
	f := fence{First: first, Later: later, Seen: now.Round(0)}
	if i := slices.IndexFunc(fs, f.sameRuns); i >= 0 {
		f.Revision = fs[i].Revision + fs[i].Revision%2
	}
	return f
}

// lift returns the records that lift the chosen fences.
func (fs fences) lift(chosen func(fence) bool) (lifted fences) {
	for _, f := range fs {
		if !f.lifted() && chosen(f) {
			f.Revision++
			lifted = append(lifted, f)
		}
	}
	return lifted
}

// against finds the fence that keeps a run out. Nodes that could not reach each
// other may have fenced each of two runs in favour of the other: the earlier fence wins.
func (fs fences) against(c claim) (fence, bool) {
	var active fences
	for _, f := range fs {
		if f.lifted() || slices.ContainsFunc(active, func(earlier fence) bool { return earlier.appliesTo(f.First) }) {
			continue
		}
		if f.appliesTo(c) {
			return f, true
		}
		active = append(active, f)
	}
	return fence{}, false
}

// precedes reports whether a is the first of two runs that are alive together.
//
// The first is the one that has been in the cluster for longer without a break. So
// a server that was replaced, and is then started by mistake, comes later than its
// replacement, and so does a clone that ran for weeks without reaching anyone.
func (fs fences) precedes(a, b claim) bool {
	switch {
	case fs.tookOver(a, b) != fs.tookOver(b, a):
		return fs.tookOver(a, b)
	case a.descendsFrom(b) != b.descendsFrom(a):
		return b.descendsFrom(a)
	case a.cameAfter(b) != b.cameAfter(a):
		return b.cameAfter(a)
	}
	return cmp.Or(compareTimes(a.MemberSince, b.MemberSince), a.AddressSince.Compare(b.AddressSince), a.Started.Compare(b.Started),
		cmp.Compare(a.Run, b.Run)) < 0
}

// tookOver reports whether a was let in because an operator forgot b. Then a stays the first, even if b
// was only cut off and comes back.
func (fs fences) tookOver(a, b claim) bool {
	return !a.MemberSince.IsZero() && slices.ContainsFunc(fs, func(f fence) bool {
		return f.lifted() && f.isLater(a) && !f.isLater(b) && b.Name() == f.First.Name()
	})
}

// mentions reports whether any fence is about the run with that nonce.
func (fs fences) mentions(nonce string) bool {
	return slices.ContainsFunc(fs, func(f fence) bool {
		return f.First.Run.Nonce() == nonce || f.Later.Run.Nonce() == nonce
	})
}
