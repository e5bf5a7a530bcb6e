package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"satchel/internal/model/status"
)

const maxRequestBytes = 4 << 20

// method is one call on the socket: a JSON request, answered by lines of JSON.
type method[Req, Res any] string

func (m method[Req, Res]) path() string { return "/v1/" + string(m) }

// request carries the caller's deadline, so that the node can explain a time-out.
type request[Req any] struct {
	Deadline time.Time `json:"deadline,omitzero"`
	Argument Req       `json:"argument"`
}

// frame is one line of an answer. The last is the only one without progress.
type frame[Res any] struct {
	Progress *status.Progress `json:"progress,omitempty"`
	Result   Res              `json:"result,omitzero"`
	Error    string           `json:"error,omitempty"`
}

// Serve answers commands until ctx ends, which also cancels those under way. It
// closes the listener, and returns once they have all returned.
func Serve(ctx context.Context, listener net.Listener, node Node) error {
	var conns sync.WaitGroup
	server := &http.Server{
		Handler:           routes(node),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				conns.Add(1)
			case http.StateClosed:
				conns.Done()
			}
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(listener)
	_ = server.Close()
	conns.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (m method[Req, Res]) serve(mux *http.ServeMux, f func(context.Context, Req, status.Watcher) (Res, error)) {
	mux.HandleFunc("POST "+m.path(), func(w http.ResponseWriter, r *http.Request) {
		var req request[Req]
		if err := readJSON(http.MaxBytesReader(w, r.Body, maxRequestBytes), &req); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx := r.Context()
		if !req.Deadline.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, req.Deadline)
			defer cancel()
		}
		// Progress that the caller is too slow for is dropped; it must never hold up the node.
		progress := make(chan status.Progress, 64)
		last := make(chan frame[Res], 1)
		var writer sync.WaitGroup
		writer.Go(func() { writeFrames(w, progress, last) })
		defer writer.Wait()
		outcome := frame[Res]{Error: "the command failed inside the node; see its log"}
		defer func() { last <- outcome }()
		result, err := f(ctx, req.Argument, func(p status.Progress) {
			select {
			case progress <- p:
			default:
			}
		})
		outcome = frame[Res]{Result: result}
		if err != nil {
			outcome.Error = err.Error()
		}
	})
}

// writeFrames ignores write errors: a caller that has gone cancels the request.
func writeFrames[Res any](w http.ResponseWriter, progress chan status.Progress, last <-chan frame[Res]) {
	out := json.NewEncoder(w)
	for {
		select {
		case p := <-progress:
			_ = out.Encode(frame[Res]{Progress: &p})
			_ = http.NewResponseController(w).Flush()
		case outcome := <-last:
			for range len(progress) {
				_ = out.Encode(frame[Res]{Progress: new(<-progress)})
			}
			if err := out.Encode(outcome); err != nil {
				_ = out.Encode(frame[Res]{Error: "cannot encode the node's answer: " + err.Error()})
			}
			return
		}
	}
}

// readJSON reads to the end of the body; only then does net/http watch for the caller's leaving.
func readJSON[T any](body io.Reader, into *T) error {
	text, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
