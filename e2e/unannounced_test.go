package e2e

import (
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// unannounced runs SQL that no event trigger sees. Before 17 there is no setting for that.
func unannounced(db *testbed.DB, sql string) {
	if db.Server.Binaries.Major >= 17 {
		db.Exec(`SET LOCAL event_triggers = off; ` + sql)
		return
	}
	const each = `DO $$ DECLARE name text; BEGIN
		FOR name IN SELECT evtname FROM pg_event_trigger LOOP EXECUTE format('ALTER EVENT TRIGGER %I ACTION', name); END LOOP; END $$`
	db.Exec(strings.Replace(each, "ACTION", "DISABLE", 1) + "; " + sql + "; " + strings.Replace(each, "ACTION", "ENABLE ALWAYS", 1))
}

// unannouncedCase is a change to the tables of schema @. Its steps run in order; those that
// start with ! run past the event triggers, and those with ? may fail.
type unannouncedCase struct {
	name, setup string
	steps       []string
}

const unannouncedTable = `CREATE TABLE @.t (id int PRIMARY KEY, v int, s varchar(3)); INSERT INTO @.t VALUES (1, 1, 'a'), (2, 2, 'b')`

var unannouncedCases = []unannouncedCase{
	{"explain_create", "", []string{`EXPLAIN ANALYZE CREATE TABLE @.made AS TABLE @.t`, `UPDATE @.made SET v = 7`}},
	{"create", "", []string{`!CREATE TABLE @.made (id int PRIMARY KEY)`, `INSERT INTO @.made VALUES (1)`}},
	{"rewrite", "", []string{`!ALTER TABLE @.t ALTER v TYPE int USING v * 100`}},
	{"rewrite_with_default", `ALTER TABLE @.t ADD w int DEFAULT 4`, []string{`!ALTER TABLE @.t ALTER w TYPE int USING w + id`}},
	{"rewrite_then_migration", "", []string{`!ALTER TABLE @.t ALTER v TYPE int USING -v`, `ALTER TABLE @.t ADD w int`}},
	{"add_column", "", []string{`!ALTER TABLE @.t ADD w int DEFAULT 5`, `INSERT INTO @.t VALUES (3, 3, 'c', 6)`}},
	{"widen_scale", `ALTER TABLE @.t ADD pay numeric(10,2), ADD at timestamp(0)`, []string{
		`!ALTER TABLE @.t ALTER pay TYPE numeric, ALTER at TYPE timestamp(6)`, `UPDATE @.t SET pay = 1.2345, at = '2020-01-01 10:00:00.7'`}},
	{"replace_column", `ALTER TABLE @.t ADD w int`, []string{`!ALTER TABLE @.t DROP w; ALTER TABLE @.t ADD w int DEFAULT 7; UPDATE @.t SET w = 9`}},
	{"replace_attribute", `CREATE TYPE @.pair AS (a int, b int); ALTER TABLE @.t ADD p @.pair DEFAULT '(1,2)'`, []string{
		`!ALTER TYPE @.pair DROP ATTRIBUTE b; ALTER TYPE @.pair ADD ATTRIBUTE b int`, `INSERT INTO @.t VALUES (3, 3, 'c', '(3,4)')`}},
	{"trade_names", `CREATE TABLE @.u (id int PRIMARY KEY)`,
		[]string{`!ALTER TABLE @.t RENAME TO x; ALTER TABLE @.u RENAME TO t; ALTER TABLE @.x RENAME TO u`, `INSERT INTO @.t VALUES (9)`}},
	{"drop_unique", `CREATE UNIQUE INDEX ON @.t (v)`, []string{`!DROP INDEX @.t_v_idx; UPDATE @.t SET v = 1`}},
	{"out_of_publication", "", []string{`!ALTER PUBLICATION satchel DROP TABLE @.t; UPDATE @.t SET v = 8`}},
	{"out_and_back", "", []string{`!ALTER PUBLICATION satchel DROP TABLE @.t; DELETE FROM @.t WHERE id = 1; ALTER PUBLICATION satchel ADD TABLE @.t`}},
	{"row_filter", "", []string{`!ALTER PUBLICATION satchel DROP TABLE @.t; ALTER PUBLICATION satchel ADD TABLE @.t WHERE (id = 1)`, `DELETE FROM @.t`}},
	{"widen_in_catalog", "", []string{
		`UPDATE pg_attribute SET atttypmod = 14 WHERE attrelid = '@.t'::regclass AND attname = 's'`, `INSERT INTO @.t VALUES (3, 3, 'abcdef')`}},
	{"labels_in_catalog", `CREATE TYPE @.e AS ENUM ('a', 'b'); ALTER TABLE @.t ADD e @.e DEFAULT 'a'`, []string{
		`UPDATE pg_enum SET enumlabel = 'x' WHERE enumtypid = '@.e'::regtype AND enumlabel = 'a';
		 UPDATE pg_enum SET enumlabel = 'a' WHERE enumtypid = '@.e'::regtype AND enumlabel = 'b';
		 UPDATE pg_enum SET enumlabel = 'b' WHERE enumtypid = '@.e'::regtype AND enumlabel = 'x'`, `INSERT INTO @.t VALUES (3, 3, 'c', 'a')`}},
	{"key_by_partitions", `CREATE TABLE @.p (a int NOT NULL) PARTITION BY RANGE (a);
		CREATE TABLE @.p1 PARTITION OF @.p FOR VALUES FROM (0) TO (100) PARTITION BY RANGE (a);
		CREATE TABLE @.p11 PARTITION OF @.p1 FOR VALUES FROM (0) TO (10); INSERT INTO @.p VALUES (1)`, []string{
		`ALTER TABLE ONLY @.p ADD PRIMARY KEY (a)`, `ALTER TABLE ONLY @.p1 ADD PRIMARY KEY (a)`, `ALTER TABLE ONLY @.p11 ADD PRIMARY KEY (a)`,
		`ALTER INDEX @.p_pkey ATTACH PARTITION @.p1_pkey`, `ALTER INDEX @.p1_pkey ATTACH PARTITION @.p11_pkey`, `UPDATE @.p SET a = 2`}},
	{"reindex_makes_valid", `UPDATE @.t SET v = 1`, []string{
		`?CREATE UNIQUE INDEX CONCURRENTLY u ON @.t (v)`, `DELETE FROM @.t WHERE id = 2`, `REINDEX INDEX CONCURRENTLY @.u`}},
}

func (c unannouncedCase) sql(text string) string { return strings.ReplaceAll(text, "@", "c_"+c.name) }

func (c unannouncedCase) run(db *testbed.DB) {
	for _, step := range c.steps {
		switch sql := c.sql(step); sql[0] {
		case '!':
			unannounced(db, sql[1:])
		case '?':
			_ = db.Try(sql[1:])
		default:
			db.Exec(sql)
		}
	}
}

func TestUnannouncedChangesAreFollowed(t *testing.T) {
	t.Parallel()
	for _, stopped := range []string{"no", "hr", "library"} {
		t.Run(stopped+" node is stopped", func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, testbed.Options{})
			for _, c := range unannouncedCases {
				s.hr.Exec(c.sql(`CREATE SCHEMA @; ` + unannouncedTable + `; ` + c.setup))
			}
			s.Map(testbed.Rule("*.*", "hr", "library"))
			s.Start()
			s.converge()
			for _, n := range s.Nodes {
				if n.Name == stopped {
					n.Stop()
				}
			}
			for _, c := range unannouncedCases {
				c.run(s.hr.DB)
				if stopped == "no" {
					s.library.Node.Wait()
					sameTables(t, s.hr.DB, s.library.DB, c.sql("@.*"), false)
				}
			}
			s.Start()
			s.library.Node.Wait()
			sameTables(t, s.hr.DB, s.library.DB, "c_*.*", false)
		})
	}
}

// Nothing here asks the origin for an audit, as `wait` would.
func TestCatalogIsAuditedUnasked(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE ROLE reader; GRANT SELECT ON person TO reader; CREATE TYPE mood AS ENUM ('a'); CREATE TABLE day AS SELECT 'a'::mood`)
	s.Start()
	s.converge()
	const mayRead = `SELECT has_table_privilege('reader', 'person', 'SELECT')`
	s.library.Expect(mayRead, "t")
	// DROP OWNED reaches only the current database's objects.
	s.hr.Exec(`DROP OWNED BY reader`)
	s.library.Await(mayRead, "f")
	s.hr.Exec(`UPDATE pg_enum SET enumlabel = 'z'`)
	s.library.Await(`TABLE day`, "z")
}

func TestMaintenanceCostsNoCopy(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	for _, sql := range []string{
		`ALTER TABLE person ADD city text DEFAULT 'Santos'`, `VACUUM FULL`, `CLUSTER person USING person_pkey`, `REINDEX TABLE CONCURRENTLY person`,
		`GRANT UPDATE (name) ON person TO PUBLIC`, `VACUUM FULL person`, `GRANT SELECT (id) ON person TO PUBLIC`,
		`ALTER PUBLICATION satchel ADD TABLES IN SCHEMA public`,
		`TRUNCATE person; ALTER TABLE person ADD born date; INSERT INTO person VALUES (1, 'one')`, `VACUUM FREEZE`,
	} {
		s.hr.Exec(sql)
		s.converge()
	}
	if copies := strings.Count(s.library.Node.Log(), "receiving a copy"); copies != 1 {
		t.Errorf("the table was copied %d times", copies)
	}
}

func TestPublicationCannotBeWeakened(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	for _, sql := range []string{
		`DROP PUBLICATION satchel`, `ALTER PUBLICATION satchel RENAME TO mine`, `ALTER PUBLICATION satchel SET (publish = 'insert')`,
		`ALTER PUBLICATION satchel SET (publish_via_partition_root)`, `ALTER PUBLICATION satchel SET TABLE person WHERE (id < 5)`,
	} {
		testbed.Must(t, testbed.Mentions(s.hr.Fails("55006", sql).Hint, "satchel remove"))
	}
	s.flows()
}

// Each statement leaves the holder's rows out of the log, while its commit still arrives.
func TestLockHandsOverPastADamagedPublication(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.Voters("hr")
	s.Start()
	s.converge()
	for _, damage := range []string{
		`ALTER PUBLICATION satchel SET (publish = 'update')`,
		`ALTER PUBLICATION satchel DROP TABLE person`,
		`DROP PUBLICATION satchel`,
		`ALTER PUBLICATION satchel RENAME TO other; INSERT INTO person VALUES (0, 'unseen'); ALTER PUBLICATION other RENAME TO satchel`,
	} {
		holder := s.hr.Connect()
		testbed.Eventually(t, func() error { return s.hr.Try(`SELECT satchel.lock('hire')`) })
		execOn(t, holder, `BEGIN; SELECT satchel.lock('hire')`)
		unannounced(s.hr.DB, damage)
		execOn(t, holder, `INSERT INTO person SELECT max(id) + 1, 'hired' FROM person; COMMIT`)
		s.library.Exec(`SELECT satchel.lock('hire', '80s')`)
		s.hr.Equal(s.library.DB, everyTable)
	}
	s.flows()
}

// The open writer keeps the table from being published again. The replica is away meanwhile, so it is never told.
func TestLockIsKeptWhileItsRowsAreNotCaptured(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Voters("hr")
	s.Start()
	s.converge()
	holder := s.hr.Connect()
	execOn(t, holder, `BEGIN; SELECT satchel.lock('hire')`)
	s.library.Node.Stop()
	s.hr.Node.Freeze()
	unannounced(s.hr.DB, `ALTER PUBLICATION satchel DROP TABLE person`)
	writer := s.hr.Connect()
	execOn(t, writer, `BEGIN; INSERT INTO person VALUES (1000, 'slow')`)
	s.hr.Node.Thaw()
	execOn(t, holder, `INSERT INTO person VALUES (1001, 'hired'); COMMIT`)
	s.hr.Fails("55P03", `SELECT satchel.lock('hire', '2s')`)

	execOn(t, writer, `COMMIT`)
	s.library.Node.Start()
	awaitEndpoint(s.library)
	s.library.Exec(`SELECT satchel.lock('hire', '80s')`)
	s.hr.Equal(s.library.DB, everyTable)
}

func TestOnlyARecordedDropIsFollowed(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"stream", "copy"} {
		t.Run("by "+way, func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, testbed.Options{})
			s.hr.Exec(`CREATE TABLE lost AS SELECT 1 AS id; CREATE TABLE gone AS SELECT 1 AS id`)
			s.Start()
			s.converge()
			if way == "copy" {
				s.library.Node.Stop()
				s.hr.Exec(`CREATE TABLE needs_copy AS SELECT 1 AS id`)
			}
			s.hr.Exec(`DROP TABLE gone`)
			unannounced(s.hr.DB, `DROP TABLE lost`)
			s.Start()
			s.blocked("nothing feeds public.lost")
			s.library.Expect(`SELECT to_regclass('gone'), id FROM lost`, "|1")
			s.library.Node.AwaitLog("recorded a DROP of it\" origin=hr replica=library table=public.gone")
			s.hr.Node.AwaitLog("no DROP of it was recorded", "public.lost")

			// Another table of that name must not overwrite it either.
			s.hr.Exec(`CREATE TABLE lost AS SELECT 2 AS id`)
			s.blocked("public.lost", "resync")
			testbed.Must(t, testbed.Mentions(savedRows(t, s.library.Node, s.library.Node.Exits(0, "resync")), "lost"))
			s.flows()
			s.library.Node.AwaitStream("hr", "library", status.Streaming)
		})
	}
}
