// Package publisher owns the origin's side of a stream: it decides what a replica
// may have, and sends it changes, copies and checksums.
package publisher

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
)

// snapshotsAtOnce bounds the node's connections, and its load, for making copies.
const snapshotsAtOnce = 2

// Service answers replicas on behalf of a node's origins.
type Service struct {
	snapshots chan struct{}

	mu      sync.Mutex
	origins map[string]*Origin
}

// NewService returns a Service without origins.
func NewService() *Service {
	return &Service{snapshots: make(chan struct{}, snapshotsAtOnce), origins: map[string]*Origin{}}
}

// Serve starts answering on the port. A database that was not added by then is said to be no origin.
func (s *Service) Serve(port *peer.Port) {
	port.Handle(wire.StreamPath, converse(s, func(m wire.Subscription) wire.Route { return m.Route }, (*route).stream))
	port.Handle(wire.SpoolPath, converse(s, func(m wire.SpoolRequest) wire.Route { return m.Route }, (*route).sendSpool))
	port.Handle(wire.ComparePath, converse(s, func(m wire.Route) wire.Route { return m }, (*route).compare))
	peer.Serve(port, wire.CopyPath, func(ctx context.Context, request wire.CopyRequest) (state wire.CopyState, _ error) {
		r, err := s.route(request.Route)
		if err == nil {
			state, err = r.copy(ctx, request)
		}
		state.Refusal = refusal(request.Origin, err)
		return state, nil
	})
	peer.Serve(port, wire.BarrierPath, func(ctx context.Context, request wire.Subscription) (barrier wire.Barrier, _ error) {
		r, err := s.route(request.Route)
		if err == nil {
			barrier, err = r.barrier(ctx, request.At)
		}
		barrier.Refusal = refusal(request.Origin, err)
		return barrier, nil
	})
}

func (s *Service) route(request wire.Route) (*route, error) {
	s.mu.Lock()
	origin := s.origins[request.Origin]
	s.mu.Unlock()
	if origin == nil {
		return nil, disagreement(request)
	}
	return origin.route(request)
}

func disagreement(r wire.Route) error {
	return &wire.Refusal{
		State:  status.Blocked,
		Cause:  fmt.Sprintf("the map beside %q sends no tables to %q", r.Origin, r.Replica),
		Remedy: "give both nodes the same [[tables]] rules, and reload them",
	}
}

// refusal words any error for the replica.
func refusal(origin string, err error) *wire.Refusal {
	if err == nil {
		return nil
	}
	if r, ok := errors.AsType[*wire.Refusal](err); ok {
		return r
	}
	r := &wire.Refusal{
		State: status.Offline, Cause: fmt.Sprintf("the origin %q is not serving", origin), Detail: pg.Explain(err),
		Remedy: "see `satchel status` and the log beside that database; the stream resumes by itself",
	}
	if fault := status.AsFault(err); fault != nil {
		r.Cause = r.Cause + ": " + fault.Cause
		r.Detail = fault.Detail
		r.Remedy = fault.Remedy
	}
	return r
}

// link is one full-duplex request.
type link struct {
	in    *bufio.Reader
	out   io.Writer
	flush func() error
}

func reply[T any](l link, kind wire.Kind, message T) error {
	if err := wire.Send(l.out, kind, message); err != nil {
		return err
	}
	return l.flush()
}

// converse serves a conversation that opens with a message of type T. It ends
// when the origin's rules change, so nothing is ever sent under old ones.
func converse[T any](s *Service, routeOf func(T) wire.Route, talk func(*route, context.Context, link, T) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		l := link{in: bufio.NewReaderSize(request.Body, 512), out: w, flush: http.NewResponseController(w).Flush}
		opening, err := wire.Receive[T](l.in)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r, err := s.route(routeOf(opening))
		if err == nil {
			// A replica that has stopped reading must not keep the origin from ending.
			interrupt := func() {
				_ = request.Body.Close()
				_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Second))
			}
			err = r.serve(request.Context(), interrupt, func(ctx context.Context) error { return talk(r, ctx, l, opening) })
		}
		if err != nil {
			_ = reply(l, wire.NoticeFrame, wire.Notice{Refusal: refusal(routeOf(opening).Origin, err)}) // the link itself may be the fault
		}
	})
}
