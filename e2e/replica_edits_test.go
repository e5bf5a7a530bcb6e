package e2e

import (
	"strings"
	"testing"

	"satchel/internal/testbed"
)

func TestTriggerThatSkipsRowsIsNamed(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	const returning = `CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN RESULT; END'`
	define := func(result string) { s.library.Exec(strings.Replace(returning, "RESULT", result, 1)) }
	define("NEW")
	s.library.Exec(`CREATE TRIGGER audit BEFORE INSERT OR DELETE ON person FOR EACH ROW EXECUTE FUNCTION audit(); ALTER TABLE person ENABLE REPLICA TRIGGER audit`)
	for _, removal := range []string{`DELETE FROM person WHERE id = 1`, `TRUNCATE person`} {
		define("NEW")
		s.hr.Exec(removal)
		s.blocked("triggers or rules", "must return OLD")
		testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync"), "skip rows"))
		s.library.Node.Exits(1, "verify", "--repair")
		define("coalesce(NEW, OLD)")
		s.converge()
	}
}

const createPay = `CREATE TABLE pay (year int) PARTITION BY LIST (year); CREATE TABLE pay_old PARTITION OF pay DEFAULT`

func TestPartitionThatIsDetachedByHandComesBack(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.hr.Exec(createPay + `; INSERT INTO pay VALUES (2020)`)
	s.converge()
	s.library.Exec(`ALTER TABLE pay DETACH PARTITION pay_old`)
	s.library.Node.Wait()
	s.library.Expect(`TABLE pay`, "2020")

	unannounced(s.library.DB, `ALTER TABLE pay DETACH PARTITION pay_old`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "verify"), "parent public.pay"))
	s.library.Node.Exits(0, "verify", "--repair")
	s.library.Expect(`TABLE pay`, "2020")

	s.library.Exec(`ALTER TABLE pay RENAME TO pay_before; CREATE TABLE pay (year int) PARTITION BY LIST (year)`)
	s.library.Node.Exits(1, "wait", "--timeout", "300ms")
	s.blocked(`ALTER TABLE public.pay_before DETACH PARTITION`)
	s.library.Exec(`ALTER TABLE pay_before DETACH PARTITION pay_old`)
	s.library.Node.Wait()
	s.library.Expect(`TABLE pay`, "2020")
}

func TestColumnThatIsReplacedByHandIsFilledWithoutAWrite(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`ALTER TABLE person DROP name, ADD name text`)
	s.library.Node.Wait()
	s.library.Expect(`SELECT count(*) FROM person WHERE name IS NULL`, "0")
}

func TestColumnThatIsDroppedByHandComesBack(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(createPay + `; ALTER TABLE pay ADD amount int; INSERT INTO pay VALUES (2020, 1), (2021, 2)`)
	s.Start()
	s.converge()
	s.library.Exec(`ALTER TABLE person DROP name`)
	s.flows()
	s.library.Exec(`ALTER TABLE pay DROP amount`)
	s.hr.Exec(`UPDATE pay SET amount = 5 WHERE year = 2020`)
	s.converge()
	s.library.Expect(`SELECT sum(amount) FROM pay`, "7")
}

func TestNewColumnDoesNotTakeOverAReplicasOwn(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Exec(`ALTER TABLE person ADD approved text DEFAULT 'local'`)
	s.hr.Exec(`ALTER TABLE person ADD approved text`)
	const remedy = `ALTER TABLE "public"."person" RENAME COLUMN "approved" TO "approved_local"`
	s.blocked(remedy)
	s.library.Exec(remedy)
	s.library.Node.Wait()
	s.library.Expect(`SELECT DISTINCT approved_local, approved IS NULL FROM person`, "local|t")
}
