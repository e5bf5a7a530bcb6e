package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

func TestProjectionFollowsMigrations(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TYPE grade AS ENUM ('low', 'high'); CREATE TYPE vice AS ENUM ('none');
		ALTER TABLE person ADD grade grade DEFAULT 'low', ADD vice vice, ADD shout text GENERATED ALWAYS AS (upper(name)) STORED;
		CREATE TABLE room (id int PRIMARY KEY, floor int); INSERT INTO room VALUES (1, 1), (2, 2)`)
	s.Voters("hr")
	listed := directory()
	listed.Columns = append(listed.Columns, "grade", "shout")
	rooms := testbed.Projection("public.hall", placement.Projection{From: "public.room", Where: "floor = 1"}, "hr", "web")
	s.project(listed, rooms)
	s.Start()
	s.converge()
	s.web.Expect(`SELECT to_regtype('vice')`, "")

	s.streams(`ALTER TABLE person ADD nickname text DEFAULT 'new'; ALTER TABLE person DROP vice; ALTER TABLE person RENAME salary TO pay;
		CREATE INDEX ON person (pay); CREATE INDEX ON person (name) WHERE pay > 0; CREATE INDEX ON person (lower(bio), id) WHERE bio = '';
		ALTER TABLE person ADD CHECK (name <> ''), ADD CHECK (id < pay * 1000); UPDATE person SET name = 'changed' WHERE id < 5;
		ALTER TYPE grade ADD VALUE 'top'; ALTER TYPE grade RENAME VALUE 'low' TO 'base'; UPDATE person SET grade = 'top' WHERE id = 1;
		ALTER TABLE person ALTER bio SET DEFAULT 'none';`)
	s.web.Expect(columnsOf("staff"), "id full_name area bio grade shout")
	s.web.Expect(`SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = 'staff'::regclass ORDER BY 1`, "staff_lower_id_idx\nstaff_pkey")
	s.web.Expect(`SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'staff'::regclass AND contype = 'c'`,
		"CHECK (((full_name)::text <> ''::text))")

	// Without a list, every column is projected.
	s.streams(`BEGIN; ALTER TABLE room ADD seats varchar(2) DEFAULT '9'; INSERT INTO room VALUES (3, 1, '30'); ALTER TABLE room RENAME seats TO size;
		ALTER TABLE room ALTER size TYPE varchar(9); INSERT INTO room VALUES (4, 1, '4000'); COMMIT;`)
	s.web.Expect(columnsOf("hall"), "id floor size")
	s.hr.Exec(`CREATE SCHEMA other; CREATE FUNCTION public.lowest() RETURNS int IMMUTABLE RETURN 1; CREATE FUNCTION other.lowest() RETURNS int IMMUTABLE RETURN 2`)
	s.project(listed, testbed.Projection("public.hall", placement.Projection{From: "public.room", Where: "floor = lowest()"}, "hr", "web"))
	s.converge()
	s.hr.Exec(`SELECT satchel.lock('path'); ALTER DATABASE hr SET search_path = other, public`)
	s.web.Exec(`SELECT satchel.lock('path'); DO $$ BEGIN ASSERT (SELECT min(id) FROM hall) = 2; END $$`)
	s.hr.Exec(`ALTER DATABASE hr RESET search_path`)
	s.project(listed, rooms)
	s.hr.Exec(`ALTER TABLE person ALTER id TYPE bigint USING id + 1, ALTER phone TYPE varchar(20)`)
	s.converge()
	s.web.Expect(`SELECT pg_typeof(id) FROM staff LIMIT 1`, "bigint")

	// A backlog from before a new column or index needs no copy, and one from before a new name of a label in the filter does.
	s.web.Node.Stop()
	s.hr.Script(`UPDATE person SET name = 'before' WHERE id < 9; ALTER TABLE person ADD later int; UPDATE person SET name = 'after' WHERE id < 6;
		INSERT INTO room VALUES (5, 1, '5'); ALTER TABLE room DROP size, ADD wing text DEFAULT 'east'; CREATE INDEX ON room (wing); INSERT INTO room VALUES (6, 1);`)
	before := s.copies()
	s.web.Node.Start()
	s.converge()
	if s.copies() != before {
		t.Fatal("the backlog has caused a copy")
	}
	listed.Where = "grade <> 'top'"
	s.project(listed, rooms)
	s.converge()
	s.web.Node.Stop()
	s.hr.Script(`UPDATE person SET name = 'old label'; ALTER TYPE grade RENAME VALUE 'base' TO 'first';`)
	s.web.Node.Start()
	s.converge()
}

func TestBrokenProjectionHoldsOnlyItsStream(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	library := s.Site("library")
	whole := testbed.Rule("public.person", "hr", "library")
	p := directory()
	p.Columns = append(p.Columns, "phone::bigint % 10 AS digit")
	s.project(p, whole)
	s.Start()
	s.converge()
	othersFlow := func() {
		t.Helper()
		s.hr.Exec(`UPDATE person SET salary = salary + 1`)
		library.Node.Wait()
		s.hr.Equal(library.DB, "public.person")
		s.web.Node.Exits(1, "wait", "--timeout", "1s")
	}

	s.hr.Exec(`ALTER TABLE person RENAME is_public TO listed`)
	s.blocked(lineOf(t, s.hr.Node, "where ="), "uses a column")
	othersFlow()
	p.Where = "listed"
	s.project(p, whole)
	s.converge()

	s.hr.Exec(`ALTER TABLE person DROP bio`)
	s.blocked(lineOf(t, s.hr.Node, "columns ="), "(bio)")
	s.web.Expect(`SELECT count(bio) FROM staff`, "20")
	s.hr.Exec(`ALTER TABLE person ADD bio text`)
	s.converge()

	// An expression does not see the rows that the filter leaves out.
	s.streams(`UPDATE person SET phone = 'ex-directory' WHERE id = 3;`)
	s.hr.Exec(`UPDATE person SET listed = true WHERE id = 3`)
	stream := s.blocked("has a row on which", "22P02")
	s.hr.Node.AwaitLog("ex-directory")
	if strings.Contains(stream.Error, "ex-directory") {
		t.Fatalf("the replica was told a withheld value: %s", stream.Error)
	}
	othersFlow()
	s.hr.Exec(`UPDATE person SET phone = '7' WHERE id = 3`)
	s.converge()

	s.hr.Exec(`ALTER TABLE person RENAME TO old_person`)
	s.blocked(lineOf(t, s.hr.Node, "from ="), "is not a table")
	s.hr.Exec(`CREATE TABLE person AS SELECT * FROM old_person WHERE id < 9`)
	s.converge()
	s.streams(`UPDATE person SET name = 'swapped';`)
}

func TestProjectionOfPartitions(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE visit (id int, year int, guest text, fee int, PRIMARY KEY (id, year)) PARTITION BY LIST (year)`)
	s.web.Exec(`CREATE TABLE paid (id int PRIMARY KEY, guest text, stars int)`)
	s.Map(testbed.Projection("public.paid", placement.Projection{
		From: "public.visit", Columns: []string{"id", "guest"}, Where: "fee > 0", LocalColumns: []string{"stars"},
	}, "hr", "web"))
	s.Start()
	s.converge()
	s.streams(`CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1);
		CREATE TABLE visit_2 (fee int, guest text, year int NOT NULL, id int NOT NULL); ALTER TABLE visit ATTACH PARTITION visit_2 FOR VALUES IN (2);
		INSERT INTO visit SELECT n, 1 + n % 2, 'guest ' || n, n % 3 FROM generate_series(1, 12) n;`)
	s.web.Exec(`UPDATE paid SET stars = id`)
	s.streams(`UPDATE visit SET year = 3 - year, guest = 'moved' WHERE id < 6;`)
	s.web.Expect(`SELECT bool_and(stars = id), count(stars) FROM paid`, "t|8")

	for _, script := range []string{
		`CREATE TABLE visit_3 AS SELECT 30 AS id, 3 AS year, text 'late' AS guest, 1 AS fee; ALTER TABLE visit_3 ALTER id SET NOT NULL, ALTER year SET NOT NULL;
			ALTER TABLE visit ATTACH PARTITION visit_3 FOR VALUES IN (3); UPDATE visit SET guest = 'copied' WHERE id = 1;`,
		`ALTER TABLE visit DETACH PARTITION visit_1;`,
		`TRUNCATE visit_3;`,
	} {
		s.hr.Script(script)
		s.converge()
	}
	s.web.Expect(`SELECT stars FROM paid WHERE guest = 'moved' ORDER BY 1`, "2\n4")
	s.hr.Expect(`SELECT relreplident FROM pg_class WHERE relname = 'visit_1'`, "d")

	// A detach that was cut short has taken the partition's rows out of the table.
	reader := s.hr.Connect()
	_, err := reader.Exec(testbed.Context(t), `BEGIN; SELECT FROM visit`)
	testbed.Must(t, err)
	detacher := s.hr.Connect()
	_, err = detacher.Exec(testbed.Context(t), `SET lock_timeout = '100ms'`)
	testbed.Must(t, err)
	_, err = detacher.Exec(testbed.Context(t), `ALTER TABLE visit DETACH PARTITION visit_2 CONCURRENTLY`)
	if testdb.SQLState(err) != pgerrcode.LockNotAvailable {
		t.Fatalf("the detach was not cut short: %v", err)
	}
	_, err = reader.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.web.Exec(`SELECT satchel.wait_for($1)`, s.hr.Text(`SELECT satchel.current_position()`))
	s.web.Expect(`SELECT count(*) FROM paid`, "0")
	s.hr.Exec(`ALTER TABLE visit DETACH PARTITION visit_2 FINALIZE`)
	s.hr.Expect(`SELECT relreplident FROM pg_class WHERE relname = 'visit_2'`, "d")

	// More partitions than one query reads.
	s.hr.Exec(`DO $$ BEGIN FOR n IN 100..200 LOOP EXECUTE format('CREATE TABLE year_%s PARTITION OF visit FOR VALUES IN (%1$s)', n); END LOOP; END $$;
		INSERT INTO visit SELECT n, n, 'of many', 1 FROM generate_series(100, 200) n; TRUNCATE visit_3`)
	s.converge()
	s.web.Node.Exits(0, "verify")
	s.hr.Exec(`DO $$ BEGIN FOR n IN 100..200 LOOP EXECUTE format('DROP TABLE year_%s', n); END LOOP; END $$`)

	s.hr.Exec(`CREATE UNLOGGED TABLE visit_4 PARTITION OF visit FOR VALUES IN (4)`)
	s.blocked("public.visit_4 is unlogged")
	s.hr.Exec(`ALTER TABLE visit_4 SET LOGGED; DROP TABLE visit_2; INSERT INTO visit VALUES (1, 3, 'free', 0), (2, 4, 'paying', 1)`)
	s.converge()

	// A partitioned table that was whole gives way to its projection, and the other way round.
	whole := testbed.Rule("public.visit", "hr", "web")
	s.Map(whole)
	s.Sync()
	s.Map(testbed.Projection("public.visit", placement.Projection{From: "public.visit", Columns: []string{"guest"}, Where: "fee > 0"}, "hr", "web"))
	s.converge()
	s.web.Expect(`SELECT to_regclass('visit_3'), * FROM visit`, "|paying")
	s.Map(whole)
	s.Sync()
	s.hr.Equal(s.web.DB, "public.visit_3", "public.visit_4")
}

func TestProjectionIsHarmlessAtItsOrigin(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.Voters("hr")
	const identity = `SELECT relreplident FROM pg_class WHERE relname = 'person'`
	// The function gives away whose rights it runs with, in the parser too.
	s.hr.Exec(`CREATE ROLE app; CREATE SCHEMA closed AUTHORIZATION app; SET LOCAL ROLE app;
		CREATE FUNCTION closed.mask(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN ASSERT NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user); RETURN left($1, 1); END $$;
		RESET ROLE; ALTER TABLE person DROP CONSTRAINT person_pkey; CREATE UNIQUE INDEX person_id ON person (id);
		ALTER TABLE person REPLICA IDENTITY USING INDEX person_id`)
	p := placement.Projection{From: "public.person", Columns: []string{"id", "closed.mask(phone) AS area"}, Where: "closed.mask('x') = 'x'"}
	s.project(p)
	s.Start()
	s.hr.Exec(`UPDATE person SET phone = '77'`)
	s.web.Node.Wait()
	s.hr.Exec(`UPDATE person SET phone = '88' WHERE id = 1`)
	s.web.Node.Exits(0, "verify")
	const areas = `SELECT DISTINCT area FROM staff ORDER BY 1`
	s.web.Expect(areas, "7\n8")
	s.web.Expect(`SELECT indisunique FROM pg_index WHERE indrelid = 'staff'::regclass`, "t")

	s.hr.Exec(`CREATE OR REPLACE FUNCTION closed.mask(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT left($1, 2)'`)
	s.web.Node.Wait()
	s.web.Expect(areas, "77\n88")
	s.hr.Exec(`UPDATE person SET phone = '99'`)
	s.web.Await(areas, "99")
	// Rows may be computed by a body that is gone before it is noticed.
	before := s.copies()
	s.hr.Exec(`CREATE OR REPLACE FUNCTION closed.mask(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1';
		CREATE OR REPLACE FUNCTION closed.mask(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT left($1, 2)'`)
	s.web.Node.Wait()
	s.hr.Exec(`UPDATE person SET phone = '66'`)
	s.web.Await(areas, "66")
	s.web.Node.Wait()
	if s.copies() == before {
		t.Fatal("a function that was replaced and put back has caused no copy")
	}
	// A lock passes on only with the effect of a function that the last holder has replaced, however deep it is called.
	const inner = `CREATE OR REPLACE FUNCTION width() RETURNS int IMMUTABLE LANGUAGE sql RETURN %d`
	s.hr.Exec(fmt.Sprintf(inner, 2) + `;
		CREATE FUNCTION cut(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT left($1, public.width /* apart */ ())';
		CREATE OPERATOR @@@ (rightarg = text, function = cut);
		CREATE OR REPLACE FUNCTION closed.mask(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT OPERATOR(public.@@@) $1'`)
	s.web.Node.Wait()
	for _, want := range []string{"6", "66"} {
		s.hr.Exec(`SELECT satchel.lock('width'); ` + fmt.Sprintf(inner, len(want)))
		s.web.Exec(`SELECT satchel.lock('width'); DO $$ BEGIN ASSERT (` + areas + `) = '` + want + `'; END $$`)
	}
	s.hr.Exec(`DROP FUNCTION closed.mask`)
	s.blocked(lineOf(t, s.hr.Node, "columns ="))

	// A function's owner chooses the type of a constant that is passed to it, and so the checks that the parser runs.
	s.hr.Exec(`SET LOCAL ROLE app;
		CREATE DOMAIN closed.word AS text; ALTER DOMAIN closed.word ADD CHECK (1 / (current_user IN ('app', 'pg_database_owner'))::int = 1);
		CREATE FUNCTION closed.among(text, closed.word[]) RETURNS bool IMMUTABLE LANGUAGE sql RETURN $1 = ANY ($2::text[])`)
	p = placement.Projection{From: "public.person", Columns: []string{"id"}, Where: "closed.among(name, '{person 1}')"}
	s.project(p)
	s.blocked("another role's domain", "ARRAY[...]")
	p.Where = "closed.among(name, ARRAY['person 1']::closed.word[])"
	s.project(p)
	s.web.Node.Wait()
	s.web.Expect(`TABLE staff`, "1")

	s.project(placement.Projection{From: "public.person", Columns: []string{"id", "phone"}})
	s.converge()
	// While a reader keeps the table FULL, such a publication would make every update fail.
	const publish = `CREATE PUBLICATION own FOR TABLE person (id, name)`
	reader := s.hr.Connect()
	_, err := reader.Exec(testbed.Context(t), `BEGIN; TABLE person`)
	testbed.Must(t, err)
	testbed.Must(t, testbed.Mentions(s.hr.Fails(pgerrcode.LockNotAvailable, publish).Hint, "LOCK TABLE public.person"))
	s.hr.Exec(`UPDATE person SET phone = '44'`)
	_, err = reader.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.hr.Exec(`LOCK TABLE public.person; ` + publish)
	s.hr.Exec(`UPDATE person SET phone = '55'`)
	s.blocked("another publication")
	s.hr.Exec(`DROP PUBLICATION own`)
	s.converge()
	s.hr.Expect(identity, "f")

	s.Map(testbed.Rule("public.person", "hr", "web"))
	s.Sync()
	s.hr.Expect(identity, "i")
	s.hr.Expect(`SELECT indisreplident FROM pg_index WHERE indrelid = 'person'::regclass`, "t")
}
