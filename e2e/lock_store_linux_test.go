package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestFaultyLockStateCostsOnlyTheVote(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Voters("hr", "library")
	s.Start()
	s.converge()
	holder := s.hr.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN; SELECT satchel.lock('k')`)
	testbed.Must(t, err)
	shows := func(words ...string) {
		s.hr.Node.AwaitStatus(func(report status.Report) error { return testbed.Mentions(fmt.Sprint(report.Problems), words...) })
	}

	// The restart brings an election, whose term cannot be saved.
	lift := limitFiles(t, s.library.Node, 8<<10)
	s.hr.Node.Stop()
	s.library.Node.AwaitStatus(func(report status.Report) error {
		if report.RaftLeader != "" {
			return fmt.Errorf("%s still leads", report.RaftLeader)
		}
		return nil
	})
	s.hr.Node.Start()
	shows("library: this node cannot vote", "free space")
	s.flows()
	lift()
	s.library.Expect(`SELECT satchel.try_lock('k')`, "f")

	s.library.Node.Stop()
	path := filepath.Join(s.library.Node.Config.DataDir, "raft", "raft.db")
	content, err := os.ReadFile(path)
	testbed.Must(t, err)
	clear(content[2*os.Getpagesize():])
	testbed.Must(t, os.WriteFile(path, content, 0o600))
	s.library.Node.Start()
	shows("library: this node cannot vote", "damaged", "stop every voter and delete that folder on each")
	s.flows()

	for _, node := range s.Nodes {
		node.Stop()
		testbed.Must(t, os.RemoveAll(filepath.Join(node.Config.DataDir, "raft")))
	}
	s.Start()
	awaitEndpoint(s.library)
	s.library.Fails("55P03", `SELECT satchel.lock('k', '1s')`)
	_, err = holder.Exec(testbed.Context(t), `INSERT INTO person VALUES (1000, 'holder'); COMMIT`)
	testbed.Must(t, err)
	s.library.Exec(`SELECT satchel.lock('k')`)
	s.hr.Equal(s.library.DB, everyTable)
}
