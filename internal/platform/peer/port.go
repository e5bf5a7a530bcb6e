// Package peer owns the one TCP port between nodes: mutual TLS derived from a secret, who may call
// what, the routes to peers that cannot be dialled, and requests over HTTP/2.
package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"satchel/internal/platform/wake"
)

// handshakeTimeout covers the name's look-up too, so it outlasts a dead first name server.
const handshakeTimeout = 10 * time.Second

// Port accepts and makes the connections of one node.
type Port struct {
	log        *slog.Logger
	socket     net.Listener
	addr       netip.AddrPort
	isGuest    bool
	tlsConfig  *tls.Config
	serving    *tls.Config
	dialer     net.Dialer
	mux        *http.ServeMux
	servers    []*http.Server
	clients    map[Traffic]*http.Transport
	guestConns *listener
	handshakes handshakeSet
	refusals   throttle
	mismatch   atomic.Pointer[keyMismatch]
	guard      atomic.Pointer[guard]
	sendLimit  sendLimit
	// callbacks has a callbackWaiter for each ticket that is out.
	callbacks sync.Map
	datagrams chan []byte
	// linksChanged is for its own links, and changed also for what can be reached through them.
	linksChanged wake.Signal
	changed      wake.Signal

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu        sync.Mutex
	listeners map[Protocol]*listener
	conns     map[*conn]bool
	guests    map[Key]*guestState
	key       Key // of the secret in use
	ownKeys   []Key
	guestOf   []Key
	peers     []string
	dialers   map[dialTarget]*dialer
	// links has those with members.
	links []*link
}

// Listen opens the port and serves it until Close. It is a guest's port if access has GuestOf.
func Listen(listen string, secret []byte, access Access, log *slog.Logger) (_ *Port, err error) {
	p := &Port{
		log:       log,
		isGuest:   len(access.GuestOf) > 0,
		datagrams: make(chan []byte, linkQueueSize),
		listeners: map[Protocol]*listener{},
		conns:     map[*conn]bool{},
		dialers:   map[dialTarget]*dialer{},
	}
	if p.key, err = PublicKey(secret); err != nil {
		return nil, err
	}
	if p.tlsConfig, err = newTLSConfig(secret, p.verifyKey); err != nil {
		return nil, err
	}
	if p.socket, err = new(net.ListenConfig).Listen(context.Background(), "tcp", listen); err != nil {
		return nil, ListenError("listen", listen, err)
	}
	p.addr = AddrPort(p.socket.Addr())
	p.installGuard()
	p.serving = serverTLSConfig(p.tlsConfig)
	if ip := p.addr.Addr(); !ip.IsUnspecified() {
		p.dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0))
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.SetAccess(access)
	p.startHTTP()
	p.tasks.Go(p.accept)
	p.tasks.Go(p.moveConnections)
	return p, nil
}

// ListenError explains why the address in a setting could not be opened.
func ListenError(setting, address string, err error) error {
	remedy := "use an address of this machine"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		remedy = "stop the program that has the port (another Satchel node?), or choose another port"
	case errors.Is(err, syscall.EACCES):
		remedy = "choose a port above 1023"
	}
	return fmt.Errorf("%s = %q: %w; %s", setting, address, err, remedy)
}

// AddrPort returns a TCP connection's or listener's address in comparable form.
func AddrPort(addr net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String()) // the zero value for other networks
	return parsed
}

// Addr is the address that the port is bound to, which may be a wildcard.
func (p *Port) Addr() netip.AddrPort { return p.addr }

// Self is how this node reaches itself.
func (p *Port) Self() Run {
	ip := p.addr.Addr()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return Run("@" + selfNonce + "@" + netip.AddrPortFrom(ip, p.addr.Port()).String())
}

// Close ends every connection and waits for the handlers to return.
func (p *Port) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	_ = p.socket.Close()
	for _, server := range p.servers {
		_ = server.Close()
	}
	for _, client := range p.clients {
		client.CloseIdleConnections()
	}
	p.tasks.Wait()
}
