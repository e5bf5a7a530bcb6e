package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
)

// keepChecking runs a query over and over, until stop, and requires it to be true each time.
func keepChecking(t *testing.T, db *testbed.DB, sql string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var reader errgroup.Group
	reader.Go(func() error {
		for ctx.Err() == nil {
			if got, err := db.TryText(sql); err != nil {
				return err
			} else if got != "t" {
				return fmt.Errorf("a reader saw %q for %s", got, sql)
			}
			wake.After(ctx, readerPause)
		}
		return nil
	})
	t.Cleanup(func() { _ = reader.Wait() })
	return func() {
		t.Helper()
		cancel()
		testbed.Must(t, reader.Wait())
	}
}

func TestVerifyUnderWritesRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Faults: true})
	s.hr.Exec(createNoise + `; CREATE TABLE visit (n int)`)
	addNoise(s.hr.DB, 5000)
	s.Start()
	s.converge()
	load := s.hr.StartWrites(`INSERT INTO visit VALUES (1); UPDATE person SET name = random() WHERE id = 1;`)
	link := s.Link(s.hr.Node, s.library.Node)
	before := link.Bytes()
	for range 5 {
		s.library.Node.Exits(0, "verify")
	}
	if sent := link.Bytes() - before; sent > 2_500_000 {
		t.Errorf("%d bytes crossed the link: that is rows, not hashes", sent)
	}
	load.Stop()
	s.converge()
}

// A trigger stands in for the holders of locks, as it can let just every other batch pass.
func TestVerifyOutlastsBriefLocks(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE SCHEMA own; CREATE SEQUENCE own.attempts;
		CREATE FUNCTION own.be_busy() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			IF current_setting('own.passed', true) = 'yes' THEN RETURN NULL; END IF;
			IF nextval('own.attempts') % 2 = 1 THEN RAISE lock_not_available; END IF;
			PERFORM set_config('own.passed', 'yes', true);
			RETURN NULL;
		END $$;
		CREATE TRIGGER be_busy AFTER UPDATE ON person EXECUTE FUNCTION own.be_busy();
		ALTER TABLE person ENABLE REPLICA TRIGGER be_busy`)
	load := s.hr.StartWrites(`UPDATE person SET name = random() WHERE id = 1;`)
	for range 5 {
		s.library.Node.Exits(0, "verify")
	}
	load.Stop()
	s.converge()
}

const damagePeople = `
	DELETE FROM person WHERE id = 17;
	UPDATE person SET name = 'edited at library' WHERE id = 42;
	INSERT INTO person VALUES (90001, 'only at library')`

func TestVerifyNamesTheKeys(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`INSERT INTO person SELECT n, n FROM generate_series(101, 20000) n;
		CREATE TABLE keyless (n numeric); INSERT INTO keyless VALUES (1.0), (2), (2)`)
	s.Start()
	s.converge()
	node := s.library.Node

	tamper(s.library.DB, damagePeople)
	output := node.Exits(1, "verify")
	testbed.Must(t, testbed.Mentions(output, "public.person", "(id)=(17)", "(id)=(42)", "(id)=(90001)"))
	if n := strings.Count(output, "(id)="); n != 3 {
		t.Errorf("%d keys are named, want 3:\n%s", n, output)
	}
	s.library.Expect(`SELECT name FROM person WHERE id = 42`, "edited at library")
	node.Exits(0, "verify", "public.keyless")
	testbed.Must(t, testbed.Mentions(node.Exits(1, "verify", "public.nowhere"), "public.nowhere"))

	// Neither an equal number nor a pair of equal rows hides a difference.
	for _, damage := range []string{`UPDATE keyless SET n = 1.00 WHERE n = 1`, `INSERT INTO keyless VALUES (2), (2)`} {
		tamper(s.library.DB, damage)
		node.Exits(1, "verify", "public.keyless")
		node.Exits(0, "verify", "--repair", "public.keyless")
		s.hr.Equal(s.library.DB, "public.keyless")
	}
	s.library.Expect(`SELECT name FROM person WHERE id = 42`, "edited at library")
}

func TestRepairIsOnline(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"verify", "--repair"}, {"resync"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			s := startTwoSites(t, testbed.Options{})
			s.library.Exec(`CREATE TABLE loan (person int REFERENCES person ON DELETE CASCADE); INSERT INTO loan VALUES (42), (43)`)
			tamper(s.library.DB, damagePeople)
			load := s.hr.StartWrites(`UPDATE person SET name = random() WHERE id = 1;`)
			stop := keepChecking(t, s.library.DB, `SELECT count(*) = 100 FROM person`)

			output := s.library.Node.Exits(0, command[0], command[1:]...)
			stop()
			load.Stop()
			saved := savedRows(t, s.library.Node, output)
			testbed.Must(t, testbed.Mentions(saved, "edited at library", "only at library"))
			if strings.Contains(saved, "person 43") {
				t.Errorf("an equal row was saved as destroyed:\n%s", saved)
			}
			s.library.Node.Wait()
			s.hr.Equal(s.library.DB, "public.person")
			s.library.Expect(`TABLE loan ORDER BY 1`, "42\n43")
			s.library.Node.Exits(0, "verify")
		})
	}
}

func TestRepairLeavesNoOrphans(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	tamper(s.library.DB, damagePeople)
	s.library.Exec(`CREATE TABLE loan (person int REFERENCES person); INSERT INTO loan VALUES (90001)`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync"), "loan_person_fkey"))
	s.library.Expect(`SELECT count(*) FROM loan JOIN person ON id = person`, "1")
	s.library.Exec(`DROP TABLE loan`)
	s.library.Node.Exits(0, "resync")
	s.flows()
}

func TestBlockedStreamExplainsItselfAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	finance := s.Site("finance")
	finance.Exec(`CREATE TABLE fee (id int PRIMARY KEY)`)
	s.Map(testbed.Rule("public.person", "hr", "library", "finance"), testbed.Rule("public.fee", "finance", "library"))
	s.Start()
	s.Sync()
	s.library.Exec(`ALTER TABLE person ADD CONSTRAINT short_name CHECK (length(name) < 15)`)

	// In one batch, the transaction before the bad one still arrives, and the one after it waits.
	s.library.Node.Stop()
	s.hr.Exec(`INSERT INTO person VALUES (101, 'before')`)
	xid := s.hr.Text(`INSERT INTO person VALUES (102, 'with it'), (777, 'a name that is too long') RETURNING xmin`)
	s.hr.Exec(`INSERT INTO person VALUES (103, 'after')`)
	awaitSlot(s.hr.DB)
	s.library.Node.Start()
	stream := s.blocked("public.person", "777", strings.Fields(xid)[0], "short_name")
	if stream.Remedy == "" || strings.Contains(stream.Cause+stream.Remedy, "too long") {
		t.Errorf("want a cause and a remedy without row data, got %+v", stream)
	}
	s.library.Expect(`SELECT id FROM person WHERE id > 100`, "101")
	s.hr.Node.AwaitStream("hr", "library", status.Blocked, "short_name")
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "status"), "short_name"))
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "wait", "--timeout", "1s"), "short_name"))

	finance.Exec(`INSERT INTO fee VALUES (1)`)
	finance.AwaitEqual(s.library.DB, "public.fee")
	s.hr.AwaitEqual(finance.DB, "public.person")

	s.library.Exec(`ALTER TABLE person DROP CONSTRAINT short_name`)
	s.library.Node.Wait()
	s.hr.Equal(s.library.DB, "public.person")
}

func TestDivergenceBlocksUntilRepaired(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ atLibrary, atHR, key string }{
		"update of a missing row": {`DELETE FROM person WHERE id = 77`, `UPDATE person SET name = 'x' WHERE id = 77`, "(id)=(77)"},
		"delete of a missing row": {`DELETE FROM person WHERE id = 77`, `DELETE FROM person WHERE id = 77`, "(id)=(77)"},
		"insert of a taken key":   {`INSERT INTO person VALUES (777, 'local')`, `INSERT INTO person VALUES (777, 'x')`, "(id)=(777)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startTwoSites(t, testbed.Options{})
			tamper(s.library.DB, test.atLibrary)
			before := s.library.Text(`TABLE person ORDER BY id`)
			s.hr.Exec(editPeople + ";" + test.atHR)
			s.blocked("public.person", test.key, "resync")
			s.library.Expect(`TABLE person ORDER BY id`, before)
			s.library.Node.Exits(0, "resync", "public.person")
			s.flows()
		})
	}
}

func TestFailedResyncIsNotCarriedOutLater(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	tamper(s.library.DB, `INSERT INTO person VALUES (900, 'only here'); DELETE FROM person WHERE id = 7`)
	s.library.Exec(`ALTER TABLE person ADD CONSTRAINT not_seven CHECK (id <> 7)`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync"), "not_seven"))
	s.library.Exec(`ALTER TABLE person DROP CONSTRAINT not_seven`)
	s.hr.Exec(`INSERT INTO person VALUES (101, 'later')`)
	s.library.Node.Wait()
	s.library.Expect(`SELECT string_agg(name, ', ' ORDER BY id) FROM person WHERE id IN (7, 101, 900)`, "later, only here")
}
