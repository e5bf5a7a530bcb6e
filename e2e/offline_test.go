package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

func TestEachSiteIsPrimaryAndReplica(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{ServerPerNode: true})
	sites := []testbed.Site{c.Site("hr"), c.Site("finance"), c.Site("library")}
	c.Map(testbed.Rule("hr.*", "hr", "finance", "library"),
		testbed.Rule("finance.*", "finance", "hr", "library"),
		testbed.Rule("library.*", "library", "hr", "finance"))
	var loads []*testdb.Load
	for _, s := range sites {
		s.Exec(fmt.Sprintf(`CREATE SCHEMA %[1]s; CREATE TABLE %[1]s.entry (id serial PRIMARY KEY, n int)`, s.Name))
		loads = append(loads, s.StartWrites(fmt.Sprintf(`
			INSERT INTO %[1]s.entry (n) VALUES (0), (0);
			UPDATE %[1]s.entry SET n = n + 1 WHERE id > lastval() - 10;
			DELETE FROM %[1]s.entry WHERE id = lastval() - 5;`, s.Name)))
	}
	c.Start()
	c.Sync()
	for i, s := range sites {
		s.Await(fmt.Sprintf(`SELECT count(*) > %d FROM %s.entry`, s.Int(`SELECT count(*) + 50 FROM `+s.Name+`.entry`), s.Name), "t")
		loads[i].Stop()
	}
	c.Sync()
	for _, s := range sites[1:] {
		sites[0].Equal(s.DB, "hr.*", "finance.*", "library.*")
	}
	sites[0].Node.AwaitStatus(func(report status.Report) error {
		streaming := 0
		for _, stream := range report.Streams {
			if stream.State == status.Streaming {
				streaming++
			}
		}
		if streaming != 6 || len(report.Members) != 3 || len(report.Disagreements) > 0 {
			return fmt.Errorf("want 3 members that agree and 6 streams, got %+v", report)
		}
		return nil
	})
	sites[0].Node.Exits(0, "status")
	for _, s := range sites {
		s.Node.Stop()
	}
}

func TestOfflineSiteSlowsNobodyAndCatchesUp(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	finance := s.Site("finance")
	s.Map(testbed.Rule(everyTable, "hr", "library", "finance"))
	s.Start()
	s.Sync()
	untouched := s.library.Text(`SELECT xmin FROM person WHERE id = 99`)

	s.library.Node.Kill()
	s.library.Server.Crash()
	for range 20 {
		s.hr.Exec(editPeople)
	}
	awaitSlot(s.hr.DB)
	finance.Node.Wait()
	s.hr.Equal(finance.DB, everyTable)
	if stream := s.hr.Node.AwaitStream("hr", "library", status.Offline); stream.QueuedBytes == 0 {
		t.Errorf("nothing is shown as queued: %+v", stream)
	}
	s.hr.Node.Exits(1, "status")
	s.hr.Node.Restart() // the queue is on disk

	s.library.Server.Start()
	s.library.Node.Start()
	s.converge()
	s.library.Expect(`SELECT xmin FROM person WHERE id = 99`, untouched)
	s.hr.Node.AwaitStatus(func(report status.Report) error {
		if stream := testbed.Stream(report, "hr", "library"); stream.State != status.Streaming || stream.QueuedBytes > 0 {
			return fmt.Errorf("want an empty queue, got %+v", stream)
		}
		return nil
	})
}

func TestWaitFailsWhileTheOriginIsAway(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.hr.Node.Stop()
	s.hr.Exec(editPeople)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "wait", "--timeout", "2s"), "hr"))
	s.library.Node.AwaitStream("hr", "library", status.Offline)
	s.hr.Node.Start()
	s.converge()
}

func TestSlotAdvancesWithoutMappedWrites(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	other := s.hr.Server.Database("other")
	s.Start()
	s.converge()

	s.hr.Exec(`CREATE SCHEMA unmapped; CREATE TABLE unmapped.t AS SELECT generate_series(1, 10000)`)
	awaitSlot(s.hr.DB)
	other.Exec(`CREATE TABLE t AS SELECT generate_series(1, 10000)`)
	awaitSlot(s.hr.DB)

	// A fast stop waits until the node has confirmed all WAL.
	other.Exec(`INSERT INTO t SELECT * FROM t`)
	s.hr.Server.Restart()
	s.flows()
	s.library.Server.Restart()
	s.flows()
}

func TestKillLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.hr.InitPgbench()
	load := s.hr.StartPgbench("--client=2", "--rate=200")
	s.Start()
	s.library.Node.Wait()
	progress := func() {
		t.Helper()
		target := s.hr.Int(`SELECT count(*) + 20 FROM pgbench_history`)
		s.library.Await(fmt.Sprintf(`SELECT count(*) >= %d FROM pgbench_history`, target), "t")
		s.library.Expect(testdb.PgbenchBalanced, "t")
	}
	for range 3 {
		for _, node := range s.Nodes {
			progress()
			node.Kill()
			s.library.Expect(testdb.PgbenchBalanced, "t")
			node.Start()
		}
	}
	progress()
	s.library.Server.Crash()
	s.library.Server.Start()
	progress()
	load.Stop()

	s.hr.Server.Crash()
	s.hr.Server.Start()
	s.flows()
}

// The server's shutdown is held up at its checkpoint until a heartbeat has failed.
func TestStoppingServerHandsOverAllOfItsLog(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	checkpointer := int(s.hr.Int(`SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'`))
	testbed.Must(t, syscall.Kill(checkpointer, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(checkpointer, syscall.SIGCONT) }()
	stopped := make(chan error, 1)
	go func() { stopped <- s.hr.Server.Server.Stop(t.Context()) }()
	s.library.Await(`SELECT staleness > '3 s' FROM satchel.streams`, "t")
	testbed.Must(t, syscall.Kill(checkpointer, syscall.SIGCONT))
	testbed.Must(t, <-stopped)
	s.hr.Node.AwaitLog("the replication connection ended", "the server is shutting down")
}

func TestQueueDrainsWhileTheOriginsServerIsDown(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	s.library.Node.Stop()
	s.hr.Exec(`INSERT INTO person VALUES (101, 'queued')`)
	s.hr.Server.Stop()
	s.hr.Node.Restart()
	s.library.Node.Start()
	s.library.Await(`SELECT name FROM person WHERE id = 101`, "queued")
	s.library.Node.AwaitStream("hr", "library", status.Offline, "not serving")
}

func TestOriginStopsWhileAReplicaDoesNotRead(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Faults: true})
	s.hr.Exec(createNoise)
	s.Start()
	s.converge()
	// The link stays alive, and the sender stays in one write.
	s.Link(s.hr.Node, s.library.Node).Limit(5 << 10)
	addNoise(s.hr.DB, 4000)
	awaitSlot(s.hr.DB)
	s.hr.Node.Stop()
	s.Link(s.hr.Node, s.library.Node).Limit(0)
	s.Start()
	s.converge()
}
