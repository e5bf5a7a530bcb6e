package faultnet_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

var must = testdb.Must

// echo is a host that answers over TCP with what it was sent.
type echo struct{ front netip.AddrPort }

func addEcho(t *testing.T, n *faultnet.Network, name, ip string) echo {
	address := func() netip.AddrPort {
		port, err := testdb.Workspace(t).Port()
		must(t, err)
		return netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port))
	}
	front := address()
	target := address()
	tcp, tcpErr := net.Listen("tcp", target.String())
	must(t, errors.Join(tcpErr, n.Add(name, front, target)))
	t.Cleanup(func() { _ = tcp.Close() })
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	return echo{front}
}

func (e echo) dial(t *testing.T, to echo) net.Conn {
	conn, err := net.DialTCP("tcp", &net.TCPAddr{IP: e.front.Addr().AsSlice()}, net.TCPAddrFromAddrPort(to.front))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func roundTrip(conn net.Conn, size int, patience time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write(make([]byte, size)); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, size))
	return err
}

func TestFaultsHitOneLink(t *testing.T) {
	n := faultnet.New()
	defer n.Close()
	a := addEcho(t, n, "a", "127.0.0.11")
	b := addEcho(t, n, "b", "127.0.0.12")
	c := addEcho(t, n, "c", "127.0.0.13")
	link := n.Link("b", "a")
	passes := func(conn net.Conn) { t.Helper(); must(t, roundTrip(conn, 10, testdb.Patience)) }
	hangs := func(conn net.Conn) {
		t.Helper()
		if err := roundTrip(conn, 10, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("want silence, got %v", err)
		}
	}

	conn := a.dial(t, b)
	passes(conn)
	if link.Bytes() != 20 {
		t.Errorf("counted %d bytes, want 20", link.Bytes())
	}
	link.Blackhole()
	hangs(conn)
	hangs(b.dial(t, a))
	passes(c.dial(t, b))
	link.Heal()
	passes(conn)

	link.Cut()
	if err := roundTrip(conn, 100, testdb.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("want a reset, got %v", err)
	}
	link.Heal()
	conn = a.dial(t, b)
	passes(conn)
	link.Strand()
	hangs(conn)

	conn = a.dial(t, b)
	link.Delay(50 * time.Millisecond)
	link.Limit(200_000)
	start := time.Now()
	must(t, roundTrip(conn, 10_000, testdb.Patience))
	if took := time.Since(start); took < 200*time.Millisecond {
		t.Errorf("two delays and 20 kB at 200 kB/s took only %v", took)
	}
}
