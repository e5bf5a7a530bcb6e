package publisher

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/replication/projector"
)

// What one of a guest's databases may ask of one origin. Beyond a rate it waits, and beyond a count it is refused.
const (
	maxGuestRequests, maxGuestComparisons = 32, 2
	guestRequestRate, guestRequestBurst   = 20, 100
	guestSnapshotEvery, guestSnapshots    = 5 * time.Second, 20
	guestStepRate, guestStepBurst         = 3, 100
	// These are for the bytes of copies and hashes that are read, and not sent.
	guestReadRate, guestReadBurst = 200e6, 1 << 30
	// maxGuestQuestions is for those that read a table, in one comparison.
	maxGuestQuestions = 4
	// maxGuestComparison bounds how long a guest keeps a snapshot open.
	maxGuestComparison = 15 * time.Minute
)

// allowance is what a guest's database has used of its limits.
type allowance struct {
	running, comparing  chan struct{}
	requests, snapshots *rate.Limiter
	steps, bytesRead    *rate.Limiter
	// mistake is why the last request failed, if a projection could not be made.
	mistake atomic.Pointer[projector.Mistake]
	logging rate.Sometimes
}

func newAllowance() *allowance {
	return &allowance{
		running:   make(chan struct{}, maxGuestRequests),
		comparing: make(chan struct{}, maxGuestComparisons),
		requests:  rate.NewLimiter(guestRequestRate, guestRequestBurst),
		snapshots: rate.NewLimiter(rate.Every(guestSnapshotEvery), guestSnapshots),
		steps:     rate.NewLimiter(guestStepRate, guestStepBurst),
		bytesRead: rate.NewLimiter(guestReadRate, guestReadBurst),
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
	r.noteMistake(err)
	if err == nil || ctx.Err() != nil {
		return toldToGuest(r.Name, err)
	}
	r.logBounded(func() { r.Log.Warn("a guest's request failed", "replica", r.Replica, "error", err) })
	return toldToGuest(r.Name, err)
}

func (r *subscription) noteMistake(err error) {
	if r.guest != nil {
		r.allowance.mistake.Store(projector.AsMistake(err))
	}
}

// WithheldMistake returns what is wrong with a projection for a guest's database, which the guest is not told. It may be nil.
func (o *Origin) WithheldMistake(replica string) *status.Fault {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.allowances[replica] == nil {
		return nil
	}
	if mistake := o.allowances[replica].mistake.Load(); mistake != nil {
		return &status.Fault{Cause: mistake.Cause, Remedy: mistake.Remedy}
	}
	return nil
}

// logBounded keeps a guest from filling the log.
func (r *subscription) logBounded(write func()) {
	if r.guest == nil {
		write()
		return
	}
	r.allowance.logging.Do(write)
}

// metered slows the reading of a file down to a guest's allowance.
func (r *subscription) metered(ctx context.Context, file io.Reader) io.Reader {
	if r.guest == nil {
		return file
	}
	return meteredReader{ctx: ctx, in: file, bytes: r.allowance.bytesRead}
}

type meteredReader struct {
	ctx   context.Context
	in    io.Reader
	bytes *rate.Limiter
}

func (r meteredReader) Read(p []byte) (int, error) {
	n, err := r.in.Read(p)
	return n, cmp.Or(r.bytes.WaitN(r.ctx, n), err)
}
