package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// keySites is three sites whose tables are declared site by site.
type keySites struct {
	*testbed.Cluster
	hr, library, school testbed.Site
}

func newKeySites(t *testing.T, o testbed.Options) keySites {
	t.Helper()
	c := testbed.New(t, o)
	return keySites{c, c.Site("hr"), c.Site("library"), c.Site("school")}
}

func (k keySites) all() []testbed.Site { return []testbed.Site{k.hr, k.library, k.school} }

func (k keySites) everywhere(sql string) {
	for _, site := range k.all() {
		site.Exec(sql)
	}
}

func (k keySites) start(rules ...placement.Rule) {
	k.Map(rules...)
	k.Start()
	k.Sync()
}

// hrAndLibrary starts two sites. Both get the shared tables, which hr writes; the rest are the library's own.
func hrAndLibrary(t *testing.T, match, shared, own string) (hr, library testbed.Site) {
	t.Helper()
	c := testbed.New(t, testbed.Options{})
	hr, library = c.Site("hr"), c.Site("library")
	hr.Exec(shared)
	c.Map(testbed.Rule(match, "hr", "library"))
	c.Start()
	library.Node.Wait()
	library.Exec(own)
	return hr, library
}

const keyedPeople = `CREATE TABLE person (id int PRIMARY KEY, email text UNIQUE);
	INSERT INTO person SELECT n, 'p' || n FROM generate_series(0, 9) n;`

func TestKeysActionsRunAndReplicateOnward(t *testing.T) {
	t.Parallel()
	k := newKeySites(t, testbed.Options{})
	k.hr.Exec(keyedPeople + `
		CREATE TABLE room (site text, number bigint, PRIMARY KEY (site, number));
		INSERT INTO room VALUES ('a''b', 1), ('a''b', 2), ('c', 1)`)
	k.start(testbed.Rule("public.person public.room", "hr", "library", "school"), testbed.Rule("lib.*", "library", "school"))
	k.library.Exec(`CREATE SCHEMA lib;
		CREATE TABLE lib.loan (id int PRIMARY KEY, person int REFERENCES person ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE lib.fine (loan int REFERENCES lib.loan ON DELETE CASCADE);
		CREATE TABLE lib.notice (id int PRIMARY KEY, email text REFERENCES person (email) ON DELETE SET NULL ON UPDATE CASCADE);
		CREATE TABLE lib.shelf (id int PRIMARY KEY, keeper int DEFAULT 0 REFERENCES person ON DELETE SET DEFAULT ON UPDATE SET NULL);
		CREATE TABLE lib.desk (id int PRIMARY KEY, number int, site text,
			FOREIGN KEY (site, number) REFERENCES room ON DELETE SET NULL (number) ON UPDATE CASCADE DEFERRABLE INITIALLY DEFERRED);
		CREATE TABLE returned (loan int);
		CREATE FUNCTION note_return() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO returned VALUES (OLD.id); RETURN NULL; END';
		CREATE TRIGGER note_return AFTER DELETE ON lib.loan FOR EACH ROW EXECUTE FUNCTION note_return();
		INSERT INTO lib.loan VALUES (1, 1), (2, 2), (3, 3); INSERT INTO lib.fine VALUES (1), (2);
		INSERT INTO lib.notice VALUES (1, 'p1'), (2, 'p2'), (4, 'p4'); INSERT INTO lib.shelf VALUES (1, 1), (2, 2);
		INSERT INTO lib.desk VALUES (1, 1, 'a''b'), (2, 2, 'a''b'), (3, 1, 'c')`)
	k.Sync()
	// Towards a replica this is NO ACTION: the delete waits for the library's.
	k.school.Exec(`ALTER TABLE lib.loan ADD FOREIGN KEY (person) REFERENCES person ON DELETE CASCADE ON UPDATE CASCADE`)

	k.hr.Exec(`DELETE FROM person WHERE id = 1; UPDATE person SET id = 20 WHERE id = 2; UPDATE person SET id = 21 WHERE id = 20;
		UPDATE person SET email = 'new' WHERE id = 4; DELETE FROM person WHERE id = 3; INSERT INTO person VALUES (3, 'again');
		DELETE FROM room WHERE number = 2; UPDATE room SET site = 'd' WHERE site = 'c'`)
	k.Sync()
	k.library.Expect(`TABLE lib.loan`, "2|21")
	k.library.Expect(`TABLE lib.fine`, "2")
	k.library.Expect(`TABLE lib.notice ORDER BY 1`, "1|\n2|p2\n4|new")
	k.library.Expect(`TABLE lib.shelf ORDER BY 1`, "1|0\n2|")
	k.library.Expect(`TABLE lib.desk ORDER BY 1`, "1|1|a'b\n2||a'b\n3|1|d")
	k.library.Expect(`TABLE returned ORDER BY 1`, "1\n3")
	k.school.Equal(k.library.DB, "lib.*", "public.person")
}

// Each case has an origin of its own, so that all are blocked at once and none hides another.
func TestKeysBlockAndResume(t *testing.T) {
	t.Parallel()
	const parent = `CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE); INSERT INTO parent VALUES (7, 'x'), (8, 'y');`
	const child = `CREATE TABLE child (parent int CONSTRAINT held REFERENCES parent %s); INSERT INTO child VALUES (7), (7);`
	const ranges = `CREATE TABLE parent (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE parent_low PARTITION OF parent FOR VALUES FROM (0) TO (10); CREATE TABLE parent_high PARTITION OF parent DEFAULT;
		INSERT INTO parent VALUES (7), (8);`
	orphans := []string{"held", ".child", "2 rows with (parent)=(7)"}
	cases := []struct {
		name, origin, replica, change string
		words                         []string
		// One of these mends it.
		atReplica, atOrigin string
	}{
		{name: "deleted", origin: parent, replica: fmt.Sprintf(child, ""), change: `DELETE FROM parent`, words: orphans, atReplica: `DELETE FROM child`},
		{name: "rekeyed", origin: parent, replica: fmt.Sprintf(child, "ON DELETE CASCADE DEFERRABLE"), change: `UPDATE parent SET id = 9 WHERE id = 7`,
			words: orphans, atReplica: `UPDATE child SET parent = 8`},
		{name: "truncated", origin: parent, replica: fmt.Sprintf(child, "ON DELETE CASCADE"), change: `TRUNCATE parent`, words: orphans, atReplica: `DELETE FROM child`},
		{name: "moved", origin: ranges, replica: fmt.Sprintf(child, "ON DELETE CASCADE"), change: `UPDATE parent SET id = 70 WHERE id = 7`,
			words: orphans, atOrigin: `INSERT INTO parent VALUES (7)`},
		{name: "secondary", origin: parent, change: `UPDATE parent SET code = 'z' WHERE id = 7`, words: []string{"(code)=(x)"}, atReplica: `DELETE FROM child`,
			replica: `CREATE TABLE child (code varchar(5) REFERENCES parent (code)) PARTITION BY LIST (code);
				CREATE TABLE child_all PARTITION OF child DEFAULT; INSERT INTO child VALUES ('x')`},
		{name: "failing", origin: parent, replica: fmt.Sprintf(child, "ON DELETE SET NULL NOT NULL"), change: `DELETE FROM parent WHERE id = 7`,
			words: []string{"held", "(parent)=(7)", "not-null"}, atReplica: `DELETE FROM child`},
		{name: "itself", origin: `CREATE TABLE parent (id int PRIMARY KEY, boss int)`, replica: `ALTER TABLE parent ADD FOREIGN KEY (boss) REFERENCES parent`,
			change: `INSERT INTO parent VALUES (1, 1), (2, 3)`, words: []string{"waiting", "(boss)=(3)"}, atOrigin: `INSERT INTO parent VALUES (3, 2)`},
		{name: "half", origin: `CREATE TABLE parent (id int PRIMARY KEY, a int, b int)`, change: `INSERT INTO parent VALUES (1, NULL, NULL), (2, 5, NULL)`,
			replica: `CREATE TABLE pair (a int, b int, UNIQUE (a, b)); INSERT INTO pair VALUES (5, 6); ALTER TABLE parent ADD FOREIGN KEY (a, b) REFERENCES pair (a, b) MATCH FULL`,
			words:   []string{"MATCH FULL", "(a, b)=(5, null)"}, atOrigin: `UPDATE parent SET b = 6 WHERE id = 2`},
		{name: "twice", origin: `CREATE TABLE parent (id int PRIMARY KEY, seat int)`, replica: `ALTER TABLE parent ADD CONSTRAINT one_each UNIQUE (seat) DEFERRABLE`,
			change: `INSERT INTO parent VALUES (1, 4), (2, 4)`, words: []string{"one_each", "2 rows with (seat)=(4)"}, atOrigin: `UPDATE parent SET seat = id`},
		{name: "beyond", origin: parent + `CREATE TABLE parent_note (child int); INSERT INTO parent_note VALUES (1)`,
			replica: `CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE); INSERT INTO child VALUES (1, 7), (2, 8);
				ALTER TABLE parent_note ADD CONSTRAINT noted FOREIGN KEY (child) REFERENCES child`,
			change: `DELETE FROM parent`, words: []string{"its action", "noted"}, atOrigin: `DELETE FROM parent_note`},
	}
	c := testbed.New(t, testbed.Options{})
	origins, library := c.Node("origins"), c.Site("library")
	within := func(schema, sql string) string { return "SET LOCAL search_path = " + schema + "; " + sql }
	databases := map[string]*testbed.DB{}
	var rules placement.Map
	for _, x := range cases {
		databases[x.name] = origins.Database(x.name)
		databases[x.name].Exec("CREATE SCHEMA " + x.name + "; " + within(x.name, x.origin))
		rules = append(rules, testbed.Rule(x.name+".parent*", x.name, "library"))
	}
	c.Map(rules...)
	c.Start()
	library.Node.Wait()
	for _, x := range cases {
		library.Exec(within(x.name, x.replica))
	}
	for _, x := range cases {
		databases[x.name].Exec(within(x.name, x.change))
	}
	for _, x := range cases {
		library.Node.AwaitStream(x.name, "library", status.Blocked, x.words...)
	}
	requireRestores(t, library.DB)
	for _, x := range cases {
		if x.atReplica != "" {
			library.Exec(within(x.name, x.atReplica))
		} else {
			databases[x.name].Exec(within(x.name, x.atOrigin))
		}
	}
	library.Node.Wait()
	for _, x := range cases {
		library.Equal(databases[x.name], x.name+".parent*")
	}
	library.Expect(`SELECT count(*) FROM moved.child`, "2")
	library.Expect(`SELECT count(*) FROM beyond.child`, "0")
}

// requireRestores has PostgreSQL itself check every key, by restoring a dump.
func requireRestores(t *testing.T, db *testbed.DB) {
	t.Helper()
	db.Server.Database(db.Name + "_restored").Script(db.Tool("pg_dump"))
}

func TestKeysStreamsThatNeedEachOther(t *testing.T) {
	t.Parallel()
	k := newKeySites(t, testbed.Options{})
	k.hr.Exec(`CREATE TABLE person (id int PRIMARY KEY, course int)`)
	k.school.Exec(`CREATE TABLE course (id int PRIMARY KEY, teacher int)`)
	k.start(testbed.Rule("public.person", "hr", "library"), testbed.Rule("public.course", "school", "library"))
	k.library.Exec(`ALTER TABLE person ADD FOREIGN KEY (course) REFERENCES course; ALTER TABLE course ADD FOREIGN KEY (teacher) REFERENCES person`)
	converge := func() {
		t.Helper()
		k.library.Node.Wait()
		k.library.Equal(k.hr.DB, "public.person")
		k.library.Equal(k.school.DB, "public.course")
	}

	t.Log("a child waits for its parent")
	k.school.Exec(`INSERT INTO course VALUES (0, 0)`)
	k.library.Node.AwaitStream("school", "library", status.Blocked, "course_teacher_fkey", "waiting", "(teacher)=(0)")
	k.library.Expect(`SELECT count(*) FROM course`, "0")
	k.hr.Exec(`INSERT INTO person VALUES (0, NULL)`)
	converge()

	t.Log("each backlog needs part of the other")
	k.library.Node.Stop()
	for n := 1; n <= 40; n++ {
		k.hr.Exec(`INSERT INTO person VALUES ($1, $1 - 1)`, n)
		k.school.Exec(`INSERT INTO course VALUES ($1, $1)`, n)
	}
	k.library.Node.Start()
	converge()

	t.Log("two transactions each need the other")
	k.hr.Exec(`INSERT INTO person VALUES (100, 100)`)
	k.school.Exec(`INSERT INTO course VALUES (100, 100)`)
	converge()
	k.hr.Exec(`DELETE FROM person WHERE id = 100`)
	k.school.Exec(`DELETE FROM course WHERE id = 100`)
	converge()

	t.Log("the parent has come and gone before the child arrives")
	k.school.Node.Stop()
	k.hr.Exec(`INSERT INTO person VALUES (200, NULL)`)
	k.school.Exec(`INSERT INTO course VALUES (200, 200)`)
	for n := 201; n < 230; n++ {
		k.school.Exec(`INSERT INTO course VALUES ($1, 0)`, n)
	}
	k.school.Exec(`DELETE FROM course WHERE id = 200`)
	k.hr.Exec(`DELETE FROM person WHERE id = 200`)
	k.hr.Exec(`INSERT INTO person VALUES (201, NULL)`)
	k.library.Await(`SELECT max(id) FROM person`, "201")
	k.school.Node.Start()
	converge()
}

func TestKeysLocalInsertHoldsItsParent(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", keyedPeople, `CREATE TABLE loan (person int REFERENCES person)`)
	tx, err := library.Connect().Begin(t.Context())
	testbed.Must(t, err)
	_, err = tx.Exec(t.Context(), `INSERT INTO loan VALUES (7)`)
	testbed.Must(t, err)
	hr.Exec(`DELETE FROM person WHERE id = 7`)
	library.Await(`SELECT count(*) FROM pg_stat_activity WHERE application_name = 'satchel apply' AND wait_event_type = 'Lock'`, "1")
	testbed.Must(t, tx.Commit(t.Context()))
	library.Node.AwaitStream("hr", "library", status.Blocked, "loan_person_fkey", "(person)=(7)")
	library.Exec(`DELETE FROM loan`)
	library.AwaitEqual(hr.DB, "public.person")
}

// The function fails whenever it runs as a superuser, in a trigger or while a statement is planned.
const wary = `CREATE ROLE clerk LOGIN; GRANT CREATE ON SCHEMA public TO clerk; GRANT REFERENCES ON person TO clerk; SET LOCAL ROLE clerk;
	CREATE FUNCTION wary() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
		IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN RAISE 'running as a superuser'; END IF; RETURN 1; END $$;
	CREATE TABLE seen (who text);
	CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen VALUES (current_user); RETURN NULL; END $$;
	CREATE TABLE loan (id int PRIMARY KEY, person int REFERENCES person ON DELETE CASCADE);
	CREATE INDEX ON loan ((id + wary()));
	CREATE CONSTRAINT TRIGGER see AFTER DELETE ON loan INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see();
	INSERT INTO loan VALUES (1, 1), (2, 2), (3, 3)`

func TestKeysUseAChildAsItsOwner(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", keyedPeople, wary)
	clerk := library.As("clerk")
	hr.Exec(`DELETE FROM person WHERE id = 1; UPDATE person SET id = 50 WHERE id = 5`)
	library.Node.Wait()
	hr.Expect(`SELECT satchel.delete('person', '{"id": 2}')`, "1")
	hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=3")
	library.Node.Wait()
	clerk.Expect(`SELECT count(*) FROM loan`, "0")
	clerk.Expect(`TABLE seen`, "clerk\nclerk\nclerk")

	t.Log("a superuser's table with the clerk's code")
	library.Exec(`CREATE TABLE book (id int PRIMARY KEY); CREATE TABLE spine (book int REFERENCES book); GRANT satchel_user TO clerk;
		ALTER TABLE book OWNER TO clerk`)
	clerk.Exec(`CREATE INDEX ON book ((id + wary()))`)
	library.Exec(`ALTER TABLE book OWNER TO CURRENT_USER; GRANT ALL ON book TO clerk`)
	clerk.Exec(`INSERT INTO book VALUES (1), (2)`)
	clerk.Expect(`SELECT satchel.delete('book', '{"id": 1}')`, "1")
	library.Node.Exits(0, "delete", "--database", "library", "public.book", "id=2")
	clerk.Expect(`SELECT count(*) FROM book`, "0")
	library.Expect(`SELECT relowner = current_user::regrole, relacl::text LIKE '%satchel%' FROM pg_class WHERE relname = 'book'`, "t|f")

	t.Log("a policy that hides children from their owner hides no orphan")
	clerk.Exec(`INSERT INTO loan VALUES (4, 4); ALTER TABLE loan ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	hr.Fails("55000", `SELECT satchel.delete('person', '{"id": 4}')`)
	hr.Exec(`DELETE FROM person WHERE id = 4`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "NO FORCE ROW LEVEL SECURITY")
	clerk.Exec(`ALTER TABLE loan NO FORCE ROW LEVEL SECURITY`)
	clerk.Await(`SELECT count(*) FROM loan`, "0")
}

func TestKeysInCopiesAndRepairs(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", keyedPeople, `
		CREATE TABLE loan (person int REFERENCES person);
		CREATE TABLE notice (text text, person int REFERENCES person ON DELETE CASCADE);
		INSERT INTO loan VALUES (1); INSERT INTO notice VALUES ('kept', 1)`)
	const diverge = `SET LOCAL session_replication_role = replica; UPDATE person SET email = 'wrong' WHERE id = 1; INSERT INTO person VALUES (50);`

	t.Log("a repair runs actions for the keys that go, and not for rows that only change")
	library.Exec(diverge + `INSERT INTO notice VALUES ('gone', 50)`)
	report := library.Node.Exits(0, "verify", "--repair")
	library.Equal(hr.DB, "public.person")
	library.Expect(`SELECT text FROM notice`, "kept")
	testbed.Must(t, testbed.Mentions(savedRows(t, library.Node, report), "notice", "gone"))

	t.Log("a resync makes no orphans")
	library.Exec(diverge + `INSERT INTO loan VALUES (50)`)
	testbed.Must(t, testbed.Mentions(library.Node.Exits(1, "resync"), "loan_person_fkey", "(person)=(50)"))
	library.Expect(`SELECT count(*) FROM person WHERE id = 50`, "1")
	library.Exec(`DELETE FROM loan WHERE person = 50`)
	library.Node.Exits(0, "resync")
	library.Equal(hr.DB, "public.person")

	t.Log("an action that fails waits for the rest of its transaction")
	hr.Exec(`CREATE TABLE receipt (card int); INSERT INTO receipt VALUES (3)`)
	for _, site := range []testbed.Site{hr, library} {
		site.Node.Map(testbed.Rule("public.person public.receipt", "hr", "library"))
	}
	library.Await(`TABLE receipt`, "3")
	library.Exec(`CREATE TABLE card (id int PRIMARY KEY REFERENCES person ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO card VALUES (3), (4);
		ALTER TABLE receipt ADD FOREIGN KEY (card) REFERENCES card ON DELETE CASCADE`)
	hr.Exec(`DELETE FROM person WHERE id = 3; UPDATE person SET id = 40 WHERE id = 4; UPDATE person SET id = 41 WHERE id = 40; DELETE FROM receipt`)
	library.Await(`TABLE card`, "41")

	t.Log("an unasked copy does not take a changed key for a delete")
	hr.Node.Stop()
	hr.Exec(`UPDATE person SET id = 42 WHERE id = 41`)
	testbed.Must(t, os.RemoveAll(filepath.Join(hr.Node.Config.DataDir, "queue")))
	hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE active`, "0")
	hr.Exec(`SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots WHERE database = 'hr'`)
	hr.Node.Start()
	library.Node.AwaitStream("hr", "library", status.Blocked, "card_id_fkey", "(id)=(41)")
	library.Exec(`UPDATE card SET id = 5`)
	library.AwaitEqual(hr.DB, "public.person")

	t.Log("a first copy waits for parents")
	hr.Exec(`CREATE TABLE badge (id int PRIMARY KEY, desk int); INSERT INTO badge VALUES (1, 4)`)
	library.Exec(`CREATE TABLE desk (id int PRIMARY KEY); CREATE TABLE badge (id int PRIMARY KEY, desk int REFERENCES desk)`)
	for _, site := range []testbed.Site{hr, library} {
		site.Node.Map(testbed.Rule("public.person public.receipt public.badge", "hr", "library"))
	}
	library.Node.AwaitStream("hr", "library", status.Blocked, "badge_desk_fkey", "(desk)=(4)")
	library.Exec(`INSERT INTO desk VALUES (4)`)
	library.AwaitEqual(hr.DB, "public.badge")
}

// 21,000 keys are more than the applier keeps in memory.
func TestKeysBeyondMemory(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", `CREATE TABLE person (id int PRIMARY KEY); INSERT INTO person SELECT generate_series(1, 21000)`, `
		CREATE TABLE card (person int PRIMARY KEY REFERENCES person ON DELETE CASCADE); INSERT INTO card SELECT generate_series(1, 21000, 9);
		CREATE TABLE loan (person int REFERENCES person); INSERT INTO loan VALUES (2), (11000), (21000)`)
	hr.Exec(`DELETE FROM person WHERE id > 1`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "(person)=(2)", "(person)=(11000)", "(person)=(21000)")
	library.Expect(`SELECT count(*) FROM card`, "2334")
	library.Exec(`DELETE FROM loan`)
	library.Node.Wait()
	library.Expect(`SELECT * FROM person, card`, "1|1")
}

func TestKeysCostNothingWhereThereAreNone(t *testing.T) {
	t.Parallel()
	const tables = keyedPeople + `CREATE TABLE badge (id int PRIMARY KEY, person int REFERENCES person)`
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(tables)
	library.Exec(tables)
	c.Map(testbed.Rule("public.*", "hr", "library"))
	c.Start()
	library.Node.Wait()
	// A check would leave its row lock in the parent's xmax.
	const locked = `SELECT count(*) FROM person WHERE xmax <> 0`
	hr.Exec(`INSERT INTO badge VALUES (1, 1)`)
	library.Node.Wait()
	library.Expect(locked, "0")

	hr.Exec(`ALTER TABLE badge DROP CONSTRAINT badge_person_fkey`)
	library.Node.Wait()
	library.Exec(`ALTER TABLE badge ADD CONSTRAINT only_here FOREIGN KEY (person) REFERENCES person NOT VALID`)
	hr.Exec(`INSERT INTO badge VALUES (2, 2)`)
	library.Node.Wait()
	library.Expect(locked, "1")
}
