package peer

import (
	"errors"
	"fmt"
	"net"
	"time"
)

// mismatchLasts is a few times as long as a node that is refused waits before it dials again.
const mismatchLasts = 3 * longestRedial

// keyMismatch is an incoming handshake that failed over a key.
type keyMismatch struct {
	err error
	at  time.Time
}

// noteMismatch words a failed handshake as if it had been between a guest and a member.
func (p *Port) noteMismatch(from net.Addr, err error) {
	refusedHere := errors.Is(err, ErrSecret) || errors.Is(err, ErrNotHost)
	if !refusedHere && !isAlert(err) {
		return
	}
	cause := ErrNotGuest
	if refusedHere == p.isGuest {
		cause = ErrNotHost
	}
	other := "the guest"
	if p.isGuest {
		other = "a member"
	}
	err = fmt.Errorf("a handshake from %s has just failed; if that is %s, %w", AddrPort(from).Addr(), other, cause)
	p.mismatch.Store(&keyMismatch{err, time.Now()})
}

// KeyMismatch says why a node that has just dialled this one was not let in, or returns nil. Anyone may have
// dialled, so it is only a hint at why a guest and a member have no link.
func (p *Port) KeyMismatch() error {
	if last := p.mismatch.Load(); last != nil && time.Since(last.at) < mismatchLasts {
		return last.err
	}
	return nil
}
