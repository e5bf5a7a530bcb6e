package home

import (
	"slices"
	"time"

	"satchel/lock/ledger"
)

// A key that its home's own calls keep busy would never lose its reservation, as each call joins the ledger's queue before
// that is empty. So the node lets the queue drain: new calls wait in the database meanwhile, and have the key once it is free.

const (
	// drainFor bounds one attempt, and drainEvery is the time from one to the next.
	drainFor   = 500 * time.Millisecond
	drainEvery = time.Second
	// drainCheckEvery is the time between two rounds during an attempt.
	drainCheckEvery = 10 * time.Millisecond
)

// drains has what the last round saw of each reservation, by hash.
type drains map[int64]drain

type drain struct {
	version int64
	// began is when the last attempt did, and isOn whether it goes on.
	began time.Time
	isOn  bool
}

// round takes the reservations that could end if their queues were empty, and returns those that are to drain now.
// An attempt stops when any call joins the queue, which would otherwise pass those that wait in the database.
func (d *drains) round(database string, candidates []reservation, queues map[int64][]ledger.Claim, now time.Time) (draining []reservation) {
	last := *d
	*d = drains{}
	for _, r := range candidates {
		state, isKnown := last[r.Hash]
		isBusy := isKnown && state.version != r.Version
		if !state.isOn && isBusy && now.Sub(state.began) >= drainEvery {
			state = drain{began: now, isOn: true}
		}
		// Calls that were on their way when the attempt began do not count.
		joined := state.began.Add(drainCheckEvery)
		isInTheWay := func(c ledger.Claim) bool {
			return c.Txn.Database != database || (c.Issued == 0 && c.Since.After(joined))
		}
		if now.Sub(state.began) > drainFor || slices.ContainsFunc(queues[r.Hash], isInTheWay) {
			state.isOn = false
		}
		if state.isOn {
			draining = append(draining, r)
		}
		state.version = r.Version
		(*d)[r.Hash] = state
	}
	return draining
}
