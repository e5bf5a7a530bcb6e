// Package endpoint lets SQL functions ask the node beside them. They call
// satchel_private.ask, which reaches a loopback port through dblink; this is the
// other end, which speaks just enough of PostgreSQL's wire protocol.
//
// A password tells which database is connecting. It is not enough, because an
// application that has dblink itself can send on the function's connection, or
// put its own in that place. So requests and replies are also signed, with a key
// that only the node and a superuser can read. Both secrets last for one run.
package endpoint

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/platform/pg"
)

// maxSessions is above the connections that the servers beside one node can have.
const maxSessions = 10_000

// Error is a failure that the SQL caller gets with its SQLSTATE. A handler's
// other errors arrive as 55000, or as 55P03 once the time-out has passed.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Detail  string `json:"detail"`
	Hint    string `json:"hint"`
}

func (e *Error) Error() string { return e.Message }

// The SQLSTATEs that the endpoint itself raises.
const (
	CodeTimeout     = pgerrcode.LockNotAvailable
	CodeUnavailable = pgerrcode.ObjectNotInPrerequisiteState
	CodeBadArgument = pgerrcode.InvalidParameterValue
)

type handler func(ctx context.Context, database string, arguments json.RawMessage) (string, error)

// Server is the endpoint of one node.
type Server struct {
	listener *net.TCPListener
	port     int
	log      *slog.Logger
	host     func(database string) (string, error)
	clients  map[string]*client

	mu       sync.RWMutex
	handlers map[string]handler

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// client is one database.
type client struct {
	name string
	db   pg.Querier
	// secrets is nil until the database has been published.
	secrets atomic.Pointer[secrets]
	// identity is the latest answer of satchel_private.identity().
	identity atomic.Pointer[identity]
}

// identity holds only for the host that gave it. After a failover, the former primary's sessions would still match it.
type identity struct{ host, text string }

// Listen serves the named databases until Close. A database can connect after Publish. Host names
// the server that a database's connections lead to, or says why its calls must fail.
func Listen(databases map[string]pg.Querier, host func(database string) (string, error), log *slog.Logger) (*Server, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, fmt.Errorf("opening the loopback port for SQL functions: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{listener: listener, port: listener.Addr().(*net.TCPAddr).Port, host: host, log: log, stop: stop,
		clients: map[string]*client{}, handlers: map[string]handler{}}
	for name, db := range databases {
		s.clients[name] = &client{name: name, db: db}
	}
	s.tasks.Go(func() { s.accept(ctx) })
	return s, nil
}

// Handle answers satchel_private.ask(verb, arguments, timeout) with f's text. The
// context ends at the time-out, and when the statement is cancelled or its backend
// dies. A request is sent again if its connection breaks, so f must be idempotent.
func Handle[Arguments any](s *Server, verb string, f func(ctx context.Context, database string, arguments Arguments) (string, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[verb] = func(ctx context.Context, database string, raw json.RawMessage) (string, error) {
		var arguments Arguments
		if err := json.Unmarshal(raw, &arguments); err != nil {
			return "", &Error{Code: CodeBadArgument, Message: fmt.Sprintf("bad arguments for %s: %v", verb, err)}
		}
		return f(ctx, database, arguments)
	}
}

// Publish agrees on secrets with a database, and tells it the port. It needs the
// schema, and must be repeated when the database may have been restored.
func (s *Server) Publish(ctx context.Context, database string) error {
	c := s.clients[database]
	if c == nil {
		return fmt.Errorf("the endpoint serves no database %q", database)
	}
	if err := c.agreeOnSecrets(ctx); err != nil {
		return err
	}
	_, err := c.db.Exec(ctx, `
		INSERT INTO satchel_private.endpoint AS e (port, password, inner_pad, outer_pad) VALUES ($1, '', '', '')
		ON CONFLICT (single) DO UPDATE SET port = $1, password = '', inner_pad = '', outer_pad = ''
		WHERE e.port <> $1 OR e.password <> ''`, s.port)
	return err
}

// Close hangs up on every caller, and waits for the handlers.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Close()
	s.tasks.Wait()
}

func (s *Server) accept(ctx context.Context) {
	var sessions atomic.Int32
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil {
			if ctx.Err() == nil {
				s.log.Warn("cannot accept a connection from a SQL function", "error", err)
				time.Sleep(100 * time.Millisecond)
			}
			continue
		}
		if sessions.Load() >= maxSessions {
			_ = conn.Close()
			continue
		}
		sessions.Add(1)
		s.tasks.Go(func() {
			defer sessions.Add(-1)
			s.serve(ctx, conn)
		})
	}
}
