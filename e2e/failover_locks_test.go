package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
)

func TestFailoverFreesTheKeysOfDeadTransactions(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := startFailoverSites(t, l)
		locks := &lockSites{Cluster: s.Cluster, t: t}
		old := s.hr.Primary
		locks.hold(old, "dies").exec(`UPDATE person SET name = 'never committed' WHERE id = 1`)
		locks.hold(old, "survives").exec(`UPDATE counter SET n = 7; PREPARE TRANSACTION 'payroll'`)
		s.hr.Standby.Server.AwaitReplay(old.Server)
		hasOwnNode := old.Node != s.hr.Standby.Node
		if hasOwnNode {
			old.Node.Kill()
		}
		old.Server.Crash()
		s.hr.Promote()
		locks.awaitLocks(s.library, "survives: hr")
		if hasOwnNode {
			s.awaitDead("hr")
			testbed.Eventually(t, func() error { return testbed.Mentions(s.library.Node.Exits(1, "forget", "hr"), "prepared transaction") })
		}
		locks.lockTimesOut(s.library, "survives", "its holder")

		next := locks.begin(s.library)
		granted := next.startLock("survives")
		s.hr.Primary.Exec(`COMMIT PREPARED 'payroll'`)
		testbed.Must(t, <-granted)
		if n := next.number(`TABLE counter`); n != 7 {
			t.Fatalf("the next holder sees the counter at %d, want 7", n)
		}
		next.exec(`COMMIT`)
		if hasOwnNode {
			s.library.Node.Exits(0, "forget", "hr")
		}
		s.hr.Primary.Exec(`SELECT satchel.lock('dies', '80s')`)
		s.flows()
	})
}

// The former primary's node wakes up with a report to send, and its server knows nothing of the holder.
func TestFormerPrimaryLeavesItsSuccessorsKeysAlone(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	locks := &lockSites{Cluster: s.Cluster, t: t}
	former := s.hr.Primary
	former.Exec(`SELECT satchel.lock('ready', '80s')`)
	s.hr.Standby.Server.AwaitReplay(former.Server)
	former.Node.Freeze()
	s.hr.Promote()
	s.flows()
	s.hr.Primary.Exec(`SELECT satchel.lock('written', '80s'); UPDATE counter SET n = 1`)
	locks.hold(s.hr.Primary, "held")
	former.Node.Thaw()
	former.Node.AwaitLog("is fenced")
	testbed.Eventually(t, func() error {
		return testbed.Mentions(former.Node.Run("check").Stdout, "problem: ", "is a former primary")
	})
	s.hr.Primary.Node.Exits(0, "check")
	locks.lockTimesOut(s.library, "held", "its holder")
	if epochs := strings.Count(former.Node.Log(), "starting a new epoch"); epochs != 1 {
		t.Errorf("the former primary has started %d epochs, want only its first", epochs)
	}
}

func TestFormerPrimaryOfOneNodeGetsNoAnswers(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, oneNode)
	former := s.hr.Primary
	former.Exec(`SELECT satchel.lock('ready', '80s')`)
	s.hr.Standby.Server.AwaitReplay(former.Server)
	// A standby that was made while the node ran has the same secrets.
	former.Exec(fmt.Sprintf(`COPY (SELECT pg_read_file(satchel_private.secrets_file(), 0, 192)) TO %s`,
		pg.Literal(filepath.Join(s.hr.Standby.Server.DataDir(), former.Text(`SELECT satchel_private.secrets_file()`)))))
	s.hr.Promote()
	awaitStatusText(t, s.library.Node, "is fenced")
	s.flows()
	former.Fails("55000", `SELECT satchel.lock('key', '5s')`)
}

// The holder's node is gone with its server, so only the standby's node can vouch for the database to a new ledger.
func TestKeyStaysHeldWhenTheLedgerIsLostBeforeAFailover(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	locks := &lockSites{Cluster: s.Cluster, t: t}
	loseLedger := func() {
		s.library.Node.Kill()
		testbed.Must(t, os.RemoveAll(filepath.Join(s.library.Node.Config.DataDir, "raft")))
		s.library.Node.Start()
	}
	former := s.hr.Primary
	former.Exec(`SELECT satchel.lock('counter', '80s')`)
	s.awaitStandby()
	loseLedger()
	locks.hold(former, "counter").exec(`UPDATE counter SET n = 7; PREPARE TRANSACTION 'payroll'`)
	s.hr.Standby.Server.AwaitReplay(former.Server)

	former.Node.Kill()
	former.Server.Crash()
	loseLedger()
	locks.lockTimesOut(s.library, "counter", "the nodes hr, hr2 to confirm")
	s.hr.Promote()
	s.awaitDead("hr")
	s.library.Node.Exits(0, "forget", "hr")
	locks.lockTimesOut(s.library, "counter", "the nodes hr2 to confirm")

	s.hr.Primary.Exec(`COMMIT PREPARED 'payroll'`)
	if n := locks.hold(s.library, "counter").number(`TABLE counter`); n != 7 {
		t.Fatalf("the next holder sees the counter at %d, want 7", n)
	}
}
