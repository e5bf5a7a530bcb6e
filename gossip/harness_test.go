package gossip

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"satchel/internal/platform/peer"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

// Memberlist's Shutdown leaves its probes, and those that it makes for others, to run into their time-outs.
func TestMain(m *testing.M) {
	const memberlist = "github.com/hashicorp/memberlist.(*Memberlist)."
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(memberlist+"probeNode"), goleak.IgnoreAnyFunction(memberlist+"handleIndirectPing.func2"))
}

var must = testdb.Must

// node is an in-process node with a database of its own name.
type node struct {
	*Cluster
	t *testing.T
	o Options
}

func freePort(t *testing.T, ip string) netip.AddrPort {
	port, err := testdb.Workspace(t).Port()
	must(t, err)
	return netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port))
}

func newNode(t *testing.T, name string, join ...*node) *node {
	n := &node{t: t, o: Options{
		Listen: freePort(t, "127.0.0.1").String(), DataDir: t.TempDir(), Secrets: [][]byte{[]byte("the secret of these tests")},
		Info: NodeInfo{Name: name, Databases: []string{name}},
		Log:  slog.New(slog.NewTextHandler(t.Output(), nil)).With("node", name),
	}}
	for _, other := range join {
		n.o.Join = append(n.o.Join, other.Address())
	}
	t.Cleanup(n.stop)
	return n
}

// behind puts the node on an IP of its own, reached only through the network's proxy.
func (n *node) behind(network *faultnet.Network, ip string) *node {
	listen := freePort(n.t, ip)
	front := freePort(n.t, ip)
	must(n.t, network.Add(n.o.Info.Name, front, listen))
	n.o.Listen = listen.String()
	n.o.Advertise = front.String()
	return n
}

func newNetwork(t *testing.T) *faultnet.Network {
	network := faultnet.New()
	t.Cleanup(network.Close)
	return network
}

func (n *node) Address() string {
	if n.o.Advertise != "" {
		return n.o.Advertise
	}
	return n.o.Listen
}

func (n *node) tryStart() (err error) {
	if n.o.Port, err = peer.Listen(n.o.Listen, n.o.Secrets[0], peer.Access{}, n.o.Log); err == nil {
		n.Cluster, err = Start(n.o)
	}
	return err
}

func (n *node) start() *node {
	n.t.Helper()
	must(n.t, n.tryStart())
	return n
}

func (n *node) stop() {
	if n.Cluster != nil {
		n.Close()
	}
	if n.o.Port != nil {
		n.o.Port.Close()
	}
}

// crash stops the node without a word to its peers.
func (n *node) crash() {
	n.closing.Do(func() {
		n.cancel()
		must(n.t, n.list.Shutdown())
		n.tasks.Wait()
	})
	n.o.Port.Close()
}

// view lists the members, with a dash before the dead ones.
func (n *node) view() string {
	var names []string
	for _, member := range n.Members() {
		if member.Alive {
			names = append(names, member.Name)
		} else {
			names = append(names, "-"+member.Name)
		}
	}
	return strings.Join(names, " ")
}

// await checks after each announced change only, so it tests Changed as well.
func (n *node) await(check func() error) {
	n.t.Helper()
	ctx := testdb.Context(n.t)
	for {
		changed := n.Changed()
		err := check()
		if err == nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			n.t.Fatalf("at %s: %v", n.o.Info.Name, err)
		}
	}
}

func awaitView(want string, nodes ...*node) {
	for _, n := range nodes {
		n.t.Helper()
		n.await(func() error {
			if got := n.view(); got != want {
				return fmt.Errorf("the members are %q, want %q", got, want)
			}
			return nil
		})
	}
}

func (n *node) awaitHost(database, address string) {
	n.t.Helper()
	n.await(func() error {
		if host, err := n.Host(database); err != nil || !host.Alive || host.Address != address {
			return fmt.Errorf("the host of %s is %+v (%w), want %s", database, host, err, address)
		}
		return nil
	})
}

func (n *node) problems() []string {
	problems := n.Problems()
	for _, fenced := range n.Fenced() {
		problems = append(problems, fenced.Error)
	}
	return problems
}

func (n *node) awaitProblem(words string) {
	n.t.Helper()
	testdb.Eventually(n.t, func() error {
		if got := n.problems(); !slices.ContainsFunc(got, func(p string) bool { return strings.Contains(p, words) }) {
			return fmt.Errorf("the problems are %q, want %q", got, words)
		}
		return nil
	})
}

func requireError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}
