package localpg

import (
	"context"
	"path/filepath"
	"strconv"
)

// Clone makes another server, not yet started, from one of this server's backups.
// Like a copied machine, it has the replication slots too.
func (s *Server) Clone(ctx context.Context, backup string) (*Server, error) {
	return s.sibling(func(clone *Server) error { return s.workspace.copyFolder(ctx, backup, clone.DataDir()) })
}

// BaseBackup makes another server, not yet started, with pg_basebackup of this
// running one. It has no replication slots.
func (s *Server) BaseBackup(ctx context.Context) (*Server, error) {
	return s.sibling(func(clone *Server) error {
		return run(s.workspace.serverCommand(ctx, filepath.Dir(clone.DataDir()), s.Binaries.Path("pg_basebackup"),
			"--dbname", s.URL("postgres"), "--pgdata", clone.DataDir(), "--checkpoint", "fast", "--no-sync"))
	})
}

// sibling makes a server with an address of its own, whose data folder fill provides.
func (s *Server) sibling(fill func(*Server) error) (_ *Server, err error) {
	w := s.workspace
	clone := &Server{Binaries: s.Binaries, Password: s.Password, workspace: w}
	if clone.Port, err = w.Port(); err != nil {
		return nil, err
	}
	if clone.Dir, err = w.serverFolder(); err != nil {
		return nil, err
	}
	w.mu.Lock()
	w.servers = append(w.servers, clone)
	w.mu.Unlock()
	if err := fill(clone); err != nil {
		return nil, err
	}
	return clone, clone.Configure(Settings{"port": strconv.Itoa(clone.Port), "unix_socket_directories": clone.Dir})
}
