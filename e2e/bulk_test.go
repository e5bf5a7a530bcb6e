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

// The node converts these values to COPY's binary format, and leaves the unusual ones to the server.
func TestBulkInsertsKeepEveryValue(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE reading (id int8 PRIMARY KEY, small int2, medium int4, exact numeric, cents numeric(12, 2), rate float8, flag bool,
		day date, local timestamp, instant timestamptz, coarse timestamptz(0), key uuid, note text, code varchar(40), tag char(4), raw json, parsed jsonb)`)
	s.Start()
	s.converge()
	s.hr.Exec(`SELECT setseed(0.5);
		INSERT INTO reading SELECT n * 1000003::int8 - 5e9, n * 7 - 32768, (random() * 4294967295 - 2147483648)::int,
			round((random()::numeric - 0.5) * 10::numeric ^ (n % 41 - 20), n % 23), (random() - 0.5) * 1e9, (random() - 0.5) * 10 ^ (n % 600 - 300),
			CASE WHEN n % 3 > 0 THEN n % 3 = 1 END, at, at, at, at, md5(n::text)::uuid, E'é\\N\t\n' || n, left(md5(n::text), n % 3), n % 100,
			('{"b": 1,  "a": ' || n || '}')::json, ('{"b": "é", "a": ' || n || '.50}')::jsonb
		FROM generate_series(1, 9000) n, LATERAL (SELECT timestamptz '0001-01-02' + n * interval '405 days' + random() * interval '1 day') AS made (at);
		INSERT INTO reading (id, exact, rate, instant) VALUES (1, 0, '-0', '1999-12-31 23:59:59.999999+00'), (2, 0.000, 5e-324, '2000-01-01+00'),
			(9223372036854775807, 10000, 'Infinity', NULL), (-9223372036854775808, -0.00001, '-Infinity', NULL)`)
	s.hr.Exec(`INSERT INTO reading (id, exact, rate, day, instant)
		SELECT n, CASE n WHEN 1500 THEN 'NaN'::numeric END, CASE n WHEN 1600 THEN 'NaN'::float8 END,
		       CASE n WHEN 1700 THEN date '0044-03-15 BC' END, CASE n WHEN 1800 THEN timestamptz 'infinity' END
		FROM generate_series(10, 2000) n`)
	s.converge()
}

func TestBulkInsertIntoAColumnThatWasRetypedUnseen(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee (cents int8)`)
	s.Start()
	s.converge()
	s.hr.Exec(`INSERT INTO fee VALUES (1)`)
	s.converge()
	unannounced(s.library.DB, `ALTER TABLE fee ALTER cents TYPE float8`)
	s.hr.Exec(`INSERT INTO fee SELECT generate_series(2, 1000)`)
	s.blocked("cents", "double precision")
	s.library.Expect(`TABLE fee`, "1")
}

func TestLongBatchIsNarrowedDownToTheRowThatIsRefused(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`ALTER TABLE person ADD CONSTRAINT unlucky CHECK (id <> 20050)`)
	s.library.Node.Stop()
	s.hr.Exec(`DO $$ BEGIN FOR t IN 1..400 LOOP
		INSERT INTO person SELECT 100 * t + n, md5(n::text) FROM generate_series(1, 100) n;
		UPDATE person SET name = t WHERE id = 1;
		COMMIT;
	END LOOP; END $$`)
	s.library.Node.Start()
	s.blocked("unlucky", "(id)=(20050)")
	s.library.Expect(`SELECT count(*), min(name) FILTER (WHERE id = 1) FROM person`, "20000|199")
	s.library.Exec(`ALTER TABLE person DROP CONSTRAINT unlucky`)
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

func TestRewrittenTableKeepsTheOrderOfItsRows(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee AS SELECT n AS id, n AS cents FROM generate_series(1, 5000) n; ALTER TABLE fee ADD PRIMARY KEY (id)`)
	s.Start()
	s.converge()
	s.hr.Exec(`ALTER TABLE fee ALTER cents TYPE int USING cents * 100`)
	s.converge()
	s.library.Expect(`SELECT count(*) FROM (SELECT id - lag(id) OVER (ORDER BY ctid) AS step FROM fee) AS stored WHERE step <> 1`, "0")
}

func TestLargeRewriteReplacesAllRowsUnlessThatCouldBeSeen(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee AS SELECT n AS id, n AS cents FROM generate_series(1, 100000) n; ALTER TABLE fee ADD PRIMARY KEY (id)`)
	s.Start()
	s.converge()
	// It returns how many transactions have written the replica's rows.
	rewrite := func(changed string) int64 {
		s.hr.Exec(`ALTER TABLE fee ALTER cents TYPE int USING cents + (` + changed + `)::int`)
		s.library.Node.Wait()
		return s.library.Int(`SELECT count(DISTINCT xmin::text) FROM fee`)
	}
	if writers := rewrite(`id > 10`); writers != 1 {
		t.Errorf("nearly all rows differed, and they are from %d transactions", writers)
	}
	if writers := rewrite(`id > 85000`); writers != 2 {
		t.Errorf("a seventh of the rows differed, and they are from %d transactions", writers)
	}
	s.library.Exec(`ALTER TABLE fee ADD CHECK (id <> 2) NOT VALID`)
	rewrite(`id > 10`)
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
