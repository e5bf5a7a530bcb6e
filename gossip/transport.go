package gossip

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"satchel/internal/platform/peer"
)

// placeholder is every node's address as far as memberlist knows, since it takes
// only IPs. The real one, which may be a host name, is part of the run.
const placeholder = "0.0.0.0:1"

// transport gives memberlist streams through the peer port, and datagrams on the
// UDP port of the same number. Memberlist encrypts both.
type transport struct {
	port     *peer.Port
	listener net.Listener
	udp      *net.UDPConn
	packets  chan *memberlist.Packet
	streams  chan net.Conn
	// routes maps a host name and port to the netip.AddrPort that the last stream reached.
	routes sync.Map

	ctx    context.Context // ends at Shutdown
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

func newTransport(port *peer.Port) (*transport, error) {
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(port.Addr()))
	if err != nil {
		return nil, err
	}
	t := &transport{
		port: port, listener: port.Listener(peer.Gossip), udp: udp,
		packets: make(chan *memberlist.Packet), streams: make(chan net.Conn),
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.tasks.Go(t.receive)
	t.tasks.Go(t.accept)
	return t, nil
}

func (t *transport) receive() {
	buffer := make([]byte, 64<<10)
	for {
		n, from, err := t.udp.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if n == 0 {
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: slices.Clone(buffer[:n]), From: from, Timestamp: time.Now()}:
		case <-t.ctx.Done():
		}
	}
}

func (t *transport) accept() {
	for {
		conn, err := t.listener.Accept()
		if err != nil {
			return
		}
		select {
		case t.streams <- peer.EndWith(t.ctx, conn):
		case <-t.ctx.Done():
			_ = conn.Close()
		}
	}
}

// WriteToAddress never waits for DNS and never fails: a datagram that cannot be
// sent counts as lost. Memberlist then probes by stream, which looks the name up.
func (t *transport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	address := runID(to.Name).address()
	route, err := netip.ParseAddrPort(address)
	if err != nil {
		learned, _ := t.routes.Load(address)
		route, _ = learned.(netip.AddrPort)
	}
	if route.IsValid() {
		_, _ = t.udp.WriteToUDPAddrPort(packet, route)
	}
	return time.Now(), nil
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	address := runID(to.Name).address()
	conn, err := t.port.Dial(ctx, peer.Gossip, address)
	if err != nil {
		return nil, err
	}
	t.routes.Store(address, peer.AddrPort(conn.RemoteAddr()))
	return peer.EndWith(t.ctx, conn), nil
}

var errNameless = errors.New("gossip cannot reach a node without its name")

func (*transport) WriteTo([]byte, string) (time.Time, error) { return time.Time{}, errNameless }

func (*transport) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNameless }

func (*transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	address := netip.MustParseAddrPort(placeholder)
	return address.Addr().AsSlice(), int(address.Port()), nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t *transport) StreamCh() <-chan net.Conn { return t.streams }

func (t *transport) Shutdown() error {
	t.cancel()
	err := errors.Join(t.udp.Close(), t.listener.Close())
	t.tasks.Wait()
	return err
}
