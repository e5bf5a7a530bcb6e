package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"slices"

	"satchel/internal/platform/wake"
)

// Access says whom a port trusts. A member's trusts its own keys, and its guests as far as Paths allows.
// A guest's trusts the keys in GuestOf alone, and serves nothing.
type Access struct {
	// Own has the keys of the node's secrets. That of the secret in use need not be listed.
	Own     []Key
	Guests  []Guest
	GuestOf []Key
}

// Guest is a node that only receives, and holds a secret of its own.
type Guest struct {
	Name      string
	Key       Key
	Databases []string
	// Address is where this node dials the guest. Without it, the guest must dial.
	Address string
}

func (g Guest) equal(other Guest) bool {
	return g.Name == other.Name && g.Key == other.Key && g.Address == other.Address && slices.Equal(g.Databases, other.Databases)
}

// Caller is the other end of a connection, as its handshake has proved it.
type Caller struct {
	// Guest is this node's entry for the caller's key, or nil if the caller is a member.
	Guest *Guest
	// Run is what the caller says of itself. The first release says nothing, and a guest may say anything.
	Run Run
}

type connKey struct{}

// CallerOf says who made the request that a handler's context belongs to.
func CallerOf(ctx context.Context) Caller { return connOf(ctx).caller() }

func connOf(ctx context.Context) *conn { return ctx.Value(connKey{}).(*conn) }

// SetAccess replaces the guests and the keys that are trusted. It ends the connections of those
// whose key has gone or whose entry has changed.
func (p *Port) SetAccess(access Access) {
	p.mu.Lock()
	defer p.mu.Unlock()
	guests := map[Key]*guestState{}
	for _, entry := range access.Guests {
		state := p.guests[entry.Key]
		if state == nil || !state.equal(entry) {
			state = newGuestState(entry)
		}
		guests[entry.Key] = state
	}
	p.guests = guests
	p.guestOf = access.GuestOf
	p.ownKeys = access.Own
	p.cutUntrusted()
	p.reconcileDialers()
}

// UseSecret has new connections show another secret's key. Those that are open stay, for as long as both ends accept the keys that they have shown.
func (p *Port) UseSecret(secret []byte) error {
	private, err := privateKey(secret)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	next := *p.guard.Load()
	if next.certificate, err = certificateFor(tls.Certificate{PrivateKey: private}, next.run); err != nil {
		return err
	}
	p.guard.Store(&next)
	p.key = Key(private.Public().(ed25519.PublicKey))
	p.cutUntrusted()
	for _, d := range p.dialers {
		wake.Nudge(d.wake)
	}
	return nil
}

// isOwn expects the mutex.
func (p *Port) isOwn(key Key) bool { return key == p.key || slices.Contains(p.ownKeys, key) }

// cutUntrusted also ends the connections on which this node has shown a key that it has given up. They would hide that
// the other end trusts only that key. It expects the mutex.
func (p *Port) cutUntrusted() {
	for c := range p.conns {
		if guest, err := p.identify(c.key); err != nil || guest != c.guest || !p.isOwn(c.shownKey) {
			c.cut()
		}
	}
}

// identify returns the guest that has a key, or nil for a member's key. The caller holds mu.
func (p *Port) identify(key Key) (*guestState, error) {
	switch {
	case p.isGuest && slices.Contains(p.guestOf, key):
		return nil, nil
	case p.isGuest:
		return nil, ErrNotHost
	case p.isOwn(key):
		return nil, nil
	case p.guests[key] != nil:
		return p.guests[key], nil
	default:
		return nil, ErrSecret
	}
}

func (p *Port) verifyKey(key Key) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.identify(key)
	return err
}
