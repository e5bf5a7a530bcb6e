package faultnet

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"satchel/internal/platform/wake"
)

// A direction holds at most piecesInFlight pieces of pieceSize, like a TCP window.
const pieceSize, piecesInFlight = 32 << 10, 256

func (n *Network) relayPackets(to *host) {
	buffer := make([]byte, 64<<10)
	for {
		size, source, err := to.udp.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		from, link := n.route(source.Addr(), to)
		s, _ := link.watch()
		if s.cut || s.silent {
			continue
		}
		packet := bytes.Clone(buffer[:size])
		n.tasks.Go(func() {
			if wake.After(n.ctx, time.Until(time.Now().Add(s.delay))) {
				link.bytes.Add(int64(size))
				// Sent from the source's proxy, an answer crosses the link too.
				_, _ = from.udp.WriteToUDPAddrPort(packet, to.target)
			}
		})
	}
}

func (n *Network) accept(to *host) {
	for {
		client, err := to.tcp.AcceptTCP()
		if err != nil {
			return
		}
		n.tasks.Go(func() { n.relay(client, to) })
	}
}

// circuit is one TCP connection across a link.
type circuit struct {
	link   *Link
	opened state
}

func (n *Network) relay(client *net.TCPConn, to *host) {
	defer func() { _ = client.Close() }()
	_, link := n.route(client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr(), to)
	c := circuit{link: link}
	c.opened, _ = link.watch()
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	if !c.passable(ctx) {
		_ = client.SetLinger(0)
		return
	}
	server, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(to.target))
	if err != nil {
		_ = client.SetLinger(0)
		return
	}
	n.tasks.Go(func() {
		if c.awaitReset(ctx) {
			_ = client.SetLinger(0)
			_ = server.SetLinger(0)
			cancel()
		}
		_ = client.Close()
		_ = server.Close()
	})
	var directions sync.WaitGroup
	directions.Go(func() { c.carry(ctx, cancel, client, server) })
	directions.Go(func() { c.carry(ctx, cancel, server, client) })
	directions.Wait()
}

func (c circuit) reset(s state) bool { return s.cut || s.resets != c.opened.resets }

// awaitReset returns true when the link is cut, false when ctx ends.
func (c circuit) awaitReset(ctx context.Context) bool {
	return c.await(ctx, c.reset)
}

// passable waits while the link is silent, and reports whether data may pass.
func (c circuit) passable(ctx context.Context) bool {
	reset := false
	return c.await(ctx, func(s state) bool {
		reset = c.reset(s)
		return reset || !s.silent && s.strandings == c.opened.strandings
	}) && !reset
}

func (c circuit) await(ctx context.Context, done func(state) bool) bool {
	for {
		s, changed := c.link.watch()
		if done(s) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// piece is data on its way; without any, it is the end of the stream.
type piece struct {
	data []byte
	due  time.Time
}

// carry moves one direction. Reading runs ahead of writing, so that delay costs no bandwidth.
func (c circuit) carry(ctx context.Context, abort func(), from, to *net.TCPConn) {
	pieces := make(chan piece, piecesInFlight)
	go c.read(ctx, from, pieces)
	for p := range pieces {
		if !wake.After(ctx, time.Until(p.due)) || !c.passable(ctx) {
			continue // the circuit is being closed, which ends the reader
		}
		if len(p.data) == 0 {
			_ = to.CloseWrite()
			continue
		}
		c.link.bytes.Add(int64(len(p.data)))
		if _, err := to.Write(p.data); err != nil {
			abort()
		}
	}
}

func (c circuit) read(ctx context.Context, from *net.TCPConn, pieces chan<- piece) {
	defer close(pieces)
	buffer := make([]byte, pieceSize)
	for {
		size, err := from.Read(buffer)
		wake.After(ctx, time.Until(c.link.spend(size)))
		s, _ := c.link.watch()
		pieces <- piece{data: bytes.Clone(buffer[:size]), due: time.Now().Add(s.delay)}
		if err != nil {
			return
		}
	}
}
