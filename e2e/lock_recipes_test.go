package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/homes"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// lockRecipe returns the first code block under a heading of the manual.
func lockRecipe(t *testing.T, heading string) string {
	page, err := os.ReadFile("../docs/locks.md")
	testbed.Must(t, err)
	found := regexp.MustCompile("(?s)# " + regexp.QuoteMeta(heading) + "\n.*?```\\w+\n(.*?)```").FindSubmatch(page)
	if found == nil {
		t.Fatalf("docs/locks.md has no recipe under %q", heading)
	}
	return string(found[1])
}

func writeRecipe(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	testbed.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// runRecipe runs a program at all sites at once. Together they must take each seat once.
func (s *lockSites) runRecipe(seats int, program func(testbed.Site) *exec.Cmd) {
	s.t.Helper()
	var runs errgroup.Group
	for _, site := range s.all() {
		cmd := program(site)
		runs.Go(func() error {
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	}
	testbed.Must(s.t, runs.Wait())
	s.Sync()
	s.a.Expect(`SELECT count(*), count(DISTINCT n), max(n) FROM seat`, fmt.Sprintf("%[1]d|%[1]d|%[1]d", seats))
}

func TestLockRecipeForPsql(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	script := writeRecipe(t, "seat.sql", lockRecipe(t, "Locks"))
	s.runRecipe(6, func(site testbed.Site) *exec.Cmd {
		return site.Server.Tool(testbed.Context(t), "psql", "-Xv", "ON_ERROR_STOP=1", "-f", script, "-f", script, site.URL)
	})
}

func TestLockRecipeForPgx(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	source := writeRecipe(t, "main.go", `package main
		import ("context"; "os"; "github.com/jackc/pgx/v5"; "github.com/jackc/pgx/v5/pgxpool")
		func main() {
			pool, err := pgxpool.New(context.Background(), os.Args[1])
			for i := 0; i < 10 && err == nil; i++ { err = takeSeat(context.Background(), pool, "42") }
			if err != nil { panic(err) }
		}
		`+lockRecipe(t, "Go, with pgx"))
	program := filepath.Join(t.TempDir(), "recipe")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	s.runRecipe(30, func(site testbed.Site) *exec.Cmd { return exec.CommandContext(testbed.Context(t), program, site.URL) })
}

func TestLockRecipeThroughPgBouncer(t *testing.T) {
	forEachGrantor(t, bothKinds, sellThroughPgBouncer)
}

func sellThroughPgBouncer(t *testing.T, locks ...homes.Rule) {
	s := startLockSites(t, testbed.Options{}, locks...)
	port := startPgBouncer(t, s.a.Server)
	script := writeRecipe(t, "seat.sql", lockRecipe(t, "Locks"))
	// At each site, four clients share two server connections.
	s.runRecipe(60, func(site testbed.Site) *exec.Cmd {
		return site.Server.Tool(testbed.Context(t), "pgbench", "-n", "-c4", "-t5", "-f", script,
			"host=127.0.0.1 user=postgres port="+strconv.Itoa(port)+" dbname="+site.Name)
	})
}

func startPgBouncer(t *testing.T, server *testdb.Server) (port int) {
	w := testdb.Workspace(t)
	port, err := w.Port()
	testbed.Must(t, err)
	config := writeRecipe(t, "pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%d user=postgres password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
`, server.Port, server.Password, port))
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer"
	}
	args := []string{config}
	if os.Geteuid() == 0 {
		args = []string{"-u", "nobody", config}
	}
	process, err := localpg.StartProcess(w.Command(testbed.Context(t), program, args...), filepath.Join(t.TempDir(), "log"))
	testbed.Must(t, err)
	t.Cleanup(func() { _ = process.Signal(syscall.SIGKILL) })
	testbed.Must(t, process.Await(testbed.Context(t), func() error {
		return server.Tool(t.Context(), "pg_isready", "-d", "host=127.0.0.1 dbname=a port="+strconv.Itoa(port)).Run()
	}))
	return port
}
