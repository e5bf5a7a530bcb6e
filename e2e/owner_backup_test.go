package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

// restoreAsOwner follows the manual's steps for a restore without a superuser.
func restoreAsOwner(t *testing.T, owner *testbed.DB, dump string, flags ...string) {
	t.Helper()
	manual, err := os.ReadFile("../docs/backups.md")
	testbed.Must(t, err)
	filter := regexp.MustCompile(`pg_restore --list hr.dump \| grep -Ev '(.+)' > own.list`).FindSubmatch(manual)
	if filter == nil {
		t.Fatal("the manual has no filter for the list of a dump's objects")
	}
	list, err := owner.Server.Tool(testbed.Context(t), "pg_restore", "--list", dump).Output()
	testbed.Must(t, err)
	own := filepath.Join(t.TempDir(), "own.list")
	testbed.Must(t, os.WriteFile(own, regexp.MustCompile(`(?m)^.*(`+string(filter[1])+`).*\n`).ReplaceAll(list, nil), 0o644))
	owner.Tool("pg_restore", append(flags, "--use-list="+own, "--no-owner", "--single-transaction", dump, "--dbname")...)
}

func TestBackupsNeedNoSuperuser(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE ROLE app LOGIN; CREATE ROLE backup LOGIN; ALTER DATABASE hr OWNER TO app; ALTER DATABASE library OWNER TO app;
		ALTER TABLE person OWNER TO app; GRANT SELECT ON person TO backup;
		SET ROLE app; CREATE TABLE satchel (id serial, n int GENERATED ALWAYS AS IDENTITY); INSERT INTO satchel DEFAULT VALUES;
		GRANT SELECT ON satchel, satchel_id_seq, satchel_n_seq TO backup; RESET ROLE`)
	s.library.As("app").Exec(`CREATE SCHEMA own; CREATE TABLE own.satchel_loan AS SELECT 1 AS id;
		GRANT USAGE ON SCHEMA own TO backup; GRANT SELECT ON own.satchel_loan TO backup`)
	s.Voters("hr")
	s.Start()
	s.converge()
	s.hr.Exec(`SELECT satchel.lock('k')`)
	dumpOf := func(site testbed.Site) string { return filepath.Join(t.TempDir(), site.Name) }

	t.Log("a superuser restores one schema in one transaction")
	whole := dumpOf(s.hr)
	s.hr.Tool("pg_dump", "--format=custom", "--file="+whole)
	s.hr.Tool("pg_restore", "--clean", "--if-exists", "--single-transaction", "--schema=public", whole, "--dbname")
	s.flows()

	for _, site := range []*testbed.Site{&s.hr, &s.library} {
		dump := dumpOf(*site)
		site.As("app").Tool("pg_dump", "--format=custom", "--file="+dump)
		if site == &s.hr {
			t.Log("the owner restores its tables over themselves")
			restoreAsOwner(t, site.As("app"), dump, "--clean", "--if-exists")
			s.converge()
			site.As("app").Tool("pg_restore", "--clean", "--if-exists", "--single-transaction", "--schema=public", "--no-publications", dump, "--dbname")
			s.converge()
		}
		t.Logf("the owner restores %s into a new database, which takes the old one's place", site.Name)
		site.Node.Stop()
		restored := site.Server.Database(site.Name + "_restored")
		restored.Exec(`ALTER DATABASE ` + restored.Name + ` OWNER TO app`)
		restoreAsOwner(t, restored.As("app"), dump)
		restored.Expect(`SELECT count(*) FROM satchel`, "1")
		restored.Expect(`SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'satchel%'`, "0")
		site.DB, site.Node.Config.Databases[site.Name] = restored, restored.URL
		site.Node.Start()
		s.converge()
		s.flows()
	}
	s.library.Expect(`TABLE own.satchel_loan`, "1")
	s.library.As("app").Fails("25006", `DELETE FROM person`)

	t.Log("a role that may only read dumps all or some, and finds no secret and no digest of rows")
	s.hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = 'hr'`)
	s.hr.Node.Stop()
	s.hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE active`, "0")
	s.hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
	s.hr.Node.Start()
	s.converge()
	digest := s.hr.Text(`SELECT digest FROM satchel_sealed.baseline`)
	for _, site := range []testbed.Site{s.hr, s.library} {
		site.Await(`SELECT count(*) FROM satchel_private.secrets()`, "1")
		password := site.Text(`SELECT password FROM satchel_private.secrets()`)
		backup := site.As("backup")
		for _, flags := range [][]string{nil, {"--schema=public"}, {"--table=person"}} {
			dump := backup.Tool("pg_dump", flags...)
			testbed.Must(t, testbed.Mentions(dump, "person 99"))
			if strings.Contains(dump, password) || strings.Contains(dump, digest) {
				t.Errorf("the dump of %s with %q holds the password or the digest %q", site.Name, flags, digest)
			}
		}
		backup.Fails("42501", `TABLE satchel_sealed.baseline`)
	}
}
