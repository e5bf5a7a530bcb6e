package e2e

import (
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

// The application waits first, so under one deadlock_timeout for both it would be the one to lose.
func TestStreamLosesADeadlockWithTheApplication(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Server: localpg.Options{Settings: localpg.Settings{"deadlock_timeout": "1min"}}})
	s.Start()
	s.converge()
	s.library.Exec(`CREATE SCHEMA own; CREATE TABLE own.loan (); CREATE SEQUENCE tries;
		CREATE FUNCTION read_loans() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval('public.tries') = 1 THEN
				WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = TG_RELID AND NOT granted) LOOP PERFORM pg_sleep(0.01); END LOOP;
			END IF;
			PERFORM FROM own.loan;
			RETURN NULL;
		END $$;
		CREATE TRIGGER read_loans AFTER UPDATE ON person EXECUTE FUNCTION read_loans(); ALTER TABLE person ENABLE REPLICA TRIGGER read_loans`)
	s.hr.Exec(editPeople)
	s.library.Await(`SELECT is_called FROM tries`, "t")
	s.library.Exec(`BEGIN; LOCK TABLE own.loan, person; COMMIT`)
	s.converge()
	testbed.Must(t, testbed.Mentions(localpg.Tail(s.library.Server.LogFile(), 100), "satchel apply: ERROR:  deadlock detected"))
}

// A stream and a delete may both be the first to need a role's runner.
func TestRunnerIsCreatedByTwoSessionsAtOnce(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE ROLE app; CREATE SCHEMA own; CREATE TABLE loan (); ALTER TABLE loan OWNER TO app;
		CREATE FUNCTION own.valid() RETURNS boolean RETURN true; ALTER FUNCTION own.valid OWNER TO app;
		CREATE TABLE own.fine (CHECK (own.valid())); SELECT satchel_private.ensure_role('satchel_owner')`)
	for _, sql := range []string{`SELECT satchel_private.owner_runner('loan')`, `SELECT satchel_private.reading_runner('own.fine', '{}')`} {
		first, err := s.library.Connect().Begin(t.Context())
		testbed.Must(t, err)
		_, err = first.Exec(t.Context(), sql)
		testbed.Must(t, err)
		second := awaitWaiter(t, s.library.DB, sql)
		testbed.Must(t, first.Commit(t.Context()))
		testbed.Must(t, <-second)
	}
}
