package home

import (
	"maps"

	"satchel/internal/model/change"
	"satchel/lock/ledger"
)

// maxIdleReservations bounds the keys that stay reserved only because their data has not arrived.
const maxIdleReservations = 4096

// arrivals keeps one rule: the database may grant a key that is not reserved only while it has all that was written under those keys.
type arrivals struct {
	// unreserved covers what was written under the keys without a reservation. It is nil until that is known.
	unreserved ledger.Positions
	// earlier has the ledger's latest positions of the round before. Under traffic the very latest are never there yet.
	earlier ledger.Positions
}

// reservation is a row of satchel_private.home_reserved.
type reservation struct {
	ID, Hash, Version int64
}

// plan is what the database is told in one round.
type plan struct {
	// isOpen says whether it may grant keys that are not reserved.
	isOpen bool
	// lacksFloors is set if no key can be granted at all, not even by the node.
	lacksFloors bool
	// ended are the reservations that can go, once it has been told that.
	ended []reservation
	// arrived are those whose keys have all their data, and draining those of them that are to drain.
	arrived, draining []reservation
}

// queuesByHash is the ledger's queues as reservations name them.
func queuesByHash(summary ledger.Summary) map[int64][]ledger.Claim {
	queues := map[int64][]ledger.Claim{}
	for key, queue := range summary.Queues {
		queues[int64(ledger.Hash(key))] = queue
	}
	return queues
}

// round plans all but the draining.
// The summary must be later than the reservations. Has reports whether the database has reached some positions.
func (a *arrivals) round(database string, reserved []reservation, summary ledger.Summary, has func(ledger.Positions) bool) (p plan) {
	latest := maps.Clone(summary.Latest)
	delete(latest, database)
	if a.unreserved == nil {
		a.unreserved = maps.Clone(latest)
	}
	for origin, at := range a.unreserved {
		if latest[origin].Before(at) {
			a.unreserved[origin] = latest[origin] // an operator has had it dropped
		}
	}
	arrived := a.furthestArrived(latest, has)
	a.earlier = latest
	floors := maps.Clone(summary.Floors)
	delete(floors, database)
	p.lacksFloors = !covers(arrived, floors, database) && !has(floors)

	queues := queuesByHash(summary)
	var pending []reservation
	for _, r := range reserved {
		hasArrived := covers(arrived, summary.Positions[uint64(r.Hash)], database)
		if hasArrived {
			p.arrived = append(p.arrived, r)
		}
		switch {
		case len(queues[r.Hash]) > 0:
		case hasArrived:
			p.ended = append(p.ended, r)
		default:
			pending = append(pending, r)
		}
	}
	if len(pending) > maxIdleReservations {
		p.ended = append(p.ended, pending...)
	}
	for _, r := range p.ended {
		for origin, at := range summary.Positions[uint64(r.Hash)] {
			if a.unreserved[origin].Before(at) {
				a.unreserved[origin] = at
			}
		}
	}
	p.isOpen = covers(arrived, a.unreserved, database)
	return p
}

// furthestArrived returns a position that the database has reached for as many origins as it can.
func (a *arrivals) furthestArrived(latest ledger.Positions, has func(ledger.Positions) bool) ledger.Positions {
	if has(latest) {
		return latest
	}
	arrived := ledger.Positions{}
	for origin := range latest {
		for _, at := range []change.Position{latest[origin], a.earlier[origin], a.unreserved[origin]} {
			if has(latest.Only(origin, at)) {
				arrived[origin] = at
				break
			}
		}
	}
	return arrived
}

// covers reports whether each position of other origins than one is among those that have arrived.
func covers(arrived, needed ledger.Positions, own string) bool {
	for origin, at := range needed {
		if origin != own && arrived[origin].Before(at) {
			return false
		}
	}
	return true
}
