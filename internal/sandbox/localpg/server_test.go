package localpg_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

var must = testdb.Must

func TestWrongPGBINIsNotPassedOver(t *testing.T) {
	t.Setenv("PGBIN", t.TempDir())
	if found, err := localpg.Find(); err == nil || !strings.Contains(err.Error(), "PGBIN") {
		t.Fatalf("got %v, %v", found, err)
	}
}

func TestServerIsClosedToOtherUsers(t *testing.T) {
	server := testdb.NewServer(t, localpg.Options{})
	conn, err := pgconn.Connect(t.Context(), server.TCPURL("postgres"))
	must(t, err)
	must(t, conn.Close(t.Context()))

	_, err = pgconn.Connect(t.Context(), strings.Replace(server.TCPURL("postgres"), server.Password, "wrong", 1))
	if testdb.SQLState(err) != "28P01" {
		t.Errorf("a wrong password gave %v", err)
	}
	info, err := os.Stat(server.Dir)
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's folder has mode %v", info.Mode())
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	_, err := testdb.Workspace(t).StartServer(t.Context(), localpg.Options{Settings: localpg.Settings{"wal_level": "it's odd"}})
	if err == nil || !strings.Contains(err.Error(), "it's odd") {
		t.Fatalf("got %v", err)
	}
}

// The test runs itself as the program that owns the workspace.
func TestNothingOutlivesTheProgram(t *testing.T) {
	if os.Getenv("LOCALPG_OWNER") != "" {
		w, err := localpg.NewWorkspace()
		must(t, err)
		server, err := w.StartServer(t.Context(), localpg.Options{})
		must(t, err)
		fmt.Println(server.PID(), w.Dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		must(t, w.Close())
		return
	}
	for _, ending := range []string{"close", "kill"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestNothingOutlivesTheProgram$")
			owner.Env = append(os.Environ(), "LOCALPG_OWNER=1")
			in, inErr := owner.StdinPipe()
			out, outErr := owner.StdoutPipe()
			must(t, errors.Join(inErr, outErr, owner.Start()))
			var pid int
			var dir string
			_, err := fmt.Fscanln(bufio.NewReader(out), &pid, &dir)
			must(t, err)

			if ending == "close" {
				must(t, errors.Join(in.Close(), owner.Wait()))
			} else {
				must(t, owner.Process.Kill())
				_ = owner.Wait() // reports the kill
			}
			testdb.Eventually(t, func() error {
				if _, err := os.Stat(dir); err == nil || alive(pid) {
					return fmt.Errorf("folder %s or server %d is left", dir, pid)
				}
				return nil
			})
		})
	}
}

// alive does not count a zombie, which a container's first process may never reap.
func alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ")
}
