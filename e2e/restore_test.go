package e2e

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// dumpForRestore takes a dump, and returns the function that restores it in place with the flags of
// pg_restore. Without any it goes through psql.
func dumpForRestore(t *testing.T, db *testbed.DB, flags ...string) (restore func()) {
	t.Helper()
	if len(flags) == 0 {
		script := db.Tool("pg_dump", "--clean")
		return func() { db.Script(script) }
	}
	file := filepath.Join(t.TempDir(), "dump")
	db.Tool("pg_dump", "--format=custom", "--file="+file)
	return func() { db.Tool("pg_restore", append(flags, "--clean", file, "--dbname")...) }
}

var restoreFlags = [][]string{nil, {"--if-exists"}, {"--single-transaction"}, {"--jobs=3"}}

func TestOriginRestoredInPlaceOverwritesNothing(t *testing.T) {
	t.Parallel()
	for _, node := range []string{"running", "stopped"} {
		t.Run("node "+node, func(t *testing.T) {
			t.Parallel()
			s := startTwoSites(t, testbed.Options{})
			for _, flags := range restoreFlags {
				restore := dumpForRestore(t, s.hr.DB, flags...)
				s.hr.Exec(`INSERT INTO person VALUES (1000, 'hired after the dump')`)
				s.converge()
				before := s.library.Text(`TABLE person ORDER BY id`)
				if node == "stopped" {
					s.hr.Node.Stop()
				}
				restore()
				s.Start()
				s.hr.Exec(editPeople)
				s.library.Node.Exits(1, "wait", "--timeout", "300ms")
				s.blocked("restored", "resync")
				s.library.Expect(`TABLE person ORDER BY id`, before)

				output := s.library.Node.Exits(0, "resync", "--origin", "hr")
				testbed.Must(t, testbed.Mentions(savedRows(t, s.library.Node, output), "hired after the dump"))
				s.hr.Exec(`ALTER TABLE person ADD born date; ALTER TABLE person DROP born`)
				s.flows()
			}
		})
	}
}

func TestRestoreInPlaceThatLosesNothingNeedsNoCommand(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Voters("hr")
	s.Start()
	s.converge()
	dumpForRestore(t, s.hr.DB, "--if-exists")()
	s.converge()
	for _, flags := range restoreFlags {
		restore := dumpForRestore(t, s.library.DB, flags...)
		s.flows()
		restore()
		s.converge()
		s.library.Fails("25006", `DELETE FROM person`)
	}
	for _, site := range []testbed.Site{s.hr, s.library} {
		testbed.Eventually(t, func() error { return site.Try(`SELECT satchel.lock('k', '2s')`) })
	}
}

// A dump can show a table as empty that was rewritten as it began, so only the origin can vouch for what it restores.
func TestRestoredDumpIsNotCalledFresh(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Voters("library")
	s.Start()
	s.converge()
	s.hr.Exec(`SELECT satchel.lock('k'); ` + editPeople)
	s.library.Exec(`SELECT satchel.lock('k')`)
	s.converge()
	s.hr.Node.Stop()
	s.library.Node.Stop()
	const known = `SELECT satchel.staleness('person') < '1 day', staleness < '1 day' FROM satchel.streams`
	s.library.Expect(known, "t|t")
	dumpForRestore(t, s.library.DB)()
	s.library.Expect(known, "f|f")
	s.library.Node.Start()
	testbed.Eventually(t, func() error {
		return testbed.Mentions(s.library.Fails("55P03", `SELECT satchel.lock('k', '1s')`).Message, "an earlier holder's data")
	})
	s.hr.Node.Start()
	s.library.Exec(`SELECT satchel.lock('k')`)
	s.library.Await(known, "t|t")
}

// The restore stands still in the middle of a table's rows, for as long as the node needs to notice it.
func TestNodeLeavesARestoreAlone(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	for _, site := range []testbed.Site{s.hr, s.library} {
		head, tail, _ := strings.Cut(site.Tool("pg_dump", "--clean"), "person 50")
		psql := site.Server.Tool(testbed.Context(t), "psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", site.URL)
		input, err := psql.StdinPipe()
		testbed.Must(t, err)
		var output strings.Builder
		psql.Stderr = &output
		testbed.Must(t, psql.Start())
		_, err = io.WriteString(input, head)
		testbed.Must(t, err)

		site.Node.AwaitStatus(func(report status.Report) error {
			return testbed.Mentions(databaseError(report, site.Name), "is being restored")
		})
		site.Await(`SELECT count(*) FROM pg_replication_slots WHERE database = current_database()`, "0")
		s.library.Node.Exits(1, "wait", "--timeout", "300ms")

		_, err = io.WriteString(input, "person 50"+tail)
		testbed.Must(t, err)
		testbed.Must(t, input.Close())
		if err := psql.Wait(); err != nil {
			t.Fatalf("the restore failed: %v\n%s", err, &output)
		}
		s.converge()
	}
	s.flows()
}

func databaseError(report status.Report, name string) string {
	for _, d := range report.Databases {
		if d.Name == name {
			return d.Error
		}
	}
	return ""
}
