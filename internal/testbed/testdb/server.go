// Package testdb gives tests real PostgreSQL servers and databases. It imports
// nothing of the product, so any package's tests can use it, with no TestMain:
//
//	db := testdb.New(t)
//	db.Exec(`CREATE TABLE t (id int)`)
//
// Methods that return no error end the test when they fail, so they belong on the
// test's own goroutine; other goroutines use the Try methods.
package testdb

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/sandbox/localpg"
)

// Patience bounds every wait. It is long because a busy machine must not fail a
// test, and a test that passes does not use it up.
const Patience = 90 * time.Second

// The workspace cleans up after itself when the test process ends.
var workspace = sync.OnceValues(localpg.NewWorkspace)

// Workspace returns the test process's workspace, for ports, folders and child processes.
func Workspace(t testing.TB) *localpg.Workspace {
	t.Helper()
	w, err := workspace()
	Must(t, err)
	return w
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Context ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// roomy leaves space for many databases on a server that stays small and quiet.
func roomy(extra localpg.Settings) localpg.Settings {
	settings := localpg.Settings{
		"max_connections": "200", "max_replication_slots": "64", "max_wal_senders": "64",
		"max_prepared_transactions": "16", "shared_buffers": "32MB", "log_checkpoints": "off",
	}
	maps.Copy(settings, extra)
	return settings
}

var shared = sync.OnceValues(func() (*localpg.Server, error) {
	w, err := workspace()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return w.StartServer(ctx, localpg.Options{Settings: roomy(nil)})
})

var databases atomic.Int64

// New returns an empty database on the server that the process's tests share.
// Roles are shared too, and creating a slot waits for every test's open
// transactions: where that matters, use NewServer.
func New(t testing.TB) *DB {
	t.Helper()
	server, err := shared()
	Must(t, err)
	db := (&Server{Server: server, t: t}).Database(fmt.Sprintf("test_%d", databases.Add(1)))
	t.Cleanup(db.dropSlots)
	return db
}

// Server is a server that belongs to one test. The embedded methods that it
// hides return errors.
type Server struct {
	*localpg.Server
	t testing.TB
}

// NewServer starts a server that is removed after the test. It has 200 connections
// and 64 slots and senders, unless the options say otherwise.
func NewServer(t testing.TB, o localpg.Options) *Server {
	t.Helper()
	o.Settings = roomy(o.Settings)
	server, err := Workspace(t).NewServer(Context(t), o)
	Must(t, err)
	return startForTest(t, server)
}

func startForTest(t testing.TB, server *localpg.Server) *Server {
	t.Helper()
	Must(t, server.Start(Context(t)))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of the server on port %d:\n%s", server.Port, localpg.Tail(server.LogFile(), 20))
		}
		Must(t, server.Remove())
	})
	return &Server{Server: server, t: t}
}

// Database creates an empty database.
func (s *Server) Database(name string) *DB {
	s.t.Helper()
	admin := s.Open("postgres")
	admin.Exec("CREATE DATABASE " + pgx.Identifier{name}.Sanitize() + " TEMPLATE template0 STRATEGY file_copy")
	admin.pool.Close()
	return s.Open(name)
}

// Start starts the stopped server.
func (s *Server) Start() {
	s.t.Helper()
	Must(s.t, s.Server.Start(Context(s.t)))
}

// Stop is pg_ctl stop -m fast, and fails the test if that hangs.
func (s *Server) Stop() {
	s.t.Helper()
	Must(s.t, s.Server.Stop(Context(s.t)))
}

// Crash is pg_ctl stop -m immediate.
func (s *Server) Crash() {
	s.t.Helper()
	Must(s.t, s.Server.Crash())
}

// Restart stops the server cleanly and starts it again.
func (s *Server) Restart() {
	s.t.Helper()
	Must(s.t, s.Server.Restart(Context(s.t)))
}

// Backup stops the server, copies its data folder, and starts it again.
func (s *Server) Backup() string {
	s.t.Helper()
	s.Stop()
	backup, err := s.Server.Backup(Context(s.t))
	Must(s.t, err)
	s.Start()
	return backup
}

// Restore stops the server and starts it from a backup.
func (s *Server) Restore(backup string) {
	s.t.Helper()
	s.Stop()
	Must(s.t, s.Server.Restore(Context(s.t), backup))
	s.Start()
}

// Clone starts another server from one of this one's backups.
func (s *Server) Clone(backup string) *Server {
	s.t.Helper()
	clone, err := s.Server.Clone(Context(s.t), backup)
	Must(s.t, err)
	return startForTest(s.t, clone)
}

// BaseBackup starts another server from pg_basebackup of this one.
func (s *Server) BaseBackup() *Server {
	s.t.Helper()
	clone, err := s.Server.BaseBackup(Context(s.t))
	Must(s.t, err)
	return startForTest(s.t, clone)
}
