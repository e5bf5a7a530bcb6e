package gossip

import (
	"context"
	"net"
	"net/netip"
	"time"

	"satchel/internal/platform/peer"
)

// ownAddress chooses what to advertise for a port when the file does not say:
// the IP it is bound to, or the one that leads to the peers, or the machine's first.
func ownAddress(bound netip.AddrPort, peers []string) string {
	ip := bound.Addr()
	if ip.IsUnspecified() {
		ip = routeTo(peers)
	}
	if !ip.IsValid() {
		ip = firstIP()
	}
	return netip.AddrPortFrom(ip, bound.Port()).String()
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// routeTo returns the zero value if the peers give no hint.
func routeTo(peers []string) netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	oneMachine := len(peers) > 0
	for _, address := range peers {
		host, _, _ := net.SplitHostPort(address)
		if host == "localhost" || net.ParseIP(host).IsLoopback() {
			continue
		}
		oneMachine = false
		// Connecting a UDP socket picks a route and sends nothing.
		conn, err := new(net.Dialer).DialContext(ctx, "udp", address)
		if err != nil {
			continue
		}
		from := peer.AddrPort(conn.LocalAddr()).Addr()
		to := peer.AddrPort(conn.RemoteAddr()).Addr()
		_ = conn.Close()
		if !to.IsLoopback() { // a machine's own name often resolves to loopback
			return from
		}
	}
	if oneMachine {
		return loopback
	}
	return netip.Addr{}
}

// firstIP prefers IPv4, and ends with loopback on a machine that has nothing else.
func firstIP() netip.Addr {
	best := loopback
	addresses, _ := net.InterfaceAddrs() // none, if they cannot be listed
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		if ip := prefix.Addr(); err == nil && ip.IsGlobalUnicast() && (best == loopback || (ip.Is4() && !best.Is4())) {
			best = ip
		}
	}
	return best
}
