package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestGuestsReceive(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, finance := c.Site("hr"), c.Site("finance")
	web, shop := c.Guest("web", testbed.MembersDial), c.Guest("shop", testbed.GuestDials)
	shop.Node.Config.Join = []string{finance.Node.Address()} // which tells it where hr is
	hr.Exec(`CREATE TABLE news (id int PRIMARY KEY, body text); INSERT INTO news VALUES (1, 'open day');
		CREATE TABLE person (id int PRIMARY KEY, name text, salary int); INSERT INTO person VALUES (1, 'Ana', 100)`)
	c.Voters("hr")
	c.Map(
		testbed.Rule("public.news", "hr", "finance", "web", "shop"),
		testbed.Rule("public.person", "hr", "finance"),
		testbed.Projection("public.staff", placement.Projection{From: "public.person", Columns: []string{"id", "name"}}, "hr", "web"),
	)
	c.Start()
	c.Sync()
	hr.Exec(`INSERT INTO news VALUES (2, 'exams'); INSERT INTO person VALUES (2, 'Bo', 200)`)
	c.Sync()
	web.Expect(`SELECT string_agg(name, ' ' ORDER BY id) FROM staff`, "Ana Bo")
	for guest, link := range map[testbed.Site]status.Link{web: status.Direct, shop: status.Reversed} {
		name := guest.Node.Name
		hr.Equal(guest.DB, "public.news")
		guest.Node.Exits(0, "verify")
		guest.Node.Exits(0, "resync", "public.news")
		finance.Node.AwaitStream("hr", name, status.Streaming)
		finance.Node.AwaitStatus(func(report status.Report) error {
			for _, g := range report.Guests {
				if g.Name == name && g.Node == "hr" && g.State == status.Alive && g.Link == link {
					return nil
				}
			}
			return fmt.Errorf("want %s %s, got %+v", name, link, report.Guests)
		})
	}

	testbed.Must(t, testbed.Mentions(web.Node.Exits(1, "locks"), "is a guest"))
	testbed.Must(t, testbed.Mentions(web.Node.Exits(1, "delete", "public.news", "id=1"), "is a guest"))
	testbed.Must(t, testbed.Mentions(fmt.Sprint(web.Try(`SELECT satchel.lock('k')`)), "is a guest"))

	// A guest that is away holds up no safe delete.
	web.Node.Stop()
	finance.Node.AwaitStream("hr", "web", status.Offline, `guest "web" is not connected`)
	hr.Node.Exits(0, "delete", "public.news", "id=1")
	web.Node.Start()
	c.Sync()
	hr.Equal(web.DB, "public.news")

	hr.Node.Config.Guests = nil
	hr.Node.Reload()
	web.Node.AwaitStream("hr", "web", status.Offline)
	shop.Node.AwaitStream("hr", "shop", status.Offline, "[[guests]]")
}
