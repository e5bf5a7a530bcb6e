package e2e

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
)

var saveRelease = flag.String("release.save", "", "first save what this tree writes as testdata/release/`NAME`.zip")

// A fixture is the two sites during an outage: library went down while it held
// the lock on payroll, and hr, the one voter, has queued changes for it since.
// For each site there is its data_dir, as NAME/, and a dump, as NAME.sql.
func TestReleaseFixtures(t *testing.T) {
	t.Parallel()
	if *saveRelease != "" {
		saveFixture(t, filepath.Join("testdata", "release", *saveRelease+".zip"))
	}
	paths, _ := filepath.Glob("testdata/release/*.zip")
	if len(paths) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { finishOutage(t, restoreFixture(t, path)) })
	}
}

func finishOutage(t *testing.T, s twoSites) {
	s.library.Fails("25006", `DELETE FROM person`)
	s.library.Exec(createShelves)
	s.hr.Exec(createLoans + `; INSERT INTO desk.loan DEFAULT VALUES`)
	s.hr.Node.Start()
	s.hr.Node.AwaitMember("library", status.Dead)
	held := []string{"payroll", "library"}
	if _, err := os.Stat(filepath.Join(s.hr.Node.Config.DataDir, "homes")); err == nil {
		held = append(held, "desk:1")
	}
	testbed.Eventually(t, func() error { return testbed.Mentions(s.hr.Node.Run("locks").Stdout, held...) })
	if stream := testbed.Stream(s.hr.Node.Status(), "hr", "library"); stream.QueuedBytes == 0 {
		t.Fatalf("the backlog is gone: %+v", stream)
	}

	// Only the backlog can bring the sites together: a copy would not overwrite the rows that differ.
	s.library.Node.Start()
	s.converge()
	s.flows()
	s.hr.Node.Wait()
	testbed.Must(t, equalsQuery(s.library.DB, s.hr.DB, shelves))
	s.library.Expect(`SELECT array_agg(id ORDER BY id) FROM desk.loan`, s.hr.Text(`SELECT array_agg(id ORDER BY id) FROM desk.loan`))
	s.library.Fails("25006", `DELETE FROM desk.loan`)
	s.library.Expect(`SELECT satchel.lock('payroll') > (SELECT token FROM last_lock)`, "t")
	s.AwaitHomes()
	s.hr.Expect(`SELECT satchel.lock('desk:1') > (SELECT token FROM last_lock)`, "t")
	for _, n := range s.Nodes {
		if problems := n.Status().Problems; len(problems) > 0 || strings.Contains(n.Log(), "starts a new history") {
			t.Errorf("node %s did not take all of its files: %q", n.Name, problems)
		}
	}
}

// shelves is new to a fixture of the first release, and stored in later ones.
var shelves = testbed.Projection("lists.shelves", placement.Projection{
	From: "stock.shelf", Columns: []string{"id", "upper(name) AS name"}, Where: "id > 1", LocalColumns: []string{"seen"},
}, "library", "hr")

const createShelves = `CREATE SCHEMA IF NOT EXISTS stock; CREATE TABLE IF NOT EXISTS stock.shelf (id int PRIMARY KEY, name text);
	INSERT INTO stock.shelf VALUES (1, 'closed'), (2, 'open') ON CONFLICT DO NOTHING`

// In fixtures since version 3, the primary of desk.loan has moved from library to hr.
const createLoans = `CREATE SCHEMA IF NOT EXISTS desk; CREATE TABLE IF NOT EXISTS desk.loan (id serial PRIMARY KEY)`

func mapFixture(c *testbed.Cluster, loanPrimary, loanReplica string) {
	c.Map(testbed.Rule(everyTable, "hr", "library"), shelves, testbed.Rule("desk.loan", loanPrimary, loanReplica))
}

func fixtureSites(t *testing.T) twoSites {
	c := testbed.New(t, testbed.Options{})
	s := twoSites{Cluster: c, hr: c.Site("hr"), library: c.Site("library")}
	mapFixture(c, "hr", "library")
	c.Voters("hr")
	c.Locks(testbed.Home("hr", "desk:*")) // stored in fixtures since version 3
	return s
}

// standIn is a node's address in a fixture, which must not name a port that another program may have.
func standIn(n *testbed.Node) string { return n.Name + ".invalid:7400" }

func readdress(t *testing.T, dataDir string, pairs ...string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dataDir, "*.json"))
	for _, path := range paths {
		putFile(t, path, []byte(strings.NewReplacer(pairs...).Replace(string(fileContent(t, path)))))
	}
}

func restoreFixture(t *testing.T, path string) twoSites {
	archive, err := zip.OpenReader(path)
	testbed.Must(t, err)
	defer archive.Close()
	s := fixtureSites(t)
	for _, site := range []testbed.Site{s.hr, s.library} {
		dump, err := fs.ReadFile(archive, site.Node.Name+".sql")
		testbed.Must(t, err)
		site.Script(string(dump))
		files, err := fs.Sub(archive, site.Node.Name)
		dataDir := site.Node.Config.DataDir
		testbed.Must(t, errors.Join(err, os.Mkdir(dataDir, 0o700), os.CopyFS(dataDir, files)))
		readdress(t, dataDir, standIn(s.hr.Node), s.hr.Node.Address(), standIn(s.library.Node), s.library.Node.Address())
	}
	return s
}

func saveFixture(t *testing.T, path string) {
	s := fixtureSites(t)
	s.hr.Exec(createPeople + `; CREATE TABLE last_lock (token bigint)`)
	s.library.Exec(createShelves + `;` + createLoans + `; INSERT INTO desk.loan DEFAULT VALUES`)
	mapFixture(s.Cluster, "library", "hr")
	s.Start()
	s.Sync()
	mapFixture(s.Cluster, "hr", "library")
	s.hr.Node.Exits(0, "promote")
	s.Sync()
	var token int64
	holder := s.library.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN`)
	testbed.Must(t, errors.Join(err, holder.QueryRow(testbed.Context(t), `SELECT satchel.lock('payroll')`).Scan(&token)))
	s.AwaitHomes()
	_, err = holder.Exec(testbed.Context(t), `SELECT satchel.lock('desk:1')`)
	testbed.Must(t, err)
	s.library.Node.Kill()
	s.hr.Exec(editPeople)
	s.hr.Exec(`ALTER TABLE person ADD COLUMN campus text DEFAULT 'São Carlos'`)
	s.hr.Exec(editPeople + `; INSERT INTO last_lock VALUES (` + strconv.FormatInt(token, 10) + `)`)
	awaitSlot(s.hr.DB)
	s.hr.Node.Stop()

	folder := t.TempDir()
	for _, site := range []testbed.Site{s.hr, s.library} {
		name, dataDir := site.Node.Name, site.Node.Config.DataDir
		readdress(t, dataDir, s.hr.Node.Address(), standIn(s.hr.Node), s.library.Node.Address(), standIn(s.library.Node))
		hosts, err := pg.Hosts(site.URL)
		testbed.Must(t, err)
		readdress(t, filepath.Join(dataDir, "servers"), hosts[0], name+".invalid:5432")
		sockets, _ := filepath.Glob(filepath.Join(dataDir, "*.sock"))
		for _, socket := range sockets {
			testbed.Must(t, os.Remove(socket))
		}
		testbed.Must(t, os.CopyFS(filepath.Join(folder, name), os.DirFS(dataDir)))
		putFile(t, filepath.Join(folder, name+".sql"), []byte(portableDump(site.DB)))
	}
	requireNone(t, folder, filepath.Dir(s.hr.Node.Dir), "127.0.0.1:")

	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	testbed.Must(t, errors.Join(archive.AddFS(os.DirFS(folder)), archive.Close()))
	if packed.Len() > 200e3 {
		t.Fatalf("the fixture has grown to %d bytes", packed.Len())
	}
	putFile(t, path, packed.Bytes())
}

func requireNone(t *testing.T, folder string, texts ...string) {
	t.Helper()
	testbed.Must(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		for _, text := range texts {
			if err == nil && !entry.IsDir() && bytes.Contains(fileContent(t, path), []byte(text)) {
				t.Fatalf("%s holds %q", path, text)
			}
		}
		return err
	}))
}

// Older clients lack \restrict, whose key also differs from dump to dump.
var restriction = regexp.MustCompile(`(?m)^\\(un)?restrict .*\n`)

// portableDump leaves out the port of the running node's lock endpoint.
func portableDump(db *testbed.DB) string {
	return restriction.ReplaceAllString(db.Tool("pg_dump", "--exclude-table-data=satchel_private.endpoint"), "")
}
