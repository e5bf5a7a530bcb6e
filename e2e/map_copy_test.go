package e2e

import (
	"errors"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestMapEditSparesTheCopiesThatItDoesNotConcern(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{Faults: true})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Node.Database("finance")
	hr.Exec(createNoise + `; CREATE TABLE pay (id int PRIMARY KEY); CREATE TABLE room (id int PRIMARY KEY); INSERT INTO room VALUES (1)`)
	addNoise(hr.DB, 2000)
	c.Map(testbed.Rule("public.noise", "hr", "library"), testbed.Rule("public.room", "hr", "finance"))
	link := c.Link(hr.Node, library.Node)
	link.Limit(20 << 10)
	c.Start()
	downloads := func() int { return strings.Count(library.Node.Log(), "receiving a copy") }
	library.Node.AwaitLog("receiving a copy")

	// The rule gets another replica, and another stream gets another table.
	c.Map(testbed.Rule("public.noise", "hr", "library", "finance"), testbed.Rule("public.room public.pay", "hr", "finance"))
	hr.Node.Wait()
	link.Limit(0)
	library.Node.Wait()
	hr.Equal(library.DB, "public.noise")
	if n := downloads(); n != 1 {
		t.Fatalf("the copy was sent %d times", n)
	}

	// An edit that does concern the stream has its copy made again.
	hr.Exec(`CREATE TABLE secret AS SELECT * FROM noise`)
	link.Limit(20 << 10)
	c.Map(testbed.Rule("public.noise public.sec*", "hr", "library"))
	library.Node.AwaitStatus(func(report status.Report) error {
		if copying := testbed.Stream(report, "hr", "library").Copy; copying != nil {
			return testbed.Mentions(copying.Step, "receiving")
		}
		return errors.New("there is no copy")
	})
	c.Map(testbed.Rule("public.noise public.room", "hr", "library"))
	library.Await(`SELECT map::text LIKE '%public.room%' AND map::text NOT LIKE '%public.sec%' FROM satchel_private.database`, "t")
	link.Limit(0)
	library.Await(`SELECT to_regclass('room') IS NOT NULL`, "t")
	library.Node.Wait()
	library.Expect(`SELECT to_regclass('secret') IS NULL`, "t")
}
