package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"satchel/internal/testbed/testdb"
)

// refusing returns a loopback address that is reserved for the test, and on which nothing listens.
func refusing(t testing.TB) string {
	port, err := testdb.Workspace(t).Port()
	must(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

func admitAll(context.Context, Run) error { return nil }

// startRun opens a port that advertises an address, or else its own, and dials some others. It answers /barrier with its run.
func startRun(t testing.TB, name, secret, advertise string, access Access, dials ...*Port) *Port {
	p, err := Listen("127.0.0.1:0", []byte(secret), access, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(p.Close)
	if advertise == "" {
		advertise = p.Addr().String()
	}
	must(t, p.Guard(NewRun(name, advertise), admitAll))
	Serve(p, "/barrier", func(context.Context, string) (Run, error) { return p.Run(), nil })
	keepDialling(p, dials...)
	return p
}

func keepDialling(p *Port, others ...*Port) {
	var addresses []string
	for _, other := range others {
		addresses = append(addresses, other.Addr().String())
	}
	p.SetPeers(addresses)
}

func awaitWay(t *testing.T, from, to *Port, want Way) {
	t.Helper()
	testdb.Eventually(t, func() error {
		if way, _ := from.WayTo(to.Run()); way != want || !from.Reaches(to.Run()) {
			return fmt.Errorf("%s does not reach %s %s", from.Run(), to.Run(), want)
		}
		return nil
	})
}

func whoAnswers(t *testing.T, from *Port, target Run) (Run, error) {
	return Call[string, Run](testdb.Context(t), from, target, "/barrier", "")
}

func requireAnswer(t *testing.T, from, to *Port) {
	t.Helper()
	if got, err := whoAnswers(t, from, to.Run()); got != to.Run() {
		t.Fatalf("asked %s, and %q answered: %v", to.Run(), got, err)
	}
}

// startCampuses returns a hub, and two members that dial it and advertise one address, which refuses.
func startCampuses(t *testing.T) (hub, north, south *Port) {
	t.Parallel()
	private := refusing(t)
	hub = startRun(t, "hub", secret, "", Access{})
	north = startRun(t, "north", secret, private, Access{}, hub)
	south = startRun(t, "south", secret, private, Access{}, hub)
	awaitWay(t, north, south, Relayed)
	awaitWay(t, south, north, Relayed)
	return hub, north, south
}

func (p *Port) countConns(matches func(*conn) bool) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if matches(c) {
			count++
		}
	}
	return count
}

func TestEveryWayCarriesEverything(t *testing.T) {
	hub, north, south := startCampuses(t)
	for _, c := range []struct {
		from, to *Port
		way      Way
	}{{north, hub, Direct}, {hub, north, Reversed}, {hub, south, Reversed}, {north, south, Relayed}, {south, north, Relayed}} {
		awaitWay(t, c.from, c.to, c.way)
		requireAnswer(t, c.from, c.to)

		listener := c.to.Listener(Raft)
		out, err := c.from.Dial(testdb.Context(t), Raft, Named(c.to.Run().Name(), c.to.Run().Address()))
		must(t, err)
		_, err = io.WriteString(out, "vote")
		must(t, errors.Join(err, out.Close()))
		in, err := listener.Accept()
		must(t, err)
		if got, _ := io.ReadAll(in); string(got) != "vote" || in.(*conn).run != c.from.Run() {
			t.Errorf("%s: Raft got %q from %s", c.way, got, in.(*conn).run)
		}
		must(t, in.Close())

		must(t, c.from.SendDatagram(c.to.Run(), []byte(c.way)))
		select {
		case got := <-c.to.Datagrams():
			if Way(got) != c.way {
				t.Errorf("%s: the datagram is %q", c.way, got)
			}
		case <-testdb.Context(t).Done():
			t.Fatalf("%s: no datagram", c.way)
		}
	}
	north.Close()
	south.Close()
	testdb.Eventually(t, func() error {
		if left := hub.countConns(func(*conn) bool { return true }); left > 0 {
			return fmt.Errorf("the relay keeps %d connections", left)
		}
		return nil
	})
}

func TestRelayedStreamMovesToADirectLink(t *testing.T) {
	hub, north, south := startCampuses(t)
	ended := stream(south, "/idle", func(_ io.Writer, r *http.Request) { <-r.Context().Done() })
	answer, err := north.Open(testdb.Context(t), south.Run(), "/idle", nil)
	must(t, err)
	defer answer.Close()
	keepDialling(north, hub, south)
	awaitWay(t, north, south, Direct)
	awaitWay(t, south, north, Reversed)
	await(t, ended)
	hub.Close()
	requireAnswer(t, north, south)
	requireAnswer(t, south, north)
}

func TestCopyOutlastsASlowRelay(t *testing.T) {
	hub, north, south := startCampuses(t)
	const limit = 10_000
	hub.SetSendLimit(limit)
	ended := stream(south, "/copy", func(w io.Writer, r *http.Request) { keepWriting(r.Context(), w, 1<<20) })
	began := time.Now()
	answer, err := north.Open(testdb.Context(t), south.Run(), "/copy", nil)
	must(t, err)
	defer answer.Close()
	const seconds = int64((pingAfter+pingTimeout)/time.Second) + 2
	_, err = io.CopyN(io.Discard, answer, seconds*limit)
	must(t, err)
	if allowed := time.Since(began).Seconds()*limit + 2*smallWrite; float64(seconds*limit) > allowed {
		t.Errorf("the relay has passed %d bytes, and its limit allows %.0f", seconds*limit, allowed)
	}
	if len(ended) > 0 {
		t.Error("the origin has given up")
	}
	requireAnswer(t, north, south)
}

// recordingConn keeps what is written to it.
type recordingConn struct {
	net.Conn
	mu      sync.Mutex
	written []byte
}

func (c *recordingConn) Write(b []byte) (int, error) {
	c.mu.Lock()
	c.written = append(c.written, b...)
	c.mu.Unlock()
	return c.Conn.Write(b)
}

func TestRelaySeesOnlyCiphertext(t *testing.T) {
	_, north, south := startCampuses(t)
	ctx := testdb.Context(t)
	listener := south.Listener(Raft)
	toRelay, err := north.openRelay(ctx, north.routesTo(south.Run())[0], Control)
	must(t, err)
	seen := &recordingConn{Conn: toRelay}
	out, err := north.secure(ctx, seen, nil, Raft)
	must(t, err)
	text := strings.Repeat("payroll ", 1000)
	_, err = io.WriteString(out, text)
	must(t, errors.Join(err, out.Close()))
	in, err := listener.Accept()
	must(t, err)
	if got, _ := io.ReadAll(in); string(got) != text || out.run != south.Run() {
		t.Fatalf("%d bytes reached %s", len(got), out.run)
	}
	if len(seen.written) < len(text) || bytes.Contains(seen.written, []byte("payroll")) {
		t.Errorf("the relay got %q", seen.written)
	}
}

func TestFencedCloneIsNotTakenForItsOriginal(t *testing.T) {
	t.Parallel()
	private := refusing(t)
	hub := startRun(t, "hub", secret, "", Access{})
	original := startRun(t, "north", secret, private, Access{})
	clone := startRun(t, "north", secret, private, Access{})
	// The clone sorts first, and does not know that it is fenced.
	must(t, clone.Guard(Run("north@0@"+private), admitAll))
	fenced := errors.New("fenced")
	must(t, hub.Guard(hub.Run(), func(_ context.Context, run Run) error { return map[Run]error{clone.Run(): fenced}[run] }))
	for _, p := range []*Port{original, clone} {
		p.Listener(Raft)
		keepDialling(p, hub)
		awaitWay(t, hub, p, Reversed)
	}
	requireAnswer(t, hub, original)
	byName := Named("north", private)
	out, err := hub.Dial(testdb.Context(t), Raft, byName)
	must(t, err)
	if got := out.(*conn).run; got != original.Run() {
		t.Errorf("Raft has reached %s", got)
	}
	if got, err := whoAnswers(t, hub, byName); got != original.Run() {
		t.Errorf("%q answered to the name: %v", got, err)
	}

	original.Close()
	testdb.Eventually(t, func() error {
		if _, err := whoAnswers(t, hub, original.Run()); !errors.Is(err, fenced) {
			return fmt.Errorf("the call gave %w", err)
		}
		return nil
	})
	if _, err := hub.Dial(testdb.Context(t), Raft, byName); !errors.Is(err, fenced) {
		t.Errorf("Raft's dial gave %v", err)
	}
}

func TestARelayGivesNoCloneForTheOriginal(t *testing.T) {
	t.Parallel()
	private := refusing(t)
	hub := startRun(t, "hub", secret, "", Access{})
	south := startRun(t, "south", secret, refusing(t), Access{}, hub)
	clone := startRun(t, "north", secret, private, Access{}, hub)
	awaitWay(t, south, clone, Relayed)
	// South has yet to hear that the hub has lost the original.
	outdated := south.routesTo(clone.Run())[0]
	outdated.to = NewRun("north", private)
	if c, err := south.dialRoute(testdb.Context(t), http2, outdated, Control); err == nil {
		t.Errorf("%s answered for %s", c.run, outdated.to)
	}
}

func TestAConnectionBesideALinkLooksNoNameUp(t *testing.T) {
	t.Parallel()
	hub := startRun(t, "hub", secret, "", Access{})
	north := startRun(t, "north", secret, refusing(t), Access{}, hub)
	awaitWay(t, north, hub, Direct)
	// An address that cannot be dialled stands in for a name that cannot be looked up in time.
	named := &link{conn: north.routesTo(hub.Run())[0].link.conn, address: refusing(t)}
	raw, err := north.connectBeside(testdb.Context(t), named)
	must(t, err)
	must(t, raw.Close())
}

func TestAGuestsMessageIsBoundedInValues(t *testing.T) {
	many := []byte("[" + strings.Repeat("{},", maxGuestValues+1) + "{}]")
	if _, err := decode[[]struct{}](bytes.NewReader(many), Caller{Guest: &Guest{}}); err == nil {
		t.Error("it was decoded")
	}
	_, err := decode[[]struct{}](bytes.NewReader(many), Caller{})
	must(t, err)
}
