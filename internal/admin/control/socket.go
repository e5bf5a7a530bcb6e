package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

const (
	socketName = "control.sock"
	// maxSocketPath is what fits a socket address on every supported system.
	maxSocketPath = 103
)

// ErrNotRunning means that no node answers in the data directory.
var ErrNotRunning = errors.New("the node is not running")

// Listen opens the socket in dataDir, which must exist, for this user alone. It
// replaces one that a crashed node left, and refuses if a node answers there.
func Listen(dataDir string) (net.Listener, error) {
	if conn, err := connect(context.Background(), dataDir); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("data_dir %s is in use by a running node; stop that one, or give this one a data_dir of its own", dataDir)
	}
	path := filepath.Join(dataDir, socketName)
	listener, err := bindPrivately(path)
	if err != nil {
		return nil, fmt.Errorf("open the control socket in data_dir: %w", err)
	}
	return &socket{listener, sync.OnceFunc(func() { _ = os.Remove(path) })}, nil
}

// bindPrivately makes the socket in a closed folder, so that there is no moment
// at which the umask decides who may connect.
func bindPrivately(path string) (net.Listener, error) {
	folder, err := os.MkdirTemp(filepath.Dir(path), ".bind")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	draft := filepath.Join(folder, "s")
	listener, err := withShortPath(draft, func(name string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err = os.Chmod(draft, 0o600); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

type socket struct {
	net.Listener
	unlink func()
}

func (s *socket) Close() error {
	s.unlink()
	return s.Listener.Close()
}

func connect(ctx context.Context, dataDir string) (net.Conn, error) {
	conn, err := withShortPath(filepath.Join(dataDir, socketName), func(name string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", name)
	})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTSOCK):
		return nil, fmt.Errorf("%w (nothing answers in data_dir %s); start it with `satchel run` or `systemctl start satchel`, or name its file with -c; a node keeps its data_dir until it is restarted", ErrNotRunning, dataDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; only the node's user may open its socket, so run this as the owner of %s (sudo -u)", err, dataDir)
	}
	return conn, err
}

// withShortPath calls use with a name for path that fits a socket address: the path
// itself, or one through a temporary link to its folder.
func withShortPath[T any](path string, use func(name string) (T, error)) (T, error) {
	if len(path) <= maxSocketPath {
		return use(path)
	}
	var none T
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return none, err
	}
	detour, err := os.MkdirTemp("/tmp", "satchel") // TMPDIR may be long itself
	if err != nil {
		return none, err
	}
	defer func() { _ = os.RemoveAll(detour) }()
	if err := os.Symlink(folder, filepath.Join(detour, "d")); err != nil {
		return none, err
	}
	return use(filepath.Join(detour, "d", filepath.Base(path)))
}
