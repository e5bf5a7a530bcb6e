package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
)

func TestRemediesForCopiesWork(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})

	t.Log("the origin cannot write its copy")
	s.hr.Node.Start()
	obstacle := filepath.Join(s.hr.Node.Config.DataDir, "outgoing", "hr", "library.rows", "obstacle")
	s.hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE active`, "1")
	testbed.Must(t, os.MkdirAll(obstacle, 0o700))
	s.library.Exec(`CREATE TABLE person (id int PRIMARY KEY, name text NOT NULL, CONSTRAINT few CHECK (id < 10))`)
	s.library.Node.Start()
	s.library.Node.AwaitStream("hr", "library", status.Offline, "cannot spool a copy")
	testbed.Must(t, os.RemoveAll(filepath.Dir(obstacle)))

	t.Log("a constraint refuses its rows")
	s.blocked("cannot load the copy of public.person", "a constraint that the primary lacks", `DROP CONSTRAINT "few"`)
	s.library.Exec(`CREATE TABLE region (id int PRIMARY KEY); CREATE TABLE seen (region int REFERENCES region);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.seen VALUES (NULL); RETURN NULL; END $$;
		CREATE TRIGGER note BEFORE INSERT OR UPDATE ON person FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE person ENABLE REPLICA TRIGGER note, DROP CONSTRAINT few`)

	t.Log("a trigger skips its rows")
	s.blocked("skip rows that the copy writes", "a BEFORE trigger must return")
	s.library.Exec(`CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO public.seen VALUES (NULL); RETURN CASE WHEN TG_OP = 'INSERT' OR NEW.name = 'wrong' THEN NEW END; END $$`)
	s.library.Node.Wait()

	t.Log("a trigger skips its updates")
	tamper(s.library.DB, `UPDATE person SET name = 'wrong' WHERE id = 1`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync"), "rows that the copy updates", "disable those triggers"))
	s.library.Exec(`ALTER TABLE person DISABLE TRIGGER note`)
	s.library.Node.Exits(0, "resync")
	s.hr.Equal(s.library.DB, "public.person")

	t.Log("a migration has a table that verify is to read")
	migration := s.hr.Connect()
	_, err := migration.Exec(testbed.Context(t), `BEGIN; LOCK person`)
	testbed.Must(t, err)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "verify"), "run the command again"))
	pg.Close(migration)
	s.library.Node.Exits(0, "verify")

	t.Log("the replica's server is down")
	s.library.Server.Stop()
	s.library.Node.AwaitStream("hr", "library", status.Offline, "cannot use the", "start")
	s.library.Server.Start()
	s.hr.Exec(editPeople)
	s.library.Node.Wait()
	s.hr.Equal(s.library.DB, "public.person")
}
