package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"satchel/internal/admin/config"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/sandbox/site"
	"satchel/internal/testbed"
)

// awaitStatusText waits until `satchel status` prints all the words.
func awaitStatusText(t *testing.T, n *testbed.Node, words ...string) {
	t.Helper()
	testbed.Eventually(t, func() error { return testbed.Mentions(n.Run("status").Output(), words...) })
}

func TestFirstMistakesWithAGuestAreNamedAtBothEnds(t *testing.T) {
	t.Parallel()
	for name, dialing := range map[string]testbed.Dialing{"members dial": testbed.MembersDial, "guest dials": testbed.GuestDials} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testbed.New(t, testbed.Options{})
			hr := c.Site("hr")
			web := c.Guest("web", dialing)
			hr.Exec(`CREATE TABLE news AS SELECT 1 AS id; CREATE TABLE payroll AS SELECT 1 AS id`)
			c.Map(testbed.Rule("public.news", "hr", "web"))
			entry := &hr.Node.Config.Guests[0]
			right := *entry
			join := web.Node.Config.Join
			otherKey := peer.Key{1}.String()

			entry.Address = ""
			entry.Key = otherKey
			web.Node.Config.Join = nil
			web.Node.Config.GuestOf = []string{otherKey}
			c.Start()
			awaitStatusText(t, hr.Node, "needs a join", "or its [[guests]] entry an address")
			awaitStatusText(t, web.Node, "no member has dialled this guest")

			// The end that dials checks the other's key first, so each mistake is made alone.
			entry.Address = right.Address
			web.Node.Config.Join = join
			web.Node.Config.GuestOf = []string{hr.Node.Key()}
			web.Node.Reload()
			hr.Node.Reload()
			awaitStatusText(t, hr.Node, "what `satchel key` prints at the guest")
			awaitStatusText(t, web.Node, "no [[guests]] entry in the member's file has the guest's key")

			web.Node.Config.GuestOf = []string{otherKey}
			web.Node.Reload()
			entry.Key = right.Key
			entry.Databases = []string{"shop"}
			hr.Node.Map(testbed.Rule("public.news", "hr", "shop"))
			awaitStatusText(t, hr.Node, "guest_of in")
			awaitStatusText(t, web.Node, "guest_of in the guest's file does not have the member's key")

			web.Node.Config.GuestOf = []string{otherKey, hr.Node.Key()}
			web.Node.Reload()
			awaitStatusText(t, hr.Node, `guest web has a database "web", which the file at hr does not give it`)
			awaitStatusText(t, web.Node, `does not know "web" as a database of this guest`)

			entry.Databases = right.Databases
			c.Map(testbed.Rule("public.news", "hr", "web"), testbed.Rule("public.payroll", "hr"))
			web.Node.Map(testbed.Rule("public.news", "hr", "web"), testbed.Rule("public.events", "hr", "web"))
			awaitStatusText(t, hr.Node, `asks for "public.events" from hr to web`)
			awaitStatusText(t, web.Node, `asks for "public.events" from hr to web`)

			web.Node.Map(testbed.Rule("public.news", "hr", "web"))
			c.Sync()
			hr.Equal(web.DB, "public.news")
			for _, n := range c.Nodes {
				n.AwaitStream("hr", "web", status.Streaming)
				n.AwaitStatus(hasNoComplaints)
				if out := n.Exits(0, "check"); strings.Contains(out, "unknown") {
					t.Errorf("check at %s:\n%s", n.Name, out)
				}
			}
			if out := web.Node.Exits(0, "status", "--json"); strings.Contains(out, "payroll") {
				t.Errorf("the guest sees:\n%s", out)
			}
			hr.Node.AwaitLog("a guest has connected", "guest=web")
			web.Node.Stop()
			hr.Node.AwaitLog("a guest has left")
			web.Node.Exits(0, "remove")
			web.Exec(`DELETE FROM news`)
		})
	}
}

func hasNoComplaints(report status.Report) error {
	if complaints := slices.Concat(report.Problems, report.Disagreements); len(complaints) > 0 {
		return fmt.Errorf("status lists %q", complaints)
	}
	return nil
}

func TestAMemberBecomesAGuestAndIsCloned(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, web := c.Site("hr"), c.Site("web")
	hr.Exec(`CREATE TABLE news (id int PRIMARY KEY)`)
	witness := c.Node("witness")
	c.Voters("hr", "web", "witness")
	c.Map(testbed.Rule("public.news", "hr", "web"))
	c.Start()
	c.Sync()
	web.Exec(`SELECT satchel.lock('k')`)

	memberSecret := web.Node.Secret
	web.Node.Secret = config.NewSecret()
	guestSecret := web.Node.Secret
	hr.Node.Config.Guests = []site.Guest{{Name: "web", Key: web.Node.Key(), Databases: []string{"web"}}}
	web.Node.Secret = memberSecret
	for _, n := range []*testbed.Node{hr.Node, witness} {
		n.Config.Voters = []string{"hr", "witness"}
		n.Reload()
	}
	awaitStatusText(t, hr.Node, `guest "web" is not sent "web", as node "web" has a database of that name`, "stop that node and start it as the guest")
	testbed.Must(t, testbed.Mentions(hr.Node.Exits(1, "check"), `node "web" has a database "web"`))

	web.Node.Stop()
	hr.Exec(`INSERT INTO news VALUES (1)`)
	web.Node.Secret = guestSecret
	web.Node.Config.GuestOf = []string{hr.Node.Key()}
	web.Node.Config.Join = []string{hr.Node.Address()}
	web.Node.Start()
	awaitStatusText(t, hr.Node, "take it out of join and voters, and run `satchel forget web`")
	testbed.Must(t, testbed.Mentions(web.Node.Exits(1, "forget", "hr"), "is a guest"))
	for _, n := range []*testbed.Node{hr.Node, witness} {
		n.Config.Join = []string{hr.Node.Address()}
		n.Reload()
	}
	witness.AwaitMember("web", status.Dead)
	hr.Node.Exits(0, "forget", "web")
	hr.Node.AwaitStatus(hasNoComplaints)
	if members := hr.Node.Status().Members; len(members) != 2 {
		t.Errorf("the members are %+v", members)
	}
	hr.Exec(`SELECT satchel.lock('k'); INSERT INTO news VALUES (2)`)
	web.Exec(`SELECT satchel.wait_for('` + hr.Text(`SELECT satchel.current_position()`) + `')`)
	hr.Equal(web.DB, "public.news")
	testbed.Must(t, testbed.Mentions(fmt.Sprint(web.Try(`SELECT satchel.delete('public.news', '{"id": 1}')`)), `its primary is database "hr"`))

	clone := c.Node("clone")
	clone.Secret = guestSecret
	clone.Config.Name = "web"
	clone.Config.GuestOf = web.Node.Config.GuestOf
	clone.Config.Join = web.Node.Config.Join
	clone.Config.Tables = web.Node.Config.Tables
	copied := clone.Server.Database("copied")
	clone.Config.Databases["web"] = copied.URL
	clone.Start()
	awaitStatusText(t, clone, "another node with this guest's secret is connected")
	testbed.Must(t, testbed.Mentions(hr.Node.Exits(1, "status"), `two nodes hold the secret of guest "web"`))
	hr.Exec(`INSERT INTO news VALUES (3)`)
	web.Node.Wait()
	hr.Equal(web.DB, "public.news")
	copied.Expect(`SELECT count(*) FROM pg_tables WHERE tablename = 'news'`, "0")
	clone.Stop()
	hr.Node.AwaitStatus(hasNoComplaints)
}
