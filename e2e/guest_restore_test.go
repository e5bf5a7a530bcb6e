package e2e

import (
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func TestAGuestFollowsMigrationsMadeWhileItIsAway(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, web := c.Site("hr"), c.Guest("web", testbed.GuestDials)
	hr.Exec(`CREATE TABLE pub_a (id int PRIMARY KEY); CREATE TABLE pub_b (id int PRIMARY KEY); CREATE TABLE pub_c (id int PRIMARY KEY)`)
	c.Voters("hr")
	c.Map(testbed.Rule("public.pub_*", "hr", "web"))
	c.Start()
	c.Sync()
	hr.Exec(`CREATE TABLE pub_d (id int PRIMARY KEY)`)
	c.Sync()
	web.Node.Stop()
	hr.Exec(`INSERT INTO pub_a VALUES (1); INSERT INTO pub_d VALUES (1)`)
	hr.Exec(`ALTER TABLE pub_a ADD note text; ALTER TABLE pub_d ADD note text; DROP TABLE pub_b`)
	hr.Exec(`ALTER TABLE pub_c RENAME TO withheld`)
	hr.Exec(`CREATE TABLE pub_c (id int PRIMARY KEY, body text); INSERT INTO pub_c VALUES (1, 'new')`)
	hr.Node.Stop()
	hr.Node.Start()
	web.Node.Start()
	c.Sync()
	for _, table := range []string{"public.pub_a", "public.pub_c", "public.pub_d"} {
		hr.Equal(web.DB, table)
	}
	web.Expect(`SELECT count(*) FROM pg_class WHERE relname IN ('withheld', 'pub_b')`, "0")
}

func TestAGuestThatIsAheadOfItsRestoredOriginKeepsItsRowsUntilResync(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{ServerPerNode: true})
	hr, web := c.Site("hr"), c.Guest("web", testbed.GuestDials)
	hr.Exec(`CREATE TABLE news (id int PRIMARY KEY); INSERT INTO news VALUES (1)`)
	c.Voters("hr")
	c.Map(testbed.Rule("public.news", "hr", "web"))
	c.Start()
	c.Sync()
	snapshot := hr.Snapshot()
	hr.Exec(`INSERT INTO news VALUES (2)`)
	c.Sync()
	hr.Restore(snapshot)
	web.Node.AwaitStream("hr", "web", status.Blocked, "resync")
	web.Expect(`SELECT count(*) FROM news`, "2")
	web.Node.Exits(0, "resync", "--origin", "hr")
	hr.Exec(`INSERT INTO news VALUES (3)`)
	c.Sync()
	hr.Equal(web.DB, "public.news")
}

// A guest that a clone has fed may be far ahead, or in a later epoch.
func TestAGuestThatIsAheadIsTakenBack(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, web := c.Site("hr"), c.Guest("web", testbed.GuestDials)
	hr.Exec(`CREATE TABLE news (id int PRIMARY KEY); INSERT INTO news VALUES (0)`)
	c.Map(testbed.Rule("public.news", "hr", "web"))
	c.Start()
	c.Sync()
	for _, ahead := range []string{
		`UPDATE satchel_private.stream SET lsn = lsn + 1e12, commit_time = commit_time + 1`,
		`UPDATE satchel_private.stream SET epoch = epoch + 1e9; UPDATE satchel_private.replica SET held = jsonb_set(held, '{epoch}', (SELECT to_jsonb(epoch) FROM satchel_private.stream))`,
	} {
		web.Node.Stop()
		tamper(web.DB, ahead+`; INSERT INTO news VALUES (-1)`)
		web.Node.Start()
		web.Node.AwaitStream("hr", "web", status.Blocked, "resync")
		web.Node.Exits(0, "resync")
		hr.Exec(`INSERT INTO news SELECT max(id) + 1 FROM news`)
		c.Sync()
		hr.Equal(web.DB, "public.news")
	}
}

func TestAMemberSaysWhyAGuestsProjectionCannotBeMade(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, web := c.Site("hr"), c.Guest("web", testbed.GuestDials)
	hr.Exec(createPeople)
	c.Map(testbed.Projection("public.staff", projectionOf("public.person", "", "id", "name"), "hr", "web"))
	c.Start()
	c.Sync()
	hr.Exec(`ALTER TABLE person RENAME name TO withheld`)
	told := web.Node.AwaitStream("hr", "web", status.Blocked, "cannot make a projection")
	if own := hr.Node.AwaitStream("hr", "web", status.Blocked, "satchel.toml:"); own.Remedy == told.Remedy {
		t.Errorf("the member has only the guest's remedy: %+v", own)
	}
	hr.Exec(`ALTER TABLE person RENAME withheld TO name`)
	c.Sync()
}
