package files

import (
	"cmp"
	"fmt"
	"slices"

	"satchel/internal/model/placement"
)

// Keys stands for a secret file, by the public keys of its lines.
type Keys struct {
	// Accepted has them all, with the one in use first.
	Accepted []string `json:"accepted"`
	// Newest is the one that was added last. It is empty if they all came together.
	Newest string `json:"newest,omitempty"`
	// Retired has the last few that the node has stopped using. One that comes back is not new.
	Retired []string `json:"retired,omitempty"`
}

const keptRetired = 8

// Then returns the keys of the file's next version. The order of its lines cannot tell which secret is the new one,
// as that is at first the last line and then the first.
func (k Keys) Then(accepted []string) Keys {
	next := Keys{Accepted: accepted, Retired: k.Retired}
	if k.Used() != "" && k.Used() != next.Used() {
		next.Retired = append(slices.Clone(k.Retired[max(0, len(k.Retired)+1-keptRetired):]), k.Used())
	}
	added := slices.DeleteFunc(slices.Clone(accepted), func(key string) bool { return k.accepts(key) || slices.Contains(k.Retired, key) })
	switch {
	case len(added) == len(accepted):
	case len(added) > 0:
		next.Newest = added[0]
	case next.accepts(k.Newest):
		next.Newest = k.Newest
	}
	return next
}

// DropsUnused reports whether the next version lacks the secret that was added last and has not been used.
func (k Keys) DropsUnused(next Keys) bool {
	return k.Newest != "" && k.Newest != k.Used() && !next.accepts(k.Newest)
}

// Used returns the key that the node shows, or "" if that is not known.
func (k Keys) Used() string {
	if len(k.Accepted) == 0 {
		return ""
	}
	return k.Accepted[0]
}

func (k Keys) accepts(key string) bool { return slices.Contains(k.Accepted, key) }

// Guest is one that a member feeds, with the keys that it has last said it trusts.
type Guest struct {
	Name    string
	GuestOf []string
}

// Change is the cluster's way to one secret. It is complete if every node has that one alone.
type Change struct {
	nodes []Node
	// target is the key of that secret.
	target string
}

// ChangeOf takes the secret for the new one that most nodes with several have added last, or else the one that this node uses.
// Nodes that are away have a say only if no other has, and if they accepted this node's secret. Otherwise they tell of an earlier change.
func ChangeOf(self Node, nodes []Node) Change {
	amongRunning := newestAmong(nodes, func(n Node) bool { return n.IsAlive })
	amongAbsent := newestAmong(nodes, func(n Node) bool { return !n.IsAlive && n.Keys.accepts(self.Keys.Used()) })
	return Change{nodes: nodes, target: cmp.Or(amongRunning, amongAbsent, self.Keys.Used())}
}

func newestAmong(nodes []Node, hasSay func(Node) bool) (newest string) {
	votes := map[string]int{}
	for _, n := range nodes {
		if len(n.Keys.Accepted) < 2 || n.Keys.Newest == "" || !hasSay(n) {
			continue
		}
		votes[n.Keys.Newest]++
		if votes[n.Keys.Newest] > votes[newest] {
			newest = n.Keys.Newest
		}
	}
	return newest
}

// UsesOld reports whether a node is known to use another secret than the new one.
func (c Change) UsesOld(n Node) bool { return n.Keys.Used() != "" && n.Keys.Used() != c.target }

func (c Change) acceptsOld(n Node) bool { return c.UsesOld(n) || len(n.Keys.Accepted) > 1 }

// Notes say which nodes are behind, and what is to be done next. There are none if the change is complete.
func (c Change) Notes(guests []Guest) []string {
	accepting := labels(c.nodes, c.acceptsOld)
	if accepting == nil {
		return c.guestNotes(guests)
	}
	isInUse := slices.ContainsFunc(c.nodes, func(n Node) bool { return n.Keys.Used() == c.target })
	notes := c.unpreparedNotes(guests, isInUse)
	using := labels(c.nodes, c.UsesOld)
	switch {
	case notes != nil && isInUse:
		return notes
	case notes != nil:
		return append(notes, fmt.Sprintf("an old secret is still in use at %s; leave it the first line until every node has the new one", placement.Brief(using)))
	case using != nil:
		return []string{fmt.Sprintf("an old secret is still in use at %s; make the new one the first line there, and run `satchel reload`", placement.Brief(using))}
	default:
		return []string{fmt.Sprintf("an old secret is still accepted at %s; keep only the first line of the secret file there, and run `satchel reload`", placement.Brief(accepting))}
	}
}

// unpreparedNotes name the nodes that do not accept the new secret. Once it is in use, they are cut off.
func (c Change) unpreparedNotes(guests []Guest, isInUse bool) (notes []string) {
	remedy := "add it to the secret file there as the last line"
	if isInUse {
		remedy = "copy the secret file there from a node that uses it"
	}
	if lacking := labels(c.nodes, func(n Node) bool { return n.Keys.Used() != "" && !n.Keys.accepts(c.target) }); lacking != nil {
		notes = append(notes, fmt.Sprintf("the new secret is missing at %s; %s, and run `satchel reload`", placement.Brief(lacking), remedy))
	}
	if earlier := labels(c.nodes, func(n Node) bool { return n.Keys.Used() == "" }); earlier != nil {
		notes = append(notes, fmt.Sprintf("the release at %s takes only one secret; upgrade it before any node uses the new one", placement.Brief(earlier)))
	}
	if wary := guestNames(guests, func(g Guest) bool { return !slices.Contains(g.GuestOf, c.target) }); wary != nil {
		notes = append(notes, fmt.Sprintf("the new secret's key is not known to be in guest_of at %s; add %s there, and run `satchel reload`", placement.Brief(wary), c.target))
	}
	return notes
}

// guestNotes name the guests that trust a key which no member has. Whoever holds its secret could feed them.
func (c Change) guestNotes(guests []Guest) []string {
	trusting := guestNames(guests, func(g Guest) bool {
		return slices.ContainsFunc(g.GuestOf, func(key string) bool { return key != c.target })
	})
	if trusting == nil {
		return nil
	}
	return []string{fmt.Sprintf("guest_of at %s has a key that no member uses; leave only %s in it, and run `satchel reload` there", placement.Brief(trusting), c.target)}
}

func guestNames(guests []Guest, isListed func(Guest) bool) (names []string) {
	for _, g := range guests {
		if isListed(g) && !slices.Contains(names, g.Name) {
			names = append(names, g.Name)
		}
	}
	return names
}

// CutOff lists the running nodes with which one that has some keys can no longer speak.
func CutOff(self Node, nodes []Node) []string {
	return labels(nodes, func(n Node) bool {
		isMutual := self.Keys.accepts(n.Keys.Used()) && n.Keys.accepts(self.Keys.Used())
		return n.IsAlive && n.Name != self.Name && n.Keys.Used() != "" && !isMutual
	})
}
