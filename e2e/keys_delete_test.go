package e2e

import (
	"os"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// startUniversity has people at hr, and their studies and loans at two other sites.
func startUniversity(t *testing.T) keySites {
	t.Helper()
	k := newKeySites(t, testbed.Options{})
	k.everywhere(`CREATE TABLE person (id int PRIMARY KEY, email text UNIQUE, boss int REFERENCES person)`)
	k.hr.Exec(`INSERT INTO person SELECT n, 'p' || n FROM generate_series(1, 20) n`)
	const student = `CREATE TABLE student (id int PRIMARY KEY, person int REFERENCES person)`
	k.school.Exec(student)
	k.library.Exec(student + `; CREATE TABLE loan (id int PRIMARY KEY, person int REFERENCES person, student int REFERENCES student);
		CREATE TABLE fine (loan int REFERENCES loan)`)
	k.start(testbed.Rule("public.person", "hr", "library", "school"), testbed.Rule("public.student", "school", "library"))
	return k
}

func deletePerson(id string) string { return `SELECT satchel.delete('person', '{"id": ` + id + `}')` }

func requireWords(t *testing.T, text string, words ...string) {
	t.Helper()
	testbed.Must(t, testbed.Mentions(strings.Join(strings.Fields(text), " "), words...))
}

func TestKeysDeleteRefusesWhatWouldBlock(t *testing.T) {
	t.Parallel()
	k := startUniversity(t)
	refused := func(id string, words ...string) {
		t.Helper()
		requireWords(t, k.hr.Fails("23503", deletePerson(id)).Message, words...)
		k.hr.Expect(`SELECT count(*) FROM person WHERE id = `+id, "1")
	}
	k.library.Exec(`INSERT INTO loan VALUES (1, 1), (2, 1);
		CREATE TABLE card (id int PRIMARY KEY, person int REFERENCES person ON DELETE CASCADE); INSERT INTO card VALUES (3, 3), (4, 4), (5, 5);
		CREATE TABLE visit (card int REFERENCES card); INSERT INTO visit VALUES (3);
		CREATE TABLE stamp (card int REFERENCES card ON DELETE CASCADE, person int REFERENCES person DEFERRABLE); INSERT INTO stamp VALUES (5, 5);
		CREATE TABLE desk (email text NOT NULL REFERENCES person (email) ON DELETE SET NULL); INSERT INTO desk VALUES ('p6');
		CREATE TABLE shelf (keeper int UNIQUE DEFAULT 8 REFERENCES person ON DELETE SET DEFAULT); INSERT INTO shelf VALUES (8);
		CREATE TABLE notice (person int REFERENCES person ON DELETE SET NULL); INSERT INTO notice VALUES (4);
		CREATE TABLE locker (person int UNIQUE REFERENCES person ON DELETE SET NULL); INSERT INTO locker VALUES (7)`)
	k.school.Exec(`INSERT INTO student VALUES (1, 1)`)
	k.hr.Exec(`UPDATE person SET boss = 9 WHERE id = 10; UPDATE person SET boss = id WHERE id = 11`)
	k.Map(append(k.hr.Node.Config.Tables, testbed.Rule("public.locker", "library", "school"))...)
	k.school.Await(`TABLE locker`, "7")
	k.school.Exec(`CREATE TABLE spare_key (person int REFERENCES locker (person)); INSERT INTO spare_key VALUES (7)`)

	refused("1", `2 rows of public.loan in "library"`, `1 row of public.student in "school"`)
	refused("3", `1 row of public.visit in "library"`)
	refused("6", "public.desk", "not-null")
	refused("7", `public.spare_key in "school"`)
	refused("8", "public.shelf", "still hold")
	refused("9", `1 row of public.person in "hr"`)
	for _, free := range []string{"2", "4", "5", "11"} {
		k.hr.Expect(deletePerson(free), "1")
	}
	k.hr.Expect(deletePerson("2"), "0")
	k.hr.Exec(`BEGIN; ` + deletePerson("12") + `; ROLLBACK`)
	k.hr.Exec(deletePerson("10") + `; ` + deletePerson("9"))
	requireWords(t, k.library.Fails("25006", deletePerson("12")).Message, `"hr"`)
	k.Sync()
	k.library.Expect(`SELECT string_agg(id::text, ' ' ORDER BY id) FROM person WHERE id <= 12`, "1 3 6 7 8 12")

	t.Log("a site that cannot be asked")
	k.school.Node.Stop()
	requireWords(t, k.hr.Fails("55000", deletePerson("12")).Message, `cannot ask "school"`)
	requireWords(t, k.library.Node.Exits(1, "delete", "--cascade", "public.person", "id=1"), `cannot ask "school"`, "nothing was deleted")
	k.library.Expect(`SELECT count(*) FROM loan`, "2")
	k.hr.Node.Stop()
	k.hr.Fails("55P03", deletePerson("12"))
	k.hr.Expect(`SELECT count(*) FROM person WHERE id = 12`, "1")
}

func TestKeysDeleteWithTheCallersRights(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.*", `
		CREATE TABLE person (id int PRIMARY KEY, team text); INSERT INTO person VALUES (1, 'a'), (2, 'b'), (3, 'a'), (4, 'c'), (5, 'c');
		CREATE TABLE "Odd name" ("the key" text PRIMARY KEY); INSERT INTO "Odd name" VALUES ('o''hara \ "x"=$1 é'), ('007'), ('7');
		CREATE TABLE day (day date PRIMARY KEY); INSERT INTO day VALUES ('2030-02-01'), ('2030-01-02');
		CREATE VIEW people AS TABLE person; CREATE ROLE clerk LOGIN`, `
		CREATE TABLE loan (person int REFERENCES person, odd text REFERENCES "Odd name", day date REFERENCES day);
		INSERT INTO loan VALUES (1, 'o''hara \ "x"=$1 é', '2030-02-01'), (2, NULL, NULL)`)
	clerk := hr.As("clerk")
	requireWords(t, clerk.Fails("42501", deletePerson("1")).Message, "satchel_user")
	hr.Exec(`GRANT satchel_user TO clerk; GRANT DELETE ON person TO clerk`)
	clerk.Fails("42501", deletePerson("1"))
	clerk.Fails("25006", `SET TRANSACTION READ ONLY; `+deletePerson("1"))
	clerk.Fails("42501", `SELECT satchel_sealed.confirm_delete('person', '{"id": 1}', 1)`)

	t.Log("a hidden row is like one that is not there")
	hr.Exec(`GRANT SELECT ON person TO clerk; ALTER TABLE person ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON person USING (team = 'a')`)
	clerk.Expect(deletePerson("2"), "0")
	clerk.Fails("23503", deletePerson("1"))
	clerk.Fails("22023", `SELECT satchel.delete('person', '{"team": "a"}')`)
	clerk.Expect(deletePerson("3"), "1")

	t.Log("keys")
	for key, sqlstate := range map[string]string{`'{}'`: "22023", `'[1]'`: "22023", `NULL`: "22023", `'{"id": null}'`: "22004", `'{"ID": 1}'`: "42703", `'{"id": "1 OR true"}'`: "22P02"} {
		hr.Fails(sqlstate, `SELECT satchel.delete('person', `+key+`)`)
	}
	hr.Fails("42809", `SELECT satchel.delete('people', '{"id": 1}')`)
	hr.Expect(`SELECT satchel.delete('person', '{"team": "c"}')`, "2")
	hr.Fails("23503", `SET LOCAL DateStyle = DMY; SELECT satchel.delete('day', '{"day": "01/02/2030"}')`)
	const odd = `o'hara \ "x"=$1 é`
	hr.Fails("23503", `SELECT satchel.delete('"Odd name"', jsonb_build_object('the key', $1::text))`, odd)

	t.Log("the command's arguments")
	for _, args := range [][]string{{"public.person"}, {"public.person", "id"}, {"public.person", "id=1", "id=2"}, {"public.person", "team=\xe9"}} {
		library.Node.Exits(2, "delete", args...)
	}
	requireWords(t, library.Node.Exits(1, "delete", "public.persons", "id=1"), "public.persons", "schema.table")
	requireWords(t, library.Node.Exits(1, "delete", "person", "number=1"), `no column "number"`, "id, team")
	requireWords(t, library.Node.Exits(1, "delete", "person", "id=1 OR true"), "invalid input", "nothing was deleted")
	requireWords(t, library.Node.Exits(0, "delete", "person", "id=1", "team=b"), "No row")
	library.Node.Exits(0, "delete", "public.Odd name", "the key=007")
	library.Node.Exits(0, "delete", "--cascade", "public.Odd name", "the key="+odd)
	hr.Expect(`TABLE "Odd name"`, "7")
	hr.Expect(`SELECT id FROM person ORDER BY id`, "1\n2")
}

func TestKeysDeleteCascades(t *testing.T) {
	t.Parallel()
	k := startUniversity(t)
	k.hr.Exec(`UPDATE person SET boss = id - 1 WHERE id IN (2, 3); UPDATE person SET boss = 11 - id WHERE id IN (5, 6)`)
	k.school.Exec(`INSERT INTO student VALUES (1, 1), (3, 3), (4, 4), (6, 6), (7, 7);
		CREATE TABLE class (id int, tutor int REFERENCES person ON DELETE SET NULL); INSERT INTO class VALUES (1, 2)`)
	k.Sync()
	k.library.Exec(`INSERT INTO loan VALUES (1, 1, NULL), (2, NULL, 3), (3, 1, 1), (4, 4, 4), (7, NULL, 7); INSERT INTO fine VALUES (2), (2), (4), (7)`)

	listing := k.school.Node.Exits(1, "delete", "public.person", "id=1")
	requireWords(t, listing, "library public.loan 2 loan_person_fkey library blocks", "school public.student 1 student_person_fkey library, school blocks",
		"library public.fine 2 fine_loan_fkey library deleted", "school public.class 1 class_tutor_fkey school set to NULL", "--cascade", "nothing was deleted")
	k.library.Expect(`SELECT count(*) FROM loan`, "5")
	report := k.school.Node.Exits(0, "delete", "--cascade", "public.person", "id=1")
	requireWords(t, report, "library: 2 rows of public.fine deleted", "library: 3 rows of public.loan deleted", "school: 2 rows of public.student deleted",
		"school: 1 row of public.class set to NULL", "hr: 3 rows of public.person deleted")
	k.school.Expect(`TABLE class`, "1|")

	t.Log("rows that reference each other go together")
	requireWords(t, k.hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=5"), "hr: 2 rows of public.person deleted", "1 row of public.student")

	k.library.Exec(`CREATE TABLE club (id int PRIMARY KEY, chair int); CREATE TABLE member (id int PRIMARY KEY, person int REFERENCES person, club int REFERENCES club);
		ALTER TABLE club ADD FOREIGN KEY (chair) REFERENCES member ON DELETE RESTRICT;
		INSERT INTO club VALUES (1); INSERT INTO member VALUES (1, 8, 1), (2, 9, 1); UPDATE club SET chair = 1`)
	requireWords(t, k.hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=8"), "2 rows of public.member deleted", "1 row of public.club deleted")

	t.Log("an interrupted run says what it did, and the next finishes")
	tx, err := k.school.Connect().Begin(t.Context())
	testbed.Must(t, err)
	_, err = tx.Exec(t.Context(), `SELECT FROM student WHERE id = 7 FOR UPDATE`)
	testbed.Must(t, err)
	var output strings.Builder
	command := k.hr.Node.Command(t.Context(), "delete", "--cascade", "public.person", "id=7")
	command.Stdout, command.Stderr = &output, &output
	testbed.Must(t, command.Start())
	const waiting = `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'satchel delete' AND wait_event_type = 'Lock'`
	k.school.Await(waiting, "1")
	testbed.Must(t, command.Process.Signal(os.Interrupt))
	if command.Wait() == nil {
		t.Fatal("an interrupted delete succeeded")
	}
	requireWords(t, output.String(), "1 row of public.fine deleted", "1 row of public.loan deleted", "interrupted")
	k.school.Await(waiting, "0")
	testbed.Must(t, tx.Rollback(t.Context()))
	requireWords(t, k.hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=7"), "1 row of public.student deleted", "1 row of public.person deleted")
	requireWords(t, k.hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=7"), "No row")

	k.Sync()
	k.library.Expect(`SELECT p.id, s.id, l.id, f.loan FROM person p, student s, loan l, fine f WHERE p.id < 8`, "4|4|4|4")
}

func TestKeysDeleteWithAReplicaBehind(t *testing.T) {
	t.Parallel()
	k := startUniversity(t)
	k.school.Exec(`INSERT INTO student VALUES (1, 1)`)
	k.Sync()
	k.library.Exec(`ALTER TABLE student ADD CONSTRAINT stuck CHECK (id <> 2)`)
	k.school.Exec(`ALTER TABLE student DROP CONSTRAINT student_person_fkey`)
	k.library.Node.Wait()
	k.library.Exec(`ALTER TABLE student ADD CONSTRAINT only_here FOREIGN KEY (person) REFERENCES person`)
	k.school.Exec(`INSERT INTO student VALUES (2, 2); DELETE FROM student WHERE id = 1`)
	requireWords(t, k.hr.Fails("23503", deletePerson("2")).Message, `1 row of public.student in "school"`)
	requireWords(t, k.hr.Fails("23503", deletePerson("1")).Message, `1 row of public.student in "library"`, "behind")
	k.library.Node.AwaitStream("school", "library", status.Blocked, "stuck")
	k.library.Exec(`ALTER TABLE student DROP CONSTRAINT stuck`)
	k.library.Node.Wait()
	k.hr.Expect(deletePerson("1"), "1")
}

func TestKeysDeleteAmongPartitionsAndCircles(t *testing.T) {
	t.Parallel()
	k := newKeySites(t, testbed.Options{})
	const tables = `CREATE TABLE seat (campus text, id int, PRIMARY KEY (campus, id)) PARTITION BY LIST (campus);
		CREATE TABLE seat_hr PARTITION OF seat FOR VALUES IN ('hr'); CREATE TABLE seat_school PARTITION OF seat FOR VALUES IN ('school');
		CREATE TABLE person (id int PRIMARY KEY, course int); CREATE TABLE course (id int PRIMARY KEY, teacher int REFERENCES person ON DELETE CASCADE)`
	k.hr.Exec(tables + `; INSERT INTO seat VALUES ('hr', 1), ('hr', 2); INSERT INTO person VALUES (1), (2), (3)`)
	k.school.Exec(tables + `; INSERT INTO seat VALUES ('school', 1), ('school', 2);
		CREATE TABLE booking (campus text, seat int, day int, FOREIGN KEY (campus, seat) REFERENCES seat) PARTITION BY HASH (day);
		CREATE TABLE booking_0 PARTITION OF booking FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE booking_1 PARTITION OF booking FOR VALUES WITH (MODULUS 2, REMAINDER 1)`)
	k.everywhere(`CREATE TABLE note (id int); INSERT INTO note VALUES (1)`)
	k.start(testbed.Rule("public.seat_hr public.person", "hr", "school"), testbed.Rule("public.seat_school public.course", "school", "hr"),
		testbed.Rule("public.note", "hr"), testbed.Rule("public.note", "school"))
	k.school.Exec(`INSERT INTO booking SELECT 'hr', 1, generate_series(1, 10); INSERT INTO course VALUES (1, 1), (2, 2), (3, 3)`)
	k.Sync()
	k.hr.Exec(`UPDATE person SET course = 2 WHERE id = 2; ALTER TABLE person ADD FOREIGN KEY (course) REFERENCES course`)

	t.Log("partitions with different primaries, from a node that has none of them")
	requireWords(t, k.hr.Fails("23503", `SELECT satchel.delete('seat', '{"campus": "hr", "id": 1}')`).Message, `10 rows of public.booking in "school"`)
	k.hr.Fails("25006", `SELECT satchel.delete('seat', '{"id": 2}')`)
	requireWords(t, k.library.Node.Exits(0, "delete", "--cascade", "public.seat", "id=1"),
		"school: 10 rows of public.booking deleted", "hr: 1 row of public.seat deleted", "school: 1 row of public.seat deleted")

	t.Log("the child is a replica at the parent's primary")
	requireWords(t, k.hr.Fails("23503", deletePerson("1")).Message, `public.course in "school"`, `no action runs in "hr"`)
	k.library.Node.Exits(0, "delete", "--cascade", "public.person", "id=1")
	k.school.Exec(`DELETE FROM course WHERE id = 3`)
	k.hr.Expect(deletePerson("3"), "1")

	t.Log("a circle of rows across databases")
	requireWords(t, k.library.Node.Exits(1, "delete", "--cascade", "public.person", "id=2"), "circle", "public.course (teacher)", "public.person (course)", "nothing was deleted")
	k.hr.Exec(`UPDATE person SET course = NULL`)
	k.library.Node.Exits(0, "delete", "--cascade", "public.person", "id=2")

	t.Log("namesakes")
	requireWords(t, k.library.Node.Exits(1, "delete", "public.note", "id=1"), "--database")
	k.library.Node.Exits(0, "delete", "--database", "school", "public.note", "id=1")
	k.Sync()
	k.hr.Expect(`SELECT (SELECT count(*) FROM note), (SELECT count(*) FROM person), (SELECT count(*) FROM seat)`, "1|0|2")
	k.school.Expect(`SELECT count(*) FROM note`, "0")
	k.hr.Equal(k.school.DB, "public.seat*", "public.person", "public.course")
}

func TestKeysDeleteFollowsBoundedRows(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", keyedPeople, `
		CREATE TABLE visit (id int PRIMARY KEY, person int); INSERT INTO visit SELECT generate_series(1, 100001), 1;
		ALTER TABLE visit ADD FOREIGN KEY (person) REFERENCES person; CREATE TABLE remark (visit int REFERENCES visit)`)
	requireWords(t, hr.Fails("23503", deletePerson("1")).Message, "100001 rows of public.visit")
	requireWords(t, hr.Node.Exits(1, "delete", "--cascade", "public.person", "id=1"), "more than 100000 rows", "public.visit", "nothing was deleted")
	library.Exec(`DROP TABLE remark`)
	requireWords(t, hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=1"), "100001 rows of public.visit deleted")
}
