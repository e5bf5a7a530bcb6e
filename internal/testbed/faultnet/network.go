// Package faultnet is a loopback network whose links fail on command. Each host
// has an IP address of its own and is reached through a TCP and UDP proxy, which
// tells by a connection's source address which link it crosses.
package faultnet

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/platform/wake"
)

// Network is a set of hosts. It is safe for concurrent use.
type Network struct {
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu    sync.Mutex
	hosts map[netip.Addr]*host
	links map[[2]string]*Link
}

type host struct {
	name   string
	target netip.AddrPort
	tcp    *net.TCPListener
	udp    *net.UDPConn
}

// New returns a network without hosts.
func New() *Network {
	ctx, cancel := context.WithCancel(context.Background())
	return &Network{ctx: ctx, cancel: cancel, hosts: map[netip.Addr]*host{}, links: map[[2]string]*Link{}}
}

// Add forwards from front to target, where the named host listens. The host must
// send from target's IP address. Adding a name again gives it one more address.
func (n *Network) Add(name string, front, target netip.AddrPort) error {
	if !front.Addr().IsLoopback() || !target.Addr().IsLoopback() {
		return errors.New("a fault proxy takes loopback addresses only")
	}
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(front))
	if err != nil {
		return err
	}
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(front))
	if err != nil {
		return errors.Join(err, tcp.Close())
	}
	h := &host{name: name, target: target, tcp: tcp, udp: udp}
	n.mu.Lock()
	n.hosts[target.Addr()] = h
	n.mu.Unlock()
	n.tasks.Go(func() { n.accept(h) })
	n.tasks.Go(func() { n.relayPackets(h) })
	n.tasks.Go(func() {
		<-n.ctx.Done()
		_ = tcp.Close()
		_ = udp.Close()
	})
	return nil
}

// Close ends all connections and goroutines.
func (n *Network) Close() {
	n.cancel()
	n.tasks.Wait()
}

// Link returns the link between two hosts, the same in both directions.
func (n *Network) Link(a, b string) *Link {
	key := [2]string{min(a, b), max(a, b)}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links[key] == nil {
		n.links[key] = &Link{}
	}
	return n.links[key]
}

// route finds who sends from an address. A stranger shares the destination's link to itself.
func (n *Network) route(source netip.Addr, to *host) (*host, *Link) {
	n.mu.Lock()
	from := n.hosts[source.Unmap()]
	n.mu.Unlock()
	if from == nil {
		from = to
	}
	return from, n.Link(from.name, to.name)
}

// Link is the path between two hosts. It starts healthy, quick and unlimited.
type Link struct {
	bytes atomic.Int64

	mu      sync.Mutex
	state   state
	changed wake.Signal
	busy    time.Time // until when the bandwidth is spent
}

type state struct {
	cut, silent bool
	// resets and strandings count the faults that hit the connections open at the time.
	resets, strandings int
	delay              time.Duration
	bytesPerSecond     int
}

func (l *Link) update(edit func(*state)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.state)
	l.changed.Fire()
}

func (l *Link) watch() (state, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state, l.changed.Next()
}

// Cut resets open connections and new ones, and drops packets.
func (l *Link) Cut() { l.update(func(s *state) { s.cut = true; s.resets++ }) }

// Blackhole passes nothing and tells nobody. As with TCP's retransmission,
// connections that are still open at Heal carry on.
func (l *Link) Blackhole() { l.update(func(s *state) { s.silent = true }) }

// Strand leaves the open connections half-open for ever, like a firewall that has
// lost its state. New connections and packets pass.
func (l *Link) Strand() { l.update(func(s *state) { s.strandings++ }) }

// Heal ends a Cut or a Blackhole. Delay and limit stay.
func (l *Link) Heal() {
	l.update(func(s *state) {
		s.cut = false
		s.silent = false
	})
}

// Delay sets the time that data takes in each direction.
func (l *Link) Delay(oneWay time.Duration) { l.update(func(s *state) { s.delay = oneWay }) }

// Limit sets the bandwidth that the link's TCP connections share; 0 lifts it.
func (l *Link) Limit(bytesPerSecond int) {
	l.update(func(s *state) { s.bytesPerSecond = bytesPerSecond })
}

// Bytes is the TCP and UDP payload delivered so far, in both directions.
func (l *Link) Bytes() int64 { return l.bytes.Load() }

// spend books bandwidth for size bytes, and returns when they will have passed.
func (l *Link) spend(size int) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.state.bytesPerSecond == 0 {
		return now
	}
	if l.busy.Before(now) {
		l.busy = now
	}
	l.busy = l.busy.Add(time.Duration(size) * time.Second / time.Duration(l.state.bytesPerSecond))
	return l.busy
}
