// Package netns builds a small internet out of Linux network namespaces, with NAT and firewalls from
// nftables. It needs root. No namespace has a link to the machine's own network, and none has a name: each
// lasts only as long as its processes, which end with the test even if that is killed.
package netns

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// Host is one namespace.
type Host struct {
	Namespace localpg.Namespace
	// IP is the address of its interface "out", which leads towards the internet.
	IP string

	t   testing.TB
	pid int
}

func newHost(t testing.TB) *Host {
	t.Helper()
	holder := testdb.Workspace(t).Command(context.Background(), "unshare", "--net", "sh", "-c", "echo; exec cat")
	var complaint strings.Builder
	holder.Stderr = &complaint
	lifeline, err := holder.StdinPipe()
	testdb.Must(t, err)
	ready, err := holder.StdoutPipe()
	testdb.Must(t, err)
	testdb.Must(t, holder.Start())
	if _, err := io.ReadFull(ready, make([]byte, 1)); err != nil {
		t.Fatalf("cannot make a network namespace, which needs Linux and root: %v: %s", holder.Wait(), &complaint)
	}
	t.Cleanup(func() {
		testdb.Must(t, lifeline.Close())
		testdb.Must(t, holder.Wait())
	})
	h := &Host{t: t, pid: holder.Process.Pid}
	h.Namespace = localpg.Namespace(fmt.Sprintf("/proc/%d/ns/net", h.pid))
	h.run("ip link set lo up")
	return h
}

// run runs a shell script on the host, and returns its output.
func (h *Host) run(format string, args ...any) string {
	h.t.Helper()
	script := fmt.Sprintf(format, args...)
	cmd := testdb.Workspace(h.t).Command(testdb.Context(h.t), "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin\n"+script)
	h.Namespace.Enter(cmd)
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// attach makes a host, and a cable from it to a new interface of this one. Both ends are in subnet.0/24.
func (h *Host) attach(device, subnet string) *Host {
	h.t.Helper()
	other := newHost(h.t)
	other.IP = subnet + ".2"
	h.run(`echo 1 >/proc/sys/net/ipv4/ip_forward
		ip link add %[1]s type veth peer name out netns %[2]d
		ip address add %[3]s.1/24 dev %[1]s
		ip link set %[1]s up`, device, other.pid, subnet)
	other.run(`ip address add %s/24 dev out; ip link set out up; ip route add default via %s.1`, other.IP, subnet)
	return other
}

// setChain replaces, in one step, a table that has one chain.
func (h *Host) setChain(table, hook, rules string) {
	h.t.Helper()
	h.run("nft -f - <<'END'\ntable ip %[1]s\ndelete table ip %[1]s\ntable ip %[1]s {\nchain rules {\ntype %s;\n%s\n}\n}\nEND", table, hook, rules)
}

const forwarding = "filter hook forward priority 0"

// Internet routes between its hosts. It drops all UDP, and all that is for an address it does not know.
type Internet struct {
	router *Host
	hosts  int
}

// New returns an internet without hosts, which is taken down after the test.
func New(t testing.TB) *Internet {
	t.Helper()
	router := newHost(t)
	router.run("ip route add blackhole default")
	router.setChain("no_udp", forwarding, "ip protocol udp drop")
	return &Internet{router: router}
}

// Host adds a host that all can dial.
func (i *Internet) Host() *Host {
	i.router.t.Helper()
	i.hosts++
	return i.router.attach(fmt.Sprint("host", i.hosts), fmt.Sprint("10.77.", i.hosts))
}

// Gateway is a router with one host behind it.
type Gateway struct {
	*Host
	Inside *Host
}

// NAT adds a site that can only dial out. Every such site has the same private address.
func (i *Internet) NAT() Gateway {
	i.router.t.Helper()
	g := Gateway{Host: i.Host()}
	g.Inside = g.attach("inside", "192.168.77")
	g.setChain("hide", "nat hook postrouting priority 100", `oifname "out" masquerade`)
	g.setChain("firewall", forwarding, `iifname "out" ct state new ct status & dnat == 0 drop`)
	g.setChain("closed", "filter hook input priority 0", `iifname "out" drop`)
	return g
}

// DMZ adds a site that can be dialled, and from which no new connection gets out.
func (i *Internet) DMZ() Gateway {
	i.router.t.Helper()
	g := Gateway{Host: i.Host()}
	g.Inside = g.attach("inside", fmt.Sprint("172.16.", i.hosts))
	i.router.run("ip route add %s via %s", g.Inside.IP, g.IP)
	g.setChain("firewall", forwarding, `iifname "inside" ct state != established drop`)
	return g
}

// Forward lets connections to a port of the gateway through to the same port of its host.
func (g Gateway) Forward(port int) {
	g.t.Helper()
	g.setChain("forwarded", "nat hook prerouting priority -100", fmt.Sprintf(`iifname "out" tcp dport %d dnat to %s`, port, g.Inside.IP))
}

// Renumber gives a NAT the next public address, as a provider may. It forgets its connections.
func (g Gateway) Renumber() {
	g.t.Helper()
	old := netip.MustParseAddr(g.IP)
	g.IP = old.Next().String()
	provider := old.As4()
	provider[3] = 1
	g.run(`ip address del %s/24 dev out; ip address add %s/24 dev out; ip route replace default via %s`, old, g.IP, netip.AddrFrom4(provider))
}

// ResetAfter lets so many more bytes pass the gateway, and then answers each packet with a reset. It
// returns once it has sent one.
func (g Gateway) ResetAfter(bytes int) {
	g.t.Helper()
	g.setChain("fault", forwarding, fmt.Sprintf("ip protocol tcp quota over %d bytes counter reject with tcp reset", bytes))
	testdb.Eventually(g.t, func() error {
		if rules := g.run("nft list table ip fault"); strings.Contains(rules, "counter packets 0 ") {
			return fmt.Errorf("nothing was reset: %s", rules)
		}
		return nil
	})
}

// Silence drops all that reaches the host or would pass through it, except on its loopback.
func (h *Host) Silence() {
	h.t.Helper()
	h.setChain("fault", "filter hook prerouting priority -300", `iifname != "lo" drop`)
}

// Heal ends Silence and ResetAfter.
func (h *Host) Heal() {
	h.t.Helper()
	h.setChain("fault", forwarding, "")
}
