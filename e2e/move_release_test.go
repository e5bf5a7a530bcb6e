package e2e

import (
	"testing"

	"satchel/internal/testbed"
)

func TestReleasedTablesNameWhatTheirKeysLack(t *testing.T) {
	t.Parallel()
	s := newMoveSites(t, testbed.Options{})
	const createBadges = `CREATE SEQUENCE pay.badges; CREATE TABLE pay.badge (id text PRIMARY KEY DEFAULT to_hex(nextval('pay.badges')))`
	s.hr.Exec(createBadges + `; CREATE SEQUENCE pay.numbers; CREATE TABLE pay.form (id int PRIMARY KEY, number int DEFAULT nextval('pay.numbers'))`)
	s.finance.Exec(`CREATE SCHEMA pay;` + createBadges)
	s.library.Exec(`CREATE SCHEMA pay;` + createBadges)
	s.Start()
	s.flowsFrom(s.hr)

	s.finance.Node.Map()
	s.finance.Node.AwaitLog("must be set with setval", "pay.badges")
	s.library.Node.Stop()
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(0, "remove"), "with setval", "pay.badges", "pay.form lacks its primary's default for number"))
	s.library.Exec(editPayroll)
}
