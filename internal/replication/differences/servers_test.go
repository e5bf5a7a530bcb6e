package differences

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/testbed/testdb"
)

// The subtests share two servers, which take most of the time to set up.
func TestOnServers(t *testing.T) {
	first, second := twoSites(t)
	directions := [][2]site{{first, second}}
	if first.version() != second.version() {
		directions = append(directions, [2]site{second, first})
	}
	for i, sites := range directions {
		from, to := sites[0], sites[1]
		for j, c := range serverCases {
			if from.version() >= c.oldVersion && to.version() >= c.newVersion {
				name := fmt.Sprintf("%d to %d/%s", from.version()/10000, to.version()/10000, c.name)
				t.Run(name, func(t *testing.T) { c.run(t, from, to, fmt.Sprintf("%s_%d_%d", first.Name, i, j)) })
			}
		}
	}
	t.Run("missing tables", func(t *testing.T) { testMissingTables(t, first, second) })
	t.Run("beside a writer", func(t *testing.T) { testBesideAWriter(t, first) })
	t.Run("bad input", func(t *testing.T) { testBadInput(t, first) })
}

func (c serverCase) run(t *testing.T, from, to site, name string) {
	from.DB = from.With(t)
	to.DB = to.With(t)
	named := func(text string) string { return strings.ReplaceAll(text, "@", name) }
	from.Exec(named(`CREATE SCHEMA @; SET LOCAL search_path = @;` + c.both + c.old))
	to.Exec(named(`CREATE SCHEMA @; SET LOCAL search_path = @;` + c.both))
	// An extension can be in only one schema, and the other direction needs it in its own.
	defer from.Exec(`DROP EXTENSION IF EXISTS tcn CASCADE`)
	defer to.Exec(`DROP EXTENSION IF EXISTS tcn CASCADE`)

	moving := from.tables(t, name)
	entries := from.entries(t, moving)
	described := catalog.ReplicaTables{}
	for _, entry := range entries {
		described[entry.Table.OID] = &catalog.ReplicaTable{Table: entry.Table}
	}
	if c.replicate {
		described = to.replicate(t, entries)
	}
	to.Exec(named(`SET LOCAL search_path = @; SET LOCAL session_replication_role = replica;` + c.changes))
	to.Exec(`SELECT satchel_private.guard(rel, 'origin') FROM unnest($1::oid[]) AS rel`, to.tables(t, name))

	theirs := FromDescriptions(described, moving)
	if !c.lost {
		theirs = from.inspect(t, moving)
	}
	if len(theirs.Tables) == 0 {
		t.Fatal("the inventory is empty")
	}
	var want []string
	for _, gap := range c.gaps {
		want = append(want, named(gap))
	}
	gaps := to.closeGaps(t, theirs, want)
	for _, note := range c.notes {
		expectNote(t, gaps, named(note))
	}
	if c.afterwards != "" {
		to.Expect("SELECT "+named(c.afterwards), "t")
	}
}

func testMissingTables(t *testing.T, from, to site) {
	from.With(t).Exec(`CREATE SCHEMA absent; CREATE TABLE absent.stays (id int PRIMARY KEY);
		CREATE TABLE absent.child (id int REFERENCES absent.stays, late int); CREATE TABLE absent.other ()`)
	to.DB = to.With(t)
	to.Exec(`CREATE SCHEMA absent; CREATE TABLE absent.child (id int)`)
	theirs := from.inspect(t, from.tables(t, "absent"))
	gaps := to.missing(t, theirs)
	expectGaps(t, gaps, "other table other", "child column late", "child foreign key child_id_fkey")
	expectNote(t, gaps, "lacks absent.stays, which must first be made a replica there")

	to.Exec(`CREATE TABLE absent.stays (id int PRIMARY KEY); CREATE TABLE absent.other (); ALTER TABLE absent.child ADD late int`)
	to.closeGaps(t, theirs, []string{"child foreign key child_id_fkey"})
}

// EXCLUSIVE conflicts with every lock but ACCESS SHARE. The function would fail if anything folded or ran it.
func testBesideAWriter(t *testing.T, s site) {
	s.With(t).Exec(`CREATE SCHEMA busy; SET LOCAL search_path = busy;` + functions + `
		CREATE TABLE t (id serial PRIMARY KEY, a int DEFAULT one() CHECK (a > one()) REFERENCES t);
		CREATE UNIQUE INDEX ON t ((a + one())); CREATE POLICY p ON t USING (a = one());
		CREATE RULE r AS ON DELETE TO t DO INSTEAD UPDATE t SET a = one();
		CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW WHEN (new.a = one()) EXECUTE FUNCTION stamp();
		CREATE OR REPLACE FUNCTION one() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE ''it ran''; END'`)
	_, err := s.With(t).Connect().Exec(testdb.Context(t), `BEGIN; LOCK busy.t IN EXCLUSIVE MODE`)
	testdb.Must(t, err)
	expectGaps(t, s.missing(t, s.inspect(t, s.tables(t, "busy"))))

	var zone string
	testdb.Must(t, s.client.QueryRow(testdb.Context(t), `SHOW TimeZone`).Scan(&zone))
	if zone != "Asia/Tokyo" {
		t.Errorf("the session's time zone has become %s", zone)
	}
}

func testBadInput(t *testing.T, s site) {
	ctx := testdb.Context(t)
	expectGaps(t, s.missing(t, s.inspect(t, nil)))
	if _, err := Inspect(ctx, s.client, []uint32{7}); err == nil || !strings.Contains(err.Error(), "no table has the OID 7") {
		t.Errorf("for a table that is gone: %v", err)
	}
	conn := s.With(t).Connect()
	_, err := conn.Exec(ctx, `BEGIN`)
	testdb.Must(t, err)
	if _, err := Missing(ctx, conn, Inventory{}); err == nil || conn.PgConn().TxStatus() != 'T' {
		t.Errorf("in the caller's transaction: %v, with the status %c", err, conn.PgConn().TxStatus())
	}
}
