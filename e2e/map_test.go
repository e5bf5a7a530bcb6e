package e2e

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestMapGrowsUnderWrites(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	finance := s.Site("finance")
	// The keyless table shows a change that is both copied and streamed.
	s.hr.Exec(`CREATE TABLE visit AS SELECT generate_series(1, 20000) AS n`)
	load := s.hr.StartWrites(`BEGIN; INSERT INTO visit VALUES (0); UPDATE person SET name = (SELECT count(*) FROM visit) WHERE id = 1; COMMIT;`)
	inStep := `SELECT name = (SELECT count(*) FROM visit)::text FROM person WHERE id = 1`
	s.hr.Await(inStep, "t")
	s.Map(testbed.Rule("public.person", "hr", "library"))
	s.Start()
	s.Sync()
	s.library.Expect(`SELECT to_regclass('visit')`, "")

	s.Map(testbed.Rule("public.person public.visit", "hr", "library"))
	s.library.Await(`SELECT count(*) > 0 FROM visit`, "t")
	s.library.Expect(inStep, "t")

	s.Map(testbed.Rule("public.person public.visit", "hr", "library", "finance"))
	finance.Await(`SELECT count(*) > 0 FROM visit`, "t")
	finance.Expect(inStep, "t")

	load.Stop()
	s.converge()
	finance.Node.Wait()
	s.hr.Equal(finance.DB, everyTable)
}

func TestWaitCoversAReloadThatTheOriginIsStillApplying(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room AS SELECT 1 AS id`)
	s.Map(testbed.Rule("public.person", "hr", "library"))
	s.Start()
	s.Sync()
	// The origin cannot store the new map while this lock lasts.
	holder := s.hr.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN; LOCK satchel_private.rule IN SHARE MODE`)
	testbed.Must(t, err)
	s.Map(testbed.Rule("public.person public.room", "hr", "library"))
	testbed.Eventually(t, func() error {
		return testbed.Mentions(s.library.Node.Exits(1, "wait", "--timeout", "2s"), "its map was reloaded")
	})

	_, err = holder.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.library.Node.Wait()
	s.library.Expect(`TABLE room`, "1")
}

func TestWildcardPassesOverLocalTables(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE scratch_1 (n int); CREATE UNLOGGED TABLE cache (n int);
		CREATE TABLE flyway_schema_history (n int); CREATE TABLE django_migrations (n int)`)
	s.library.Exec(`CREATE TABLE loan (n int)`)
	rule := testbed.Rule("*.*", "hr", "library")
	rule.Exclude = []string{"public.scratch_*"}
	s.Map(rule)
	s.Start()
	s.Sync()
	s.library.Expect(`SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1`, "loan\nperson")
	s.library.Exec(`INSERT INTO loan VALUES (1)`)
}

func TestTableThatLeavesTheMapKeepsItsRows(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.Map()
	testbed.Eventually(t, func() error { return s.library.Try(`DELETE FROM person WHERE id = 1`) })
	s.library.Expect(`SELECT count(*) FROM person`, "99")
	// A slot that nobody reads would fill the server's disk.
	s.hr.Exec(editPeople)
	position := s.hr.Text(`SELECT pg_current_wal_lsn()`)
	s.hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE database = 'hr' AND confirmed_flush_lsn < '`+position+`'`, "0")
}

func TestTableFlowsOnlyWhereBothMapsAgree(t *testing.T) {
	t.Parallel()
	narrow := testbed.Rule("public.person", "hr", "library")
	wide := testbed.Rule("public.person public.salary", "hr", "library")
	for _, first := range []string{"hr", "library"} {
		t.Run(first+" is edited first", func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, testbed.Options{})
			s.hr.Exec(`CREATE TABLE salary (id int PRIMARY KEY); INSERT INTO salary VALUES (1)`)
			s.Map(narrow)
			s.Start()
			s.Sync()

			map[string]testbed.Site{"hr": s.hr, "library": s.library}[first].Node.Map(wide)
			for _, node := range s.Nodes {
				node.AwaitStatus(func(report status.Report) error {
					return testbed.Mentions(strings.Join(report.Disagreements, "\n"), "public.salary")
				})
			}
			s.hr.Exec(editPeople + `; INSERT INTO salary VALUES (2)`)
			s.hr.AwaitEqual(s.library.DB, "public.person")
			s.library.Expect(`SELECT to_regclass('salary')`, "")

			s.Map(wide)
			s.hr.AwaitEqual(s.library.DB, everyTable)
			s.hr.Node.AwaitStatus(func(report status.Report) error {
				if len(report.Disagreements) > 0 {
					return fmt.Errorf("still disagree: %q", report.Disagreements)
				}
				return nil
			})
		})
	}
}

func TestPrimaryChangesThroughAMapWithoutTheRule(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Map(testbed.Rule("public.person", "hr", "library"))
	s.Start()
	s.converge()

	s.hr.Node.Map(testbed.Rule("public.person", "archive", "hr", "library"))
	s.hr.Node.AwaitLog("public.person", "not one of its replicas")
	testbed.Must(t, testbed.Mentions(s.hr.Node.Exits(1, "check"), "public.person", "not one of its replicas"))
	s.flows()

	s.Map()
	testbed.Eventually(t, func() error { return s.library.Try(`UPDATE person SET name = name WHERE id = 99`) })
	s.hr.Await(`SELECT count(*) FROM pg_publication_tables WHERE tablename = 'person'`, "0")
	s.Map(testbed.Rule("public.person", "library", "hr"))
	s.library.Exec(`INSERT INTO person VALUES (500, 'written at library')`)
	s.library.AwaitEqual(s.hr.DB, everyTable)
	testbed.Must(t, testbed.Mentions(s.hr.Fails("25006", editPeople).Message, "library"))
}

func TestSwappedMapDestroysNothing(t *testing.T) {
	t.Parallel()
	for name, atLibrary := range map[string]string{
		"empty table": createPeople + `; TRUNCATE person`,
		"old copy":    createPeople + `; DELETE FROM person WHERE id > 90; UPDATE person SET name = 'old' WHERE id = 1`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, testbed.Options{})
			s.library.Exec(atLibrary)
			before := s.hr.Text(`TABLE person ORDER BY id`)
			s.Map(testbed.Rule(everyTable, "library", "hr"))
			s.Start()
			s.hr.Node.AwaitStream("library", "hr", status.Blocked, "public.person", "resync")
			s.hr.Node.Exits(1, "status")
			s.hr.Expect(`TABLE person ORDER BY id`, before)
		})
	}
}

func TestAdoption(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE keyless AS SELECT n % 3 AS n FROM generate_series(1, 9) n`)
	s.library.Exec(createPeople + `; DELETE FROM person WHERE id > 60;
		CREATE TABLE keyless AS VALUES (1), (1), (2); ALTER TABLE keyless RENAME column1 TO n;
		CREATE TABLE loan (person int REFERENCES person ON DELETE CASCADE); INSERT INTO loan VALUES (60)`)
	s.Start()
	s.library.Node.Wait()
	s.hr.Exec(editPeople)
	s.library.Node.Wait()
	s.hr.Equal(s.library.DB, "public.person", "public.keyless")
	s.library.Expect(`TABLE loan`, "60")
}

func TestAdoptionWaitsForResync(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ change, row string }{
		"extra row":      {`INSERT INTO person VALUES (900, 'only at library')`, "only at library"},
		"changed row":    {`UPDATE person SET name = 'edited at library' WHERE id = 7`, "edited at library"},
		"one more alike": {`INSERT INTO keyless VALUES ('twin')`, "twin"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, testbed.Options{})
			const keyless = `CREATE TABLE keyless (s text); INSERT INTO keyless VALUES ('twin')`
			const rows = `SELECT name FROM person UNION ALL TABLE keyless ORDER BY 1`
			s.hr.Exec(keyless)
			s.library.Exec(createPeople + ";" + keyless + ";" + test.change)
			before := s.library.Text(rows)
			s.Start()
			s.blocked("resync")
			s.library.Expect(rows, before)

			output := s.library.Node.Exits(0, "resync")
			testbed.Must(t, testbed.Mentions(savedRows(t, s.library.Node, output), test.row))
			s.flows()
		})
	}
}

func TestFirstCopyCreatesWhatIsMissing(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.library.Exec(`CREATE ROLE reader LOGIN`)
	s.hr.Exec(`CREATE ROLE reader; CREATE ROLE only_at_hr;
		CREATE SCHEMA pay;
		CREATE TABLE pay.slip (id int PRIMARY KEY, code text NOT NULL UNIQUE, amount numeric(8,2));
		CREATE INDEX slip_large ON pay.slip (lower(code), amount DESC) WHERE amount > 100;
		INSERT INTO pay.slip VALUES (1, 'a', 5);
		GRANT USAGE ON SCHEMA pay TO reader;
		GRANT SELECT, INSERT ON pay.slip TO reader, only_at_hr`)
	s.Map(testbed.Rule("public.* pay.*", "hr", "library"))
	s.Start()
	s.converge()

	const indexes = `SELECT indexdef FROM pg_indexes WHERE schemaname = 'pay' ORDER BY 1`
	s.library.Expect(indexes, s.hr.Text(indexes))
	reader := s.library.As("reader")
	reader.Expect(`TABLE pay.slip`, "1|a|5.00")
	reader.Fails("42501", `TABLE person`)
}

func TestPartitionsWithDifferentPrimaries(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	north, south, office := c.Site("north"), c.Site("south"), c.Site("office")
	for _, s := range []testbed.Site{north, south} {
		s.Exec(`CREATE TABLE seat (campus text, n int, PRIMARY KEY (campus, n)) PARTITION BY LIST (campus);
			CREATE TABLE seat_north PARTITION OF seat FOR VALUES IN ('north');
			CREATE TABLE seat_south PARTITION OF seat FOR VALUES IN ('south')`)
		s.Exec(`INSERT INTO seat VALUES ($1, 1)`, s.Name)
	}
	c.Map(testbed.Rule("public.seat_north", "north", "south", "office"), testbed.Rule("public.seat_south", "south", "north", "office"))
	c.Start()
	c.Sync()

	north.Exec(`INSERT INTO seat VALUES ('north', 2)`)
	south.Exec(`UPDATE seat SET n = 5 WHERE campus = 'south'`)
	testbed.Must(t, testbed.Mentions(north.Fails("25006", `INSERT INTO seat VALUES ('south', 2)`).Message, "south"))
	north.Fails("25006", `UPDATE seat SET campus = 'south' WHERE n = 2`)
	north.Fails("25006", `TRUNCATE seat`)
	c.Sync()
	for _, s := range []testbed.Site{north, south, office} {
		s.Expect(`TABLE seat ORDER BY 1, 2`, "north|1\nnorth|2\nsouth|5")
	}

	north.Exec(`TRUNCATE seat_north`)
	c.Sync()
	for _, s := range []testbed.Site{north, south, office} {
		s.Expect(`TABLE seat`, "south|5")
	}
}

func TestTableThatStopsFlowingIsStaleAndRefusesLocks(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE salary (id int PRIMARY KEY)`)
	s.Voters("hr")
	s.Start()
	s.converge()
	s.hr.Node.Map(testbed.Rule("public.person", "hr", "library"))
	s.library.Await(`SELECT satchel.staleness('salary') > '1 year'`, "t")
	s.hr.Exec(`SELECT satchel.lock('pay'); INSERT INTO salary VALUES (1)`)
	s.library.Fails("25006", `DELETE FROM salary`)
	testbed.Eventually(t, func() error {
		return testbed.Mentions(s.library.Fails("55P03", `SELECT satchel.lock('pay', '2s')`).Message, "public.salary")
	})

	s.hr.Node.Map(testbed.Rule(everyTable, "hr", "library"))
	s.library.Exec(`SELECT satchel.lock('pay')`)
	s.library.Expect(`TABLE salary`, "1")
}

func TestReplicasOwnColumnSurvivesAKeyChange(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`ALTER TABLE person ADD card uuid DEFAULT gen_random_uuid()`)
	card := s.library.Text(`SELECT card FROM person WHERE id = 1`)
	s.hr.Exec(`UPDATE person SET id = 500 WHERE id = 1`)
	s.library.Await(`SELECT card FROM person WHERE id = 500`, card)
}

func TestTableFromAMigrationThatWasOpenWhenItsRuleCame(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	across := func(table string, event func()) {
		migration, err := s.hr.Connect().Begin(t.Context())
		testbed.Must(t, err)
		_, err = migration.Exec(t.Context(), `CREATE TABLE `+table+` AS SELECT 1 AS id`)
		testbed.Must(t, err)
		event()
		testbed.Must(t, migration.Commit(t.Context()))
		s.library.Await(`TABLE `+table, "1")
	}
	across("early", func() {
		s.Start()
		s.hr.Node.AwaitLog("creating the replication slot")
	})
	s.hr.Exec(`CREATE SCHEMA pay`)
	across("pay.salary", func() {
		s.Map(testbed.Rule("public.* pay.*", "hr", "library"))
		s.Sync()
	})

	old := s.hr.Connect()
	_, err := old.Exec(t.Context(), `CREATE SCHEMA tax; COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT`)
	testbed.Must(t, err)
	s.Map(testbed.Rule("public.* pay.* tax.*", "hr", "library"))
	s.Sync()
	_, err = old.Exec(t.Context(), `CREATE TABLE tax.rate AS SELECT 1 AS id; COMMIT`)
	testbed.Must(t, err)
	s.library.Await(`TABLE tax.rate`, "1")
}

func TestReloadMakesNoOriginOfAServerThatCannotBeOne(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.library.Exec(`ALTER SYSTEM SET wal_level = replica`)
	s.library.Server.Restart()
	s.Start()
	s.converge()
	testbed.Eventually(t, func() error { // a server that is too slow to answer is given the benefit of the doubt
		s.library.Node.Map(testbed.Rule(everyTable, "hr", "library"))
		s.library.Node.Map(testbed.Rule(everyTable, "hr", "library"), testbed.Rule("lib.*", "library", "hr"))
		return testbed.Mentions(fmt.Sprint(s.library.Node.Status().Problems), "refused", "wal_level", "check --fix")
	})
	s.flows()
}
