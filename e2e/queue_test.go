package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func queueBelow(report status.Report, database string, limit int64) error {
	for _, db := range report.Databases {
		if db.Name == database && db.QueueBytes < limit {
			return nil
		}
	}
	return fmt.Errorf("want under %d bytes queued at %s, got %+v", limit, database, report.Databases)
}

// startWithReplicaAway returns sites that share the table noise, once library has its copy and has stopped.
func startWithReplicaAway(t *testing.T) twoSites {
	t.Helper()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(createNoise)
	s.Start()
	s.converge()
	s.library.Node.Stop()
	return s
}

func TestQueueLimitCutsLooseTheReplicaFurthestBehind(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	finance := s.Site("finance")
	s.hr.Exec(createNoise)
	s.hr.Node.Config.QueueLimit = "2MB"
	s.Map(testbed.Rule(everyTable, "hr", "library", "finance"))
	s.Start()
	s.Sync()
	untouched := finance.Text(`SELECT xmin FROM person WHERE id = 99`)

	s.library.Node.Stop()
	for range 12 {
		addNoise(s.hr.DB, 500)
		s.hr.Exec(editPeople)
		finance.Node.Wait()
	}
	awaitSlot(s.hr.DB)
	s.hr.Node.AwaitStatus(func(report status.Report) error { return queueBelow(report, "hr", 2<<20) })
	s.hr.Equal(finance.DB, everyTable)
	finance.Expect(`SELECT xmin FROM person WHERE id = 99`, untouched)

	s.library.Node.Start()
	s.converge()
	s.flows()
}

func TestTransactionLargerThanQueueLimit(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(createNoise)
	s.hr.Node.Config.QueueLimit = "1MB"
	s.Start()
	s.converge()
	addNoise(s.hr.DB, 5000)
	s.flows()
}

func TestDiskSpaceReturnsAfterABacklog(t *testing.T) {
	t.Parallel()
	s := startWithReplicaAway(t)
	for range 8 {
		addNoise(s.hr.DB, 2000)
	}
	awaitSlot(s.hr.DB)
	full := dataSize(s.hr.Node)
	if full < 16_000_000 {
		t.Fatalf("the backlog takes only %d bytes", full)
	}
	s.library.Node.Start()
	s.converge()
	awaitDataSize(t, s.hr.Node, full/4)
	awaitDataSize(t, s.library.Node, full/4)
	s.flows()
}

func TestDamagedChunkIsNeverApplied(t *testing.T) {
	t.Parallel()
	s := startWithReplicaAway(t)
	addNoise(s.hr.DB, 100)
	s.hr.Exec(editPeople)
	awaitSlot(s.hr.DB)
	s.hr.Node.Stop()

	path := filepath.Join(s.hr.Node.Config.DataDir, "queue", "hr.db")
	queue, err := os.ReadFile(path)
	testbed.Must(t, err)
	frames := bytes.Split(queue, []byte{0x28, 0xb5, 0x2f, 0xfd}) // zstd's magic number; the parts alias queue
	if len(frames) < 2 {
		t.Fatal("found no chunk in the queue")
	}
	for _, frame := range frames[1:] {
		frame[16] ^= 1
	}
	testbed.Must(t, os.WriteFile(path, queue, 0o600))

	s.Start()
	s.converge()
	testbed.Must(t, testbed.Mentions(s.hr.Node.Log()+s.library.Node.Log(), "damaged"))
	s.flows()
}
