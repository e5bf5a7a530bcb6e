package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"satchel/internal/testbed/testdb"
)

func TestMain(m *testing.M) {
	for _, path := range []string{"/echo", "/gated", "/mirror", "/whence", "/deaf", "/idle"} {
		Paths[path] = Rule{}
	}
	Paths["/exempt"] = Rule{Ungated: true}
	goleak.VerifyTestMain(m)
}

const secret = "the secret of these tests"

var must = testdb.Must

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) once(words string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if strings.Count(b.text.String(), words) != 1 {
		return errors.New("want one line with " + words + " in: " + b.text.String())
	}
	return nil
}

func open(t *testing.T, secret string) (*Port, *logBuffer) {
	t.Helper()
	log := &logBuffer{}
	p, err := Listen("127.0.0.1:0", []byte(secret), Access{}, slog.New(slog.NewTextHandler(log, nil)))
	must(t, err)
	t.Cleanup(p.Close)
	Serve(p, "/echo", func(_ context.Context, text string) (string, error) {
		if text == "fail" {
			return "", errors.New("as asked")
		}
		return text, nil
	})
	return p, log
}

func pair(t *testing.T) (client, server *Port) {
	client, _ = open(t, secret)
	server, _ = open(t, secret)
	return client, server
}

func echo(t *testing.T, from *Port, target Run) error {
	got, err := Call[string, string](testdb.Context(t), from, target, "/echo", "hello")
	if err == nil && got != "hello" {
		t.Fatalf("echo gave %q", got)
	}
	return err
}

func TestProtocolsShareThePort(t *testing.T) {
	client, server := pair(t)
	for _, protocol := range []Protocol{Gossip, Raft, Raft} { // a closed listener can be had again
		listener := server.Listener(protocol)
		out, err := client.Dial(testdb.Context(t), protocol, server.Self())
		must(t, err)
		_, err = io.WriteString(out, string(protocol))
		must(t, errors.Join(err, out.Close()))
		in, err := listener.Accept()
		must(t, err)
		if got, _ := io.ReadAll(in); string(got) != string(protocol) {
			t.Errorf("%s received %q", protocol, got)
		}
		must(t, listener.Close())
	}
	must(t, echo(t, client, server.Self()))
}

func TestAnotherSecret(t *testing.T) {
	server, log := open(t, secret)
	stranger, _ := open(t, "another secret")
	for range 5 {
		if err := echo(t, stranger, server.Self()); !errors.Is(err, ErrSecret) {
			t.Fatalf("got %v", err)
		}
	}
	testdb.Eventually(t, func() error { return log.once("same secret_file") })
}

func TestServerChecksItsClients(t *testing.T) {
	server, _ := open(t, secret)
	wrongKey, err := newTLSConfig([]byte("another secret"), func(Key) error { return nil })
	must(t, err)
	noKey := wrongKey.Clone()
	noKey.Certificates = nil
	for _, config := range []*tls.Config{wrongKey, noKey} {
		c, err := tls.Dial("tcp", server.Self().Address(), withProtocols(config, http2))
		must(t, err) // in TLS 1.3 the client is done before the server judges it
		if n, err := c.Read(make([]byte, 1)); n > 0 || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("read %d bytes, %v", n, err)
		}
		_ = c.Close()
	}
}

func TestAnotherVersion(t *testing.T) {
	client, _ := open(t, secret)
	server, log := open(t, secret)
	if _, err := client.Dial(testdb.Context(t), "satchel-h2/99", server.Self()); !errors.Is(err, ErrVersion) {
		t.Fatalf("got %v", err)
	}
	testdb.Eventually(t, func() error { return log.once("wire version") })
}

func TestClocksDoNotMatter(t *testing.T) {
	client, server := pair(t)
	for _, year := range []int{1970, 2500} {
		client.tlsConfig.Time = func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }
		_, err := client.Dial(testdb.Context(t), http2, server.Self())
		must(t, err)
	}
}

func TestPortInUse(t *testing.T) {
	p, _ := open(t, secret)
	_, err := Listen(p.Self().Address(), []byte(secret), Access{}, p.log)
	if err == nil || !strings.Contains(err.Error(), `listen = "`+p.Self().Address()) || !strings.Contains(err.Error(), "choose another port") {
		t.Fatalf("got %v", err)
	}
}

func TestIdleConnectionsKeepNoPeerOut(t *testing.T) {
	client, server := pair(t)
	for range maxHandshakes + 20 {
		c, err := net.Dial("tcp", server.Self().Address())
		must(t, err)
		defer c.Close()
	}
	must(t, echo(t, client, server.Self()))
	server.handshakes.mu.Lock()
	defer server.handshakes.mu.Unlock()
	if n := len(server.handshakes.waiting); n > maxHandshakes {
		t.Fatalf("%d connections wait", n)
	}
}

func TestSilentConnectionIsDropped(t *testing.T) {
	t.Parallel()
	server, _ := open(t, secret)
	c, err := net.Dial("tcp", server.Self().Address())
	must(t, err)
	defer c.Close()
	must(t, c.SetReadDeadline(time.Now().Add(testdb.Patience)))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("got %v", err)
	}
}
