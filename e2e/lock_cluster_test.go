package e2e

import (
	"os"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestLockWithoutVotersSaysSo(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	s.Voters()
	s.Start()
	s.Sync()
	testbed.Must(t, testbed.Mentions(s.a.Fails("55000", `SELECT satchel.lock('k')`).Message, "voters"))
	s.a.Exec(takeSeat)
	s.b.Exec(`SELECT satchel.wait_for($1)`, s.a.Text(`SELECT satchel.current_position()`))
	s.b.Expect(`SELECT count(*) FROM seat`, "1")
}

func TestLockWithoutAQuorumFailsWhileReplicationCarriesOn(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	second, third := s.Node("second"), s.Node("third")
	s.Voters("a", "second", "third")
	for _, site := range s.all() {
		site.Node.Start()
	}
	s.Sync()
	s.lockTimesOut(s.b, "k", "quorum", "no answer from second, third")

	// Two of three are enough to begin, and b has no vote.
	second.Start()
	s.hold(s.b, "k").exec(takeSeat + `; COMMIT`)
	s.awaitLocks(s.a, "")
	second.Kill()
	s.lockTimesOut(s.a, "k", "quorum")
	s.a.Exec(takeSeat)
	s.b.Await(`SELECT count(*) FROM seat`, "2")

	second.Start()
	third.Start()
	s.hold(s.c, "k")
}

func TestLockWithoutItsNodeFails(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	session := s.hold(s.a, "k")
	session.exec(`COMMIT`)
	s.a.Node.Freeze()
	lockFailsWith(t, session.start(`SELECT satchel.lock('k', '200ms')`), "55P03")
	unconnected, limit := "55P03", "60s"
	if s.a.Server.Binaries.Major >= 16 {
		unconnected, limit = "57014", "3s" // dblink has no time-out for connecting
	}
	lockFailsWith(t, s.begin(s.a).start(`SET statement_timeout = '`+limit+`'; SELECT satchel.lock('k', '200ms')`), unconnected)
	s.a.Node.Thaw()
	s.a.Node.Stop()
	s.lockTimesOut(s.a, "k", "node beside this database does not answer")
	s.a.Exec(takeSeat)
	s.a.Node.Start()
	s.a.Node.Wait()
	session.lock("k")
}

func TestLockVotersChangeByReload(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	holder := s.hold(s.c, "k")
	s.Voters("c")
	for _, site := range s.all() {
		site.Node.Reload()
	}
	s.c.Node.AwaitLog("voters=c ")
	s.lockTimesOut(s.a, "k", "node c")
	holder.exec(`COMMIT`)
	s.a.Node.Stop()
	s.b.Node.Stop()
	s.hold(s.c, "k")
}

func TestLockOutlastsTheLossOfEveryVotersDisk(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	s.Voters("a")
	s.Start()
	s.Sync()
	holder := s.begin(s.b)
	token := holder.lock("k")
	for _, site := range s.all() {
		site.Await(`SELECT count(*) FROM satchel_private.lock_past`, "1")
	}
	s.a.Node.Kill()
	testbed.Must(t, os.RemoveAll(s.a.Node.Config.DataDir+"/raft"))
	s.a.Node.Start()
	s.lockTimesOut(s.c, "k", "the nodes b to confirm")

	next := s.begin(s.c)
	granted := next.startLock("k")
	holder.exec(takeSeat + `; COMMIT`)
	testbed.Must(t, <-granted)
	next.expectSeats(1)
	if got := next.lock("k"); got <= token {
		t.Errorf("token %d follows %d", got, token)
	}
}

func TestBreakLock(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	testbed.Must(t, testbed.Mentions(s.b.Node.Exits(1, "locks", "--break", "k"), "no transaction holds"))

	// A site that answers ends its holder, who then cannot commit.
	holder := s.hold(s.a, "k")
	holder.exec(takeSeat)
	s.b.Node.Exits(0, "locks", "--break", "k")
	if <-holder.start(`COMMIT`) == nil {
		t.Fatal("the holder of a broken lock committed")
	}

	stalled := s.stall(s.b)
	s.a.Exec(`SELECT satchel.lock('written');` + takeSeat)
	s.hold(s.a, "k")
	s.awaitLocks(s.b, "k: a")
	s.a.Node.Kill()
	s.lockTimesOut(s.b, "k", "node a")
	s.lockTimesOut(s.b, "written", `data: the stream from "a"`)
	for _, key := range []string{"k", "written"} {
		s.b.Node.Exits(0, "locks", "--break", key)
		s.hold(s.b, key)
	}
	stalled.exec(`ROLLBACK`)
}

func TestForgetFreesANodesLocks(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	s.hold(s.a, "k")
	s.b.Node.Exits(1, "forget", "a")
	s.a.Node.Kill()
	s.b.Node.AwaitMember("a", status.Dead)
	s.c.Node.AwaitMember("a", status.Dead)
	s.lockTimesOut(s.b, "k", "node a")
	s.b.Node.Exits(0, "forget", "a")
	s.hold(s.c, "k")
}

func TestForgetWithoutAQuorumDoesTheRest(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	s.Voters("a", "b")
	s.Start()
	s.Sync()
	s.hold(s.a, "k")
	s.a.Node.Stop()
	s.b.Node.AwaitMember("a", status.Dead)
	testbed.Must(t, testbed.Mentions(s.b.Node.Exits(1, "forget", "a"), "its vote and its locks remain", "quorum"))
	if members := s.b.Node.Status().Members; len(members) != 2 {
		t.Errorf("the members are %v", members)
	}
}
