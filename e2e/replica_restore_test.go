package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// lockingSites are two sites whose last edit was made under the lock "payroll". The dump is the replica's, from before that.
func lockingSites(t *testing.T) (s twoSites, dump string) {
	s = newTwoSites(t, testbed.Options{})
	s.Voters("hr")
	s.Start()
	s.converge()
	s.library.Exec(`SELECT satchel.lock('payroll')`)
	dump = filepath.Join(t.TempDir(), "dump")
	s.library.Tool("pg_dump", "--format=custom", "--file="+dump)
	s.hr.Exec(`SELECT satchel.lock('payroll'); ` + editPeople)
	s.converge()
	return s, dump
}

// requireNotCurrent expects that nothing vouches for the replica's rows until a resync, which then makes them right.
func requireNotCurrent(s twoSites) {
	s.library.Expect(`SELECT staleness > '1 day' FROM satchel.streams`, "t")
	s.library.Fails("55P03", `SELECT satchel.lock('payroll', '300ms')`)
	s.library.Node.Exits(1, "wait", "--timeout", "300ms")
	s.blocked("public.person", "restored from a dump")
	s.library.Node.Exits(1, "verify")
	s.library.Node.Exits(0, "resync", "--origin", "hr")
	s.library.Exec(`SELECT satchel.lock('payroll')`)
	s.hr.Equal(s.library.DB, "public.person")
	s.library.Fails("25006", `DELETE FROM person`)
}

func TestOneTableRestoredAtAReplicaIsNotCalledCurrent(t *testing.T) {
	t.Parallel()
	s, dump := lockingSites(t)
	s.library.Node.Freeze() // or it might make the table anew before the restore does
	s.library.Tool("pg_restore", "--clean", "--table=person", dump, "--dbname")
	s.library.Node.Thaw()
	requireNotCurrent(s)
}

func TestTableThatTakesAReplicasNameIsNotCalledCurrent(t *testing.T) {
	t.Parallel()
	s, dump := lockingSites(t)
	s.library.Exec(`ALTER TABLE person RENAME TO person_before`)
	s.library.Node.Freeze() // or it might fill the new table before the restore does
	s.library.Tool("pg_restore", "--table=person", dump, "--dbname")
	s.library.Node.Thaw()
	requireNotCurrent(s)
	s.library.Exec(`DELETE FROM person_before`)
}

// After one restore the stream counts its commits from the dump's number again, and comes by that of a later dump.
func TestRestoreIsNoticedAtTheSameCountOfCommits(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	before := s.library.Text(`SELECT lsn FROM satchel_private.stream`)
	s.hr.Exec(`INSERT INTO person VALUES (1000, 'hired later')`)
	s.converge()
	s.library.Exec(`SET LOCAL session_replication_role = replica; DELETE FROM person WHERE id = 1000; UPDATE satchel_private.stream SET lsn = ` + before)
	s.converge()
	s.flows()
}

func TestRestoreThatWasCutOffIsNamed(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	script := s.library.Tool("pg_dump", "--clean", "--if-exists")
	s.hr.Exec(editPeople)
	withoutKeys, _, _ := strings.Cut(script, "Type: CONSTRAINT")
	s.library.Script(withoutKeys)
	s.library.Node.AwaitStatus(func(report status.Report) error {
		return testbed.Mentions(databaseError(report, "library"), "has not finished", "run it again")
	})
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "check"), "has not finished"))
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync"), "has not finished"))
	s.library.Script(script)
	s.converge()
}

func TestSchemaThatTakesAReplicasNameIsNotCalledCurrent(t *testing.T) {
	t.Parallel()
	s, _ := lockingSites(t)
	s.library.Exec(`CREATE SCHEMA restored; CREATE TABLE restored.person (LIKE person INCLUDING ALL); INSERT INTO restored.person VALUES (1, 'old')`)
	s.library.Exec(`ALTER SCHEMA public RENAME TO before; ALTER SCHEMA restored RENAME TO public`)
	requireNotCurrent(s)
}

func TestTableThatNothingFeedsStaysSoWhenItIsRestored(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room (id int PRIMARY KEY)`)
	s.Map(testbed.Rule("public.person", "hr", "library"), testbed.Rule("public.room", "hr", "library"))
	s.Start()
	s.converge()
	s.hr.Node.Map(testbed.Rule("public.room", "hr", "library"))
	s.hr.Node.Reload()
	s.blocked("nothing feeds public.person")
	s.library.Exec(`DROP TABLE person`)
	s.library.Node.Wait()
	s.library.Exec(`CREATE TABLE person AS SELECT 1 AS id`)
	s.library.Node.Exits(1, "wait", "--timeout", "300ms")
	s.blocked("nothing feeds public.person")
}

// With --jobs, the keys of Satchel's own tables may be there while another table still lacks its rows.
func TestParallelRestoreThatWasCutOffIsCopiedAgain(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	script, _, _ := strings.Cut(s.library.Tool("pg_dump", "--clean", "--if-exists"), "Type: EVENT TRIGGER")
	s.library.Script(regexp.MustCompile(`(?m)^\d+\tperson \d+\n`).ReplaceAllString(script, ""))
	s.converge()
	s.flows()
}
