package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestServerStopsWhileTheQueueCannotBeWritten(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.hr.Exec(createNoise + `; ALTER TABLE noise ALTER bytes SET STORAGE EXTERNAL`)
	s.Start()
	s.converge()
	copies := countCopies(s.library.Node)

	lift := limitFiles(t, s.hr.Node, 512<<10)
	addNoise(s.hr.DB, 1000)
	s.hr.Node.AwaitStatus(func(report status.Report) error {
		return testbed.Mentions(fmt.Sprint(report.Databases), "cannot write the queue", "free space")
	})
	s.hr.Node.Server.Restart()

	// This is more than the queue keeps in memory, so the node stops reading too.
	s.hr.Exec(`INSERT INTO noise (bytes) SELECT (SELECT string_agg(bytes, '') FROM noise) FROM generate_series(1, 24)`)
	s.hr.Exec(editPeople)
	s.hr.Await(`SELECT count(*) FROM pg_stat_activity WHERE wait_event ILIKE 'WalSenderWriteData'`, "1")
	s.hr.Node.Server.Restart()

	lift()
	s.converge()
	s.hr.Node.Exits(0, "status")
	if now := countCopies(s.library.Node); now != copies {
		t.Errorf("the replica took %d copies", now-copies)
	}
}
