package e2e

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestHomeGoesBackInTime(t *testing.T) {
	s := newLockSites(t, testbed.Options{ServerPerNode: true})
	// The home is no origin, so that going back loses nothing but what it knows of its keys.
	s.Map(testbed.Rule("public.seat_b", "b", "a", "c"))
	s.Locks(testbed.Home("a", "*"))
	s.Start()
	s.Sync()
	s.AwaitHomes()
	growing := tokens{t: t}
	growing.take("the start", s.holdInDatabase(s.a, "own"), "own")
	dump := s.a.Tool("pg_dump", "--clean", "--if-exists")
	backup, snapshot := s.a.Server.Backup(), s.a.Snapshot()
	for i, loss := range []struct {
		name   string
		happen func()
	}{
		{"a restore in place", func() { s.a.Script(dump) }},
		{"a restore of the server", func() { s.a.Server.Restore(backup) }},
		{"a restore of the machine", func() { s.a.Restore(snapshot) }},
		{"the loss of data_dir", func() {
			s.a.Node.Kill()
			testbed.Must(t, os.RemoveAll(s.a.Node.Config.DataDir))
			s.a.Node.Start()
		}},
		{"damage to its ledger", func() {
			s.a.Node.Kill()
			testbed.Must(t, os.WriteFile(filepath.Join(s.a.Node.Config.DataDir, "homes", "a", "raft.db"), bytes.Repeat([]byte("damage"), 10_000), 0o600))
			s.a.Node.Start()
		}},
		{"the loss of the voters' state", func() {
			for _, site := range s.all() {
				site.Node.Kill()
				testbed.Must(t, os.RemoveAll(filepath.Join(site.Node.Config.DataDir, "raft")))
			}
			s.Start()
		}},
	} {
		s.b.Exec(`SELECT satchel.lock('written', '80s');` + takeSeat)
		holder := s.hold(s.b, "held")
		growing.take("a sale", s.holdInDatabase(s.a, "own"), "own")
		loss.happen()
		s.a.Pool().Reset()
		awaitEndpoint(s.a)
		s.lockTimesOut(s.a, "held")
		s.lockTimesOut(s.c, "held")
		holder.exec(takeSeat + `; COMMIT`)
		next := s.hold(s.a, "held")
		next.expectSeats(int64(2 * (i + 1)))
		next.exec(`COMMIT`)
		growing.take(loss.name, s.hold(s.c, "own"), "own")
		s.AwaitHomes()
	}
}

func TestHomeFailsOver(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := newFailoverSites(t, l)
		s.Locks(testbed.Home("hr", "*"))
		s.Start()
		s.converge(s.library)
		s.AwaitHomes()
		s.awaitStandby()
		locks := &lockSites{Cluster: s.Cluster, t: t}
		growing := tokens{t: t}
		former := s.hr.Primary
		elsewhere := locks.hold(s.library, "elsewhere")
		locks.holdInDatabase(former, "prepared").exec(`UPDATE counter SET n = 7; PREPARE TRANSACTION 'payroll'`)
		s.hr.Standby.Server.AwaitReplay(former.Server)
		growing.next("the start", locks.holdInDatabase(former, "dies").lock("dies"))
		s.hr.Promote()
		awaitStatusText(t, s.library.Node, "is fenced")
		testbed.Eventually(t, func() error {
			if former.Try(`SELECT satchel.lock('new', '1s')`) == nil {
				return errors.New("the former primary still grants keys")
			}
			return nil
		})

		awaitEndpoint(s.hr.Primary)
		locks.lockTimesOut(s.library, "prepared")
		s.hr.Primary.Exec(`COMMIT PREPARED 'payroll'`)
		if n := locks.hold(s.library, "prepared").number(`TABLE counter`); n != 7 {
			t.Fatalf("the next holder sees the counter at %d, want 7", n)
		}
		growing.take("the failover", locks.holdInDatabase(s.hr.Primary, "dies"), "dies")
		locks.lockTimesOut(s.hr.Primary, "elsewhere", "its holder", "node library")
		elsewhere.exec(`COMMIT`)
		locks.hold(s.hr.Primary, "elsewhere")
	})
}

func TestCloneOfAHomeGrantsNothing(t *testing.T) {
	s := startLockSites(t, testbed.Options{ServerPerNode: true}, testbed.Home("a", "*"))
	s.holdInDatabase(s.a, "k").exec(`COMMIT`)
	clone := s.a.Clone(s.a.Snapshot())
	s.holdInDatabase(s.a, "k")
	requireRefusal := func() {
		t.Helper()
		if clone.Try(`SELECT satchel.lock('k', '1s')`) == nil {
			t.Fatal("a clone has granted a key")
		}
	}
	requireRefusal()
	clone.Node.Start()
	requireRefusal()
	awaitFence(t, clone, s.c.Node)
	requireRefusal()
	s.lockTimesOut(s.b, "k", "its holder", "node a")
}

func TestHomeThatIsGoneForGood(t *testing.T) {
	s := startLockSites(t, testbed.Options{}, testbed.Home("a", "a:*"), testbed.Home("b", "b:*"))
	growing := tokens{t: t}
	ended := s.holdInDatabase(s.a, "a:ended")
	if output := s.b.Node.Exits(0, "locks", "--break", "a:ended"); strings.Contains(output, "no answer") {
		t.Errorf("a break that lost nothing says: %s", output)
	}
	if <-ended.start(`COMMIT`) == nil {
		t.Fatal("the holder of a broken lock committed")
	}

	growing.next("the start", s.holdInDatabase(s.a, "a:broken").lock("a:broken"))
	s.hold(s.a, "b:broken")
	s.hold(s.a, "b:forgotten")
	holder := s.hold(s.b, "a:held")
	s.a.Node.Kill()
	s.lockTimesOut(s.c, "a:broken", "its home, a")
	testbed.Must(t, testbed.Mentions(s.c.Node.Exits(0, "locks", "--break", "a:broken"), "away from its home, a", "no answer from a"))
	growing.take("the break", s.hold(s.c, "a:broken"), "a:broken")
	s.lockTimesOut(s.c, "a:other", "its home, a")
	testbed.Must(t, testbed.Mentions(s.c.Node.Exits(0, "locks", "--break", "b:broken"), "no answer from a"))
	s.hold(s.c, "b:broken")

	s.b.Node.AwaitMember("a", status.Dead)
	s.c.Node.AwaitMember("a", status.Dead)
	s.c.Node.Exits(0, "forget", "a")
	s.hold(s.c, "a:other")
	s.hold(s.b, "b:forgotten")
	s.lockTimesOut(s.c, "a:held", "its holder", "node b")
	holder.exec(takeSeat + `; COMMIT`)
	s.hold(s.c, "a:held").expectSeats(1)
	awaitStatusText(t, s.b.Node, `the voters grant a:*, as no running node with voters has their home, "a"`)
}

func TestHomeTakesABrokenKeyUpAgain(t *testing.T) {
	s := startLockSites(t, testbed.Options{}, testbed.Home("a", "*"))
	s.a.Node.Stop()
	s.c.Node.Exits(0, "locks", "--break", "k")
	holder := s.hold(s.c, "k")
	s.a.Node.Start()
	awaitEndpoint(s.a)
	s.lockTimesOut(s.a, "k", "its holder", "node c")
	s.AwaitHomes()
	holder.exec(takeSeat + `; COMMIT`)
	s.holdInDatabase(s.a, "k").expectSeats(1)
}

func TestHomeThatLeavesItsNodesFileGivesItsKeysUp(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	s.a.Node.Database("annex")
	s.Locks(testbed.Home("annex", "k*"))
	s.Start()
	s.AwaitHomes()
	holder := s.hold(s.b, "k:held")
	delete(s.a.Node.Config.Databases, "annex")
	s.a.Node.Restart()
	s.hold(s.c, "k:free")
	s.lockTimesOut(s.c, "k:held", "its holder", "node b")
	holder.exec(`COMMIT`)
	s.hold(s.c, "k:held")
}

// The ledger that granted the key is lost while the call still waits for data.
func TestGrantThatIsUnderWayInARecoveryIsClaimedAgain(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	stalled := s.stall(s.c)
	s.a.Exec(`SELECT satchel.lock('k');` + takeSeat)
	slow := s.begin(s.c)
	granted := slow.startLock("k")
	s.awaitLocks(s.a, "k: c")
	s.editHomes(testbed.Home("b", "k"))
	s.AwaitHomes()
	s.b.Node.Kill()
	testbed.Must(t, os.RemoveAll(filepath.Join(s.b.Node.Config.DataDir, "homes")))
	s.b.Node.Start()
	holder := s.hold(s.b, "k")
	stalled.exec(`ROLLBACK`)
	s.awaitLocks(s.a, "k: b c")
	holder.exec(takeSeat + `; COMMIT`)
	testbed.Must(t, <-granted)
	slow.expectSeats(2)
}

func TestHomeThatGrantsNothingIsNamed(t *testing.T) {
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room (id int PRIMARY KEY)`)
	s.Voters("hr")
	s.Locks(testbed.Home("library", "k*"), testbed.Home("nowhere", "other"))
	s.Start()
	s.converge()
	awaitStatusText(t, s.hr.Node, `no running node with voters has their home, "nowhere"`, "granting")
	s.hr.Node.Exits(1, "status")
	testbed.Must(t, testbed.Mentions(s.hr.Node.Run("check").Stdout, `unknown database "nowhere"`))

	s.hr.Exec(`SELECT satchel.lock('k1', '80s');` + editPeople)
	// A ledger drops a key's own position a moment after every replica has it. A table that stops flowing then holds all keys up.
	testbed.Eventually(t, func() error {
		s.hr.Node.Map(testbed.Rule(everyTable, "hr", "library"))
		s.converge()
		s.hr.Node.Map(testbed.Rule("public.room", "hr", "library"))
		s.library.Node.AwaitStream("hr", "library", status.Blocked)
		if err := s.library.Try(`SELECT satchel.lock('k2', '1s')`); err != nil {
			return testbed.Mentions(err.Error(), "an earlier holder's data")
		}
		return errors.New("the key waits for nothing")
	})
	awaitStatusText(t, s.library.Node, "the home library is held up in granting any of its keys")
}
