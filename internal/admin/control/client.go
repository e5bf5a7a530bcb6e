package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"satchel/internal/model/status"
)

// grace is how long after its deadline a caller waits for the node's explanation.
const grace = 5 * time.Second

type client struct{ transport *http.Transport }

// Dial returns the node that runs in dataDir. Each call connects afresh, and
// fails with ErrNotRunning if there is none. A Watcher may be nil.
func Dial(dataDir string) Node {
	return client{&http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return connect(ctx, dataDir) },
	}}
}

func (m method[Req, Res]) call(ctx context.Context, c client, argument Req, watch status.Watcher) (Res, error) {
	req := request[Req]{Argument: argument}
	req.Deadline, _ = ctx.Deadline()
	patient, cancel := withGrace(ctx)
	defer cancel()
	var last frame[Res]
	body, err := post(patient, c, m.path(), req)
	if err == nil {
		defer func() { _ = body.Close() }()
		last, err = readFrames[Res](body, watch)
	}
	switch {
	case err != nil && errors.Is(patient.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("the node did not answer in time (%w); see its log", context.DeadlineExceeded)
	case err != nil && patient.Err() != nil:
		err = patient.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the node stopped before it answered; see its log, and run the command again once it is back")
	case last.Error != "":
		err = errors.New(last.Error)
	}
	return last.Result, err
}

// withGrace follows a cancellation at once, and a deadline a little later.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, limited := ctx.Deadline()
	if !limited {
		return context.WithCancel(ctx)
	}
	patient, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(grace))
	release := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	return patient, func() { release(); cancel() }
}

func post[Req any](ctx context.Context, c client, path string, message request[Req]) (io.ReadCloser, error) {
	text, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://node"+path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	response, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusNotFound {
		return nil, errors.New("the running node is another version, which does not know this command; restart it with this binary")
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // a part is better than none
	return nil, fmt.Errorf("the node refused the command: %s", bytes.TrimSpace(reason))
}

func readFrames[Res any](body io.Reader, watch status.Watcher) (frame[Res], error) {
	in := json.NewDecoder(body)
	for {
		var f frame[Res]
		if err := in.Decode(&f); err != nil || f.Progress == nil {
			return f, err
		}
		if watch != nil {
			watch(*f.Progress)
		}
	}
}
