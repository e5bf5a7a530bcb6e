package peer

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"time"
)

var errBarred = errors.New("that run is barred")

// guarded returns a port whose gate refuses one run. Without a run of its own it is like the first release's.
func guarded(t *testing.T, run, barred Run) *Port {
	t.Helper()
	p, err := Listen("127.0.0.1:0", []byte("the secret"), Access{}, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(p.Close)
	for _, path := range []string{"/exempt", "/gated"} {
		Serve(p, path, func(context.Context, bool) (bool, error) { return true, nil })
	}
	if run == "" {
		return p
	}
	err = p.Guard(run, func(_ context.Context, run Run) error {
		if run == barred {
			return errBarred
		}
		return nil
	})
	must(t, err)
	return p
}

func TestGateJudgesBothEndsOfARequest(t *testing.T) {
	for name, c := range map[string]struct {
		caller, server *Port
		passes         bool
	}{
		"nobody is barred":        {guarded(t, "x", ""), guarded(t, "y", ""), true},
		"the caller names no run": {guarded(t, "", ""), guarded(t, "y", "x"), true},
		"the server bars it":      {guarded(t, "x", ""), guarded(t, "y", "x"), false},
		"the caller bars itself":  {guarded(t, "x", "x"), guarded(t, "", ""), false},
		"the server bars itself":  {guarded(t, "", ""), guarded(t, "y", "y"), false},
	} {
		if _, err := Call[bool, bool](t.Context(), c.caller, c.server.Self(), "/gated", true); (err == nil) != c.passes {
			t.Errorf("%s: got %v", name, err)
		}
		if _, err := Call[bool, bool](t.Context(), c.caller, c.server.Self(), "/exempt", true); err != nil {
			t.Errorf("%s: an exempt path gave %v", name, err)
		}
	}
}

func TestRaftConnectionsOfBarredAndDroppedRunsEnd(t *testing.T) {
	server := guarded(t, "server", "barred")
	listener := server.Listener(Raft)
	for _, run := range []Run{"barred", "dropped"} {
		conn, err := guarded(t, run, "").Dial(t.Context(), Raft, server.Self())
		must(t, err)
		if run == "dropped" {
			if _, err := listener.Accept(); err != nil {
				t.Fatal(err)
			}
			server.Drop(run)
		}
		// An offer that nobody accepts would end the connection too, but later.
		_ = conn.SetReadDeadline(time.Now().Add(handshakeTimeout / 2))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("reading as %s: %v", run, err)
		}
	}
}
