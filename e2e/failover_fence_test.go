package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// Only library can tell the former primary's node of the failover.
func TestFormerPrimaryIsFencedWhileItsSuccessorIsDown(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, l layout) {
		s := startFailoverSites(t, l)
		former := s.hr.Primary
		former.Node.Stop()
		former.Server.Stop()
		s.hr.Promote()
		successor := s.hr.Primary
		if !successor.Node.Running() {
			successor.Node.Start()
		}
		s.flows()
		successor.Node.Stop()
		successor.Server.Stop()

		former.Server.Start()
		former.Exec(`INSERT INTO person VALUES (-1, 'at the former primary')`)
		former.Node.Start()
		awaitStatusText(t, s.library.Node, "is fenced", "timeline 2")
		s.library.Node.Exits(1, "wait", "--timeout", "2s")
		successor.Server.Start()
		s.Start()
		s.flows()

		// Without pg_rewind's help, a standby keeps the slot that it had as the primary.
		s.hr.Rejoin()
		s.awaitStandby()
		successor.Server.Stop()
		s.hr.Promote()
		s.flows()
		testbed.Must(t, successor.Server.Follow(former.Server.Server))
		former.Exec(`SELECT pg_create_physical_replication_slot($1, true)`, successor.Server.Name())
		successor.Server.Start()
		successor.Await(`SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'`, "0")
		s.awaitStandby()
	})
}

func TestRestoredBackupWithALaterTimelineIsAClone(t *testing.T) {
	t.Parallel()
	for name, nodeStartsFirst := range map[string]bool{"its server starts first": false, "its node starts first": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFailoverSites(t, nodeBesideEach)
			s.hr.Primary.Node.Start()
			s.library.Node.Start()
			s.converge(s.library)
			clone := s.hr.Standby
			clone.Server.Promote()
			clone.Exec(`DELETE FROM person`)
			if nodeStartsFirst {
				clone.Server.Stop()
			}
			clone.Node.Start()
			if nodeStartsFirst {
				s.library.Node.AwaitMember(clone.Node.Name, status.Alive)
				clone.Server.Start()
			}
			awaitFence(t, clone, s.hr.Primary.Node, s.library.Node)
			testbed.Must(t, testbed.Mentions(clone.Node.Run("check").Stdout, "is fenced"))
			s.hr.Primary.Server.Restart()
			s.flows()
		})
	}
}

// Nothing is written at the primary, so library has no commit past the clone's switch point.
func TestRestoredBackupWithALaterTimelineOverwritesNothing(t *testing.T) {
	t.Parallel()
	s := startFailoverSites(t, nodeBesideEach)
	clone := s.hr.Primary.WithStandbyNode("staging").Standby
	clone.Server.Promote()
	clone.Exec(`DELETE FROM person WHERE id > 50`)
	s.awaitStandby()
	s.hr.Primary.Node.Stop()
	clone.Node.Start()
	awaitFence(t, clone, s.library.Node)
	s.hr.Primary.Node.Start()
	s.converge(s.library)

	s.hr.Primary.Node.Stop()
	s.hr.Primary.Server.Stop()
	s.awaitDead("hr")
	clone.Node.Restart()
	s.library.Node.Exits(0, "forget", "hr")
	s.library.Node.AwaitStatus(func(report status.Report) error {
		if stream := testbed.Stream(report, "hr", "library"); stream.State == status.Offline || stream.State == status.Copying {
			return fmt.Errorf("the stream is %+v", stream)
		}
		return nil
	})
	s.library.Expect(`SELECT count(*) FROM person`, "100")
}
