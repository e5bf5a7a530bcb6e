package publisher

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

// What one of a guest's databases may ask of one origin. Beyond a rate it waits, and beyond a count it is refused.
const (
	maxGuestRequests, maxGuestComparisons = 32, 2
	guestRequestRate, guestRequestBurst   = 20, 100
	guestSnapshotEvery, guestSnapshots    = 5 * time.Second, 20
	// maxGuestQuestions is for one table in one comparison. Each reads the table.
	maxGuestQuestions = 4
	// maxGuestComparison bounds how long a guest keeps a snapshot open.
	maxGuestComparison = 15 * time.Minute
)

// allowance is what a guest's database has used of its limits.
type allowance struct {
	running, comparing  chan struct{}
	requests, snapshots *rate.Limiter
	logging             rate.Sometimes
}

func newAllowance() *allowance {
	return &allowance{
		running:   make(chan struct{}, maxGuestRequests),
		comparing: make(chan struct{}, maxGuestComparisons),
		requests:  rate.NewLimiter(guestRequestRate, guestRequestBurst),
		snapshots: rate.NewLimiter(rate.Every(guestSnapshotEvery), guestSnapshots),
		logging:   rate.Sometimes{First: 5, Interval: time.Minute},
	}
}

// take occupies one of some places, and then waits for its turn. Unless it fails, release must be called.
func take(ctx context.Context, places chan struct{}, turns *rate.Limiter, what string) (release func(), _ error) {
	select {
	case places <- struct{}{}:
	default:
		return nil, tooMuch(fmt.Sprintf("a guest's database may have %d %s open at one origin", cap(places), what), "try again when one has ended")
	}
	if err := turns.Wait(ctx); err != nil {
		<-places
		return nil, err
	}
	return func() { <-places }, nil
}

func tooMuch(cause, remedy string) error {
	return &wire.Refusal{State: status.Offline, Cause: cause, Remedy: remedy}
}

// limited runs one request, within the allowance if a guest asks. It returns what the replica may be told.
func (r *subscription) limited(ctx context.Context, f func() error) error {
	if r.guest == nil {
		return r.withheld(f())
	}
	release, err := take(ctx, r.allowance.running, r.allowance.requests, "requests")
	if err != nil {
		return err
	}
	defer release()
	err = f()
	if err == nil || ctx.Err() != nil {
		return toldToGuest(r.Name, err)
	}
	r.logBounded(func() { r.Log.Warn("a guest's request failed", "replica", r.Replica, "error", err) })
	return toldToGuest(r.Name, err)
}

// logBounded keeps a guest from filling the log.
func (r *subscription) logBounded(write func()) {
	if r.guest == nil {
		write()
		return
	}
	r.allowance.logging.Do(write)
}
