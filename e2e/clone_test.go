package e2e

import (
	"errors"
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// awaitFence waits until each node's status fails because of the clone.
func awaitFence(t *testing.T, clone testbed.Site, nodes ...*testbed.Node) {
	t.Helper()
	for _, n := range append(nodes, clone.Node) {
		testbed.Eventually(t, func() error {
			result := n.Run("status")
			if result.Code != 1 {
				return fmt.Errorf("status exits %d at %s", result.Code, n.Name)
			}
			return testbed.Mentions(result.Stdout, clone.Node.Address()+" is fenced", "satchel forget")
		})
	}
}

func awaitGreen(t *testing.T, nodes ...*testbed.Node) {
	t.Helper()
	for _, n := range nodes {
		testbed.Eventually(t, func() error {
			if result := n.Run("status"); result.Code != 0 {
				return errors.New(result.Output())
			}
			return nil
		})
	}
}

func TestCloneOfAnOriginShipsNothingUntilTheFirstIsForgotten(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	clone := s.hr.Clone(s.hr.Snapshot())
	s.converge()
	clone.Exec(`INSERT INTO person VALUES (-1, 'only at the clone')`)
	clone.Node.Start()
	awaitFence(t, clone, s.hr.Node, s.library.Node)
	clone.Node.AwaitStatus(func(r status.Report) error {
		return testbed.Mentions(fmt.Sprint(r.Databases), "keeps all of its server's WAL", "satchel remove")
	})
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "forget", "hr"), "is alive"))

	s.hr.Node.Stop()
	s.library.Node.Restart()
	clone.Node.Restart()
	awaitFence(t, clone, s.library.Node)
	s.library.Node.Exits(1, "wait", "--timeout", "2s")
	s.hr.Node.Start()
	s.converge()

	s.hr.Node.Kill()
	s.library.Node.Exits(0, "forget", "hr")
	awaitGreen(t, clone.Node)
	s.library.Node.AwaitStatus(func(r status.Report) error { return testbed.Mentions(fmt.Sprint(r.Members), clone.Node.Address()) })
	s.library.Node.Exits(0, "resync", "--origin", "hr")
}

func TestCloneOfAReplicaUnderAnotherNameLeavesTheQueueAlone(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	clone := s.library.BaseBackup()
	clone.Node.Config.Name = "staging"
	clone.Node.Start()
	awaitFence(t, clone, s.hr.Node, s.library.Node)

	s.library.Node.Stop()
	s.hr.Exec(editPeople)
	s.hr.Node.Restart()
	clone.Node.Restart()
	awaitFence(t, clone, s.hr.Node)
	clone.Node.Exits(1, "wait", "--timeout", "2s")
	clone.Expect(`SELECT count(*) FROM person WHERE name = 'newcomer'`, "0")

	clone.Node.Kill()
	s.library.Node.Start()
	s.converge()
	awaitGreen(t, s.hr.Node, s.library.Node)
	if members := s.hr.Node.Status().Members; len(members) != 2 {
		t.Errorf("the members are %v", members)
	}
}
