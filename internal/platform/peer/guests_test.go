package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"satchel/internal/testbed/testdb"
)

const guestSecret = "the secret of a guest"

func keyFor(t testing.TB, secret string) Key {
	key, err := PublicKey([]byte(secret))
	must(t, err)
	return key
}

func startGuest(t *testing.T, dials ...*Port) *Port {
	return startRun(t, "web", guestSecret, "", Access{GuestOf: []Key{keyFor(t, secret)}}, dials...)
}

func admitting(t *testing.T, address string) Access {
	return Access{Guests: []Guest{{Name: "web", Key: keyFor(t, guestSecret), Address: address}}}
}

// eachWay runs a test with a guest that dials, and with one that is dialled.
func eachWay(t *testing.T, test func(t *testing.T, member, guest *Port)) {
	t.Parallel()
	for _, way := range []Way{Direct, Reversed} {
		t.Run(string(way), func(t *testing.T) {
			t.Parallel()
			guest := startGuest(t)
			address := map[Way]string{Reversed: guest.Addr().String()}[way]
			member := startRun(t, "hr", secret, refusing(t), admitting(t, address))
			if way == Direct {
				keepDialling(guest, member)
			}
			awaitWay(t, guest, member, way)
			test(t, member, guest)
		})
	}
}

func requireRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %q", err, words)
	}
}

func TestGuestMessagesAreBounded(t *testing.T) {
	eachWay(t, func(t *testing.T, member, guest *Port) {
		requireAnswer(t, guest, member)
		_, err := Call[string, Run](testdb.Context(t), guest, member.Run(), "/barrier", strings.Repeat("x", maxGuestMessage))
		requireRefusal(t, err, "larger than the limit of 4 MiB")
		// A time in the past gives the balance as of the last read.
		if member.guests[guest.key].bytes.TokensAt(time.Time{}) >= guestByteBurst {
			t.Error("the guest's bytes were not counted")
		}
	})
}

func TestGuestRequestsAreBounded(t *testing.T) {
	t.Parallel()
	member := startRun(t, "hr", secret, "", admitting(t, ""))
	c := &conn{guest: member.guests[keyFor(t, guestSecret)]}
	c.guest.requests = rate.NewLimiter(0, guestRequestBurst)
	admit := func(want error) func() {
		t.Helper()
		done, _, err := member.admitGuest(c, Rule{Guests: true})
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
		return done
	}
	var running []func()
	for range maxGuestRequests {
		running = append(running, admit(nil))
	}
	admit(errTooMany)
	for _, done := range running {
		done()
	}
	for range guestRequestBurst - maxGuestRequests - 1 {
		admit(nil)()
	}
	admit(errTooFrequent)
}

func TestGuestBytesAreReadSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out := net.Pipe()
		go func() {
			_, _ = out.Write(make([]byte, guestByteBurst+10*guestByteRate))
			_ = out.Close()
		}()
		began := time.Now()
		_, err := io.Copy(io.Discard, meteredConn{in, t.Context(), newGuestState(Guest{}).bytes})
		must(t, err)
		if took := time.Since(began).Round(time.Millisecond); took != 10*time.Second {
			t.Errorf("ten seconds' worth took %s", took)
		}
	})
}

func TestGuestConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	member := startRun(t, "hr", secret, "", admitting(t, ""))
	guest := startGuest(t)
	// A member that serves a connection speaks first.
	connect := func() (net.Conn, error) {
		c, err := guest.Dial(testdb.Context(t), linkProtocol, member.Run())
		must(t, err)
		_, err = c.Read(make([]byte, 1))
		return c, err
	}
	var last net.Conn
	for range maxGuestConnections {
		c, err := connect()
		must(t, err)
		last = c
	}
	if _, err := connect(); err == nil {
		t.Fatal("one connection too many is served")
	}
	requireAnswer(t, startRun(t, "finance", secret, "", Access{}), member)
	must(t, last.Close())
	testdb.Eventually(t, func() error {
		_, err := connect()
		return err
	})
}

func TestGuestCloneIsRefused(t *testing.T) {
	eachWay(t, func(t *testing.T, member, guest *Port) {
		clone := startGuest(t, member)
		awaitWay(t, clone, member, Direct)
		_, err := whoAnswers(t, clone, member.Run())
		requireRefusal(t, err, "another node with this guest's secret")
		requireAnswer(t, guest, member)
		if member.GuestLink(guest.key).Clone == "" {
			t.Error("the clone is not reported")
		}
		guest.Close()
		testdb.Eventually(t, func() error {
			_, err := whoAnswers(t, clone, member.Run())
			return err
		})
	})
}

func TestSetAccessEndsOpenRequests(t *testing.T) {
	eachWay(t, func(t *testing.T, member, guest *Port) {
		ended := stream(member, "/stream", func(_ io.Writer, r *http.Request) { <-r.Context().Done() })
		answer, err := guest.Open(context.Background(), member.Run(), "/stream", nil)
		must(t, err)
		defer answer.Close()
		member.SetAccess(Access{})
		await(t, ended)
		if _, err := whoAnswers(t, guest, member.Run()); err == nil {
			t.Error("a guest without an entry is served")
		}
	})
}

func TestGuestGetsNoOtherProtocol(t *testing.T) {
	eachWay(t, func(t *testing.T, member, guest *Port) {
		other := startRun(t, "finance", secret, "", admitting(t, ""), member)
		awaitWay(t, member, other, Reversed)
		member.Listener(Raft)
		member.Listener(Gossip)
		for _, protocol := range []Protocol{Raft, Gossip, relayProtocol, callbackProtocol} {
			c, err := guest.Dial(testdb.Context(t), protocol, member.Run())
			must(t, err)
			must(t, c.SetReadDeadline(time.Now().Add(handshakeTimeout-time.Second))) // a served one would stay open for longer
			if _, err := c.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s is served: %v", protocol, err)
			}
		}
		ctx := testdb.Context(t)
		toRelay, err := guest.openRelay(ctx, route{way: Relayed, to: other.Run(), link: guest.routesTo(member.Run())[0].link}, Control)
		if err == nil {
			_, err = guest.secure(ctx, toRelay, nil, http2)
		}
		if err == nil || guest.Reaches(other.Run()) || member.Reaches(guest.Run()) {
			t.Error("the guest takes part in routing")
		}
	})
}

func TestGuestServesNothingAndIsNoMember(t *testing.T) {
	t.Parallel()
	guest := startGuest(t)
	member := startRun(t, "hr", secret, "", admitting(t, ""), guest)
	ctx := testdb.Context(t)
	if _, err := whoAnswers(t, member, guest.Run()); !errors.Is(err, ErrSecret) {
		t.Errorf("a guest at a member's address gives %v", err)
	}
	testdb.Eventually(t, func() error {
		if err := member.LinkError(guest.Addr().String()); !errors.Is(err, ErrSecret) {
			return fmt.Errorf("a link to a guest at a member's address gives %w", err)
		}
		return nil
	})
	guest.Listener(Raft)
	for _, protocol := range []Protocol{http2, Raft, relayProtocol} {
		c, err := member.dialAddress(ctx, dialTarget{guest.Addr().String(), member.guests[guest.key]}, protocol)
		must(t, err)
		must(t, c.SetReadDeadline(time.Now().Add(handshakeTimeout-time.Second)))
		if _, err := c.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the guest serves %s: %v", protocol, err)
		}
	}
}

// FuzzGuestLink requires that nothing on a link that a guest has dialled has any effect.
func FuzzGuestLink(f *testing.F) {
	for _, seed := range []string{
		"{}\n{}\n", `{"neighbours":["hr@1@a:1"]}`, `{"datagram":"AAAA"}`, `{"datagram":"AAAA","to":"hr@1@a:1"}`,
		`{"callback":"ticket"}`, `{"neighbours":null}`, strings.Repeat(" ", maxGuestLinkLineSize) + "{}\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		member := &link{run: "hr@1@a:1", out: make(chan linkMessage, 1)}
		p := &Port{links: []*link{member}, datagrams: make(chan []byte, 1)} // without a context, a callback would panic
		changed := p.Changed()
		l := &link{conn: &conn{guest: newGuestState(Guest{})}}
		p.addLink(l)
		err := readLinkMessages(bytes.NewReader(sent), maxGuestLinkLineSize, func(m linkMessage) error {
			if len(m.Datagram) > maxGuestLinkLineSize {
				t.Errorf("a datagram of %d bytes was read", len(m.Datagram))
			}
			p.handleLinkMessage(l, m)
			return nil
		})
		p.tasks.Wait()
		select {
		case <-changed:
			t.Error("the links have changed")
		default:
		}
		if err == nil || len(p.datagrams)+len(member.out)+len(l.neighbours) > 0 {
			t.Errorf("the link ended with %v, and passed something on", err)
		}
	})
}
