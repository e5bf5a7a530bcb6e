package e2e

import (
	"strings"
	"testing"

	"satchel/internal/testbed"
)

func TestTableIsMadeUnloggedAndLoggedAgain(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE lease AS SELECT 1 AS id; CREATE SCHEMA named; CREATE TABLE named.rate AS SELECT 1 AS id;
		CREATE TABLE visit (id int) PARTITION BY LIST (id); CREATE TABLE visit_1 PARTITION OF visit DEFAULT; INSERT INTO visit VALUES (1)`)
	s.Map(testbed.Rule("public.* named.rate", "hr", "library"))
	s.Voters("hr")
	s.Start()
	s.converge()

	for _, stopped := range []*testbed.Node{s.hr.Node, s.library.Node} {
		t.Logf("a wildcard passes over the table, while %s is down", stopped.Name)
		stopped.Stop()
		s.hr.Exec(`ALTER TABLE lease SET UNLOGGED; UPDATE lease SET id = id + 1; ` + editPeople)
		if stopped == s.library.Node {
			s.hr.Exec(`CREATE TABLE needs_copy AS SELECT 1 AS id`)
		}
		stopped.Start()
		awaitEndpoint(s.hr)
		s.hr.Exec(`SELECT satchel.lock('k')`)
		awaitEndpoint(s.library)
		s.library.Exec(`SELECT satchel.lock('k')`)
		s.library.Node.Wait()
		s.hr.Equal(s.library.DB, "public.person")
		s.library.Await(`SELECT state, staleness < '1 day', satchel.staleness('lease') > '1 year' FROM satchel.streams`, "streaming|t|t")
		s.library.Fails("25006", `DELETE FROM lease`)
		s.hr.Exec(`ALTER TABLE lease SET LOGGED`)
		s.converge()
		s.library.Await(`SELECT satchel.staleness('lease') < '1 day'`, "t")
	}

	t.Log("a table that the map names, and a partition, are missed")
	for _, table := range []string{"named.rate", "public.visit_1"} {
		s.hr.Exec(`ALTER TABLE ` + table + ` SET UNLOGGED; UPDATE ` + table + ` SET id = 2`)
		s.hr.Node.Restart()
		s.hr.Exec(editPeople)
		s.hr.AwaitEqual(s.library.DB, "public.person")
		testbed.Must(t, testbed.Mentions(s.requireUnfed(t, table).Remedy, "SET LOGGED"))
		s.hr.Exec(`ALTER TABLE ` + table + ` SET LOGGED`)
		s.converge()
		s.hr.Equal(s.library.DB, table)
	}

	t.Log("a table that a crash has emptied leaves its rows in a file")
	s.hr.Exec(`ALTER TABLE lease SET UNLOGGED; TRUNCATE lease`)
	s.library.Node.Wait()
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(0, "status"), "public.lease", "SET UNLOGGED"))
	s.library.Node.Exits(1, "verify", "public.lease")
	s.hr.Exec(`ALTER TABLE lease SET LOGGED`)
	s.converge()
	files := strings.ReplaceAll(s.library.Node.Log(), "file=", "")
	testbed.Must(t, testbed.Mentions(savedRows(t, s.library.Node, files), "VALUES ('3')"))

	for _, between := range []func(){func() {}, s.library.Node.Restart} {
		t.Log("the drop of an unlogged table is followed")
		s.hr.Exec(`CREATE TABLE scratch AS SELECT 1 AS id`)
		s.converge()
		s.hr.Exec(`ALTER TABLE scratch SET UNLOGGED`)
		s.library.Node.Wait()
		between()
		s.hr.Exec(`DROP TABLE scratch`)
		s.converge()
	}

	t.Log("the replica's map comes to name a table that was passed over")
	s.hr.Exec(`ALTER TABLE lease SET UNLOGGED`)
	s.library.Node.Wait()
	s.library.Node.Map(testbed.Rule("public.* named.rate public.lease", "hr", "library"))
	s.requireUnfed(t, "public.lease")
}

// PostgreSQL would refuse the second statement, or the updates after the first, on a published table.
func TestVirtualColumnsAtThePrimary(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	storage := "STORED"
	if hasVirtualColumns(s.hr.DB) {
		storage = "VIRTUAL"
	}
	s.hr.Exec(`CREATE TABLE fee (id int, twice int GENERATED ALWAYS AS (2 * id) ` + storage + `); INSERT INTO fee VALUES (1); UPDATE fee SET id = 2`)
	if hasVirtualColumns(s.hr.DB) {
		s.blocked("public.fee", "primary key")
	}
	s.hr.Exec(`ALTER TABLE fee ADD PRIMARY KEY (id)`)
	s.converge()
	if hasVirtualColumns(s.hr.DB) {
		s.hr.Exec(`ALTER TABLE fee ALTER twice SET EXPRESSION AS (id + id + 1); INSERT INTO fee VALUES (3)`)
		s.converge()
	}
	s.hr.Exec(`ALTER TABLE fee DROP CONSTRAINT fee_pkey; UPDATE fee SET id = id + 10`)
	s.hr.Exec(`ALTER TABLE fee ADD PRIMARY KEY (id)`)
	s.converge()
}
