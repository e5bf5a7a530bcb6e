package e2e

import (
	"testing"

	"satchel/internal/testbed"
)

func TestBulkInsertsKeepTheirPlaceAmongOtherChanges(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE visit (n int, note text)`)
	s.Start()
	s.converge()
	s.hr.Exec(`
		DELETE FROM person WHERE id = 100;
		INSERT INTO person SELECT n, E'tab\t' || md5(n::text) FROM generate_series(100, 60000) n;
		UPDATE person SET name = 'renamed' WHERE id IN (100, 60000);
		INSERT INTO visit SELECT n % 10, NULL FROM generate_series(1, 6000) n;
		INSERT INTO person SELECT n, '' FROM generate_series(60001, 66000) n;
		ALTER TABLE person ADD born date;
		INSERT INTO person SELECT n, '', '2000-01-01' FROM generate_series(66001, 72000) n;
		DELETE FROM visit WHERE n = 3`)
	s.converge()
}

func TestBulkInsertThatIsRefusedNamesItsRow(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`ALTER TABLE person ADD CONSTRAINT unlucky CHECK (id <> 7000)`)
	s.hr.Exec(`INSERT INTO person SELECT n, repeat('x', 200) FROM generate_series(101, 30000) n`)
	s.blocked("unlucky", "(id)=(7000)")
	s.library.Expect(`SELECT count(*) FROM person`, "100")
	s.library.Exec(`ALTER TABLE person DROP CONSTRAINT unlucky`)
	s.converge()
}

// Rows in COPY's binary format could be misread by a column of another type.
func TestCopyIntoWiderTypes(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE absent (n int); CREATE TABLE fee (id int2 PRIMARY KEY, cents int8, code varchar(3), tag char(4), rate float4);
		INSERT INTO fee VALUES (1, -5, 'é', 'a', 'NaN'), (2, NULL, '', NULL, 0.1); ANALYZE`)
	s.library.Exec(`CREATE TABLE fee (id int8 PRIMARY KEY, cents numeric, code text, tag char(4), rate float4)`)
	s.Start()
	s.library.Node.Wait()
	s.library.Expect(`TABLE fee ORDER BY id`, "1|-5|é|a   |NaN\n2||||0.1")
	s.library.Node.Exits(0, "verify")
}

func TestCopyOfAColumnThatWasRetypedUnseen(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee (cents int8); INSERT INTO fee VALUES (5)`)
	s.hr.Node.Start()
	s.hr.Node.Wait()
	s.hr.Exec(`DO $$ DECLARE name text; BEGIN
		FOR name IN SELECT evtname FROM pg_event_trigger LOOP EXECUTE format('ALTER EVENT TRIGGER %I DISABLE', name); END LOOP; END $$`)
	s.hr.Exec(`ALTER TABLE fee ALTER cents TYPE float8`)
	s.Start()
	s.library.Await(`TABLE fee`, "5")
}

func TestColumnThatIsGeneratedOnlyAtTheOriginBlocks(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee (cents int, twice int GENERATED ALWAYS AS (2 * cents) STORED); INSERT INTO fee VALUES (5)`)
	s.library.Exec(`CREATE TABLE fee (cents int, twice int)`)
	s.Start()
	if s.hr.Server.Binaries.Major < 18 { // from then on, the values are in the log
		pasteRemedy(t, s.library.Node, "hr", s.library.DB, "is generated there")
	}
	s.converge()
	s.hr.Exec(`UPDATE fee SET cents = 6`)
	s.converge()
}
