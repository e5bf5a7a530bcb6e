package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/testbed"
)

func TestClonesOfVotersFreeNoLock(t *testing.T) {
	s := startLockSites(t, testbed.Options{ServerPerNode: true})
	copied, backedUp := s.a.Clone(s.a.Snapshot()), s.b.BaseBackup()
	first, second := s.hold(s.a, "at a"), s.hold(s.b, "at b")
	copied.Node.Start()
	backedUp.Node.Start()
	awaitFence(t, copied, s.c.Node)
	awaitFence(t, backedUp, s.c.Node)
	if copied.Try(`SELECT satchel.lock('free', '1s')`) == nil {
		t.Error("a clone was granted a key")
	}

	s.a.Node.Kill()
	copied.Node.Restart()
	s.lockTimesOut(s.c, "at a", "node a")
	s.lockTimesOut(s.c, "at b", "node b")
	s.a.Node.Start()
	first.exec(takeSeat + `; COMMIT`)
	second.exec(`COMMIT`)
	s.hold(s.c, "at a").expectSeats(1)
	s.hold(s.c, "at b")
}

func TestLockStaysHeldWhenTheVotersBeginAnewBeforeTheirServers(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	s.hold(s.a, "k").exec(takeSeat + `; PREPARE TRANSACTION 'sale'`)
	for _, site := range s.all() {
		site.Node.Kill()
		testbed.Must(t, os.RemoveAll(filepath.Join(site.Node.Config.DataDir, "raft")))
	}
	s.a.Server.Crash()
	s.Start()
	s.awaitLocks(s.b, "") // which takes a ledger
	s.a.Server.Start()
	s.b.Await(`SELECT count(*) FROM pg_stat_activity WHERE datname = 'b' AND backend_type = 'walsender'`, "1")
	s.lockTimesOut(s.b, "k", "the nodes a to confirm")
	s.a.Exec(`COMMIT PREPARED 'sale'`)
	s.hold(s.b, "k").expectSeats(1)
}

func TestLocksWorkAfterASiteGoesBackToASnapshot(t *testing.T) {
	for name, voters := range map[string][]string{"one of three voters": {"a", "b", "c"}, "the only voter": {"a"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testbed.New(t, testbed.Options{ServerPerNode: true})
			s := &lockSites{Cluster: c, t: t, a: c.Site("a"), b: c.Site("b"), c: c.Site("c")}
			// The replica goes back with its origin, so only the voters know of the lost commits.
			mirror := testbed.Site{DB: s.a.Node.Database("mirror"), Node: s.a.Node}
			s.a.Exec(`CREATE TABLE seat (n int)`)
			s.Map(testbed.Rule("public.seat", "a", "mirror"))
			s.Voters(voters...)
			s.Start()
			s.Sync()
			s.hold(s.b, "kept").exec(`COMMIT`)

			snapshot := s.a.Snapshot()
			for range 3 {
				s.a.Exec(`SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()`)
			}
			s.hold(s.a, "k").exec(takeSeat + `; COMMIT`)
			s.awaitLocks(s.a, "")
			s.hold(s.a, "lost")
			holder := s.hold(s.b, "kept")
			s.a.Restore(snapshot)
			s.a.Node.AwaitLog("gives up its lock state")
			s.lockTimesOut(s.c, "kept")
			holder.exec(`COMMIT`)

			s.hold(mirror, "k").exec(`COMMIT`)
			s.hold(s.a, "lost").exec(takeSeat + `; COMMIT`)
			s.hold(mirror, "lost").expectSeats(1)
		})
	}
}

func TestBreakDoesNotForceASiteThatAnswers(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	s.hold(s.a, "k").exec(takeSeat + `; PREPARE TRANSACTION 'sale'`)
	s.b.Exec(`ALTER DATABASE a ALLOW_CONNECTIONS false`)
	s.b.Exec(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = 'a'`)
	testbed.Must(t, testbed.Mentions(s.b.Node.Exits(1, "locks", "--break", "k"), "that node answers", "stop that node"))
	s.awaitLocks(s.b, "k: a")
	s.b.Exec(`ALTER DATABASE a ALLOW_CONNECTIONS true`)
	s.a.Exec(`COMMIT PREPARED 'sale'`)
	s.hold(s.b, "k").expectSeats(1)
}

func TestVoterWithAnEmptyDataDirWaitsForAHolderThatItHasNotMet(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	s.Voters("a")
	s.Start()
	s.Sync()
	holder := s.hold(s.b, "k")
	s.a.Await(`SELECT nodes FROM satchel_private.lock_past`, "{a,b,c}")
	for _, site := range s.all() {
		site.Node.Kill()
	}
	testbed.Must(t, os.RemoveAll(s.a.Node.Config.DataDir))
	s.a.Node.Start()
	s.lockTimesOut(s.a, "k", "the nodes b, c to confirm")
	holder.exec(takeSeat + `; COMMIT`)
	s.Start()
	s.hold(s.a, "k").expectSeats(1)
}
