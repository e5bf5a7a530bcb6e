package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"golang.org/x/time/rate"
)

// What one guest may ask of one member. It is refused beyond these, except that its bytes are only read more slowly.
const (
	maxGuestConnections  = 32
	maxGuestRequests     = 256
	maxGuestHeaderBytes  = 8 << 10
	guestWindow          = 64 << 10
	guestRequestRate     = 50
	guestRequestBurst    = 500
	guestByteRate        = 256 << 10
	guestByteBurst       = 2 * maxGuestMessage
	maxGuestLinkLineSize = 256
)

// maxGuestMessage is the size in bytes of the largest message that is taken from a guest.
const maxGuestMessage = 4 << 20

// guestState is a guest's entry, and what it has used of its limits.
type guestState struct {
	Guest
	bytes    *rate.Limiter
	requests *rate.Limiter
	running  chan struct{}
}

func newGuestState(entry Guest) *guestState {
	return &guestState{
		Guest:    entry,
		bytes:    rate.NewLimiter(guestByteRate, guestByteBurst),
		requests: rate.NewLimiter(guestRequestRate, guestRequestBurst),
		running:  make(chan struct{}, maxGuestRequests),
	}
}

var (
	errTooFrequent = fmt.Errorf("a guest may make %d requests a second; try again in a moment", guestRequestRate)
	errTooMany     = fmt.Errorf("a guest may have %d requests open at once; try again when one has ended", maxGuestRequests)
	errMembersOnly = errors.New("only members may ask that, and this key is a guest's")
)

// admitGuest decides on a guest's request. Unless it fails, done must be called when the request has ended.
func (p *Port) admitGuest(c *conn, rule Rule) (done func(), code int, _ error) {
	guest := c.guest
	if !guest.requests.Allow() {
		return nil, http.StatusTooManyRequests, errTooFrequent
	}
	if !rule.Guests {
		return nil, http.StatusForbidden, errMembersOnly
	}
	if first := p.firstConnOf(guest); first != nil && first.run != c.run {
		return nil, http.StatusConflict, errors.New("another node with this guest's secret is connected; stop one of the two, or give it a secret and an entry of its own")
	}
	select {
	case guest.running <- struct{}{}:
		return func() { <-guest.running }, http.StatusOK, nil
	default:
		return nil, http.StatusTooManyRequests, errTooMany
	}
}

// connsOf returns a guest's connections. Those that reach its address come first, and then the oldest. The
// caller holds mu.
func (p *Port) connsOf(guest *guestState) (conns []*conn) {
	for c := range p.conns {
		if c.guest == guest {
			conns = append(conns, c)
		}
	}
	rank := func(c *conn) int {
		if c.dialed {
			return 0
		}
		return 1
	}
	slices.SortFunc(conns, func(a, b *conn) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), a.opened.Compare(b.opened)) })
	return conns
}

// firstConnOf decides which of a guest and its clones is served.
func (p *Port) firstConnOf(guest *guestState) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.connsOf(guest)
	if len(conns) == 0 {
		return nil
	}
	return conns[0]
}

// GuestLink is how a member and one of its guests are connected.
type GuestLink struct {
	// Way is empty if they are not.
	Way Way
	// From is where the guest's connections come from or lead, and Clone the same for a second node with its secret.
	From, Clone string
	// Err is why the guest's address cannot be dialled.
	Err error
}

// GuestLink looks a guest up by its key.
func (p *Port) GuestLink(key Key) (found GuestLink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	guest := p.guests[key]
	if guest == nil {
		return found
	}
	if d := p.dialers[dialTarget{guest.Address, guest}]; d != nil {
		found.Err = d.err
	}
	conns := p.connsOf(guest)
	for _, c := range conns {
		switch {
		case c.run != conns[0].run:
			found.Clone = c.RemoteAddr().String()
		case found.Way == "":
			found.From = c.RemoteAddr().String()
			found.Way = wayOf(c.dialed)
		}
	}
	return found
}

// meteredConn reads no faster than a limit allows. That bounds all that a guest can send, at any layer.
type meteredConn struct {
	net.Conn
	ctx   context.Context
	limit *rate.Limiter
}

func (c meteredConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b[:min(len(b), guestWindow)])
	if waitErr := c.limit.WaitN(c.ctx, n); waitErr != nil {
		return 0, net.ErrClosed
	}
	return n, err
}
