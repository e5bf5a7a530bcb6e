package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	maxStreams    = 1024
	streamWindow  = 1 << 20
	maxErrorBytes = 64 << 10
	// A silent connection is pinged after pingAfter and dropped pingTimeout later.
	pingAfter   = 6 * time.Second
	pingTimeout = 12 * time.Second
)

func (p *Port) startHTTP() {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true) // the connections are already inside TLS
	settings := &http.HTTP2Config{
		MaxConcurrentStreams:      maxStreams,
		MaxReceiveBufferPerStream: streamWindow,
		// Room for every stream's window, so that stalled streams never hold up the rest.
		MaxReceiveBufferPerConnection: maxStreams * streamWindow,
		SendPingTimeout:               pingAfter,
		PingTimeout:                   pingTimeout,
		WriteByteTimeout:              pingAfter + pingTimeout,
	}
	p.client = &http.Transport{
		Protocols:          protocols,
		HTTP2:              settings,
		DisableCompression: true,
		IdleConnTimeout:    2 * time.Minute,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return p.Dial(ctx, http2, address)
		},
	}
	p.mux = http.NewServeMux()
	p.server = &http.Server{
		Protocols:         protocols,
		HTTP2:             settings,
		Handler:           http.HandlerFunc(p.route),
		ReadHeaderTimeout: handshakeTimeout,
		BaseContext:       func(net.Listener) context.Context { return p.ctx },
		ConnContext:       withCaller,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelWarn),
	}
	conns := p.Listener(http2)
	p.tasks.Go(func() { _ = p.server.Serve(conns) }) // fails only at Close
}

func (p *Port) route(w http.ResponseWriter, r *http.Request) {
	if !p.addHandler() {
		http.Error(w, "the node is stopping", http.StatusServiceUnavailable)
		return
	}
	defer p.tasks.Done()
	if _, pattern := p.mux.Handler(r); pattern == "" {
		http.Error(w, "the node does not serve "+r.URL.Path+"; it is still starting, or runs another version", http.StatusNotFound)
		return
	}
	if err := p.checkRequest(r.Context(), r.URL.Path, callerOf(r.Context())); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	p.mux.ServeHTTP(w, r)
}

// addHandler counts a handler that Close must wait for. It returns false if the port is already closing.
func (p *Port) addHandler() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.tasks.Add(1)
	return true
}

// Handle serves a pattern of http.ServeMux to peers. It may be called at any
// time, once for each pattern. A handler must return when its request's context ends.
func (p *Port) Handle(pattern string, h http.Handler) { p.mux.Handle(pattern, h) }

// Open posts body, which may be nil, and returns the answer as soon as the
// handler has flushed its headers; both directions then flow at once. Closing
// the answer or ending ctx ends the request, and closes body if it is an io.Closer.
func (p *Port) Open(ctx context.Context, address, path string, body io.Reader) (io.ReadCloser, error) {
	if body == nil {
		body = http.NoBody
	}
	// HTTP/2 cannot end a request while it waits in Read. The pipe can always be cut.
	out, in := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() {
		_ = in.CloseWithError(ctx.Err())
		if closer, ok := body.(io.Closer); ok {
			_ = closer.Close()
		}
	})
	go func() { // ends with body
		_, err := io.Copy(in, body)
		_ = in.CloseWithError(err)
	}()
	reply, err := p.post(ctx, address, path, out)
	if err != nil {
		cancel()
		return nil, err
	}
	return &answer{reply, cancel}, nil
}

type answer struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (a *answer) Close() error {
	a.cancel()
	_ = a.ReadCloser.Close() // can only report the cancelling
	return nil
}

func (p *Port) post(ctx context.Context, address, path string, body io.Reader) (io.ReadCloser, error) {
	if err := p.checkRequest(ctx, path, ""); err != nil {
		return nil, err
	}
	origin := url.URL{Scheme: "http", Host: address}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, origin.String()+path, body)
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", address, err)
	}
	response, err := p.client.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	message, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // a part is better than none
	if len(message) == 0 {
		return nil, errors.New(response.Status)
	}
	return nil, errors.New(strings.TrimSpace(string(message)))
}
