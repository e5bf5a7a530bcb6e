package e2e

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func awaitUnwritten(node *testbed.Node) {
	node.AwaitStatus(func(report status.Report) error {
		return testbed.Mentions(fmt.Sprint(report.Databases), "no database writes", "pay.slip", "satchel promote")
	})
}

func TestLostPrimaryIsReplacedByTheFreshestReplica(t *testing.T) {
	t.Parallel()
	s := startMoveSites(t, testbed.Options{})
	s.finance.Node.Stop()
	s.flowsFrom(s.hr)
	s.hr.Node.Kill()
	s.hr.Exec(`INSERT INTO pay.slip (amount) VALUES (4711)`)
	s.finance.Node.Start()

	s.finance.Node.Map(payrollAt("finance"))
	s.finance.Node.AwaitMember("library", status.Alive)
	testbed.Must(t, testbed.Mentions(s.finance.Node.Exits(1, "promote", "--timeout", "1s"), "--lost"))
	testbed.Must(t, testbed.Mentions(s.finance.Node.Exits(1, "promote", "--lost"), `"library" is further on`, "nothing was changed"))
	s.finance.Node.Map(payrollAt("library"))
	s.library.Node.Map(payrollAt("library"))
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(0, "promote", "--lost"), "hr could not be asked", "stale", "now library"))
	if key := s.library.Int(`INSERT INTO pay.slip (amount) VALUES (1) RETURNING id`); key <= s.hr.Int(`SELECT max(id) FROM pay.slip`) {
		t.Fatalf("the lost primary has given out the key %d too", key)
	}
	s.flowsFrom(s.library)

	// Its file still makes it the primary, and its applications go on.
	s.hr.Exec(`CREATE TABLE pay.entry_next PARTITION OF pay.entry FOR VALUES IN (3)`)
	_, err := s.hr.Connect().Exec(testbed.Context(t), `BEGIN; DELETE FROM pay.note`)
	testbed.Must(t, err)
	before := s.hr.Text(`TABLE pay.slip ORDER BY id`)
	s.hr.Node.Start()
	s.hr.Node.AwaitStream("library", "hr", status.Blocked, "promoted", "resync")
	for _, write := range []string{editPayroll, `DELETE FROM pay.note`, `INSERT INTO pay.entry (year) VALUES (3)`} {
		s.hr.Fails("25006", write)
	}
	s.hr.Expect(`TABLE pay.slip ORDER BY id`, before)

	// The drop changes the stream's rules under the resync, which a session holds up.
	holder := s.hr.Connect()
	execOn(t, holder, `BEGIN; LOCK pay.slip IN EXCLUSIVE MODE`)
	resync := make(chan string, 1)
	go func() { resync <- s.hr.Node.Run("resync", "--origin", "library").Output() }()
	s.hr.Await(`SELECT count(*) > 0 FROM pg_locks WHERE relation = 'pay.slip'::regclass AND NOT granted`, "t")
	s.hr.Exec(`DROP TABLE pay.entry_next`)
	s.hr.Node.AwaitStatus(func(report status.Report) error {
		if moves := fmt.Sprint(report.Moves); strings.Contains(moves, "entry_next") {
			return fmt.Errorf("the dropped table still waits: %s", moves)
		}
		return nil
	})
	execOn(t, holder, `COMMIT`)
	testbed.Must(t, testbed.Mentions(savedRows(t, s.hr.Node, <-resync), "4711"))
	s.hr.Node.Map(payrollAt("library"))
	s.flowsFrom(s.library)
	awaitHealthy(t, s.hr.Node)
}

func TestReplicaThatWasFurtherOnOverwritesNothing(t *testing.T) {
	t.Parallel()
	s := startMoveSites(t, testbed.Options{})
	s.finance.Node.Stop()
	s.hr.Exec(`DELETE FROM pay.slip WHERE id = 30`)
	s.library.Node.Wait()
	s.library.Node.Stop()
	s.hr.Node.Kill()
	s.Map(payrollAt("finance"))
	s.finance.Node.Start()
	testbed.Must(t, testbed.Mentions(s.finance.Node.Exits(0, "promote", "--lost"), "hr could not be asked", "library could not be asked"))
	s.library.Node.Start()
	s.library.Node.AwaitStream("finance", "library", status.Blocked, "pay.slip", "deleted here", "resync")
	s.library.Expect(`SELECT count(*), satchel.staleness('pay.slip') > '1 year' FROM pay.slip WHERE id = 30`, "0|t")
	s.library.Node.Exits(0, "resync")
	s.flowsFrom(s.finance)
}

func TestReplicaThatLacksNothingFollowsALossWithoutACopy(t *testing.T) {
	t.Parallel()
	s := startMoveSites(t, testbed.Options{ServerPerNode: true})
	copies := s.copies()
	s.hr.Node.Server.Crash()
	s.Map(payrollAt("finance"))
	s.finance.Node.Exits(0, "promote", "--lost")
	s.hr.Node.Kill()
	s.flowsFrom(s.finance)
	s.requireCopies(copies)
}

func TestRestoresAfterAMoveMakeNoSecondWriter(t *testing.T) {
	t.Parallel()
	s := newMoveSites(t, testbed.Options{})
	// pg_restore --clean cannot drop a partition's key.
	s.hr.Exec(`ALTER TABLE pay.entry DROP CONSTRAINT entry_pkey`)
	s.Start()
	s.flowsFrom(s.hr)
	restores := map[testbed.Site]func(){}
	for _, site := range s.all() {
		restores[site] = dumpForRestore(t, site.DB, "--if-exists")
	}
	s.moveTo(s.finance)
	s.flowsFrom(s.finance)
	s.hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE database = current_database()`, "0")

	restores[s.library]()
	s.flowsFrom(s.finance)

	restores[s.hr]()
	s.hr.Node.AwaitStream("finance", "hr", status.Blocked, "promoted", "resync")
	s.hr.Fails("25006", editPayroll)
	s.hr.Node.Exits(0, "resync")
	s.flowsFrom(s.finance)

	s.finance.Node.Stop()
	restores[s.finance]()
	s.finance.Node.Start()
	awaitUnwritten(s.finance.Node)
	testbed.Must(t, testbed.Mentions(s.finance.Node.Exits(1, "promote"), "was restored", "--lost"))
	s.finance.Fails("25006", editPayroll)
	s.Map(payrollAt("hr"))
	s.hr.Node.Exits(0, "promote", "--lost")
	s.finance.Node.Exits(0, "resync")
	s.flowsFrom(s.hr)
}

// A copy takes the new primary past the hand-over, which then never arrives.
func TestPromoteFinishesAfterItsHandOverWasPassedOver(t *testing.T) {
	t.Parallel()
	s := startMoveSites(t, testbed.Options{})
	s.Map(payrollAt("finance"))
	s.Sync()
	s.finance.Node.Kill()
	s.hr.Exec(editPayroll + `; CREATE TABLE pay.loaded AS SELECT 1 AS n; ALTER TABLE pay.loaded ALTER n TYPE bigint`)
	s.hr.Exec(`SELECT satchel_private.hand_over(
		jsonb_agg(jsonb_build_object('oid', rel::oid, 'version', entry -> 'version', 'replicas', '{finance,library}'::text[])),
		'finance', (1000 * extract(epoch FROM now()))::bigint + 2) FROM satchel_private.published WHERE rel <> 'pay.loaded'::regclass`)
	s.hr.Node.Restart()
	s.finance.Node.Start()
	awaitUnwritten(s.finance.Node)
	s.finance.Node.Exits(0, "promote")
	s.finance.Node.AwaitLog("tables go back to their primary")
	s.flowsFrom(s.finance)
}

func TestReplicaIsCopiedIfTheOldPrimaryStaysAway(t *testing.T) {
	t.Parallel()
	s := newMoveSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE pay.rate (id int PRIMARY KEY, memo text NOT NULL, gross int, bonus int, tax int); INSERT INTO pay.rate VALUES (1, 'm', 100, 5, 9);
		ALTER TABLE pay.entry ADD site text; CREATE TABLE pay.again (id int PRIMARY KEY, secret int); INSERT INTO pay.again VALUES (1, 7)`)
	s.Start()
	s.flowsFrom(s.hr)
	s.library.Exec(`ALTER TABLE pay.rate ADD own int DEFAULT 3; CREATE VIEW report AS SELECT id, gross, own FROM pay.rate`)
	s.library.Node.Stop()
	s.hr.Exec(editPayroll + `; ALTER TABLE pay.rate RENAME gross TO net; ALTER TABLE pay.rate DROP memo; ALTER TABLE pay.entry RENAME site TO place`)
	s.hr.Exec(`DROP TABLE pay.again; CREATE TABLE pay.again (id int PRIMARY KEY, memo text); INSERT INTO pay.again VALUES (1, 'new')`)
	s.moveTo(s.finance)
	s.hr.Node.Kill()
	s.finance.Exec(editPayroll + `; ALTER TABLE pay.rate RENAME bonus TO gross; ALTER TABLE pay.rate RENAME id TO code; ALTER TABLE pay.rate DROP tax;
		UPDATE pay.rate SET net = 777`)
	before := s.library.Text(`TABLE pay.slip ORDER BY id`)
	s.library.Node.Start()
	s.library.Node.AwaitStream("finance", "library", status.Blocked, "pay.slip", `last changes from "hr"`)
	s.library.Expect(`TABLE pay.slip ORDER BY id`, before)
	s.library.Node.AwaitStream("finance", "library", status.Blocked, "pay.again was replaced", "secret", "DROP TABLE")
	s.library.Exec(`DROP TABLE pay.again`)
	s.library.Node.Wait()
	s.library.Expect(`TABLE pay.again`, "1|new")
	s.library.Expect(`SELECT to_json(rate) FROM pay.rate`, `{"code":1,"net":777,"gross":5,"own":3}`)
	s.library.Expect(`TABLE report`, "1|777|3")
	s.library.Exec(`ALTER TABLE pay.rate DROP own CASCADE`)
	s.flowsFrom(s.finance)
}

func TestFailoversAfterAMove(t *testing.T) {
	t.Parallel()
	s := newMoveSites(t, testbed.Options{ServerPerNode: true})
	hr, finance := s.hr.WithStandbyNode("hr-2"), s.finance.WithStandbyNode("finance-2")
	s.Start()
	s.flowsFrom(s.hr)
	hr.Standby.Server.AwaitReplay(hr.Primary.Server)
	hr.Standby.Server.Detach()
	s.moveTo(s.finance)
	s.flowsFrom(s.finance)

	t.Log("the old primary fails over to a standby that lacks the hand-over")
	hr.Primary.Server.Crash()
	hr.Primary.Node.Kill()
	hr.Promote()
	s.hr = hr.Primary
	s.hr.Node.AwaitStream("finance", "hr", status.Blocked, "promoted", "resync")
	s.hr.Fails("25006", editPayroll)
	s.hr.Node.Exits(0, "resync")

	t.Log("the new primary switches over")
	finance.Primary.Server.Stop()
	finance.Promote()
	s.finance = finance.Primary
	s.flowsFrom(s.finance)
	s.moveTo(s.hr)
	s.flowsFrom(s.hr)
}

func TestPrimaryThatWasWithoutItsRuleIsNoSecondWriter(t *testing.T) {
	t.Parallel()
	s := startMoveSites(t, testbed.Options{})
	s.Map(payrollAt("finance"))
	s.hr.Node.Map()
	s.hr.Await(`SELECT count(*) FROM satchel_private.published`, "0")
	s.hr.Node.Map(payrollAt("finance"))
	s.hr.Exec(editPayroll)
	testbed.Must(t, testbed.Mentions(s.finance.Node.Exits(1, "promote", "--lost"), "sends them nowhere", "nothing was changed"))

	s.hr.Node.Kill()
	s.finance.Node.Exits(0, "promote", "--lost")
	s.hr.Node.Start()
	s.hr.Node.AwaitStream("finance", "hr", status.Blocked, "resync")
	s.hr.Await(`SELECT count(*) FROM satchel_private.replica`, "5")
	s.hr.Fails("25006", editPayroll)
}
