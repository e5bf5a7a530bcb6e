package bench

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"satchel/internal/platform/peer"
	"satchel/internal/testbed"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

// farPort is a peer port behind a proxy that delays.
type farPort struct {
	*peer.Port
	front string
}

func newFarPort(b *testing.B, network *faultnet.Network, name, ip string) farPort {
	address := func() netip.AddrPort {
		port, err := testdb.Workspace(b).Port()
		testbed.Must(b, err)
		return netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port))
	}
	listen, front, refusing := address(), address(), address()
	testbed.Must(b, network.Add(name, front, listen))
	p, err := peer.Listen(listen.String(), []byte("the benchmark's secret"), peer.Access{}, slog.New(slog.DiscardHandler))
	testbed.Must(b, err)
	b.Cleanup(p.Close)
	testbed.Must(b, p.Guard(peer.NewRun(name, refusing.String()), func(context.Context, peer.Run) error { return nil }))
	return farPort{p, front.String()}
}

// connectOver30ms returns two ports that reach each other in one way only. Each leg of a relay has half of the round trip.
func connectOver30ms(b *testing.B, way peer.Way) (replica, origin farPort) {
	network := faultnet.New()
	b.Cleanup(network.Close)
	replica = newFarPort(b, network, "replica", "127.0.0.11")
	origin = newFarPort(b, network, "origin", "127.0.0.12")
	network.Link("replica", "origin").Delay(15 * time.Millisecond)
	switch way {
	case peer.Direct:
		replica.SetPeers([]string{origin.front})
	case peer.Reversed:
		origin.SetPeers([]string{replica.front})
	case peer.Relayed:
		hub := newFarPort(b, network, "hub", "127.0.0.13")
		network.Link("replica", "hub").Delay(7500 * time.Microsecond)
		network.Link("origin", "hub").Delay(7500 * time.Microsecond)
		replica.SetPeers([]string{hub.front})
		origin.SetPeers([]string{hub.front})
	}
	testbed.Eventually(b, func() error {
		if !replica.Reaches(origin.Run()) {
			return peer.ErrNoLink
		}
		return nil
	})
	return replica, origin
}

// answerRate returns the megabytes a second at which an endless answer arrives, once it has got going.
func answerRate(b *testing.B, way peer.Way, path string, megabytes int64) float64 {
	replica, origin := connectOver30ms(b, way)
	origin.Handle(path, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		piece := make([]byte, 256<<10)
		for {
			if _, err := w.Write(piece); err != nil {
				return
			}
		}
	}))
	answer, err := replica.Open(long(b), origin.Run(), path, nil)
	testbed.Must(b, err)
	defer answer.Close()
	read := func() {
		_, err := io.CopyN(io.Discard, answer, megabytes*1e6)
		testbed.Must(b, err)
	}
	read()
	return float64(megabytes) / timed(read).Seconds()
}

// BenchmarkLinkRate leaves PostgreSQL out, which would be slower than any of the links.
func BenchmarkLinkRate(b *testing.B) {
	for _, path := range []string{"/stream", "/copy"} {
		for _, megabytes := range []int64{15, 150} {
			rates := map[peer.Way][]float64{}
			for range *rounds {
				for _, way := range []peer.Way{peer.Direct, peer.Reversed, peer.Relayed} {
					rates[way] = append(rates[way], answerRate(b, way, path, megabytes))
				}
			}
			direct, reversed, relayed := median(rates[peer.Direct]), median(rates[peer.Reversed]), median(rates[peer.Relayed])
			say(fmt.Sprintf("%d MB of %s over 30 ms", megabytes, path), fmt.Sprintf("direct %.0f MB/s, reversed %.0f (%.2f), relayed %.0f (%.2f)",
				direct, reversed, reversed/direct, relayed, relayed/direct))
		}
	}
}

// BenchmarkLocksUnderSendLimit times a lock's round between two sites, with a write that the second must wait for.
func BenchmarkLocksUnderSendLimit(b *testing.B) {
	for _, limit := range []string{"50kB/s", "500kB/s"} {
		b.Run(limit, func(b *testing.B) {
			c := testbed.New(b, testbed.Options{Faults: true})
			hr, library, archive := c.Site("hr"), c.Site("library"), c.Site("archive")
			c.EachLink(func(l *faultnet.Link) { l.Delay(15 * time.Millisecond) })
			exec(b, hr.DB, `CREATE TABLE seat (id uuid PRIMARY KEY)`, `CREATE TABLE noise (id int PRIMARY KEY, bytes bytea)`,
				`INSERT INTO noise SELECT n, sha512(n::text::bytea) FROM generate_series(1, 400000) n`)
			hr.Node.Config.SendLimit = limit
			c.Voters("hr", "library", "archive")
			seats := testbed.Rule("public.seat", "hr", "library")
			c.Map(seats)
			c.Start()
			c.Sync()
			handOvers := func() (times []time.Duration) {
				for range 30 {
					times = append(times, timed(func() {
						hr.Exec(`SELECT satchel.lock('seat', '80s'); INSERT INTO seat VALUES (gen_random_uuid())`)
						library.Exec(`SELECT satchel.lock('seat', '80s')`)
					}))
				}
				return times
			}
			idle := handOvers()
			link := c.Link(hr.Node, archive.Node)
			before := link.Bytes()
			c.Map(seats, testbed.Rule("public.noise", "hr", "archive"))
			testbed.Eventually(b, func() error {
				if sent := link.Bytes() - before; sent < 100_000 {
					return fmt.Errorf("only %d bytes were sent", sent)
				}
				return nil
			})
			before = link.Bytes()
			var busy []time.Duration
			took := timed(func() { busy = handOvers() })
			say("two locks and a write, send_limit "+limit, fmt.Sprintf("idle %d ms (p90 %d), under a copy %d ms (p90 %d), %.0f kB/s on the copy's link",
				median(idle).Milliseconds(), quantile(idle, 0.9).Milliseconds(), median(busy).Milliseconds(), quantile(busy, 0.9).Milliseconds(),
				float64(link.Bytes()-before)/1000/took.Seconds()))
		})
	}
}
