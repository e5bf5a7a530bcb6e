package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

func TestRestoredReplicaIsCopiedAgain(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	backup := s.library.Server.Backup()
	for range 3 {
		s.flows()
	}
	s.library.Server.Restore(backup)
	s.converge()

	// Again, when the queue has certainly let go of what the backup lacks.
	s.hr.Exec(createNoise)
	addNoise(s.hr.DB, 2000)
	s.flows()
	s.hr.Node.AwaitStatus(func(report status.Report) error {
		return queueBelow(report, "hr", 100_000)
	})
	s.library.Server.Restore(backup)
	s.converge()
	s.flows()
}

func TestLostDataDir(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Node.Kill()
	s.hr.Exec(editPeople)
	testbed.Must(t, os.RemoveAll(s.library.Node.Config.DataDir))
	s.Start()
	s.converge()

	// The origin's queue held the only record of these changes.
	s.library.Node.Stop()
	s.hr.Exec(editPeople)
	awaitSlot(s.hr.DB)
	s.hr.Node.Kill()
	testbed.Must(t, os.RemoveAll(s.hr.Node.Config.DataDir))
	s.Start()
	s.converge()
	s.flows()
}

func TestRestoredOriginOverwritesNothing(t *testing.T) {
	t.Parallel()
	for _, dataDir := range []string{"kept", "restored", "lost"} {
		t.Run("data_dir "+dataDir, func(t *testing.T) {
			t.Parallel()
			s := startTwoSites(t, testbed.Options{ServerPerNode: true})
			node, oldDataDir := s.hr.Node, filepath.Join(t.TempDir(), "data")
			node.Stop()
			testbed.Must(t, exec.Command("cp", "-Rp", node.Config.DataDir, oldDataDir).Run())
			backup := s.hr.Server.Backup()
			node.Start()
			s.hr.Exec(`INSERT INTO person VALUES (101, 'hired after the backup')`)
			s.converge()
			before := s.library.Text(`TABLE person ORDER BY id`)

			node.Stop()
			s.hr.Server.Restore(backup)
			if dataDir != "kept" {
				testbed.Must(t, os.RemoveAll(node.Config.DataDir))
			}
			if dataDir == "restored" {
				testbed.Must(t, os.Rename(oldDataDir, node.Config.DataDir))
			}
			// The new history outgrows the old one, so positions alone do not give it away.
			s.hr.Exec(`INSERT INTO person VALUES (101, 'same key, other person')`)
			s.hr.Exec(`INSERT INTO person SELECT n, 'later' FROM generate_series(1001, 9000) n`)
			s.hr.Exec(`UPDATE person SET name = 'overwritten' WHERE id = 101`)
			node.Start()
			s.blocked("resync")
			s.library.Expect(`TABLE person ORDER BY id`, before)

			output := s.library.Node.Exits(0, "resync", "--origin", "hr")
			testbed.Must(t, testbed.Mentions(savedRows(t, s.library.Node, output), "hired after the backup"))
			s.flows()
		})
	}
}

func TestOriginRestoredUnderARunningNode(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	backup := s.hr.Server.Backup()
	s.flows()
	before := s.library.Text(`TABLE person ORDER BY id`)
	s.hr.Server.Restore(backup)
	s.blocked("resync")
	s.library.Node.Exits(1, "wait", "--timeout", "1s")
	s.library.Expect(`TABLE person ORDER BY id`, before)
	s.library.Node.Exits(0, "resync")
	s.flows()
}

func TestLostSlot(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	loseSlot := func(inTheGap string) {
		s.hr.Node.Stop()
		testbed.Eventually(t, func() error {
			return s.hr.Try(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = 'hr'`)
		})
		s.hr.Exec(inTheGap)
		s.hr.Node.Start()
	}

	loseSlot(`SELECT`)
	s.converge()
	s.flows()

	before := s.library.Text(`TABLE person ORDER BY id`)
	loseSlot(editPeople)
	s.blocked("resync")
	s.library.Expect(`TABLE person ORDER BY id`, before)
	s.library.Node.Exits(0, "resync")
	s.flows()
}

func TestInvalidatedSlot(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{Server: localpg.Options{Settings: localpg.Settings{"max_slot_wal_keep_size": "32MB"}}})
	s.hr.Node.Stop()
	testbed.Eventually(t, func() error {
		s.hr.Exec(editPeople)
		s.hr.Exec(`SELECT pg_switch_wal(); CHECKPOINT`)
		return testbed.Mentions(s.hr.Text(`SELECT wal_status FROM pg_replication_slots WHERE database = 'hr'`), "lost")
	})
	s.hr.Node.Start()
	s.blocked("resync")
	s.library.Node.Exits(0, "resync")
	s.flows()
}

// PGBIN_UPGRADE names a newer installation to upgrade to; the default is the same one.
func TestDrainedUpgradeNeedsNoCommand(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	even := testbed.Projection("lists.even", placement.Projection{From: "public.person", Where: "id % 2 = 0"}, "hr", "library")
	s.Map(testbed.Rule(everyTable, "hr", "library"), even)
	s.Start()
	s.converge()
	to := s.hr.Server.Binaries
	if dir := os.Getenv("PGBIN_UPGRADE"); dir != "" {
		var err error
		to, err = localpg.At(dir)
		testbed.Must(t, err)
	}
	for _, site := range []testbed.Site{s.hr, s.library} {
		s.flows()
		// From 17 on, pg_upgrade refuses a slot with unread WAL. A server that stops
		// before its node hands all of it over.
		site.Server.Stop()
		site.Node.Stop()
		testbed.Must(t, site.Server.Upgrade(testbed.Context(t), to))
		site.Server.Start()
		site.Node.Start()
		s.converge()
	}
	s.hr.Exec(`ALTER TABLE person ADD born date DEFAULT '2000-01-01'`)
	s.flows()
	testbed.Must(t, equalsQuery(s.hr.DB, s.library.DB, even))
}

func TestDumpRestoresElsewhereAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.flows()
	elsewhere := testdb.NewServer(t, localpg.Options{OwnIdentity: true})
	roles, err := s.hr.Server.Tool(t.Context(), "pg_dumpall", "--roles-only", "--dbname", s.hr.URL).Output()
	testbed.Must(t, err)
	elsewhere.Open("postgres").Script(strings.Replace(string(roles), "CREATE ROLE "+localpg.Superuser+";", "", 1))

	for _, server := range []*testdb.Server{s.hr.Server, elsewhere} {
		ofHR, ofLibrary := server.Database("hr_copy"), server.Database("library_copy")
		ofHR.Script(s.hr.Tool("pg_dump"))
		ofLibrary.Script(s.library.Tool("pg_dump"))
		s.hr.Equal(ofHR, everyTable)
		s.hr.Equal(ofLibrary, everyTable)
		ofHR.Exec(`DELETE FROM person WHERE id < 90; ALTER TABLE person ADD test_only int; CREATE TABLE test_only (n int)`)
		s.flows()
	}
}

// A restored dump has other column numbers, and no slot.
func TestOriginMovedByDumpAndRestore(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`ALTER TABLE person ADD gone int, ADD city text DEFAULT 'Santos'; ALTER TABLE person DROP gone`)
	s.Start()
	s.converge()
	s.hr.Node.Stop()
	moved := s.hr.Server.Database("hr_moved")
	moved.Script(s.hr.Tool("pg_dump"))
	s.hr.DB, s.hr.Node.Config.Databases["hr"] = moved, moved.URL
	s.hr.Node.Start()
	s.converge()
	s.hr.Exec(`ALTER TABLE person RENAME city TO town; ALTER TABLE person ADD born date`)
	s.flows()
}

// The replica is away through the restore and is then cut loose, so the queue has
// nothing left to check its position against.
func TestRestoredOriginDoesNotOverwriteAReplicaCutLoose(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	node, oldDataDir := s.hr.Node, filepath.Join(t.TempDir(), "data")
	node.Config.QueueLimit = "2MB"
	s.hr.Exec(createNoise)
	s.Start()
	s.converge()
	node.Stop()
	testbed.Must(t, exec.Command("cp", "-Rp", node.Config.DataDir, oldDataDir).Run())
	backup := s.hr.Server.Backup()
	node.Start()
	s.hr.Exec(`INSERT INTO person VALUES (101, 'hired after the backup')`)
	s.converge()

	s.library.Node.Stop()
	node.Stop()
	s.hr.Server.Restore(backup)
	testbed.Must(t, os.RemoveAll(node.Config.DataDir))
	testbed.Must(t, os.Rename(oldDataDir, node.Config.DataDir))
	node.Start()
	for range 8 {
		addNoise(s.hr.DB, 500)
	}
	node.AwaitLog("cut loose")
	for range 2 { // asking a second time must not help
		s.library.Node.Start()
		s.blocked("resync")
		s.library.Node.Stop()
	}
	s.library.Expect(`SELECT name FROM person WHERE id = 101`, "hired after the backup")
	s.library.Node.Start()
	s.library.Node.Exits(0, "resync")
	s.flows()
}

// Only changes in the gap are a reason to block, not those after it.
func TestWritesAfterABreakDoNotBlockALateReplica(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Node.Stop()
	s.hr.Node.Stop()
	testbed.Eventually(t, func() error {
		return s.hr.Try(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
	})
	s.hr.Node.Start()
	s.hr.Node.Wait()
	s.hr.Exec(editPeople)
	s.hr.Exec(`DELETE FROM person WHERE id = 50`)
	s.library.Node.Start()
	s.converge()
}
