package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
)

// Superuser is the name of every server's first role.
const Superuser = "postgres"

// template is a data folder fresh from initdb.
type template struct {
	data     string
	password string
}

// template runs initdb once for each installation: a copy is several times quicker.
func (w *Workspace) template(ctx context.Context, b Binaries) (template, error) {
	w.templateMu.Lock()
	defer w.templateMu.Unlock()
	if t, ok := w.templates[b]; ok {
		return t, nil
	}
	dir, err := w.serverFolder()
	if err != nil {
		return template{}, err
	}
	t, err := w.initdb(ctx, b, dir)
	if err == nil {
		w.templates[b] = t
	}
	return t, err
}

// initdb trusts the Unix socket, which the server's folder guards, and asks for a
// password on loopback, which every local user can reach.
func (w *Workspace) initdb(ctx context.Context, b Binaries, dir string) (template, error) {
	t := template{data: filepath.Join(dir, "data"), password: rand.Text()}
	passwordFile := filepath.Join(dir, "password")
	if err := errors.Join(os.WriteFile(passwordFile, []byte(t.password), 0o600), w.handOver(passwordFile)); err != nil {
		return template{}, err
	}
	args := []string{
		"--pgdata", t.data, "--username", Superuser, "--pwfile", passwordFile, "--no-sync",
		"--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8", "--locale=C",
	}
	if b.Major >= 18 {
		args = append(args, "--no-data-checksums") // as before 18, which pg_upgrade requires
	}
	return t, run(w.serverCommand(ctx, dir, b.Path("initdb"), args...))
}

// copyFolder copies a stopped server's data to a folder that does not exist yet.
func (w *Workspace) copyFolder(ctx context.Context, from, to string) error {
	return run(w.serverCommand(ctx, filepath.Dir(to), "cp", "-Rp", from, to))
}
