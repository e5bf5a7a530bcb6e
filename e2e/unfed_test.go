package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// requireUnfed requires that nothing calls library current while the table is not fed.
func (s twoSites) requireUnfed(t *testing.T, table string) status.Stream {
	t.Helper()
	stream := s.blocked(table)
	for _, command := range [][]string{{"status"}, {"wait", "--timeout", "1s"}, {"verify"}} {
		testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, command[0], command[1:]...), table))
	}
	s.library.Await(`SELECT state FROM satchel.streams`, "blocked")
	return stream
}

func TestOriginThatComesBackWithoutATable(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE salary AS SELECT 1 AS id`)
	s.Start()
	s.converge()
	s.hr.Node.Stop()
	replacement := s.hr.Server.Database("hr_new")
	replacement.Exec(createPeople)
	s.hr.DB, s.hr.Node.Config.Databases["hr"] = replacement, replacement.URL
	s.hr.Node.Start()

	if stream := s.requireUnfed(t, "public.salary"); stream.WasCurrent() {
		t.Errorf("the stream is fresher than its table: %+v", stream)
	}
	s.library.Expect(`SELECT staleness > '1 year', satchel.staleness('salary') > '1 year', id FROM satchel.streams, salary`, "t|t|1")
	s.hr.Exec(editPeople)
	s.hr.AwaitEqual(s.library.DB, "public.person")
	s.library.Await(`SELECT satchel.staleness('person') < '1 minute'`, "t")

	// The old database's slot keeps WAL for nobody.
	words := []string{"no node reads the replication slot", `"hr"`, "of WAL"}
	awaitProblem(s.hr.Node, words...)
	testbed.Must(t, testbed.Mentions(s.hr.Node.Exits(0, "check"), words...))
	s.hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = 'hr'`)

	s.library.Exec(`DROP TABLE salary`)
	s.flows()
	s.library.Node.AwaitStream("hr", "library", status.Streaming)
	if problems := s.hr.Node.Status().Problems; len(problems) > 0 {
		t.Errorf("problems are left: %q", problems)
	}
}

func TestNamesThatReplicateNothingAreReported(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE VIEW staff AS TABLE person; CREATE MATERIALIZED VIEW tally AS SELECT 1`)
	s.Map(testbed.Rule("public.person public.persn public.staff public.tally", "hr", "library"))
	words := []string{`public.persn, and "hr" has no such table`, "the view public.staff", "the materialized view public.tally"}
	testbed.Must(t, testbed.Mentions(s.hr.Node.Exits(0, "check"), words...))
	s.Start()
	awaitProblem(s.library.Node, words...)
}

func TestUnloggedPartitionIsReported(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE visit (id int) PARTITION BY LIST (id); CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1)`)
	s.Voters("hr")
	s.Start()
	s.converge()
	s.hr.Exec(`SELECT satchel.lock('k'); CREATE UNLOGGED TABLE visit_2 PARTITION OF visit FOR VALUES IN (2); INSERT INTO visit VALUES (1), (2)`)
	s.library.Fails("55P03", `SELECT satchel.lock('k', '2s')`)
	testbed.Must(t, testbed.Mentions(s.requireUnfed(t, "public.visit_2").Remedy, "SET LOGGED", "exclude"))
	s.library.Await(`SELECT satchel.staleness('visit') > '4 s'`, "t")

	s.hr.Exec(`ALTER TABLE visit_2 SET LOGGED`)
	s.converge()

	s.hr.Exec(`CREATE UNLOGGED TABLE visit_3 PARTITION OF visit FOR VALUES IN (3)`)
	s.blocked("public.visit_3")
	rule := testbed.Rule(everyTable, "hr", "library")
	rule.Exclude = []string{"public.visit_3"}
	s.Map(rule)
	s.Sync()
	s.library.Exec(`SELECT satchel.lock('k')`)
}

func TestReplicaCannotBeUnlogged(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE UNLOGGED TABLE person (id int PRIMARY KEY, name text)`)
	s.Start()
	s.blocked("must not be unlogged")
	s.library.Exec(`ALTER TABLE person SET LOGGED`)
	s.converge()
	s.library.Fails("55000", `ALTER TABLE person SET UNLOGGED`)
}

// Each round maps another table, which both sites have from their own migrations.
func TestLockWaitsForANewlyMappedTable(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	for _, site := range []testbed.Site{s.hr, s.library} {
		site.Exec(`CREATE TABLE first (n int); CREATE TABLE second (n int); CREATE TABLE third (n int)`)
	}
	s.Voters("hr")
	s.Map()
	s.Start()
	refused := func(table string, words ...string) {
		t.Helper()
		s.hr.Exec(fmt.Sprintf(`SELECT satchel.lock('k'); INSERT INTO %s VALUES (1)`, table))
		testbed.Eventually(t, func() error { // the first answer may come before the release
			return testbed.Mentions(s.library.Fails("55P03", `SELECT satchel.lock('k', '1s')`).Message, words...)
		})
	}
	granted := func(table string) {
		t.Helper()
		s.library.Exec(`SELECT satchel.lock('k', '80s')`)
		s.library.Expect(`TABLE `+table, "1")
	}
	testbed.Eventually(t, func() error { return s.hr.Try(`SELECT satchel.lock('warm')`) })

	t.Log("the primary is no origin yet")
	rule := testbed.Rule("public.first", "hr", "library")
	s.library.Node.Map(rule)
	s.blocked("sends no tables")
	refused("first", "sends no tables")
	s.hr.Node.Map(rule)
	granted("first")

	t.Log("the stream runs, and only the replica's file has the table")
	rule = testbed.Rule("public.first public.second", "hr", "library")
	s.library.Node.Map(rule)
	s.requireUnfed(t, "public.second")
	refused("second", "public.second")
	s.hr.Node.Map(rule)
	granted("second")

	t.Log("a wildcard brings the table, and an open transaction keeps it from being published")
	writer := s.hr.Connect()
	execOn(t, writer, `BEGIN; INSERT INTO third VALUES (2)`)
	s.Map(testbed.Rule(everyTable, "hr", "library"))
	s.blocked("not capturing", "public.third")
	refused("third", "public.third")
	execOn(t, writer, `ROLLBACK`)
	granted("third")
}
