package pg

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Target leads all of a node's connections for one database to the same server, and never to a standby.
// Were each to choose among a URL's hosts for itself, some could stay at a former primary.
type Target struct {
	url string

	mu sync.Mutex
	// host is empty while any of the URL's will do.
	host    string
	refusal error
	// sockets has those that are open. Each change of host or refusal replaces it.
	sockets *sync.Map
}

var (
	errStandby = errors.New("the server is a standby")
	errMoved   = errors.New("the database has moved to another server")
)

// NewTarget returns one that connects to the first primary of a URL, until it is told otherwise.
func NewTarget(url string) *Target { return &Target{url: url, sockets: &sync.Map{}} }

// Use leads new connections to one of the URL's Hosts, and cuts those that lead elsewhere.
func (t *Target) Use(host string) { t.set(host, nil) }

// Refuse cuts all connections, and fails new ones with the reason.
func (t *Target) Refuse(why error) { t.set("", why) }

func (t *Target) set(host string, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if host != t.host || refusal != nil {
		for s := range t.sockets.Range {
			_ = s.(net.Conn).Close() // its user hears of it
		}
		t.sockets = &sync.Map{}
	}
	t.host = host
	t.refusal = refusal
}

// Host returns the one that was last given to Use, or "" after Refuse.
func (t *Target) Host() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.host
}

// Refusal returns the reason that was last given to Refuse, or nil after Use.
func (t *Target) Refusal() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refusal
}

// Config is like the function of that name.
func (t *Target) Config(job string, extra Settings) (*pgxpool.Config, error) {
	t.mu.Lock()
	host, refusal, sockets := t.host, t.refusal, t.sockets
	t.mu.Unlock()
	if refusal != nil {
		return nil, refusal
	}
	pool, err := hostConfig(t.url, host, job, extra)
	if err != nil {
		return nil, err
	}
	config := &pool.ConnConfig.Config
	config.ValidateConnect = refuseStandby
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return t.track(conn, sockets)
	}
	return pool, nil
}

// Connect is like the function of that name.
func (t *Target) Connect(ctx context.Context, job string, extra Settings) (*pgx.Conn, error) {
	config, err := t.Config(job, extra)
	if err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, config.ConnConfig)
}

// ConnectToRead connects to the first of the URL's hosts that answers, be it a standby or refused. That is only for
// what any copy of the database can tell.
func (t *Target) ConnectToRead(ctx context.Context, job string) (*pgx.Conn, error) {
	return ConnectHost(ctx, t.url, "", job)
}

// track closes a socket that was dialled before the last change.
func (t *Target) track(conn net.Conn, sockets *sync.Map) (net.Conn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if sockets != t.sockets {
		return nil, errors.Join(errMoved, conn.Close())
	}
	sockets.Store(conn, nil)
	return &trackedSocket{Conn: conn, sockets: sockets}, nil
}

type trackedSocket struct {
	net.Conn
	sockets *sync.Map
}

func (s *trackedSocket) Close() error {
	s.sockets.Delete(s.Conn)
	return s.Conn.Close()
}

// SyscallConn implements syscall.Conn.
func (s *trackedSocket) SyscallConn() (syscall.RawConn, error) {
	socket, ok := s.Conn.(syscall.Conn)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return socket.SyscallConn()
}

func refuseStandby(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" {
		return errStandby
	}
	return nil
}

// Hosts lists the servers that a connection string names, each as host:port.
func Hosts(url string) ([]string, error) {
	pool, err := parse(url)
	if err != nil {
		return nil, err
	}
	return hostsOf(&pool.ConnConfig.Config), nil
}

func hostsOf(config *pgconn.Config) (hosts []string) {
	for _, attempt := range attempts(config) {
		if host := hostOf(attempt); !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func hostOf(attempt *pgconn.FallbackConfig) string {
	return net.JoinHostPort(attempt.Host, strconv.Itoa(int(attempt.Port)))
}

// ConnectHost connects to one of a URL's Hosts, be it a primary or a standby.
func ConnectHost(ctx context.Context, url, host, job string) (*pgx.Conn, error) {
	config, err := hostConfig(url, host, job, nil)
	if err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, config.ConnConfig)
}

// hostConfig leaves out the URL's other hosts, unless host is empty, and its target_session_attrs.
func hostConfig(url, host, job string, extra Settings) (*pgxpool.Config, error) {
	pool, err := Config(url, job, extra)
	if err != nil {
		return nil, err
	}
	config := &pool.ConnConfig.Config
	config.ValidateConnect = nil
	chosen := slices.DeleteFunc(attempts(config), func(attempt *pgconn.FallbackConfig) bool { return host != "" && hostOf(attempt) != host })
	if len(chosen) == 0 {
		return nil, errMoved // a service file was edited
	}
	setAttempts(config, chosen)
	return pool, nil
}
