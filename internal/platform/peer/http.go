package peer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	maxStreams    = 1024
	maxErrorBytes = 64 << 10
	// A silent connection is pinged after pingAfter and dropped pingTimeout later.
	pingAfter   = 6 * time.Second
	pingTimeout = 12 * time.Second
	// frameSize is small because only a whole frame breaks the silence, and on a slow link a ping's answer is far behind.
	frameSize = 16 << 10
)

// windows has how much of an answer may be under way. That, divided by the round trip, is its highest rate.
var windows = map[Traffic]int{Control: 1 << 20, Streams: 4 << 20, Copies: 8 << 20}

func http2Settings(streams, window int) *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams:      streams,
		MaxReceiveBufferPerStream: window,
		// Room for many streams' windows, so that stalled streams never hold up the rest.
		MaxReceiveBufferPerConnection: min(streams*window, 1<<30),
		SendPingTimeout:               pingAfter,
		PingTimeout:                   pingTimeout,
		MaxReadFrameSize:              frameSize,
	}
}

// destination is what a request's context tells the dialling.
type destination struct {
	target Run
	rule   Rule
}

type destinationKey struct{}

func (p *Port) startHTTP() {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true) // the connections are already inside TLS
	p.clients = map[Traffic]*http.Transport{}
	for traffic, window := range windows {
		p.clients[traffic] = &http.Transport{
			Protocols:          protocols,
			HTTP2:              http2Settings(maxStreams, window),
			DisableCompression: true,
			IdleConnTimeout:    2 * time.Minute,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				to := ctx.Value(destinationKey{}).(destination)
				return p.dial(ctx, http2, to.target, to.rule)
			},
		}
	}
	p.mux = http.NewServeMux()
	serve := func(conns net.Listener, server *http.Server) {
		server.Protocols = protocols
		server.Handler = http.HandlerFunc(p.serveRequest)
		server.BaseContext = func(net.Listener) context.Context { return p.ctx }
		server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
		p.servers = append(p.servers, server)
		p.tasks.Go(func() { _ = server.Serve(conns) }) // fails only at Close
	}
	serve(p.Listener(http2), &http.Server{
		HTTP2:             http2Settings(maxStreams, windows[Control]),
		ReadHeaderTimeout: handshakeTimeout,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelWarn),
	})
	p.guestConns = p.newListener()
	guestSettings := http2Settings(maxGuestRequests, guestWindow)
	// Members have no such limit: behind a relay's send limit, a full socket may take minutes to ask for more.
	guestSettings.WriteByteTimeout = pingAfter + pingTimeout
	serve(p.guestConns, &http.Server{
		HTTP2:             guestSettings,
		ReadHeaderTimeout: handshakeTimeout,
		MaxHeaderBytes:    maxGuestHeaderBytes,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelDebug), // or a guest could fill the log
	})
}

func (p *Port) serveRequest(w http.ResponseWriter, r *http.Request) {
	if !p.addHandler() {
		http.Error(w, "the node is stopping", http.StatusServiceUnavailable)
		return
	}
	defer p.tasks.Done()
	c := connOf(r.Context())
	rule := Paths[r.URL.Path]
	member := c.run
	if c.guest != nil {
		done, code, err := p.admitGuest(c, rule)
		if err != nil {
			http.Error(w, err.Error(), code)
			return
		}
		defer done()
		member = ""
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(guestMessageTimeout)) // HTTP/2 can always do that
	}
	if _, pattern := p.mux.Handler(r); pattern != r.URL.Path {
		http.Error(w, "the node does not serve "+r.URL.Path+"; it is still starting, or runs another version", http.StatusNotFound)
		return
	}
	if err := p.checkRequest(r.Context(), r.URL.Path, member); err != nil {
		if c.guest != nil {
			err = errKeptOut // the gate's words name other nodes and databases
		}
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	if rule.Traffic != Control {
		w = limitedResponse{w, p.sendLimit.writer(r.Context(), w, rule.Traffic)}
	}
	p.mux.ServeHTTP(w, r)
}

var errKeptOut = errors.New("the node is starting, or is fenced; see `satchel status` at a member")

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

// Handle serves one of Paths to peers. It may be called at any time, once for each path. A handler must
// return when its request's context ends.
func (p *Port) Handle(path string, h http.Handler) {
	if _, listed := Paths[path]; !listed {
		panic("peer.Paths does not say who may call " + path)
	}
	p.mux.Handle(path, h)
}

// Open posts body, which may be nil, and returns the answer as soon as the
// handler has flushed its headers; both directions then flow at once. Closing
// the answer or ending ctx ends the request, and closes body if it is an io.Closer.
func (p *Port) Open(ctx context.Context, target Run, path string, body io.Reader) (io.ReadCloser, error) {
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
	reply, err := p.post(ctx, target, path, out)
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

// poolName stands in for a host in a URL. Requests share a connection only if they go the same way to the
// same run, so new ones take a better route at once.
func poolName(r route) string {
	sum := sha256.Sum256(fmt.Append(nil, r.to, " ", r.way, " ", r.relay()))
	return hex.EncodeToString(sum[:12])
}

func (p *Port) post(ctx context.Context, target Run, path string, body io.Reader) (io.ReadCloser, error) {
	if err := p.checkRequest(ctx, path, ""); err != nil {
		return nil, err
	}
	routes, err := p.admittedRoutes(ctx, target, Paths[path])
	if err != nil {
		return nil, err
	}
	best := route{way: Direct, to: target}
	if len(routes) > 0 {
		best = routes[0]
	}
	ctx = context.WithValue(ctx, destinationKey{}, destination{best.to, Paths[path]})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+poolName(best)+path, body)
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", target.Address(), err)
	}
	response, err := p.clients[Paths[path].Traffic].RoundTrip(request)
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
