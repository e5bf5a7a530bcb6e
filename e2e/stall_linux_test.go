package e2e

import (
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestStreamResumesWhenDataDirHasRoom(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(createNoise)
	addNoise(s.hr.DB, 2000)
	s.Start()
	s.converge()

	t.Log("a copy does not fit at the origin, and then not at the replica")
	liftAtOrigin := limitFiles(t, s.hr.Node, 1<<20)
	liftAtReplica := limitFiles(t, s.library.Node, 1<<20)
	s.library.Exec(`DROP TABLE noise`)
	s.library.Node.AwaitStream("hr", "library", status.Offline, "cannot spool a copy", "free space")
	liftAtOrigin()
	s.blocked("cannot store what arrives", "free space")
	liftAtReplica()
	s.converge()

	t.Log("a transaction does not fit into the inbox")
	liftAtReplica = limitFiles(t, s.library.Node, 1<<20)
	addNoise(s.hr.DB, 2000)
	s.blocked("cannot store what arrives", "free space")
	liftAtReplica()
	s.converge()
}
