package gossip

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"

	"satchel/internal/model/placement"
	"satchel/internal/platform/peer"
	"satchel/internal/testbed/testdb"
)

func TestNodesStartInAnyOrder(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a")
	b := newNode(t, "b", a).start()
	c := newNode(t, "c", a).start()
	_, err := b.Host("a")
	requireError(t, err, `no known node hosts database "a"`)
	a.o.Join = []string{a.Address()}
	awaitView("a b c", a.start(), b, c)
	b.awaitHost("c", c.Address())
	b.awaitHost("b", b.Address())
}

func TestLargeNodeInfoSpreads(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a).start()
	awaitView("a b", a, b)
	info := NodeInfo{Name: "a", Databases: []string{"hr"}, Voters: []string{"a"}}
	for i := range 1500 {
		info.Tables = append(info.Tables, placement.Rule{Match: []string{fmt.Sprint("public.t", i)}, Primary: "hr", Replicas: []string{"b"}})
	}
	a.SetInfo(info)
	b.awaitHost("hr", a.Address())
	if got, _ := b.Member("a"); !reflect.DeepEqual(got.NodeInfo, info) {
		t.Fatal("the card changed on its way")
	}
}

func TestPeersAreRemembered(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a).start()
	awaitView("a b", a, b)
	b.stop()
	awaitView("a -b", a)
	a.stop()
	if host, err := a.start().Host("b"); err != nil || host.Alive || host.Address != b.Address() || host.LastSeen.IsZero() {
		t.Fatalf("the last known host is %+v, %v", host, err)
	}
	b.o.Join = nil // so that a must find b
	b.o.DataDir = t.TempDir()
	awaitView("a b", b.start(), a)
}

func TestAddressChangeAfterACrash(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a).start()
	awaitView("a b", a, b)
	for _, listen := range []string{freePort(t, "127.0.0.1").String(), b.o.Listen} {
		b.crash()
		b.o.Listen = listen
		a.awaitHost("b", b.start().Address())
		awaitView("a b", b)
		if problems := append(a.problems(), b.problems()...); len(problems) > 0 {
			t.Fatalf("a restart is taken for a second node: %q", problems)
		}
	}
}

func TestPartitionHeals(t *testing.T) {
	t.Parallel()
	network := newNetwork(t)
	a := newNode(t, "a").behind(network, "127.0.0.11").start()
	b := newNode(t, "b", a).behind(network, "127.0.0.12").start()
	c := newNode(t, "c", a).behind(network, "127.0.0.13").start()
	awaitView("a b c", a, b, c)
	c.SetJoin(nil)
	network.Link("a", "c").Blackhole()
	network.Link("b", "c").Cut()
	cut := time.Now()
	awaitView("a b -c", a, b)
	awaitView("-a -b c", c)
	t.Log("seen by all after", time.Since(cut))
	c.SetInfo(NodeInfo{Databases: []string{"added"}})
	network.Link("a", "c").Heal()
	network.Link("b", "c").Heal()
	healed := time.Now()
	awaitView("a b c", a, b, c)
	b.awaitHost("added", c.Address())
	t.Log("healed after", time.Since(healed))
}

func TestHostNameIsAdvertisedAsWritten(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a")
	a.o.Advertise = strings.Replace(a.o.Listen, "127.0.0.1", "localhost", 1)
	b := newNode(t, "b", a.start()).start()
	b.awaitHost("a", a.o.Advertise)
	testdb.Eventually(t, func() error {
		_, err := b.list.Ping(string(a.self), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(placeholder)))
		return err
	})
}

func TestOwnAddress(t *testing.T) {
	wildcard := netip.MustParseAddrPort("[::]:7400")
	if got := ownAddress(netip.MustParseAddrPort("127.0.0.5:7400"), nil); got != "127.0.0.5:7400" {
		t.Errorf("bound to one IP: %s", got)
	}
	if got := ownAddress(wildcard, []string{"localhost:1", "127.0.0.2:1"}); got != "127.0.0.1:7400" {
		t.Errorf("with all peers on this machine: %s", got)
	}
	ip := netip.MustParseAddrPort(ownAddress(wildcard, nil)).Addr()
	if !ip.IsGlobalUnicast() && !ip.IsLoopback() {
		t.Errorf("without peers: %s", ip)
	}
}

func TestAnotherSecretLearnsNothing(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a).start()
	stranger := newNode(t, "x", a)
	stranger.o.Secrets = [][]byte{[]byte("another secret")}
	stranger.start().awaitProblem("same secret_file")
	a.SetJoin([]string{stranger.Address()})
	a.awaitProblem("same secret_file")
	_, err := stranger.list.Ping(string(a.self), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(placeholder)))
	if _, silent := errors.AsType[memberlist.NoPingResponseError](err); !silent {
		t.Errorf("its ping gave %v", err)
	}
	awaitView("a b", a, b)
	awaitView("x", stranger)
}

func TestDatagramsAreEncrypted(t *testing.T) {
	t.Parallel()
	a := newNode(t, "payroll-node").start()
	tap, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer tap.Close()
	_, _ = a.list.Ping(string(peer.At(tap.LocalAddr().String())), tap.LocalAddr()) // the tap does not answer
	must(t, tap.SetReadDeadline(time.Now().Add(testdb.Patience)))
	packet := make([]byte, 2000)
	n, _, err := tap.ReadFrom(packet)
	if err != nil || bytes.Contains(packet[:n], []byte("payroll")) {
		t.Fatalf("got %q, %v", packet[:n], err)
	}
}

func TestNamesTakenTwice(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a).start()
	awaitView("a b", a, b)
	twin := newNode(t, "b", a).start()
	for _, n := range []*node{a, b, twin} {
		n.awaitProblem(`both named "b"`)
	}
	a.awaitHost("b", b.Address())
	twin.crash()
	a.awaitHost("b", b.Address())

	c := newNode(t, "c", a)
	c.o.Info.Databases = []string{"b"}
	c.start()
	a.awaitProblem(`nodes b and c each have a database named "b"`)
	b.stop()
	awaitView("a -b", a)
	a.awaitTakeOver("b", "c")
	a.awaitHost("b", c.Address())
}

func TestForget(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a).start()
	c := newNode(t, "c", a).start()
	awaitView("a b c", a, b, c)
	requireError(t, a.Forget("c"), "is alive")
	requireError(t, a.Forget("a"), "is this node")
	if err := a.Forget("z"); !errors.Is(err, ErrUnknownNode) {
		t.Fatalf("got %v", err)
	}
	a.stop()
	requireError(t, a.start().Forget("c"), "is alive")
	awaitView("a b c", a)
	c.stop()
	awaitView("a b -c", a, b)
	must(t, a.Forget("c"))
	a.stop()
	awaitView("a b", a.start()) // though b still remembers it
	must(t, a.Forget("c"))
	awaitView("a b c", c.start(), a)
}

func TestUnknownPeersFileIsLeftUntouched(t *testing.T) {
	for text, want := range map[string]string{`{"version":2,"members":"other"}`: "version 2", `{"vers`: "delete it"} {
		a := newNode(t, "a")
		path := filepath.Join(a.o.DataDir, peersFile)
		must(t, os.WriteFile(path, []byte(text), 0o600))
		requireError(t, a.tryStart(), want)
		if after, _ := os.ReadFile(path); string(after) != text {
			t.Errorf("the file now holds %s", after)
		}
	}
}

func TestUDPPortInUse(t *testing.T) {
	a := newNode(t, "a")
	squatter, err := net.ListenPacket("udp", a.o.Listen)
	must(t, err)
	defer squatter.Close()
	requireError(t, a.tryStart(), "choose another port")
}

func FuzzMemory(f *testing.F) {
	f.Add([]byte(`{"version":1,"members":[{"name":"b","address":"h:1","databases":["d"]}],"forgotten":["c"]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := decodePeers(text)
		if err != nil {
			return
		}
		for _, member := range newRoster("a@1@h:1", NodeInfo{Name: "a"}, m).list(time.Now()) {
			if member.Alive != (member.Name == "a") {
				t.Fatalf("remembered as %+v", member)
			}
		}
	})
}
