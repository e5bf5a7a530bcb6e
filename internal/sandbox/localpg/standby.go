package localpg

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// Follow makes a stopped server a standby of another, through a physical slot there that has its Name.
func (s *Server) Follow(primary *Server) error {
	signal := filepath.Join(s.DataDir(), "standby.signal")
	if err := os.WriteFile(signal, nil, 0o600); err != nil {
		return err
	}
	if err := s.workspace.handOver(signal); err != nil {
		return err
	}
	conninfo := fmt.Sprintf("host='%s' port=%d user=%s dbname=postgres application_name=%s", primary.Dir, primary.Port, Superuser, s.Name())
	return s.Configure(Settings{"primary_conninfo": conninfo, "primary_slot_name": s.Name(), "wal_retrieve_retry_interval": "100ms"})
}

// Name is what the server is called as a standby.
func (s *Server) Name() string { return "server_" + strconv.Itoa(s.Port) }

// Rewind runs pg_rewind on a stopped server, which then has the source's settings but for its own address.
func (s *Server) Rewind(ctx context.Context, source *Server) error {
	err := run(s.workspace.serverCommand(ctx, s.Dir, s.Binaries.Path("pg_rewind"),
		"--target-pgdata", s.DataDir(), "--source-server", source.URL("postgres"), "--no-sync"))
	if err != nil {
		return err
	}
	return s.Configure(Settings{"port": strconv.Itoa(s.Port), "unix_socket_directories": s.Dir})
}

// Command prepares a program that runs as the server's account, such as one that manages it.
func (s *Server) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return s.workspace.serverCommand(ctx, s.Dir, program, args...)
}
