package localpg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// janitorScript leads the process group of everything that a workspace starts.
// Its input ends when the program does, even by kill -9 or a test's time-out; it
// then stops that group and removes the folder.
const janitorScript = `trap '' QUIT INT HUP TERM
read -r _
kill -s QUIT 0
kill -s CONT 0
for _ in 1 2 3 4 5; do sleep 1; rm -rf "$1" && break; done`

// Workspace is a temporary folder with the processes and ports that belong to it.
// It is safe for concurrent use.
type Workspace struct {
	Dir string

	account  *syscall.Credential // whom servers run as; nil unless this program is root
	janitor  *exec.Cmd
	lifeline io.Closer

	mu      sync.Mutex
	servers []*Server
	ports   []io.Closer

	templateMu sync.Mutex
	templates  map[Binaries]template
}

// NewWorkspace makes an empty workspace.
func NewWorkspace() (*Workspace, error) {
	account, err := serverAccount()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "satchel-")
	if err != nil {
		return nil, err
	}
	w := &Workspace{Dir: dir, account: account, templates: map[Binaries]template{}}
	if err := w.open(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return w, nil
}

func (w *Workspace) open() (err error) {
	if w.account != nil {
		// The servers' account must pass through to its own folders.
		if err := os.Chmod(w.Dir, 0o711); err != nil {
			return err
		}
	}
	w.janitor = exec.Command("/bin/sh", "-c", janitorScript, "satchel-janitor", w.Dir)
	w.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if w.lifeline, err = w.janitor.StdinPipe(); err != nil {
		return err
	}
	return w.janitor.Start()
}

// serverAccount picks an unprivileged account, as PostgreSQL refuses to run as root.
func serverAccount() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		account, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseInt(account.Uid, 10, 64)
		gid, gidErr := strconv.ParseInt(account.Gid, 10, 64)
		return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
	}
	return nil, errors.New("PostgreSQL does not run as root, and there is no account postgres or nobody; run this as an ordinary user")
}

// Command prepares a process that cannot outlive the program. It does not see the
// terminal's Ctrl-C, nor the PG* variables that are meant for the user's own servers.
func (w *Workspace) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: w.janitor.Process.Pid}
	return cmd
}

// serverCommand is Command as the servers' account, which may not be able to
// enter the caller's working folder.
func (w *Workspace) serverCommand(ctx context.Context, dir, program string, args ...string) *exec.Cmd {
	cmd := w.Command(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	cmd.SysProcAttr.Credential = w.account
	return cmd
}

// serverFolder makes a folder that only the servers' account and root can enter.
func (w *Workspace) serverFolder() (string, error) {
	dir, err := os.MkdirTemp(w.Dir, "pg")
	if err != nil {
		return "", err
	}
	return dir, w.handOver(dir)
}

func (w *Workspace) handOver(path string) error {
	if w.account == nil {
		return nil
	}
	return os.Chown(path, int(w.account.Uid), int(w.account.Gid))
}

// Close stops the servers and removes the folder. Processes started through
// Command are the caller's to end first.
func (w *Workspace) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var errs []error
	for _, server := range w.servers {
		errs = append(errs, server.Remove())
	}
	for _, port := range w.ports {
		errs = append(errs, port.Close())
	}
	errs = append(errs, os.RemoveAll(w.Dir), syscall.Kill(-w.janitor.Process.Pid, syscall.SIGKILL))
	_ = w.janitor.Wait() // reports the kill
	return errors.Join(errs...)
}

// run runs a command and puts its output into the error.
func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Path, err, out)
	}
	return nil
}
