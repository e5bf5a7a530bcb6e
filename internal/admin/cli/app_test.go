package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/model/status"
	"satchel/internal/testbed/testdb"
)

// exits runs a command line, requires the code and the words, and returns standard output.
func exits(t *testing.T, code int, line string, words ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	got := Run(testdb.Context(t), Build{"1.2.3", "abc123"}, strings.Fields("satchel "+line), &stdout, &stderr)
	output := stdout.String() + stderr.String()
	if got != code {
		t.Fatalf("%s: exit %d, want %d:\n%s", line, got, code, output)
	}
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Fatalf("%s: no %q in:\n%s", line, word, output)
		}
	}
	return stdout.String()
}

// scriptedNode gives set answers over a real control socket.
type scriptedNode struct {
	control.Node
	report status.Report
	locks  status.Locks
}

func (n scriptedNode) Status(context.Context, bool) (status.Report, error) { return n.report, nil }
func (n scriptedNode) Locks(context.Context) (status.Locks, error)         { return n.locks, nil }

func (scriptedNode) File(context.Context) (string, error) { return filepath.Abs(localFile) }

func (scriptedNode) BreakLock(_ context.Context, key string) (status.Break, error) {
	return status.Break{}, fmt.Errorf("nobody holds %s", key)
}

func (scriptedNode) Wait(ctx context.Context, watch status.Watcher) error {
	watch(status.Progress{Step: "copying", Done: 1, Total: 2})
	<-ctx.Done()
	return errors.New("hr is behind")
}

func (scriptedNode) Verify(_ context.Context, r control.VerifyRequest, _ status.Watcher) ([]status.Comparison, error) {
	c := status.Comparison{Origin: "hr", Replica: "lib", Table: r.Tables[0], Rows: 1200}
	if c.Table == "s.bad" {
		c.Differences = []status.Difference{{Key: "(id)=(7)", Kind: status.Extra}}
	}
	if r.Repair {
		c.Repair = &status.Repair{Removed: 1, SavedTo: "/saved.csv"}
	}
	return []status.Comparison{c}, nil
}

func (scriptedNode) Resync(_ context.Context, r control.ResyncRequest, _ status.Watcher) ([]status.Repair, error) {
	return []status.Repair{{Origin: r.Origin, Replica: "lib", Table: "s.t", Added: 2}}, errors.New("the link was cut")
}

// serveScript makes a folder with the node's file and socket the current one.
func serveScript(t *testing.T, node scriptedNode) {
	dir := t.TempDir()
	t.Chdir(dir)
	text := "name = 'north'\ndata_dir = '.'\nlisten = '127.0.0.1:0'\ndashboard = 'off'\nvoters = ['north', 'west']\n"
	testdb.Must(t, os.WriteFile(localFile, []byte(text), 0o600))
	listener, err := control.Listen(dir)
	testdb.Must(t, err)
	served := make(chan error)
	go func() { served <- control.Serve(t.Context(), listener, node) }()
	t.Cleanup(func() { testdb.Must(t, <-served) })
}

func TestBadUsage(t *testing.T) {
	for line, words := range map[string]string{
		"":                        "COMMANDS",
		"stats":                   `unknown command "stats"`,
		"help stats":              "stats",
		"-c x status":             "flags go after the command's name",
		"status --yaml":           "satchel status --help",
		"status -c":               "needs an argument",
		"status --config=":        "needs a file's name",
		"status now":              "takes no arguments",
		"keygen -c x":             "not defined",
		"resync s.t --origin hr":  "put flags right after the command's name",
		"resync --origin= s.t":    "needs a database's name",
		"forget":                  "one node",
		"forget a b":              "one node",
		"wait --timeout 60":       "such as 90s",
		"wait --timeout -1s":      "such as 90s",
		"verify s.t -c elsewhere": "comes after an argument",
	} {
		if out := exits(t, ExitUsage, line, words); out != "" {
			t.Errorf("%s: standard output has %q", line, out)
		}
	}
}

func TestMisplacedArgumentsShowNoPassword(t *testing.T) {
	const url = "postgres://u:hunter2@h/db"
	for _, args := range [][]string{{url}, {"status", url}, {"check", "password=hunter2"}, {"plan", "usage.csv", "--from=hr=" + url}} {
		var out bytes.Buffer
		code := Run(t.Context(), Build{}, append([]string{"satchel"}, args...), &out, &out)
		if code != ExitUsage || strings.Contains(out.String(), "hunter2") {
			t.Errorf("%q: exit %d: %s", args, code, out.String())
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	exits(t, ExitOK, "--version", "1.2.3", "abc123")
	for _, command := range commands(Build{}) {
		exits(t, ExitOK, "--help", command.Usage)
		exits(t, ExitOK, command.Name+" --help", "DESCRIPTION")
	}
}

func TestInitOverwritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	exits(t, ExitOK, "init -c new/a.toml")
	first, err := config.Load("new/a.toml")
	testdb.Must(t, err)
	secrets, err := first.Secrets()
	testdb.Must(t, err)
	exits(t, ExitFailure, "status -c new/a.toml", "not running", "satchel run")

	testdb.Must(t, os.WriteFile("new/a.toml", []byte("edited"), 0o600))
	exits(t, ExitFailure, "init -c new/a.toml", "already exists")
	exits(t, ExitOK, "init -c new/b.toml", "Kept the secret")
	text, _ := os.ReadFile("new/a.toml")
	if again, _ := first.Secrets(); string(text) != "edited" || !slices.Equal(again.Keys, secrets.Keys) {
		t.Fatal("a file was overwritten")
	}
	a := exits(t, ExitOK, "keygen")
	b := exits(t, ExitOK, "keygen")
	if a == b || len(a) != len(secrets.Lines[0])+1 {
		t.Fatalf("keygen gave %q and %q", a, b)
	}
}

func TestInitGivesItsFilesToTheFoldersOwner(t *testing.T) {
	folder := t.TempDir()
	owner := os.Geteuid()
	if owner == 0 {
		owner = 65534
		testdb.Must(t, os.Chown(folder, owner, -1))
	}
	exits(t, ExitOK, "init -c "+filepath.Join(folder, localFile))
	for _, name := range []string{localFile, config.DefaultSecretFile} {
		var file unix.Stat_t
		if err := unix.Stat(filepath.Join(folder, name), &file); err != nil || int(file.Uid) != owner {
			t.Errorf("%s belongs to %d, want %d (%v)", name, file.Uid, owner, err)
		}
	}
}

func TestStarterWorksUncommented(t *testing.T) {
	lines := strings.Split(fmt.Sprintf(starter, "north", "data"), "\n")
	for i, line := range lines {
		if strings.Contains(line, " = ") || strings.HasPrefix(line, "# [[") {
			lines[i] = strings.TrimPrefix(line, "# ")
		}
	}
	path := filepath.Join(t.TempDir(), localFile)
	testdb.Must(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	testdb.Must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "map.toml"), []byte("# Shared settings."), 0o600))
	if c, err := config.Load(path); err != nil || len(c.Tables) != 2 || len(c.Warnings) > 0 {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestStatusLayout(t *testing.T) {
	now := time.Date(2026, 3, 2, 12, 0, 0, 0, time.Local)
	var out bytes.Buffer
	printStatus(&out, status.Report{
		Node: "north", Version: "1.2.3", RaftLeader: "north",
		Members: []status.Member{
			{Name: "north", State: status.Alive, Address: "n:7400", Databases: []string{"fin", "hr"}},
			{Name: "south", State: status.Dead, Address: "s:7400", LastSeen: now.Add(-26 * time.Hour), Databases: []string{"lib"}},
		},
		Databases: []status.Database{{Name: "hr", Node: "north", QueueBytes: 25e8, SlotBytes: 4000}},
		Streams: []status.Stream{
			{Origin: "fin", Replica: "hr", State: status.Streaming, StalenessSeconds: 1.25, LatencySeconds: 0.004, CommitAgeSeconds: 75},
			{Origin: "hr", Replica: "fin", State: status.Copying, StalenessSeconds: status.NeverCurrent.Seconds(), Copy: &status.Progress{Step: "receiving", Done: 1, Total: 4}},
			{Origin: "hr", Replica: "lib", State: status.Offline, Error: "south is away", StalenessSeconds: 93600, QueuedBytes: 25e8},
			{Origin: "hr", Replica: "web", State: status.Offline, Error: "west is\n\x1b[2Jdown\u202e", StalenessSeconds: 93600},
		},
		Tables:        []status.Table{{Name: "s.t\tx", Database: "hr", Role: status.Primary}},
		Disagreements: []string{"the maps differ"},
	}, true, now)
	const want = `Node north, version 1.2.3. Raft leader: north.

PROBLEMS
  node "south" does not answer. Remedy: check that node and the link; changes wait in the origins' queues, and the streams resume by themselves. Offline: hr -> lib
  hr -> web is offline: west is\n\x1b[2Jdown\u202e

MAP DISAGREEMENTS
  the maps differ

ORIGIN  REPLICA  STATE                     STALENESS  LATENCY  COMMIT AGE  QUEUED
hr      lib      offline                   1d02h      -        -           2.5 GB
hr      web      offline                   1d02h      -        -           0 B
hr      fin      copying (receiving, 25%)  unknown    -        -           0 B
fin     hr       streaming                 1.2s       4ms      1m15s       unknown

MEMBER  STATE  LAST SEEN                          ADDRESS  DATABASES  LINK
south   dead   1d02h ago, at 2026-03-01 10:00:00  s:7400   lib        -
north   alive  now                                n:7400   fin, hr    -

DATABASE  NODE   QUEUE   WAL HELD  TABLES
hr        north  2.5 GB  4.0 kB    1 primary

TABLE   DATABASE  ROLE     ORIGIN  FOUND EQUAL
s.t\tx  hr        primary  -       -
`
	if out.String() != want {
		t.Fatalf("got:\n%s", out.String())
	}
}

func TestStatusExitCodes(t *testing.T) {
	stream := func(state status.StreamState) status.Report {
		return status.Report{Streams: []status.Stream{{State: state}}}
	}
	for i, c := range []struct {
		report status.Report
		code   int
	}{
		{status.Report{Members: []status.Member{{State: status.Dead}}, Disagreements: []string{"x"}}, ExitOK},
		{stream(status.Copying), ExitOK},
		{stream(status.Offline), ExitFailure},
		{stream(status.Blocked), ExitFailure},
		{status.Report{Databases: []status.Database{{Error: "down"}}}, ExitFailure},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			serveScript(t, scriptedNode{report: c.report})
			exits(t, c.code, "status")
			if out := exits(t, c.code, "status --json", `"tables": []`); !json.Valid([]byte(out)) || strings.Contains(out, "null") {
				t.Fatalf("got %s", out)
			}
		})
	}
}

func TestCommandsOfARunningNode(t *testing.T) {
	serveScript(t, scriptedNode{
		report: status.Report{Node: "north", Members: []status.Member{{Name: "north"}}},
		locks:  status.Locks{Held: []status.Lock{{Key: "seat\n7", Token: 41, Holder: status.Claimer{Node: "south", Since: time.Now()}}}},
	})
	exits(t, ExitFailure, "wait --timeout 10ms", "satchel: hr is behind")
	exits(t, ExitOK, "verify s.good", "s.good (hr -> lib): equal, 1,200 rows")
	exits(t, ExitOK, "verify -- -s.t", "-s.t (hr")
	exits(t, ExitFailure, "verify s.bad", "extra    (id)=(7)", "verify --repair")
	exits(t, ExitOK, "verify --repair s.bad", "1 row removed", "/saved.csv")
	exits(t, ExitFailure, "resync --origin hr", "s.t (hr -> lib): 0 rows removed, 2 rows added", "the link was cut")
	exits(t, ExitOK, "locks", `seat\n7  holds  41     south`)
	exits(t, ExitOK, "locks --json", `"waiters": []`)
	exits(t, ExitFailure, "locks --break k", "nobody holds k")
	exits(t, ExitFailure, "check", "ok: the node is running", `unknown voter "west"`, "secret_file", "1 problem found")
}

func TestProgressIsForTerminalsOnly(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testdb.Must(t, err)
	defer file.Close()
	watch, wipe := showProgress(file)
	watch(status.Progress{Step: "copying", Done: 1, Total: 2})
	wipe()
	if text, _ := os.ReadFile(file.Name()); len(text) > 0 {
		t.Fatalf("a file got %q", text)
	}
}

func TestProgressShowsEachStepWithItsOwnFigure(t *testing.T) {
	var out bytes.Buffer
	m := &meter{out: &out}
	for _, step := range []struct {
		progress status.Progress
		want     string
	}{
		{status.Progress{Step: "preparing"}, "preparing   0%"},
		{status.Progress{Step: "receiving", Done: 1, Total: 2}, "receiving  50%"},
		{status.Progress{Step: "receiving", Done: 2, Total: 2}, "receiving 100%"},
		{status.Progress{Step: "loading", Done: 1, Total: 10}, "loading  10%"},
	} {
		out.Reset()
		m.watch(step.progress)
		if !strings.Contains(out.String(), step.want) {
			t.Errorf("got %q, want %q", out.String(), step.want)
		}
	}
}

func TestCommandsFindOnlyTheirOwnNodeThroughABrokenFile(t *testing.T) {
	serveScript(t, scriptedNode{report: status.Report{Node: "north"}})
	broken := []byte("name = 'north\ndata_dir = '.' # here\n[[tables]\n")
	testdb.Must(t, os.WriteFile(localFile, broken, 0o600))
	if out := exits(t, ExitFailure, "status --json", "satchel.toml:1: not valid TOML", "would not start again"); !json.Valid([]byte(out)) {
		t.Errorf("the warning is in the report: %s", out)
	}
	exits(t, ExitOK, "locks", "warning: the node is running", "satchel.toml:1: ")
	testdb.Must(t, os.WriteFile("other.toml", broken, 0o600))
	if out := exits(t, ExitFailure, "status -c other.toml", "other.toml:1: not valid TOML"); out != "" {
		t.Errorf("another file's node has answered: %s", out)
	}
}
