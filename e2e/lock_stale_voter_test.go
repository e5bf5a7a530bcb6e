package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/testbed"
)

func TestRestoredVoterGivesUpStateThatItCouldNotOpenAtFirst(t *testing.T) {
	s := startLockSites(t, testbed.Options{ServerPerNode: true})
	snapshot := s.a.Snapshot()
	s.hold(s.a, "k").exec(`COMMIT`)
	holder := s.hold(s.b, "kept")
	s.a.Node.Stop()
	s.a.Restore(snapshot)

	file := filepath.Join(s.a.Node.Config.DataDir, "raft", "raft.db")
	testbed.Must(t, os.Rename(file, file+".aside"))
	testbed.Must(t, os.Mkdir(file, 0o700))
	s.a.Node.Start()
	s.a.Node.AwaitLog("data_dir is an old copy, so this node stays out of the cluster")
	s.a.Node.Stop()

	testbed.Must(t, os.Remove(file))
	testbed.Must(t, os.Rename(file+".aside", file))
	s.a.Node.Start()
	s.a.Node.AwaitLog("gives up its lock state")
	s.lockTimesOut(s.c, "kept")
	holder.exec(`COMMIT`)
	s.hold(s.a, "kept").exec(`COMMIT`)
}
