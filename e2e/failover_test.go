package e2e

import (
	"fmt"
	"os"
	"testing"

	"satchel/internal/admin/dashboard/browsertest"
	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// Archive is offline from before the first failover until after the last.
func TestFailoversUnderLoad(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := newFailoverSites(t, l)
		archive := s.Site("archive")
		s.hr.Primary.InitPgbench()
		s.hr.Primary.Exec(`CREATE TABLE doomed (id int PRIMARY KEY); CREATE TABLE before (id int PRIMARY KEY); INSERT INTO before VALUES (1)`)
		s.feed("library", "archive")
		s.Start()
		s.converge(archive)
		s.awaitStandby()
		archive.Exec(`SELECT satchel.lock('ready', '80s')`) // new voters wait until every node has reported
		archive.Node.Stop()

		t.Log("a switchover, with a migration before the node has seen it")
		load := s.startLoad()
		s.hr.Primary.Server.Stop()
		s.hr.Promote()
		s.hr.Primary.Exec(`DROP TABLE doomed; ALTER TABLE before RENAME TO after; ALTER TABLE after ADD note text DEFAULT 'new'; ` + editPeople)
		load.awaitReads(t)
		load.end()
		s.flows()
		s.library.Expect(`SELECT num_nonnulls(to_regclass('doomed'), to_regclass('before'))`, "0")
		s.hr.Rejoin()
		s.awaitStandby()

		t.Log("failing back, by a crash with a synchronous standby")
		s.hr.MakeSynchronous()
		load = s.startLoad()
		s.hr.Primary.Server.Crash()
		s.hr.Promote()
		load.awaitReads(t)
		load.end()
		s.flows()
		s.hr.Rejoin()
		s.awaitStandby()

		t.Log("a lossy failover")
		load = s.startLoad()
		s.hr.Standby.Server.Detach()
		s.hr.Primary.Exec(`INSERT INTO person VALUES (-1, 'lost')`)
		s.library.Node.Wait()
		s.hr.Primary.Server.Crash()
		load.end()
		s.hr.Promote()
		s.library.Node.AwaitStream("hr", "library", status.Blocked, "lacked commits which this replica has", "satchel resync --origin hr")
		s.library.Expect(`SELECT name FROM person WHERE id = -1`, "lost")
		s.library.Node.Exits(0, "resync", "--origin", "hr")
		s.flows()
		s.hr.Rejoin()
		s.awaitStandby()

		t.Log("a split brain")
		s.hr.Standby.Server.AwaitReplay(s.hr.Primary.Server)
		s.hr.Promote()
		s.flows()
		awaitStatusText(t, s.library.Node, "is fenced", "pg_rewind")
		former := s.hr.Standby
		former.Exec(`INSERT INTO person VALUES (-2, 'at the former primary')`)
		formerLoad := former.StartPgbench("--rate=50")
		if former.Try(`SELECT satchel.lock('counter', '3s')`) == nil {
			t.Error("the former primary was given a lock")
		}
		s.startLoad().end()
		s.flows()
		formerLoad.Abandon()
		s.hr.Rejoin()

		archive.Node.Start()
		s.converge(archive)
		archive.Expect(testdb.PgbenchBalanced, "t")
		archive.Expect(`SELECT num_nonnulls(to_regclass('doomed'), to_regclass('before'))`, "0")
		s.awaitStandby()
	})
}

// The replica's position is past the switch point, by heartbeats and by commits that it is not sent.
func TestFailoverLosesOnlyWhatTheReplicaWasNotSent(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := startFailoverSites(t, l)
		s.hr.Standby.Server.AwaitReplay(s.hr.Primary.Server)
		s.hr.Standby.Server.Detach()
		s.hr.Primary.Exec(`CREATE SCHEMA own; CREATE TABLE own.notes AS SELECT generate_series(1, 50000)`)
		s.library.Await(fmt.Sprintf(`SELECT lsn > %s FROM satchel_private.stream`, s.hr.Primary.Text(`SELECT pg_current_wal_lsn() - '0/0'`)), "t")
		s.hr.Primary.Server.Crash()
		s.hr.Promote()
		s.flows()
	})
}

func TestFailoverWithASynchronisedSlotNeedsNoCopy(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := startFailoverSites(t, l)
		if !s.hr.Primary.Server.HasFailoverSlots() {
			// Before 17 there is nothing to ask for.
			if output := s.hr.Standby.Node.Exits(0, "check"); testbed.Mentions(output, "synchroni") == nil {
				t.Fatal(output)
			}
			return
		}
		testbed.Must(t, testbed.Mentions(s.hr.Standby.Node.Exits(0, "check"), "sync_replication_slots = on", "hot_standby_feedback = on"))
		for range 2 {
			s.hr.SynchroniseSlots()
			if output := s.hr.Standby.Node.Exits(0, "check"); testbed.Mentions(output, "this standby") == nil {
				t.Fatal(output)
			}
			s.flows()
			s.library.Node.Stop()
			s.hr.Primary.Exec(editPeople)
			position := s.hr.Primary.Text(`SELECT satchel.current_position()`)
			s.hr.Primary.Server.Stop()
			s.hr.Promote()
			s.library.Node.Start()
			awaitEndpoint(s.library)
			s.library.Exec(`SELECT satchel.wait_for($1, '80s')`, position)
			s.hr.Primary.Equal(s.library.DB, everyTable)
			s.flows()
			s.hr.Rejoin()
		}
		if n := copiesLoaded(s.library); n != 1 {
			t.Fatalf("library has loaded %d copies, want only the first", n)
		}
	})
}

func TestFailoverToASlotThatWasOnlyMadeByName(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	s.hr.Standby.Node.Stop()
	s.hr.Primary.Server.Stop()
	s.hr.Promote()
	s.hr.Primary.Exec(editPeople)
	s.hr.Primary.Exec(`SELECT pg_create_logical_replication_slot('satchel_' || oid, 'pgoutput') FROM pg_database WHERE datname = 'hr'`)
	s.hr.Primary.Node.Start()
	s.converge(s.library)
}

func TestReplicasStayBehindASynchronousStandby(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	s.hr.MakeSynchronous()
	s.flows()
	s.hr.Standby.Server.Detach()
	committed := make(chan error, 1)
	primary := s.hr.Primary
	go func() { committed <- primary.Try(`INSERT INTO person VALUES (-1, 'never confirmed')`) }()
	s.library.Node.AwaitStream("hr", "library", status.Offline, "until the synchronous standbys have them")

	// A client that gives up makes its commit visible, and the standby still lacks it.
	primary.Exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	testbed.Must(t, <-committed)
	s.library.Node.Exits(1, "wait", "--timeout", "2s")
	s.library.Expect(`SELECT count(*) FROM person WHERE id = -1`, "0")
	primary.Server.Stop()
	s.hr.Promote()
	s.flows()
}

func TestFailoverThatLosesAMigrationBlocks(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	s.hr.Standby.Server.AwaitReplay(s.hr.Primary.Server)
	s.hr.Standby.Server.Detach()
	s.hr.Primary.Exec(`ALTER TABLE counter ADD bonus int; UPDATE counter SET bonus = 1000`)
	s.converge(s.library)
	s.hr.Primary.Server.Crash()
	s.hr.Promote()
	s.library.Node.AwaitStream("hr", "library", status.Blocked, "lacked commits", "tables and columns")
	s.library.Expect(`SELECT bonus FROM counter`, "1000")
	s.library.Node.Exits(0, "resync", "--origin", "hr")
	s.library.Exec(`ALTER TABLE counter DROP bonus`)
	s.flows()
}

func TestStandbyWithAnOldMapReleasesNoReplicaUnasked(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.hr.Exec(`CREATE TABLE room (id int PRIMARY KEY)`)
	library := nodeBesideEach(s.library)
	successor := library.Standby.Node
	successor.Map(testbed.Rule("public.other", "hr", "library"))
	s.Start()
	s.converge()
	successor.AwaitLog("is a standby")
	library.Primary.Server.Stop()
	library.Promote()
	s.library = library.Primary
	awaitStatusText(t, s.hr.Node, "leaves out public.person, public.room", `node "library"`)
	s.library.Fails("25006", `DELETE FROM person`)

	t.Log("a node that starts after the promotion, and has never seen the standby")
	successor.Stop()
	testbed.Must(t, os.RemoveAll(successor.Config.DataDir))
	successor.Start()
	awaitStatusText(t, successor, "leaves out public.person, public.room")
	s.library.Fails("25006", `DELETE FROM person`)

	t.Log("an edit that mends only a part, and then a reload as it is")
	successor.Map(testbed.Rule("public.person", "hr", "library"))
	awaitStatusText(t, successor, "leaves out public.room")
	s.library.Fails("25006", `DELETE FROM room`)
	successor.Reload()
	testbed.Eventually(t, func() error { return s.library.Try(`DELETE FROM room`) })
	s.library.Fails("25006", `DELETE FROM person`)
	successor.Map(testbed.Rule(everyTable, "hr", "library"))
	s.flows()
}

func TestFailoverOfAReplica(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := newTwoSites(t, testbed.Options{ServerPerNode: true, Server: testbed.Failovers})
		library := l(s.library)
		s.Voters("hr")
		s.Start()
		s.converge()
		for _, isLossy := range []bool{false, true} {
			if isLossy {
				library.Standby.Server.Detach()
			}
			s.hr.Exec(`SELECT satchel.lock('people', '80s'); ` + editPeople)
			s.converge()
			awaitSlot(s.hr.DB)
			library.Primary.Server.Crash()
			library.Promote()
			s.library = library.Primary
			testbed.Eventually(t, func() error { return s.library.Try(`SELECT satchel.lock('people', '5s')`) })
			s.hr.Equal(s.library.DB, everyTable)
			s.library.Fails("25006", `DELETE FROM person`)
			s.flows()
			library.Rejoin()
			awaitGreen(t, s.Nodes...)
		}
	})
}

func TestGuestFollowsAFailover(t *testing.T) {
	t.Parallel()
	s := newFailoverSites(t, nodeBesideEach)
	web := s.Guest("web", testbed.MembersDial)
	s.feed("library", "web")
	s.Start()
	s.converge(web)
	s.hr.Primary.Server.Stop()
	s.hr.Promote()
	s.hr.Primary.Exec(editPeople)
	s.converge(web)
}

func TestStandbysNodeThatStartsBeforeItsServer(t *testing.T) {
	t.Parallel()
	s := newFailoverSites(t, nodeBesideEach)
	standby := s.hr.Standby
	standby.Server.Stop()
	standby.Node.Start()
	s.Start()
	s.flows()
	standby.Server.Start()
	s.awaitStandby()
	testbed.Must(t, testbed.Mentions(standby.Node.Exits(1, "wait", "--timeout", "1s"), "is a standby"))
	testbed.Must(t, testbed.Mentions(standby.Node.Exits(1, "verify"), "is a standby"))
	s.flows()
	if !standby.Server.HasFailoverSlots() {
		return
	}
	s.hr.Primary.Server.Set(localpg.Settings{"synchronized_standby_slots": standby.Server.Name()})
	standby.Server.Stop()
	s.library.Node.AwaitStream("hr", "library", status.Offline, "synchronized_standby_slots", standby.Server.Name())
	standby.Server.Start()
	s.flows()
}

func TestDashboardShowsAStandby(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	page := browsertest.Open(t, "http://"+s.library.Node.Config.Dashboard)
	page.Await("#sites tbody", "standby", "hr2")
	page.Await("h1", "The stream is current")
	standby := s.hr.Standby.Node
	awaitDashboard(t, standby, "/metrics", 200, `satchel_database_standby{database="hr"} 1`, `satchel_database_up{database="hr"} 1`)
	s.hr.Primary.Node.Kill()
	s.hr.Primary.Server.Crash()
	s.hr.Promote()
	page.Await("#picture", "hr2")
	awaitDashboard(t, standby, "/metrics", 200, `satchel_database_standby{database="hr"} 0`)
}
