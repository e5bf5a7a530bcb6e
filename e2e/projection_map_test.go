package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestProjectionEditsTakeEffectByReload(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.hr.Exec(`ALTER TABLE person ALTER name TYPE text, ADD double numeric GENERATED ALWAYS AS (2 * salary) STORED; CREATE INDEX ON person (salary)`)
	wildcard := testbed.Rule(everyTable, "hr", "web")
	s.Map(wildcard)
	s.Start()
	s.Sync()
	s.web.Exec(`CREATE VIEW names AS SELECT name FROM person; ALTER TABLE person ADD own int DEFAULT 7`)
	const table = `SELECT 'person'::regclass::oid`
	oid := s.web.Text(table)
	edit := func(p placement.Projection, columns string) {
		t.Helper()
		s.Map(wildcard, testbed.Projection("public.person", p, "hr", "web"))
		s.converge()
		s.web.Expect(columnsOf("person"), columns)
		s.streams(`UPDATE person SET name = left(md5(name), 9), phone = reverse(phone), is_public = is_public <> (id = 4);`)
	}

	p := directory()
	edit(p, "id full_name bio own area")
	p.Where = "id > 10"
	p.Columns = []string{"id", "phone AS full_name", "length(phone) AS area", "salary"}
	edit(p, "id full_name own area salary")
	s.web.Expect(`SELECT count(*) FROM names`, "20")

	// From the reload on nothing is sent under the old filter, however long the origin takes to apply the new one.
	holder := s.hr.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN; LOCK satchel_private.rule IN SHARE MODE`)
	testbed.Must(t, err)
	p.Where = "id BETWEEN 11 AND 30"
	s.hr.Node.Map(wildcard, testbed.Projection("public.person", p, "hr", "web"))
	s.web.Node.AwaitStream("hr", "web", status.Offline, "its map was reloaded")
	_, err = holder.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.converge()

	// The origin's file decides, also while the replica is away.
	s.web.Node.Stop()
	s.hr.Exec(`UPDATE person SET salary = 1`)
	p.Columns = []string{"id", "name AS full_name"}
	s.hr.Node.Map(wildcard, testbed.Projection("public.person", p, "hr", "web"))
	s.hr.Node.Wait()
	s.web.Node.Start()
	s.converge()
	s.web.Expect(columnsOf("person"), "id full_name own")

	// A replica's file that takes the table whole gets nothing from a projection, and the other way round.
	s.web.Node.Map(wildcard)
	s.blocked("nothing feeds public.person")
	s.Map(wildcard)
	s.Sync()
	s.web.Expect(`SELECT count(salary), min(own) FROM person`, "30|7")
	s.web.Node.Map(wildcard, testbed.Projection("public.person", p, "hr", "web"))
	s.blocked("nothing feeds public.person")
	edit(p, "id full_name own")
	s.web.Expect(table, oid)

	s.Map(testbed.Rule("public.other", "hr", "web"))
	s.Sync()
	s.web.Exec(`DELETE FROM person WHERE id = 11`)
	s.web.Expect(`SELECT count(*) FROM person`, "19")
	s.hr.Expect(`SELECT relreplident FROM pg_class WHERE relname = 'person'`, "d")
}

func TestProjectionIntoPurchasedSoftware(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TYPE grade AS ENUM ('low', 'high'); ALTER TABLE person ADD grade grade DEFAULT 'low'`)
	s.web.Exec(`CREATE ROLE vendor LOGIN; CREATE SCHEMA lms AUTHORIZATION vendor; SET LOCAL ROLE vendor;
		CREATE TABLE lms."User" (visits int NOT NULL DEFAULT 0, "Number" bigint PRIMARY KEY, label text, pay numeric(12, 2), level text, theme json,
			created timestamptz DEFAULT clock_timestamp())`)
	vendor := s.web.As("vendor")
	p := placement.Projection{
		From: "public.person", Columns: []string{`id AS "Number"`, "name AS label", "salary AS pay", "grade AS level"}, Where: "is_public",
		LocalColumns: []string{"visits"},
	}
	project := func() { s.Map(testbed.Projection("lms.User", p, "hr", "web")) }
	project()
	s.Start()
	s.converge()
	vendor.Exec(`UPDATE lms."User" SET visits = "Number", label = label`)
	for _, write := range []string{
		`UPDATE lms."User" SET visits = 1, label = 'x'`, `UPDATE lms."User" SET theme = '1'`, `DELETE FROM lms."User"`,
		`INSERT INTO lms."User" VALUES (0, 99)`, `TRUNCATE lms."User"`,
	} {
		testbed.Must(t, testbed.Mentions(vendor.Fails(pgerrcode.ReadOnlySQLTransaction, write).Hint, "visits"))
	}
	const kept = `SELECT count(*) FROM lms."User" WHERE visits = "Number" % 100`
	s.streams(`UPDATE person SET id = id + 100 WHERE id < 9; UPDATE person SET grade = 'high', salary = 1.5; ALTER TABLE person ALTER name TYPE varchar(60);`)
	s.web.Expect(kept, "20")
	s.web.Expect(`SELECT pg_typeof(label) FROM lms."User" LIMIT 1`, "text")

	// A text column does not follow its enum by itself.
	s.streams(`ALTER TYPE grade ADD VALUE 'top';`)
	s.hr.Exec(`ALTER TYPE grade RENAME VALUE 'high' TO 'senior'`)
	s.converge()

	// The table stays the software's own, through the origin's migrations and a reload of its rows.
	s.streams(`GRANT SELECT ON person TO vendor; REVOKE SELECT ON person FROM vendor; ALTER TABLE person ENABLE ROW LEVEL SECURITY;
		ALTER TABLE person DROP CONSTRAINT person_pkey; ALTER TABLE person ADD CONSTRAINT renamed PRIMARY KEY (id); ALTER TABLE person ALTER salary SET DEFAULT 1;`)
	s.hr.Exec(`ALTER TABLE person ALTER name TYPE text; ALTER TABLE person ALTER name TYPE varchar(50)`)
	s.converge()
	s.hr.Exec(`CREATE TEMP TABLE old ON COMMIT DROP AS TABLE person; TRUNCATE person; INSERT INTO person TABLE old`)
	s.converge()
	vendor.Expect(kept, "20")
	s.web.Expect(`SELECT DISTINCT pg_typeof(label), relrowsecurity, (SELECT count(*) FROM pg_attrdef WHERE adrelid = c.oid)
		FROM lms."User", pg_class c WHERE relname = 'User'`, "text|f|2")

	// A key change before a copy arrives as one. Within a copy it cannot, so the values are saved.
	const rewrite = `ALTER TABLE person ALTER phone TYPE text USING phone || ''`
	s.web.Node.Stop()
	s.hr.Script(`UPDATE person SET id = 211 WHERE id = 11; ` + rewrite + `;`)
	s.web.Node.Start()
	s.converge()
	s.web.Expect(kept, "20")
	s.hr.Exec(`UPDATE person SET id = 311 WHERE id = 211; ` + rewrite)
	s.converge()
	file := regexp.MustCompile(`local values.* file=(\S+)`).FindStringSubmatch(s.web.Node.Log())
	if file == nil {
		t.Fatal("the log names no file of local values")
	}
	s.web.Script(strings.Replace(string(fileContent(t, file[1])), "'211'", "'311'", 1) + "RESET ALL;")
	s.web.Expect(kept, "20")

	// No update that the application makes beside copies is lost.
	s.web.Exec(`CREATE TABLE tally AS SELECT 0 AS n`)
	load := s.web.StartWrites(`BEGIN; UPDATE lms."User" SET visits = visits + 1 WHERE "Number" = 10; UPDATE tally SET n = n + 1; COMMIT;`)
	s.web.Await(`SELECT n > 0 FROM tally`, "t")
	tamper(s.web.DB, `UPDATE lms."User" SET label = 'wrong' WHERE "Number" <> 10`)
	s.web.Node.Exits(0, "verify", "--repair")
	s.hr.Exec(`ALTER TABLE person ALTER salary TYPE numeric(14, 3)`)
	s.converge()
	// With a computed key the projection is keyless, and the key here finds the rows.
	p.Columns = []string{`id + 0 AS "Number"`, "upper(name) AS label", "salary AS pay", "grade AS level"}
	project()
	s.converge()
	s.streams(`UPDATE person SET name = name || '!';`)
	s.web.Expect(`SELECT conname FROM pg_constraint WHERE conrelid = 'lms."User"'::regclass AND contype = 'p'`, "User_pkey")
	load.Stop()
	s.web.Expect(`SELECT visits - n FROM lms."User", tally WHERE "Number" = 10`, "10")
	s.web.Expect(kept+` AND "Number" <> 10`, "19")

	// A column passes from the origin to the application, and not back over its values.
	p.LocalColumns = []string{"visits", "level", "theme"}
	s.web.Node.Map(testbed.Projection("lms.User", p, "hr", "web"))
	s.Sync()
	vendor.Exec(`UPDATE lms."User" SET theme = '{}'`)
	vendor.Fails(pgerrcode.ReadOnlySQLTransaction, `UPDATE lms."User" SET level = 'own'`)
	p.Columns = p.Columns[:3]
	project()
	s.converge()
	vendor.Exec(`UPDATE lms."User" SET level = 'own'`)
	p.Columns = append(p.Columns, "grade AS level")
	project()
	s.blocked("level", "local_columns")
	s.web.Expect(`SELECT DISTINCT level FROM lms."User"`, "own")
	p.LocalColumns = []string{"visits"}
	s.web.Exec(`ALTER TABLE lms."User" DROP level`)
	project()
	s.converge()
}

func TestProjectionAcrossRestores(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{ServerPerNode: true})
	s.Voters("hr")
	p := directory()
	s.project(p)
	s.Start()
	s.converge()

	// The next holder of a key sees the last one's writes through the projection.
	for i := range 3 {
		s.hr.Exec(fmt.Sprintf(`SELECT satchel.lock('person:1'); UPDATE person SET name = '%d' WHERE id = 1`, i))
		s.web.Exec(fmt.Sprintf(`SELECT satchel.lock('person:1'); DO $$ BEGIN ASSERT (SELECT full_name FROM staff WHERE id = 1) = '%d'; END $$`, i))
	}

	// A replica that was current when the slot was lost needs no operator, whatever is written before it returns.
	s.web.Node.Stop()
	s.hr.Node.Stop()
	s.hr.Await(`SELECT count(pg_drop_replication_slot(slot_name)) FROM pg_replication_slots WHERE NOT active`, "1")
	s.hr.Node.Start()
	s.hr.Node.Wait()
	s.hr.Exec(`DELETE FROM person WHERE id = 2`)
	s.web.Node.Start()
	s.converge()

	// A restored dump has other OIDs, so the backlog cannot be projected. No table takes it then, and all stay of one moment.
	s.project(p, testbed.Rule("public.person", "hr", "web"))
	s.converge()
	s.web.Node.Stop()
	s.hr.Exec(`UPDATE person SET name = 'queued' WHERE id = 1`)
	awaitSlot(s.hr.DB)
	s.hr.Node.Stop()
	s.hr.Script(s.hr.Tool("pg_dump", "--clean", "--if-exists"))
	s.Start()
	s.blocked("has rows", "resync")
	s.web.Expect(`SELECT name, full_name FROM person JOIN staff USING (id) WHERE id = 1`, "2|2")
	s.web.Node.Exits(0, "resync", "--origin", "hr")
	s.project(p)
	s.converge()

	origin := s.hr.Node.Server.Backup()
	replica := s.web.Node.Server.Backup()
	s.hr.Exec(`UPDATE person SET name = 'lost' WHERE id = 1`)
	s.converge()
	s.web.Node.Server.Restore(replica)
	s.converge()

	// After a restore of the origin nothing is overwritten unasked, and an edit still removes what it withdraws.
	s.web.Node.Stop()
	s.hr.Node.Server.Restore(origin)
	p.Columns = p.Columns[:3]
	s.project(p)
	s.web.Node.Start()
	s.blocked("public.staff has rows", "resync")
	testbed.Must(t, testbed.Mentions(savedRows(t, s.web.Node, s.web.Node.Exits(0, "resync", "--origin", "hr")), "lost"))
	s.converge()
	s.web.Expect(columnsOf("staff"), "id full_name area")
}
