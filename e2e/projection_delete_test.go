package e2e

import (
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
)

// refusesDelete requires that satchel.delete refuses a row of a table at a site, with some words.
func refusesDelete(t *testing.T, site testbed.Site, table, id string, words ...string) {
	t.Helper()
	requireWords(t, site.Fails(pgerrcode.ForeignKeyViolation, deleteByID(table, id)).Message, words...)
}

func deleteByID(table, id string) string {
	return `SELECT satchel.delete('` + table + `', '{"id": ` + id + `}')`
}

func TestDeleteOfAProjectedParent(t *testing.T) {
	t.Parallel()
	k := newKeySites(t, testbed.Options{})
	hr, web, school := k.hr, k.library, k.school
	// The function fails for a superuser, and for a row outside the filter.
	hr.Exec(`CREATE ROLE author; CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (1), (2), (3), (4);
		CREATE FUNCTION handle_of(email text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
			IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) OR email LIKE 'secret%' THEN RAISE 'refused %', email; END IF;
			RETURN upper(email); END $$;
		ALTER FUNCTION handle_of OWNER TO author;
		CREATE TABLE person (id int PRIMARY KEY, email text, key bool DEFAULT true,
			team int DEFAULT 1 REFERENCES team ON DELETE SET NULL, lab int DEFAULT 1 REFERENCES team ON DELETE SET DEFAULT,
			has_team bool GENERATED ALWAYS AS (team IS NOT NULL) STORED) PARTITION BY RANGE (id);
		CREATE TABLE person_low PARTITION OF person FOR VALUES FROM (0) TO (10); CREATE TABLE person_high PARTITION OF person DEFAULT;
		INSERT INTO person SELECT n, 'p' || n FROM generate_series(1, 20) n;
		INSERT INTO person VALUES (7770001, 'secret1', false), (7770002, 'secret2', false), (7770003, 'secret3', false);
		UPDATE person SET team = 2 WHERE id = 15; UPDATE person SET lab = id - 13 WHERE id IN (16, 17);
		CREATE TABLE staff (id int PRIMARY KEY); INSERT INTO staff VALUES (1)`)
	school.Exec(`CREATE TABLE person (id int PRIMARY KEY); INSERT INTO person VALUES (1), (2), (3);
		CREATE TABLE course (id int PRIMARY KEY, teacher int); INSERT INTO course VALUES (1, 4), (2, 7770001), (3, 5);
		CREATE TABLE talk (speaker int)`)
	web.Exec(`CREATE TABLE visit (person int)`)
	staff := projectionOf("public.person", "key AND has_team", "id AS number", "handle_of(email) AS handle", "id * 10 + lab AS seat")
	rules := placement.Map{
		testbed.Projection("public.staff", staff, "hr", "library"),
		testbed.Projection("public.mail", projectionOf("public.person", "key", "email"), "hr", "library"),
		testbed.Projection("public.lecturer", projectionOf("public.person", "id < 100", "id"), "hr", "school"),
		testbed.Projection("public.person", projectionOf("public.person", "id < 3"), "school", "library"),
		testbed.Rule("public.course public.talk", "school", "library"),
		testbed.Rule("public.sta*", "hr", "library"), // hr's own staff is not sent, as a projection has the name
		testbed.Rule("public.visit", "library", "hr"),
	}
	k.start(rules...)
	school.Exec(`DELETE FROM course WHERE id = 2; ALTER TABLE talk ADD FOREIGN KEY (speaker) REFERENCES lecturer ON DELETE SET NULL; INSERT INTO talk VALUES (6), (7)`)
	hr.Exec(`ALTER TABLE visit ADD FOREIGN KEY (person) REFERENCES person`)
	k.Sync()
	web.Exec(`ALTER TABLE staff ADD UNIQUE (handle), ADD UNIQUE (seat); ALTER TABLE mail ADD UNIQUE (email);
		CREATE TABLE page (id int PRIMARY KEY, owner bigint REFERENCES staff); INSERT INTO page VALUES (1, 1), (2, 1), (3, 15);
		CREATE TABLE post (handle text REFERENCES staff (handle)); INSERT INTO post VALUES ('P1'), ('P12');
		CREATE TABLE list (email text REFERENCES mail (email) ON DELETE CASCADE); INSERT INTO list VALUES ('p1'), ('p3');
		CREATE TABLE chair (seat int REFERENCES staff (seat) ON DELETE CASCADE); INSERT INTO chair VALUES (163);
		CREATE TABLE lamp (seat int REFERENCES staff (seat) ON UPDATE CASCADE); INSERT INTO lamp VALUES (174);
		CREATE TABLE grade (student int REFERENCES person); INSERT INTO grade VALUES (2);
		ALTER TABLE course ADD FOREIGN KEY (teacher) REFERENCES staff; ALTER TABLE talk ADD FOREIGN KEY (speaker) REFERENCES staff;
		INSERT INTO visit VALUES (8), (7770002)`)
	k.Sync()

	t.Log("renamed and computed columns, a keyless projection, and children from elsewhere")
	refusesDelete(t, hr, "person", "1", `2 rows of public.page in "library"`, `1 row of public.post in "library"`)
	refusesDelete(t, hr, "person_high", "12", `1 row of public.post in "library"`)
	refusesDelete(t, hr, "person", "4", `1 row of public.course in "school" (foreign key course_teacher_fkey in library)`)
	refusesDelete(t, hr, "person", "8", `1 row of public.visit in "library"`)
	refusesDelete(t, hr, "person", "7770002", `1 row of public.visit in "library"`)
	hr.Expect(deleteByID("person", "3"), "1")

	t.Log("namesakes")
	refusesDelete(t, school, "person", "2", `1 row of public.grade in "library"`)
	hr.Expect(deleteByID("person", "2"), "1")
	school.Expect(deleteByID("person", "1"), "1")
	hr.Expect(deleteByID("staff", "1"), "1")

	t.Log("the replica is not asked about a row that it lacks: it would wait for these locks")
	web.Node.Wait()
	release := keepLocks(t, web.DB, `LOCK page, post, list, chair, lamp, visit`)
	hr.Expect(deleteByID("person", "7770001"), "1")
	release()

	t.Log("an action takes a row out of the filter, or changes its key")
	refusesDelete(t, hr, "team", "2", `1 row of public.page in "library"`)
	refusesDelete(t, hr, "team", "3", `1 row of public.chair in "library"`)
	hr.Expect(deleteByID("team", "4"), "1")
	k.Sync()
	web.Expect(`TABLE lamp`, "171")
	requireWords(t, school.Node.Exits(0, "delete", "--cascade", "--database", "hr", "public.team", "id=2"), "library: 1 row of public.page deleted", "hr: 1 row of public.person set to NULL")

	t.Log("the projection's name gives the command that works")
	web.Fails(pgerrcode.ReadOnlySQLTransaction, `SELECT satchel.delete('staff', '{"number": 1}')`)
	requireWords(t, web.Node.Exits(1, "delete", "public.person", "id=3"), "`satchel delete --database school public.person id=3`")
	requireWords(t, web.Node.Exits(1, "delete", "public.staff", "handle=P1"), "--database hr public.person COL=VALUE...")
	requireWords(t, web.Node.Exits(1, "delete", "--database", "hr", "public.person", "id=1"), "What --cascade would do first", "library public.list 1")
	command := strings.Split(web.Node.Exits(1, "delete", "--cascade", "public.staff", "number=1"), "`")[1]
	output := web.Node.Exits(0, "delete", strings.Fields(command)[2:]...)
	k.Sync()
	const left = `SELECT (SELECT count(*) FROM staff WHERE number = 1), (SELECT count(*) FROM page), (SELECT count(*) FROM post), (SELECT count(*) FROM list)`
	web.Expect(left, "0|0|1|0")
	putBack(t, output, k.all()...)
	web.Expect(left, "1|2|2|1")

	t.Log("the children's primary decides their fate, whatever the names")
	hr.Expect(deleteByID("person", "7"), "1")
	requireWords(t, hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=6"), "school: 1 row of public.talk set to NULL")
	requireWords(t, hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=5"), "school: 1 row of public.course deleted")
	k.Sync()
	web.Expect(`SELECT count(*), count(speaker) FROM talk`, "2|0")

	t.Log("a projection that cannot be made")
	hr.Exec(`UPDATE person SET key = true WHERE id = 7770003`)
	message := hr.Fails("55000", deleteByID("person", "7770003")).Message
	requireWords(t, message, "has a row on which where or columns fails")
	hr.Exec(`ALTER TABLE person RENAME key TO listed`)
	output = web.Node.Exits(1, "delete", "--cascade", "--database", "hr", "public.person", "id=1")
	requireWords(t, output, lineOf(t, hr.Node, "key AND has_team"), "nothing was deleted")
	if strings.Contains(message, "secret") || strings.Contains(output, `"key"`) {
		t.Errorf("PostgreSQL's words have left the primary: %s\n%s", message, output)
	}
	web.Expect(left, "1|2|2|1")
}

func TestDeleteWithAProjectedChild(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, web := c.Site("hr"), c.Site("web")
	hr.Exec(`CREATE TYPE wing AS ENUM ('east', 'west');
		CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (1), (2);
		CREATE TABLE person (id int PRIMARY KEY, room int, phone text, desk int, shown bool DEFAULT true,
			team int REFERENCES team ON DELETE SET NULL, wing wing) PARTITION BY RANGE (id);
		CREATE TABLE person_low PARTITION OF person FOR VALUES FROM (0) TO (10); CREATE TABLE person_high PARTITION OF person DEFAULT;
		INSERT INTO person VALUES (1, 1), (11, 1), (2, 2); INSERT INTO person (id, room, shown) VALUES (3, 1, false), (4, 3, false);
		INSERT INTO person (id, phone, desk, team, wing) VALUES (5, '55-1', NULL, NULL, NULL), (6, NULL, 1, 1, NULL), (16, NULL, 1, 2, NULL), (7, NULL, NULL, NULL, 'east');
		INSERT INTO person (id, desk, shown) VALUES (8, 1, false); INSERT INTO person VALUES (20), (21), (22), (23);
		CREATE TABLE payslip (person int REFERENCES person); INSERT INTO payslip VALUES (11), (3)`)
	web.Exec(`CREATE TABLE office (id bigint PRIMARY KEY); INSERT INTO office VALUES (1), (2), (3);
		CREATE TABLE area (id int PRIMARY KEY); INSERT INTO area VALUES (55); CREATE TABLE desk (id int PRIMARY KEY); INSERT INTO desk VALUES (1);
		CREATE TABLE wings (id text PRIMARY KEY); INSERT INTO wings VALUES ('east'), ('north');
		CREATE TABLE theme (id int PRIMARY KEY); INSERT INTO theme VALUES (0), (1), (2), (3);
		CREATE TABLE staff (id bigint PRIMARY KEY, office bigint REFERENCES office, area int REFERENCES area ON DELETE SET NULL,
			seat int REFERENCES desk ON DELETE SET NULL, unit int, wing text REFERENCES wings,
			theme int REFERENCES theme ON DELETE CASCADE, font int NOT NULL DEFAULT 0 REFERENCES theme, slug text UNIQUE,
			mentor bigint REFERENCES staff ON DELETE SET NULL);
		CREATE TABLE link (slug text REFERENCES staff (slug))`)
	staff := projectionOf("public.person", "shown", "id", "room AS office", "left(phone, 2)::int AS area", "desk AS seat", "team AS unit", "wing",
		"'T' || team::text AS code")
	staff.LocalColumns = []string{"theme", "font", "slug", "mentor"}
	c.Map(testbed.Projection("public.staff", staff, "hr", "web"), testbed.Rule("public.team", "hr", "web"),
		testbed.Projection("public.group_code", projectionOf("public.team", "", "'T' || id::text AS code"), "hr", "web"))
	c.Start()
	web.Node.Wait()
	web.Exec(`ALTER TABLE staff ADD FOREIGN KEY (unit) REFERENCES team;
		ALTER TABLE group_code ADD UNIQUE (code); ALTER TABLE staff ADD FOREIGN KEY (code) REFERENCES group_code (code);
		UPDATE staff SET theme = 1, slug = 'twenty' WHERE id = 20; UPDATE staff SET font = 2, mentor = 22 WHERE id = 21; INSERT INTO link VALUES ('twenty')`)

	t.Log("rows are counted at their primary, through the filter")
	refusesDelete(t, web, "office", "1", `2 rows of public.person in "hr" (foreign key staff_office_fkey in web)`)
	refusesDelete(t, web, "area", "55", `1 row of public.person in "hr"`)
	refusesDelete(t, web, "wings", `"east"`, `1 row of public.person in "hr"`)
	web.Expect(deleteByID("wings", `"north"`), "1")
	web.Expect(deleteByID("office", "3"), "1")

	t.Log("a cascade changes them there, in each partition")
	output := web.Node.Exits(0, "delete", "--cascade", "public.office", "id=1")
	requireWords(t, output, "hr: 1 row of public.payslip deleted", "hr: 2 rows of public.person deleted")
	hr.Expect(`SELECT id FROM person WHERE room = 1`, "3")
	putBack(t, output, hr, web)
	hr.Expect(`SELECT id FROM person WHERE room = 1 ORDER BY 1`, "1\n3\n11")
	requireWords(t, hr.Node.Exits(0, "delete", "--cascade", "--database", "web", "public.desk", "id=1"), "hr: 2 rows of public.person set to NULL")
	hr.Expect(`SELECT id FROM person WHERE desk = 1`, "8")
	requireWords(t, web.Node.Exits(0, "delete", "--cascade", "public.area", "id=55"), "hr: 1 row of public.person deleted")

	t.Log("the primary's own action covers the replica's keys, also from a computed column")
	requireWords(t, hr.Node.Exits(0, "delete", "public.team", "id=1"), "hr public.person 1 person_team_fkey hr, web set to NULL")
	hr.Node.Exits(0, "delete", "--cascade", "public.team", "id=2")
	hr.Expect(`SELECT count(*), count(team) FROM person WHERE id IN (6, 16)`, "2|0")

	t.Log("local columns")
	refusesDelete(t, web, "theme", "1", `1 row of public.staff in "web"`)
	requireWords(t, web.Node.Exits(1, "delete", "--cascade", "public.theme", "id=2"), "cannot be set to NULL", "nothing was deleted")
	output = web.Node.Exits(0, "delete", "--cascade", "public.theme", "id=1")
	requireWords(t, output, "web: 1 row of public.staff set to NULL")
	putBack(t, output, web)
	web.Expect(`SELECT theme FROM staff WHERE id = 20`, "1")
	refusesDelete(t, hr, "person", "20", `1 row of public.link in "web"`)
	requireWords(t, hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=20"), "web: 1 row of public.link deleted")
	hr.Expect(deleteByID("person", "22"), "1")
	web.Node.Wait()
	web.Expect(`SELECT id, mentor FROM staff WHERE id >= 20 ORDER BY 1`, "21|\n23|")

	t.Log("a replica that is behind is waited for under its own names")
	release := keepLocks(t, web.DB, `SELECT FROM staff WHERE id = 2 FOR UPDATE`)
	hr.Exec(`UPDATE person SET shown = false WHERE id = 2`)
	requireWords(t, web.Node.Exits(1, "delete", "public.office", "id=2"), `1 row of public.staff in "web"`, `behind its primary "hr"`)
	release()
	web.Node.Wait()
	web.Node.Exits(0, "delete", "public.office", "id=2")
}

// keepLocks runs a statement in a transaction that lasts until release is called.
func keepLocks(t *testing.T, db *testbed.DB, sql string) (release func()) {
	t.Helper()
	conn := db.Connect()
	execOn(t, conn, "BEGIN; "+sql)
	return func() { execOn(t, conn, "ROLLBACK") }
}
