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
	memberPermits, guestPermits permits
	admitGuest                  func(guest peer.Guest, replica string) error
	feeds                       func(origin, replica string) bool

	mu      sync.Mutex
	origins map[string]*Origin
}

// NewService returns a Service without origins. AdmitGuest decides whether a guest may ask in the name of a replica.
// Feeds reports whether the node's file has one of its databases feed a replica, as an origin is added only once it is served.
func NewService(admitGuest func(guest peer.Guest, replica string) error, feeds func(origin, replica string) bool) *Service {
	return &Service{admitGuest: admitGuest, feeds: feeds,
		memberPermits: newPermits(snapshotsAtOnce), guestPermits: newPermits(1), origins: map[string]*Origin{}}
}

// Serve starts answering on the port. Requests for a database that is no origin are refused as a
// mismatch of the maps.
func (s *Service) Serve(port *peer.Port) {
	port.Handle(wire.StreamPath, duplexHandler(s, func(m wire.Subscription) wire.Route { return m.Route }, (*subscription).stream))
	port.Handle(wire.SpoolPath, duplexHandler(s, func(m wire.SpoolRequest) wire.Route { return m.Route }, (*subscription).sendSpool))
	port.Handle(wire.ComparePath, duplexHandler(s, func(m wire.CompareRequest) wire.Route { return m.Route }, (*subscription).compare))
	port.Handle(wire.SumsPath, duplexHandler(s, func(m wire.SumsRequest) wire.Route { return m.Route }, (*subscription).sendSums))
	port.Handle(wire.PatchPath, duplexHandler(s, func(m wire.PatchRequest) wire.Route { return m.Route }, (*subscription).sendPatch))
	port.Handle(wire.ScanPath, duplexHandler(s, func(m wire.ScanRequest) wire.Route { return m.Route }, (*subscription).scanTable))
	peer.Serve(port, wire.CopyPath, func(ctx context.Context, request wire.CopyRequest) (state wire.CopyState, _ error) {
		r, err := s.subscriptionFor(ctx, request.Route)
		if err == nil {
			err = r.limited(ctx, func() (err error) {
				state, err = r.copy(ctx, request)
				return err
			})
		}
		state.Refusal = refusal(request.Origin, err)
		return state, nil
	})
	peer.Serve(port, wire.BarrierPath, func(ctx context.Context, request wire.Subscription) (barrier wire.Barrier, _ error) {
		r, err := s.subscriptionFor(ctx, request.Route)
		if err == nil {
			err = r.limited(ctx, func() (err error) {
				barrier, err = r.barrier(ctx, request.At)
				return err
			})
		}
		barrier.Refusal = refusal(request.Origin, err)
		return barrier, nil
	})
}

func (s *Service) subscriptionFor(ctx context.Context, request wire.Route) (*subscription, error) {
	guest := peer.CallerOf(ctx).Guest
	if guest != nil {
		if err := s.admitGuest(*guest, request.Replica); err != nil {
			return nil, err
		}
		if err := request.Rules.CheckReceived(); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	origin := s.origins[request.Origin]
	s.mu.Unlock()
	if origin == nil && s.feeds(request.Origin, request.Replica) {
		return nil, errStarting
	}
	if origin == nil {
		return nil, mapMismatch(request)
	}
	r, err := origin.subscriptionFor(request, guest)
	if guest != nil {
		err = toldToGuest(request.Origin, err)
	}
	return r, err
}

func mapMismatch(r wire.Route) error {
	return &wire.Refusal{
		State:  status.Blocked,
		Cause:  fmt.Sprintf("the map beside %q sends no tables to %q", r.Origin, r.Replica),
		Remedy: "give both nodes the same [[tables]] and [[projections]], and reload them",
	}
}

// refusal turns an error into what the replica is told. It returns nil for nil.
func refusal(origin string, err error) *wire.Refusal {
	if err == nil {
		return nil
	}
	if r, ok := errors.AsType[*wire.Refusal](err); ok {
		return r
	}
	r := &wire.Refusal{
		State: status.Offline, Cause: fmt.Sprintf("the origin %q is not serving", origin), Detail: pg.Explain(err),
		Remedy: askOperator,
	}
	if fault := status.AsFault(err); fault != nil {
		r.Cause = r.Cause + ": " + fault.Cause
		r.Detail = fault.Detail
		r.Remedy = fault.Remedy
	}
	return r
}

// duplex is one full-duplex request.
type duplex struct {
	in     *bufio.Reader
	out    io.Writer
	flush  func() error
	limits wire.Limits
	// interrupt ends the reads and writes that a context cannot stop.
	interrupt func()
}

func reply[T any](l duplex, kind wire.Kind, message T) error {
	if err := wire.Send(l.out, kind, message); err != nil {
		return err
	}
	return l.flush()
}

// duplexHandler serves a full-duplex request that opens with a message of type T. The request ends when
// the origin's rules change, so nothing is ever sent under old ones.
func duplexHandler[T any](s *Service, routeOf func(T) wire.Route, handle func(*subscription, context.Context, duplex, T) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		l := duplex{in: bufio.NewReaderSize(request.Body, 512), out: w, flush: http.NewResponseController(w).Flush}
		l.limits = peer.CallerOf(request.Context())
		opening, err := wire.ReceiveWithin[T](l.in, l.limits)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // a guest had one for the opening
		r, err := s.subscriptionFor(request.Context(), routeOf(opening))
		if err == nil {
			// A replica that has stopped reading must not keep the origin from ending.
			l.interrupt = func() {
				_ = request.Body.Close()
				_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Second))
			}
			err = r.limited(request.Context(), func() error {
				return r.serve(request.Context(), l.interrupt, func(ctx context.Context) error { return handle(r, ctx, l, opening) })
			})
		}
		if err != nil {
			_ = reply(l, wire.NoticeFrame, wire.Notice{Refusal: refusal(routeOf(opening).Origin, err)}) // the link itself may be the fault
		}
	})
}
