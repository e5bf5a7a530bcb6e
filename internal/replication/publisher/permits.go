package publisher

import "context"

// permits bound the reading that a node does for replicas at one time.
type permits struct{ copies, scans chan struct{} }

func newPermits(copies int) permits {
	return permits{copies: make(chan struct{}, copies), scans: make(chan struct{}, 1)}
}

// permits returns those of the guests or of the members, so that no member waits for a guest.
func (r *subscription) permits() permits {
	if r.guest != nil {
		return r.service.guestPermits
	}
	return r.service.memberPermits
}

func acquire(ctx context.Context, places chan struct{}) (release func(), _ error) {
	select {
	case places <- struct{}{}:
		return func() { <-places }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
