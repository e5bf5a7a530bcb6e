package e2e

import "testing"

const firstRelease = "testdata/release/v1.zip"

func TestDumpFromBeforeAnUpgradeRestoresInPlace(t *testing.T) {
	t.Parallel()
	s := restoreFixture(t, firstRelease)
	restoreOrigin := dumpForRestore(t, s.hr.DB, "--if-exists", "--single-transaction")
	restoreReplica := dumpForRestore(t, s.library.DB, "--if-exists", "--single-transaction")
	s.Start()
	s.converge()
	restoreOrigin()
	s.hr.Exec(`CREATE TABLE later (id int PRIMARY KEY)`)
	s.converge()

	restoreReplica()
	s.blocked("resync")
	s.library.Node.Exits(0, "resync", "--origin", "hr")
	s.converge()
	s.flows()
	s.hr.Fails("2BP01", `DROP SCHEMA satchel_private`)
}

func TestUpgradeGivesWayToTheApplication(t *testing.T) {
	t.Parallel()
	s := restoreFixture(t, firstRelease)
	dump := s.hr.Connect()
	execOn(t, dump, `BEGIN; LOCK satchel_private.database IN ACCESS SHARE MODE`)
	s.Start()
	s.hr.Node.AwaitLog("cannot be updated while a dump")
	s.hr.Exec(`CREATE TABLE meanwhile (id int PRIMARY KEY)`)
	execOn(t, dump, `COMMIT`)
	s.converge()
}
