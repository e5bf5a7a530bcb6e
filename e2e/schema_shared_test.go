package e2e

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// campuses are two sites that each write one partition of the table visit, and read both.
type campuses struct {
	*testbed.Cluster
	t            *testing.T
	north, south testbed.Site
	rows         int
}

func startCampuses(t *testing.T) *campuses {
	t.Helper()
	c := testbed.New(t, testbed.Options{})
	s := &campuses{Cluster: c, t: t, north: c.Site("north"), south: c.Site("south")}
	for _, site := range []testbed.Site{s.north, s.south} {
		site.Exec(fmt.Sprintf(`CREATE TABLE visit (campus text, id int, a text DEFAULT 'text', PRIMARY KEY (campus, id)) PARTITION BY LIST (campus);
			CREATE TABLE visit_%s PARTITION OF visit FOR VALUES IN ('%[1]s')`, site.Name))
	}
	c.Map(testbed.Rule("public.visit_north", "north", "south"), testbed.Rule("public.visit_south", "south", "north"))
	c.Start()
	s.write(s.north, s.south)
	s.agree()
	return s
}

func (s *campuses) write(sites ...testbed.Site) {
	for _, site := range sites {
		s.rows++
		site.Exec(`INSERT INTO visit (campus, id) VALUES ($1, $2)`, site.Name, s.rows)
	}
}

// agree waits twice, as following one site's change makes a change at the other.
func (s *campuses) agree() {
	s.t.Helper()
	s.Sync()
	s.Sync()
	sameTables(s.t, s.north.DB, s.south.DB, "public.visit*", false)
	s.north.Expect(`SELECT count(*) FROM visit`, fmt.Sprint(s.rows))
}

func TestSchemaSharedParent(t *testing.T) {
	t.Parallel()
	s := startCampuses(t)

	t.Log("added columns merge")
	s.north.Exec(`ALTER TABLE visit ADD b int NOT NULL DEFAULT 3, ADD c text`)
	s.write(s.north, s.south)
	s.agree()
	s.south.Exec(`ALTER TABLE visit ADD token uuid DEFAULT gen_random_uuid()`)
	s.agree()

	t.Log("other changes wait for the DBA, and the remedy works")
	for _, migration := range []string{
		`ALTER TABLE visit RENAME b TO d`, `ALTER TABLE visit ALTER d TYPE bigint`, `ALTER TABLE visit DROP token`, `CREATE INDEX by_d ON visit (d)`,
		`ALTER TABLE visit ADD n serial`,
	} {
		s.north.Exec(migration)
		s.write(s.north, s.south)
		words := strings.Fields(migration)
		pasteRemedy(t, s.south.Node, "north", s.south.DB, "another primary", words[0], words[3])
		s.agree()
	}
}

// TestSchemaSharedParentInFlight runs each migration at both sites while they are
// apart, so that rows of the old shape meet the new one.
func TestSchemaSharedParentInFlight(t *testing.T) {
	t.Parallel()
	s := startCampuses(t)
	first, second := s.north, s.south
	for _, migration := range []string{
		`ALTER TABLE visit ADD b int DEFAULT 1, ADD c int DEFAULT 2`,
		`ALTER TABLE visit RENAME b TO x; ALTER TABLE visit RENAME c TO b; ALTER TABLE visit RENAME x TO c`,
		`ALTER TABLE visit RENAME b TO old_b; ALTER TABLE visit ADD b text DEFAULT 'new'`,
		`ALTER TABLE visit DROP c; ALTER TABLE visit ADD c date DEFAULT '2020-01-02'`,
		`ALTER TABLE visit ALTER a DROP DEFAULT, ALTER a TYPE int USING length(a)`,
		`ALTER TABLE visit DROP old_b, ADD CONSTRAINT known CHECK (campus <> ''), ALTER c SET NOT NULL`,
	} {
		t.Log(migration)
		first.Node.Stop()
		s.write(first, second)
		first.Exec(migration)
		s.write(first, second)
		second.Exec(migration)
		s.write(first, second)
		first.Node.Start()
		s.agree()
		first, second = second, first
	}

	t.Log("a column that south merges comes back to north, which has renamed it by then")
	s.south.Node.Stop()
	s.north.Exec(`ALTER TABLE visit ADD draft int DEFAULT 5`)
	s.north.Exec(`ALTER TABLE visit RENAME draft TO final`)
	s.south.Node.Start()
	s.south.Node.AwaitStream("north", "south", status.Blocked, "RENAME")
	s.south.Exec(`UPDATE visit_south SET draft = 6`)
	s.north.Node.Wait()
	pasteRemedy(t, s.south.Node, "north", s.south.DB, "RENAME")
	s.agree()

	t.Log("neither site is asked for a state that both have left behind")
	s.south.Node.Stop()
	for _, site := range []testbed.Site{s.north, s.south} {
		site.Exec(`CREATE INDEX brief ON visit (final)`)
		site.Exec(`DROP INDEX brief; ALTER TABLE visit ALTER final SET DEFAULT 6`)
		site.Exec(`ALTER TABLE visit ALTER final SET DEFAULT 7`)
	}
	s.south.Node.Start()
	s.agree()
}
