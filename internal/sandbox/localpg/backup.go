package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
)

var errRunning = errors.New("the server must be stopped first")

// Backup copies the stopped server's data folder, slots included, and returns the copy's path.
func (s *Server) Backup(ctx context.Context) (string, error) {
	if s.Running() {
		return "", errRunning
	}
	backup := filepath.Join(s.Dir, "backup-"+rand.Text())
	return backup, s.workspace.copyFolder(ctx, s.DataDir(), backup)
}

// Restore puts one of its own backups in place of the stopped server's data folder.
func (s *Server) Restore(ctx context.Context, backup string) error {
	if s.Running() {
		return errRunning
	}
	if err := os.RemoveAll(s.DataDir()); err != nil {
		return err
	}
	return s.workspace.copyFolder(ctx, backup, s.DataDir())
}

// Upgrade runs pg_upgrade on the stopped server, which keeps its address and settings.
func (s *Server) Upgrade(ctx context.Context, to Binaries) error {
	if s.Running() {
		return errRunning
	}
	dir, err := s.workspace.serverFolder()
	if err != nil {
		return err
	}
	next, err := s.workspace.initdb(ctx, to, dir)
	if err != nil {
		return err
	}
	settings, err := os.ReadFile(filepath.Join(s.DataDir(), "postgresql.conf"))
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(next.data, "postgresql.conf"), settings, 0o600); err != nil {
		return err
	}
	err = run(s.workspace.serverCommand(ctx, dir, to.Path("pg_upgrade"), "--no-sync", "--username", Superuser,
		"--old-bindir", s.Binaries.Dir, "--old-datadir", s.DataDir(), "--new-bindir", to.Dir, "--new-datadir", next.data))
	if err != nil {
		logs, _ := filepath.Glob(filepath.Join(next.data, "pg_upgrade_output.d", "*", "log", "pg_upgrade_dump_*.log"))
		for _, log := range logs {
			err = errors.Join(err, errors.New(Tail(log, 10)))
		}
		return err
	}
	if err := os.RemoveAll(s.DataDir()); err != nil {
		return err
	}
	s.Binaries = to
	return errors.Join(os.Rename(next.data, s.DataDir()), os.RemoveAll(dir))
}
