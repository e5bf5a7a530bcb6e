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
// only IPs. A node's name there is its run, so memberlist never sees an address change or a name taken twice.
const placeholder = "0.0.0.0:1"

// transport gives memberlist streams and datagrams through the peer port. Datagrams for a node without a
// link, such as one of the first release, use the UDP port of the same number. Memberlist encrypts all.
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
	t.tasks.Go(t.receiveOverLinks)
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
		t.deliver(slices.Clone(buffer[:n]), from)
	}
}

func (t *transport) receiveOverLinks() {
	from := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(placeholder))
	for {
		select {
		case datagram := <-t.port.Datagrams():
			t.deliver(datagram, from)
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *transport) deliver(datagram []byte, from net.Addr) {
	select {
	case t.packets <- &memberlist.Packet{Buf: datagram, From: from, Timestamp: time.Now()}:
	case <-t.ctx.Done():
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
	if t.port.SendDatagram(peer.Run(to.Name), packet) == nil {
		return time.Now(), nil
	}
	address := peer.Run(to.Name).Address()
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
	conn, err := t.port.Dial(ctx, peer.Gossip, peer.Run(to.Name))
	if err != nil {
		return nil, err
	}
	t.routes.Store(peer.Run(to.Name).Address(), peer.AddrPort(conn.RemoteAddr()))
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
