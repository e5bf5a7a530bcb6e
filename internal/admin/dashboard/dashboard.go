// Package dashboard owns what a node shows over plain HTTP: the read-only page
// with its history, /metrics and /healthz. It changes nothing in the cluster,
// and passes on no row data.
package dashboard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

// Source is the node. Its methods may be slow, as they ask other nodes; they must
// return when ctx ends, and must not change a result after returning it.
type Source interface {
	Status(ctx context.Context, withTables bool) (status.Report, error)
	Locks(ctx context.Context) (status.Locks, error)
	// VerifiedTables lists the node's own tables that have a Verification.
	VerifiedTables(ctx context.Context) ([]status.Table, error)
}

// Options are all required.
type Options struct {
	Address string
	DataDir string
	Log     *slog.Logger
	Source  Source
}

// How old an answer of the Source may be before it is asked again, however many
// pages and scrapers there are.
const (
	reportLife = time.Second
	tablesLife = 15 * time.Second
)

// Server is a running dashboard.
type Server struct {
	log      *slog.Logger
	listener net.Listener
	http     *http.Server
	history  *history
	report   *cache[status.Report]
	tables   *cache[matrix]
	locks    *cache[status.Locks]
	verified *cache[[]status.Table]
	// listable names the databases that could be listed when the tables were last asked for.
	listable atomic.Pointer[[]string]
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Start listens, and begins at once to ask the Source for the history's samples.
func Start(o Options) (*Server, error) {
	listener, err := net.Listen("tcp", o.Address)
	if err != nil {
		return nil, fmt.Errorf(`%w, or set dashboard = "off"`, peer.ListenError("dashboard", o.Address, err))
	}
	past, err := openHistory(filepath.Join(o.DataDir, "history.db"), o.Log)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("dashboard: %w", err), listener.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{log: o.Log, listener: listener, history: past, stop: stop}
	s.report = newCache(ctx, reportLife, func(ctx context.Context) (status.Report, error) { return o.Source.Status(ctx, false) })
	s.locks = newCache(ctx, reportLife, o.Source.Locks)
	s.verified = newCache(ctx, reportLife, o.Source.VerifiedTables)
	s.tables = newCache(ctx, tablesLife, func(ctx context.Context) (matrix, error) {
		report, err := o.Source.Status(ctx, true)
		return newMatrix(report), err
	})

	handler := readOnly(s.routes())
	if peer.AddrPort(listener.Addr()).Addr().IsLoopback() {
		handler = localOnly(handler)
	} else {
		o.Log.Warn("the dashboard has no login and is open to the network", "address", s.Address())
	}
	s.http = &http.Server{
		Handler:        handler,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       slog.NewLogLogger(o.Log.Handler(), slog.LevelDebug),
	}
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			o.Log.Error("the dashboard stopped", "error", err)
		}
	})
	s.running.Go(func() { s.keepHistory(ctx) })
	return s, nil
}

// Address is the host and port that the server listens on.
func (s *Server) Address() string { return s.listener.Addr().String() }

// Close stops serving. The Source is not called after it returns.
func (s *Server) Close() error {
	s.stop()
	err := s.http.Close()
	s.running.Wait()
	s.report.wait()
	s.tables.wait()
	s.locks.wait()
	s.verified.wait()
	return errors.Join(err, s.history.close())
}

// keepHistory takes one sample in each step of the finest tier. It does so some
// way into the step, so that jitter skips none and nodes do not all ask at once.
func (s *Server) keepHistory(ctx context.Context) {
	step := tiers[0].step
	phase := step/10 + rand.N(step/2) //nolint:gosec // Spreads load; guards nothing.
	failing := false
	for {
		now := time.Now()
		report, err := s.currentReport()
		if err == nil {
			err = s.history.record(now, report)
		}
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("the dashboard's history will have a gap", "error", err)
		}
		failing = err != nil
		if !wake.After(ctx, step+phase-now.Sub(now.Truncate(step))-time.Since(now)) {
			return
		}
	}
}

// currentReport is the only way to the cached report, so all that is served has
// been through presentable.
func (s *Server) currentReport() (status.Report, error) {
	report, age, err := s.report.get()
	return presentable(report, age), err
}

// currentTables lists the tables again at once when a database has gone or come back, and otherwise seldom.
func (s *Server) currentTables() (matrix, error) {
	report, err := s.currentReport()
	if err != nil {
		return matrix{}, err
	}
	var listable []string
	for _, database := range report.Databases {
		if database.State == "" && database.Error == "" {
			listable = append(listable, database.Name)
		}
	}
	if before := s.listable.Swap(&listable); before != nil && !slices.Equal(*before, listable) {
		s.tables.expire()
	}
	tables, _, err := s.tables.get()
	return tables, err
}

// presentable returns a report without the errors that may quote row data, and
// with its ages moved on by its own age, so that caching never
// makes a copy look fresher than it is.
func presentable(report status.Report, age time.Duration) status.Report {
	report.Streams = slices.Clone(report.Streams)
	for i := range report.Streams {
		stream := &report.Streams[i]
		stream.Error = ""
		stream.StalenessSeconds += age.Seconds()
		if stream.HasApplied() {
			stream.CommitAgeSeconds += age.Seconds()
		}
	}
	return report
}
