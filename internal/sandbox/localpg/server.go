package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Settings are server settings by name.
type Settings map[string]string

// Options describes a new server.
type Options struct {
	// Binaries defaults to what Find returns.
	Binaries Binaries
	// Settings go on top of PostgreSQL's defaults and wal_level = logical. They
	// are written to postgresql.conf, so ALTER SYSTEM overrides them.
	Settings Settings
	// Durable leaves fsync on. Without it a server still survives its own crash,
	// but not the machine's.
	Durable bool
	// OwnIdentity runs initdb for this server alone. Otherwise a workspace's
	// servers share a system identifier, as machines cloned from one image do.
	OwnIdentity bool
	// Namespace is the network namespace that the server runs in.
	Namespace Namespace
}

// Server is one PostgreSQL server. Starting and stopping it are for one
// goroutine at a time.
type Server struct {
	Binaries Binaries
	// Dir holds the Unix socket, the log and the data folder.
	Dir  string
	Port int
	// Password is the superuser's, needed only over TCP.
	Password string

	namespace Namespace
	workspace *Workspace
	process   *Process
}

// NewServer creates a server without starting it.
func (w *Workspace) NewServer(ctx context.Context, o Options) (s *Server, err error) {
	s = &Server{Binaries: o.Binaries, namespace: o.Namespace, workspace: w}
	if s.Binaries.Dir == "" {
		if s.Binaries, err = Find(); err != nil {
			return nil, err
		}
	}
	if s.Port, err = w.Port(); err != nil {
		return nil, err
	}
	if s.Dir, err = w.serverFolder(); err != nil {
		return nil, err
	}
	if err := s.fill(ctx, o.OwnIdentity); err != nil {
		return nil, err
	}
	settings := Settings{
		"listen_addresses":        "127.0.0.1",
		"port":                    strconv.Itoa(s.Port),
		"unix_socket_directories": s.Dir,
		"wal_level":               "logical",
		"logging_collector":       "off",
		"log_line_prefix":         "%m [%p] %q%d %a: ",
	}
	if !o.Durable {
		maps.Copy(settings, Settings{"fsync": "off", "full_page_writes": "off", "wal_init_zero": "off"})
	}
	maps.Copy(settings, o.Settings)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers = append(w.servers, s)
	return s, s.Configure(settings)
}

// StartServer creates a server and starts it.
func (w *Workspace) StartServer(ctx context.Context, o Options) (*Server, error) {
	s, err := w.NewServer(ctx, o)
	if err != nil {
		return nil, err
	}
	return s, s.Start(ctx)
}

func (s *Server) fill(ctx context.Context, ownIdentity bool) error {
	if ownIdentity {
		t, err := s.workspace.initdb(ctx, s.Binaries, s.Dir)
		s.Password = t.password
		return err
	}
	t, err := s.workspace.template(ctx, s.Binaries)
	if err != nil {
		return err
	}
	s.Password = t.password
	return s.workspace.copyFolder(ctx, t.data, s.DataDir())
}

// DataDir is the server's data folder.
func (s *Server) DataDir() string { return filepath.Join(s.Dir, "data") }

// LogFile is where the server logs.
func (s *Server) LogFile() string { return filepath.Join(s.Dir, "server.log") }

// URL connects to a database as the superuser, through the Unix socket.
func (s *Server) URL(database string) string { return s.URLAs(Superuser, database) }

// URLAs connects as any role that may log in, with no password.
func (s *Server) URLAs(role, database string) string {
	// libpq does not read + as a space.
	host := strings.ReplaceAll(url.QueryEscape(s.Dir), "+", "%20")
	return fmt.Sprintf("postgres://%s@/%s?host=%s&port=%d", url.User(role), url.PathEscape(database), host, s.Port)
}

// TCPURL connects to a database as the superuser, over loopback.
func (s *Server) TCPURL(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", Superuser, s.Password, loopback(s.Port), url.PathEscape(database))
}

// Configure adds settings, which take effect at the next start.
func (s *Server) Configure(settings Settings) error {
	file, err := os.OpenFile(filepath.Join(s.DataDir(), "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	var text strings.Builder
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	for name, value := range settings {
		fmt.Fprintf(&text, "%s = '%s'\n", name, escape.Replace(value))
	}
	_, err = file.WriteString(text.String())
	return errors.Join(err, file.Close())
}

// Running reports whether the server has been started and has not ended.
func (s *Server) Running() bool { return s.process.Running() }

// PID is the running postmaster's process ID.
func (s *Server) PID() int { return s.process.PID() }

// Start returns once the server accepts connections.
func (s *Server) Start(ctx context.Context) (err error) {
	if s.Running() {
		return errors.New("the server is already running")
	}
	cmd := s.workspace.serverCommand(context.WithoutCancel(ctx), s.Dir, s.Binaries.Path("postgres"), "-D", s.DataDir())
	s.namespace.Enter(cmd)
	if s.process, err = StartProcess(cmd, s.LogFile()); err != nil {
		return err
	}
	return s.process.Await(ctx, func() error {
		conn, err := pgconn.Connect(ctx, s.URL("postgres")+"&sslmode=disable")
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
}

// Stop is pg_ctl stop -m fast. It fails if ctx ends before the server does.
func (s *Server) Stop(ctx context.Context) error { return s.process.End(ctx, syscall.SIGINT) }

// Crash is pg_ctl stop -m immediate: the next start recovers from WAL.
func (s *Server) Crash() error {
	// The postmaster kills children that take over five seconds.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return s.process.End(ctx, syscall.SIGQUIT)
}

// Restart stops the server cleanly and starts it again.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Stop(ctx); err != nil {
		return err
	}
	return s.Start(ctx)
}

// Remove ends the server at once and deletes its folder.
func (s *Server) Remove() error { return errors.Join(s.Crash(), os.RemoveAll(s.Dir)) }

// Tool prepares one of PostgreSQL's client programs, such as pg_dump.
func (s *Server) Tool(ctx context.Context, program string, args ...string) *exec.Cmd {
	return s.workspace.Command(ctx, s.Binaries.Path(program), args...)
}
