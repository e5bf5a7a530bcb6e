package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// runAsWritten runs a command on the node's files as they are on disk.
func runAsWritten(t *testing.T, n *testbed.Node, code int, command string, words ...string) {
	t.Helper()
	result, err := n.Node.Run(testbed.Context(t), command)
	testbed.Must(t, err)
	if result.Code != code {
		t.Fatalf("%s: exit code %d, want %d\n%s", command, result.Code, code, result.Output())
	}
	testbed.Must(t, testbed.Mentions(result.Output(), words...))
}

// refusedByCheckAndRun requires both commands to fail with the words.
func refusedByCheckAndRun(t *testing.T, n *testbed.Node, words ...string) {
	t.Helper()
	runAsWritten(t, n, 1, "check", words...)
	runAsWritten(t, n, 1, "run", words...)
}

func rewriteFile(t *testing.T, path string, edit func(string) string) {
	t.Helper()
	text, err := os.ReadFile(path)
	testbed.Must(t, err)
	testbed.Must(t, os.WriteFile(path, []byte(edit(string(text))), 0o600))
}

func awaitDatabaseError(n *testbed.Node, name string, words ...string) {
	n.AwaitStatus(func(report status.Report) error {
		for _, database := range report.Databases {
			if database.Name == name {
				return testbed.Mentions(database.Error, words...)
			}
		}
		return fmt.Errorf("no database %s in the status", name)
	})
}

func TestConfigMistakesGiveLineAndRemedy(t *testing.T) {
	t.Parallel()
	const file = `name = "north"
data_dir = "data"
[databases]
finance = "postgres:///finance"
[[tables]]
match = ["public.budget"]
primary = "finance"
replicas = ["library"]
`
	n := testbed.New(t, testbed.Options{}).Node("north")
	for text, words := range map[string][]string{
		strings.Replace(file, "data_dir", "data_dri", 1):   {"satchel.toml:2:", `unknown key "data_dri"`, `"data_dir"`},
		strings.Replace(file, `"finance"`, `"finanse"`, 1): {"satchel.toml:7:", `unknown database name "finanse"`, `"finance"`},
		file + "[[tables]]\nmatch = ['public.budget']\nprimary = 'hr'\nreplicas = ['library']": {
			"satchel.toml:9:", `"public.budget" has two primaries`, "line 5", "keep one primary",
		},
	} {
		testbed.Must(t, os.WriteFile(n.ConfigFile(), []byte(text), 0o600))
		refusedByCheckAndRun(t, n, words...)
	}
}

func TestConfigSecretThatOthersCanRead(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{}).Node("north")
	testbed.Must(t, n.Write())
	testbed.Must(t, os.Chmod(n.Config.SecretFile, 0o644))
	refusedByCheckAndRun(t, n, "secret_file", "chmod 600")
}

func TestConfigPortInUse(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{}).Node("north")
	testbed.Must(t, n.Write())
	for setting, address := range map[string]string{"listen": n.Config.Listen, "dashboard": n.Config.Dashboard} {
		squatter, err := net.Listen("tcp", address)
		testbed.Must(t, err)
		refusedByCheckAndRun(t, n, setting, address, "already in use")
		testbed.Must(t, squatter.Close())
	}
	squatter, err := net.ListenPacket("udp", n.Config.Listen)
	testbed.Must(t, err)
	defer squatter.Close()
	refusedByCheckAndRun(t, n, "listen", "udp", "another port")
}

func TestConfigDataDirInUse(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	first, second := c.Node("north"), c.Node("south")
	first.Config.DataDir = filepath.Join(first.Dir, strings.Repeat("too-long-for-a-socket-", 6))
	first.Start()
	first.Exits(0, "check") // its own data_dir and ports are no finding
	runAsWritten(t, first, 1, "run", "in use")

	second.Config.DataDir = first.Config.DataDir
	testbed.Must(t, second.Write())
	refusedByCheckAndRun(t, second, "data_dir", "in use")
	second.Config.DataDir = second.ConfigFile()
	testbed.Must(t, second.Write())
	refusedByCheckAndRun(t, second, "data_dir")
	first.Exits(0, "status")
}

func TestConfigFixMakesAServerFit(t *testing.T) {
	t.Parallel()
	for setting, value := range map[string]string{"wal_level": "replica", "max_replication_slots": "0", "max_wal_senders": "0"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			c := testbed.New(t, testbed.Options{Server: localpg.Options{Settings: localpg.Settings{setting: value}}})
			n := c.Node("north")
			hr, library := n.Database("hr"), n.Database("library")
			hr.Exec(`CREATE TABLE person AS SELECT 1 AS id`)
			c.Map(testbed.Rule("public.person", "hr", "library"))
			testbed.Must(t, testbed.Mentions(n.Exits(1, "check"), setting+" is "+value, "check --fix"))
			n.Start()
			awaitDatabaseError(n, "hr", setting, "check --fix")
			testbed.Must(t, testbed.Mentions(n.Exits(1, "check", "--fix"), "set "+setting, "restart PostgreSQL"))
			n.Server.Restart()
			library.AwaitEqual(hr, "public.person")
			n.Exits(0, "check")
		})
	}
}

func TestConfigBadDatabasesDoNotStopTheOthers(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	n := c.Node("north")
	hr, library, weak := n.Database("hr"), n.Database("library"), n.Database("weak")
	weak.Exec(`CREATE ROLE clerk LOGIN`)
	away := testdb.NewServer(t, localpg.Options{})
	down := away.Database("down")
	away.Stop()
	n.Config.Databases["weak"] = weak.As("clerk").URL
	n.Config.Databases["down"] = down.URL
	n.Config.Databases["absent"] = n.Server.URL("absent")
	n.Config.Databases["barred"] = fmt.Sprintf("postgres://clerk:hunter2@127.0.0.1:%d/barred", n.Server.Port)
	n.Config.Databases["garbled"] = "postgres://clerk:hunter2@127.0.0.1:port/garbled"
	hr.Exec(`CREATE TABLE person AS SELECT 1 AS id`)
	c.Map(testbed.Rule("public.person", "hr", "library", "weak", "down", "absent", "barred", "garbled"))

	n.Start()
	hr.Exec(`INSERT INTO person VALUES (2)`)
	library.AwaitEqual(hr, "public.person")
	findings := n.Exits(1, "check")
	for name, remedy := range map[string]string{
		"weak": `ALTER ROLE "clerk" SUPERUSER`, "down": "start the server", "absent": "create the database", "barred": ".pgpass", "garbled": "libpq URL",
	} {
		testbed.Must(t, testbed.Mentions(findings, "database "+name, remedy))
		awaitDatabaseError(n, name, remedy)
	}
	if output := findings + n.Exits(1, "status") + n.Log(); strings.Contains(output, "hunter2") {
		t.Errorf("the password shows in:\n%s", output)
	}

	away.Start()
	hr.Exec(`ALTER ROLE clerk SUPERUSER`)
	down.AwaitEqual(hr, "public.person")
	weak.AwaitEqual(hr, "public.person")
}

func TestConfigSavedOnWindows(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(`CREATE TABLE "seção" AS SELECT 1 AS id`)
	c.Map(testbed.Rule("public.seção", "hr", "library"))
	hr.Node.Start()

	n := library.Node
	testbed.Must(t, n.Write())
	for _, path := range []string{n.ConfigFile(), n.Config.SecretFile} {
		rewriteFile(t, path, func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") })
	}
	runAsWritten(t, n, 0, "check")
	process, err := localpg.StartProcess(n.Command(testbed.Context(t), "run"), n.LogFile())
	testbed.Must(t, err)
	defer func() { testbed.Must(t, process.End(testbed.Context(t), os.Interrupt)) }()
	library.AwaitEqual(hr.DB, "public.seção")
}

func TestConfigInitThenCheck(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{}).Node("north")
	hr := n.Database("hr")
	runAsWritten(t, n, 0, "init", "cluster.secret")
	rewriteFile(t, n.ConfigFile(), strings.NewReplacer(
		"0.0.0.0:7400", n.Config.Listen, "127.0.0.1:7401", n.Config.Dashboard, // the usual ports may be taken here
		`# hr = "postgres:///hr"`, fmt.Sprintf("hr = %q", hr.URL),
	).Replace)
	runAsWritten(t, n, 0, "check", "ok: database hr")
	runAsWritten(t, n, 1, "init", "already exists")
	runAsWritten(t, n, 0, "check", "ok: database hr")
}

func TestConfigMistakeAtReloadKeepsTheOldMap(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	n := c.Node("north")
	hr, library := n.Database("hr"), n.Database("library")
	hr.Exec(`CREATE TABLE person AS SELECT 1 AS id`)
	c.Map(testbed.Rule("public.person", "hr", "library"))
	n.Start()
	n.Map(testbed.Rule("person", "hr", "library"))
	n.AwaitLog("has no schema")
	hr.Exec(`INSERT INTO person VALUES (2)`)
	library.AwaitEqual(hr, "public.person")
}

func TestConfigGarbledConnectionStringShowsNoPassword(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{}).Node("north")
	n.Config.Databases["hr"] = "postgres://clerk:hunter2@:port/hr"
	output := n.Exits(1, "check")
	testbed.Must(t, testbed.Mentions(output, "satchel.toml:", "database hr", "libpq URL"))
	if strings.Contains(output, "hunter2") {
		t.Errorf("the password shows in:\n%s", output)
	}
}
