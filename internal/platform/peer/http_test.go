package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

// stream serves a handler whose headers go out at once. The channel tells of each return.
func stream(p *Port, path string, f func(w io.Writer, r *http.Request)) <-chan struct{} {
	ended := make(chan struct{}, maxStreams)
	p.Handle(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = flushing{w}.Write(nil)
		f(flushing{w}, r)
		ended <- struct{}{}
	}))
	return ended
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.w).Flush())
}

func mirror(w io.Writer, r *http.Request) { _, _ = io.Copy(w, r.Body) }

func await(t *testing.T, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-testdb.Context(t).Done():
		t.Fatal("the handler did not return")
	}
}

func TestRemoteErrors(t *testing.T) {
	client, server := pair(t)
	ctx := testdb.Context(t)
	_, failed := Call[string, string](ctx, client, server.Self(), "/echo", "fail")
	_, mistyped := Call[int, string](ctx, client, server.Self(), "/echo", 7)
	endless, _ := io.Pipe()
	_, unknown := client.Open(ctx, server.Self(), "/nothing", endless)
	for want, err := range map[string]error{"as asked": failed, "bad request": mistyped, "does not serve /nothing": unknown} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	server.Close()
	if echo(t, client, server.Self()) == nil {
		t.Error("a closed port answered")
	}
}

func TestFullDuplex(t *testing.T) {
	for _, ending := range []string{"close", "cancel", "port"} {
		t.Run(ending, func(t *testing.T) {
			client, server := pair(t)
			ended := stream(server, "/mirror", mirror)
			ctx, cancel := context.WithCancel(testdb.Context(t))
			defer cancel()
			body, send := io.Pipe()
			defer send.Close()
			answer, err := client.Open(ctx, server.Self(), "/mirror", io.MultiReader(body)) // a body that cannot be closed
			must(t, err)
			defer answer.Close()
			got := make([]byte, 4)
			for _, word := range []string{"ping", "pong"} {
				_, err = io.WriteString(send, word)
				must(t, err)
				if _, err = io.ReadFull(answer, got); err != nil || string(got) != word {
					t.Fatalf("got %q, %v", got, err)
				}
			}
			map[string]func(){"close": func() { _ = answer.Close() }, "cancel": cancel, "port": client.Close}[ending]()
			await(t, ended)
			if _, err := answer.Read(got); err == nil || errors.Is(err, io.EOF) {
				t.Errorf("a cut stream reads as %v", err)
			}
		})
	}
}

func TestThousandStreamsOnOneConnection(t *testing.T) {
	client, server := pair(t)
	stream(server, "/whence", func(w io.Writer, r *http.Request) {
		_, _ = io.WriteString(w, r.RemoteAddr)
		<-r.Context().Done()
	})
	ctx := testdb.Context(t)
	sources := map[string]bool{}
	for range 1000 {
		answer, err := client.Open(ctx, server.Self(), "/whence", nil)
		must(t, err)
		defer answer.Close()
		source := make([]byte, 64)
		n, err := answer.Read(source)
		must(t, err)
		sources[string(source[:n])] = true
	}
	if len(sources) != 1 {
		t.Fatalf("%d connections", len(sources))
	}
}

// flood counts what has been read from it.
type flood struct{ read atomic.Int64 }

func (f *flood) Read(p []byte) (int, error) {
	f.read.Add(int64(len(p)))
	return len(p), nil
}

func TestStalledStreamsHoldUpNoOther(t *testing.T) {
	const stalled = 8
	client, server := pair(t)
	var up, down flood
	stream(server, "/deaf", func(w io.Writer, _ *http.Request) { _, _ = io.Copy(w, &down) })
	stream(server, "/mirror", mirror)
	ctx := testdb.Context(t)
	for range stalled {
		answer, err := client.Open(ctx, server.Self(), "/deaf", &up)
		must(t, err)
		defer answer.Close()
	}
	testdb.Eventually(t, func() error {
		if min(up.read.Load(), down.read.Load()) < stalled*int64(windows[Control]) {
			return errors.New("the windows are not full yet")
		}
		return nil
	})
	data := bytes.Repeat([]byte("0123456789"), windows[Control])
	answer, err := client.Open(ctx, server.Self(), "/mirror", bytes.NewReader(data))
	must(t, err)
	defer answer.Close()
	if got, err := io.ReadAll(answer); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	if most := max(up.read.Load(), down.read.Load()); most > stalled*int64(windows[Control])*5/4 {
		t.Fatalf("stalled streams took %d bytes", most)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"a":["b"]}`))
	f.Add([]byte(`{"a":["b"]} x`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := decode[json.RawMessage](bytes.NewReader(data), Caller{Guest: &Guest{}})
		if err == nil && (!json.Valid(data) || len(data) > maxGuestMessage) {
			t.Fatalf("took %q", data)
		}
	})
}

func TestHalfOpenConnectionEndsAtBothSides(t *testing.T) {
	t.Parallel()
	client, server := pair(t)
	port, err := testdb.Workspace(t).Port()
	must(t, err)
	front := netip.AddrPortFrom(server.Addr().Addr(), uint16(port))
	network := faultnet.New()
	defer network.Close()
	must(t, network.Add("here", front, server.Addr()))
	ended := stream(server, "/idle", func(_ io.Writer, r *http.Request) { <-r.Context().Done() })
	ctx := testdb.Context(t)
	answer, err := client.Open(ctx, At(front.String()), "/idle", nil)
	must(t, err)
	defer answer.Close()
	network.Link("here", "here").Strand()
	if _, err := answer.Read(make([]byte, 1)); err == nil || ctx.Err() != nil {
		t.Fatalf("the client did not notice: %v", err)
	}
	await(t, ended)
	must(t, echo(t, client, At(front.String())))
}
