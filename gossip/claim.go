package gossip

import (
	"slices"
	"time"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
)

// claim is one run's claim to a node's name and to its databases' names. Two runs
// whose claims conflict cannot both be in the cluster.
//
// Nothing that is stored can identify a node, because a copied machine has it too.
// But each start adds a new run to data_dir, so from its first start on a copy has
// another list of runs than its original.
type claim struct {
	Run       peer.Run `json:"instance"`
	Databases []string `json:"databases"`
	// Servers has what the run last saw of each database's server, also of those that it waits for. ServersSeen orders
	// the reports of one node.
	Servers     map[string]failover.Server `json:"servers,omitempty"`
	ServersSeen time.Time                  `json:"servers_seen,omitzero"`
	// Accepted has those of Databases with which a peer has accepted this run.
	Accepted []string `json:"accepted,omitempty"`
	// Ancestors has the nonces of earlier runs from the same data_dir, oldest first.
	Ancestors []string `json:"forebears,omitempty"`
	// Recorded is set if data_dir lists this run, so that later runs from it will.
	Recorded bool      `json:"recorded,omitempty"`
	Started  time.Time `json:"started,omitzero"`
	// AddressSince is when this data_dir was first used at this address.
	AddressSince time.Time `json:"settled,omitzero"`
	// MemberSince is zero until a peer accepts this run. It is then the start of the node's
	// unbroken time in the cluster, which a mere restart does not end.
	MemberSince time.Time `json:"welcomed,omitzero"`
	// Predecessors has the nonces of conflicting runs that peers had accepted before this one was accepted.
	Predecessors []string `json:"follows,omitempty"`
}

func (c claim) Name() string    { return c.Run.Name() }
func (c claim) Address() string { return c.Run.Address() }

func (c claim) conflicts(other claim) bool {
	isContested := func(database string) bool {
		return slices.Contains(other.Databases, database) && !c.succeeds(other, database) && !other.succeeds(c, database)
	}
	return c.Run != other.Run && (c.Name() == other.Name() || slices.ContainsFunc(c.Databases, isContested))
}

// succeeds reports whether a database has failed over to this run's server, so that the other will give it up.
// A backup that was restored beside a running primary has a later timeline too, and is a clone.
func (c claim) succeeds(other claim, database string) bool {
	ours, theirs := c.Servers[database], other.Servers[database]
	return ours.Supersedes(theirs) && (ours.WasStandby || slices.Contains(c.Accepted, database) || !theirs.IsUp)
}

func (c claim) overlaps(other claim) bool {
	return c.Name() == other.Name() || c.sharedDatabase(other) != ""
}

func (c claim) sharedDatabase(other claim) string {
	for _, database := range c.Databases {
		if slices.Contains(other.Databases, database) {
			return database
		}
	}
	return ""
}

// generation is the place of a run among this one's ancestors, with this run last.
// It is negative for a run that this one does not descend from.
func (c claim) generation(run peer.Run) int {
	if run == c.Run {
		return len(c.Ancestors)
	}
	return slices.Index(c.Ancestors, run.Nonce())
}

func (c claim) descendsFrom(other claim) bool { return c.generation(other.Run) >= 0 }

// cameAfter reports whether this run is known to be later than another, whatever their clocks say.
func (c claim) cameAfter(other claim) bool {
	return c.descendsFrom(other) || slices.Contains(c.Predecessors, other.Run.Nonce())
}

// compareTimes orders two times. Zero stands for "not yet", and sorts last.
func compareTimes(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}
