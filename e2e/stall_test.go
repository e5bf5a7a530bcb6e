package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// countAttempts makes each attempt that deletes from person a costly one, and counts it in the sequence attempts.
const countAttempts = `
	CREATE SEQUENCE attempts;
	CREATE FUNCTION count_attempt() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('public.attempts'), pg_sleep(0.3); RETURN NULL; END $$;
	CREATE TRIGGER count_attempt AFTER DELETE ON person EXECUTE FUNCTION count_attempt();
	ALTER TABLE person ENABLE REPLICA TRIGGER count_attempt`

func TestBlockedStreamRetriesForAReason(t *testing.T) {
	t.Parallel()
	k := newKeySites(t, testbed.Options{})
	k.hr.Exec(createPeople + `; CREATE TABLE room (id int PRIMARY KEY)`)
	k.school.Exec(`CREATE TABLE course (id int PRIMARY KEY)`)
	k.start(testbed.Rule("public.person", "hr", "library"), testbed.Rule("public.room", "hr", "library"), testbed.Rule("public.course", "school", "library"))
	k.library.Exec(`CREATE TABLE loan (person int REFERENCES person); INSERT INTO loan VALUES (7);` + countAttempts)
	k.hr.Exec(`DELETE FROM person WHERE id = 7`)
	k.library.Node.AwaitStream("hr", "library", status.Blocked, "loan_person_fkey")

	t.Log("commits that have nothing to do with it are soon passed over")
	before := k.library.Int(`SELECT last_value FROM attempts`)
	const commits = 80
	for i := range commits {
		k.hr.Exec(`INSERT INTO room VALUES ($1)`, i)
		k.school.Exec(`INSERT INTO course VALUES ($1)`, i)
		k.library.Await(`SELECT count(*) FROM course`, fmt.Sprint(i+1))
	}
	if attempts := k.library.Int(`SELECT last_value FROM attempts`) - before; attempts > 15 {
		t.Errorf("%d commits led to %d attempts", commits, attempts)
	}

	t.Log("a new session shows the same failure")
	k.hr.Node.Stop()
	k.library.Node.AwaitLog("the stream is offline")
	k.hr.Node.Start()
	k.library.Node.AwaitStream("hr", "library", status.Blocked, "loan_person_fkey")
	k.library.Exec(`DELETE FROM loan`)
	k.library.Await(`SELECT count(*) FROM room`, fmt.Sprint(commits))
}

func TestBlockedStreamTakesNoMoreThanItsLimit(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.library.Node.Config.QueueLimit = "1MB"
	s.hr.Exec(createNoise)
	s.Start()
	s.converge()
	s.library.Exec(`CREATE TABLE loan (person int REFERENCES person); INSERT INTO loan VALUES (7)`)
	s.hr.Exec(`DELETE FROM person WHERE id = 7`)
	for range 8 {
		addNoise(s.hr.DB, 400)
	}
	s.hr.Exec(`INSERT INTO person VALUES (7, 'back')`)
	s.blocked("loan_person_fkey", "takes no more", "satchel resync --origin hr")
	s.library.Node.Exits(0, "resync", "--origin", "hr")
	s.hr.Equal(s.library.DB, "public.person", "public.noise")
}

func TestColumnThatIsRenamedHereBlocksNothing(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.hr.Exec(`INSERT INTO person VALUES (1000, 'new')`)
	s.converge()
	s.library.Exec(`ALTER TABLE person RENAME name TO full_name`)
	s.hr.Exec(`UPDATE person SET name = 'first' WHERE id = 1`)
	s.library.Await(`SELECT full_name FROM person WHERE id = 1`, "first")
	if testbed.Mentions(s.library.Node.Log(), "the stream is blocked") == nil {
		t.Error("the stream was blocked")
	}

	unannounced(s.library.DB, `ALTER TABLE person RENAME full_name TO name`)
	s.flows()
}

// A trigger stands in for the server's limits, as filling a real disk would take a file system of its own.
func TestWantOfResourcesAtTheReplicaIsNamed(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE SCHEMA own; CREATE TABLE own.shortage (code text, hint text);
		CREATE FUNCTION run_short() RETURNS trigger LANGUAGE plpgsql AS $$
		DECLARE s own.shortage;
		BEGIN
			FOR s IN TABLE own.shortage LOOP RAISE USING ERRCODE = s.code, HINT = s.hint; END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER run_short AFTER UPDATE ON person EXECUTE FUNCTION run_short();
		ALTER TABLE person ENABLE REPLICA TRIGGER run_short`)
	for _, c := range []struct{ code, hint, remedy string }{
		{"disk_full", "", "free space there"},
		{"out_of_memory", "", "free memory there"},
		{"out_of_memory", "You might need to increase max_locks_per_transaction.", "raise max_locks_per_transaction"},
		{"configuration_limit_exceeded", "", "raise the setting"},
	} {
		s.library.Exec(`INSERT INTO own.shortage VALUES ($1, $2)`, c.code, c.hint)
		s.hr.Exec(editPeople)
		s.blocked(c.remedy)
		s.library.Exec(`DELETE FROM own.shortage`)
		s.converge()
	}
}
