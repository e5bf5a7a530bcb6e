package e2e

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/sandbox/site"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

func TestAnyStartOrder(t *testing.T) {
	t.Parallel()
	t.Run("replica first, and only it knows the other", func(t *testing.T) {
		t.Parallel()
		s := newTwoSites(t, testbed.Options{})
		s.hr.Node.Config.Join = nil
		s.library.Node.Start()
		s.library.Node.AwaitStream("hr", "library", status.Offline)
		s.hr.Node.Start()
		s.converge()
	})
	t.Run("nodes before their servers", func(t *testing.T) {
		t.Parallel()
		s := newTwoSites(t, testbed.Options{ServerPerNode: true})
		s.hr.Server.Stop()
		s.library.Server.Stop()
		s.Start()
		s.library.Server.Start()
		s.hr.Server.Start()
		s.converge()
	})
	t.Run("nodes before the tables", func(t *testing.T) {
		t.Parallel()
		s := newTwoSites(t, testbed.Options{})
		s.hr.Exec(`DROP TABLE person`)
		s.Start()
		s.Sync()
		s.hr.Exec(createPeople)
		s.converge()
	})
}

func TestSeveralDatabasesOnOneNode(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	node, library := c.Node("sao-paulo"), c.Site("library")
	hr, finance := node.Database("hr"), node.Database("finance")
	hr.Exec(createPeople)
	finance.Exec(`CREATE TABLE fee (id int PRIMARY KEY); INSERT INTO fee VALUES (1)`)
	c.Map(testbed.Rule("public.person", "hr", "finance", "library"), testbed.Rule("public.fee", "finance", "hr"))
	c.Start()
	c.Sync()
	hr.Exec(editPeople)
	finance.Exec(`INSERT INTO fee VALUES (2)`)
	c.Sync()
	hr.Equal(finance, "public.person", "public.fee")
	hr.Equal(library.DB, "public.person")
	library.Expect(`SELECT to_regclass('fee')`, "")
}

func TestFaultyDatabaseStopsNoOther(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	down := testdb.NewServer(t, localpg.Options{})
	down.Stop()
	minimal := testdb.NewServer(t, localpg.Options{Settings: localpg.Settings{"wal_level": "replica"}})
	finance := minimal.Database("finance")
	finance.Exec(`CREATE TABLE fee (id int PRIMARY KEY); INSERT INTO fee VALUES (1)`)
	s.hr.Node.Config.Databases["archive"] = down.URL("postgres")
	s.hr.Node.Config.Databases["finance"] = finance.URL
	s.Map(testbed.Rule("public.person", "hr", "library", "archive"), testbed.Rule("public.fee", "finance", "library"))
	s.Start()

	s.hr.Exec(editPeople)
	s.hr.AwaitEqual(s.library.DB, "public.person")
	s.hr.Node.AwaitStatus(func(report status.Report) error {
		return testbed.Mentions(fmt.Sprint(report.Databases), "wal_level")
	})

	finance.Exec(`ALTER SYSTEM SET wal_level = logical`)
	minimal.Restart()
	finance.AwaitEqual(s.library.DB, "public.fee")
}

func TestAnotherSecretLearnsNothing(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	var err error
	s.library.Node.Secret, err = site.Keygen(t.Context(), testbed.Binary(t))
	testbed.Must(t, err)
	s.Start()

	s.library.Node.Exits(1, "wait", "--timeout", "5s")
	s.library.Expect(`SELECT to_regclass('person')`, "")
	for _, node := range s.Nodes {
		if members := node.Status().Members; len(members) != 1 {
			t.Errorf("%s knows of %+v", node.Name, members)
		}
	}

	s.library.Node.Secret = s.hr.Node.Secret
	s.library.Node.Restart()
	s.converge()
}

func TestRemoveLeavesOnlyTheTables(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1)`)
	s.Start()
	s.flows()
	for _, site := range []testbed.Site{s.hr, s.library} {
		site.Node.Exits(1, "remove") // the running node would put it all back
		site.Node.Stop()
		site.Node.Exits(0, "remove")
		site.Node.Exits(0, "remove")
		site.Expect(`
			SELECT 'schema ' || nspname FROM pg_namespace WHERE nspname LIKE 'satchel%'
			UNION ALL SELECT 'slot ' || slot_name FROM pg_replication_slots WHERE database = current_database()
			UNION ALL SELECT 'publication ' || pubname FROM pg_publication
			UNION ALL SELECT 'event trigger ' || evtname FROM pg_event_trigger
			UNION ALL SELECT 'trigger ' || tgname FROM pg_trigger`, "")
	}
	s.hr.Equal(s.library.DB, everyTable)
	for _, site := range []testbed.Site{s.hr, s.library} {
		site.Exec(editPeople + `; UPDATE keyless SET n = 2; ALTER TABLE person ADD born date`)
	}

	s.Start()
	s.converge()
	s.flows()
}

func TestSecondSignalCutsAStopShort(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	// Both signals are pending when the node next runs, and a silent peer draws its clean stop out.
	node := s.library.Node
	s.hr.Node.Freeze()
	node.Freeze()
	testbed.Must(t, errors.Join(node.Process().Signal(syscall.SIGINT), node.Process().Signal(syscall.SIGTERM)))
	node.Thaw()
	node.AwaitLog("second signal")
	testbed.Must(t, testbed.Mentions(fmt.Sprint(node.Node.Stop(testbed.Context(t))), "exit status 1"))
	s.hr.Node.Thaw()
	node.Start()
	s.flows()
}
