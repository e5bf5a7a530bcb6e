package e2e

import (
	"strings"
	"testing"

	"satchel/internal/testbed"
)

// What the primary has dropped or renamed must not hold its name at a replica.
func TestFormerNamesAreFree(t *testing.T) {
	t.Parallel()
	m := newMigrating(t, "made", "dumped")
	scenes := []struct{ setup, migration string }{
		{`CREATE TYPE t_x AS ENUM ('a'); ALTER TABLE t ADD c t_x`, `ALTER TYPE t_x RENAME TO kind; CREATE TABLE t_x (id int)`},
		{`CREATE DOMAIN t_x AS int; ALTER TABLE t ADD c t_x; CREATE TABLE t_y (id int)`, `ALTER TABLE t DROP c; DROP DOMAIN t_x; ALTER TABLE t_y RENAME TO t_x`},
		{
			`CREATE TYPE t_x AS ENUM ('a'); CREATE TYPE pair AS (x t_x); ALTER TABLE t ADD c pair[]`,
			`ALTER TABLE t DROP c; DROP TYPE pair, t_x; CREATE TABLE t_x (id int); CREATE INDEX pair ON t_x (id)`,
		},
		{
			`CREATE TYPE span AS RANGE (subtype = int, multirange_type_name = t_x); ALTER TABLE t ADD c span`,
			`ALTER TABLE t DROP c; DROP TYPE span; CREATE TYPE other AS RANGE (subtype = date, multirange_type_name = t_x); ALTER TABLE t ADD d t_x`,
		},
		{`ALTER TABLE t ADD c serial`, `ALTER SEQUENCE t_c_seq RENAME TO counter; CREATE TABLE t_c_seq (id int)`},
		{`ALTER TABLE t ADD c serial`, `DROP SEQUENCE t_c_seq CASCADE; CREATE TYPE t_c_seq AS (x int); ALTER TABLE t ADD d t_c_seq`},
		{`CREATE INDEX t_x ON t (id)`, `ALTER INDEX t_x RENAME TO by_id; CREATE TABLE t_x (id int)`},
		{
			`ALTER TABLE t ADD c int CONSTRAINT rule REFERENCES t`,
			`ALTER TABLE t RENAME CONSTRAINT rule TO link; ALTER TABLE t ADD CONSTRAINT rule CHECK (c > 0)`,
		},
	}
	inSchema := func(i int, sql string) {
		schema := "c_" + string(rune('a'+i))
		m.hr.Exec(`CREATE SCHEMA IF NOT EXISTS ` + schema + `; SET LOCAL search_path = ` + schema + `; ` + sql)
	}
	for i, scene := range scenes {
		inSchema(i, `CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); `+scene.setup)
	}
	m.replicas[1].Script(m.hr.Tool("pg_dump", "--schema-only", "--no-owner"))
	late := m.Site("late")
	m.Map(testbed.Rule("public.* c_*.*", "hr", "made", "dumped", "late"))
	m.Start()
	m.Sync()

	// The rewrite has that site pass over all the steps by a copy.
	late.Node.Stop()
	m.hr.Exec(`ALTER TABLE beat ALTER n TYPE bigint`)
	m.catchUp()
	for i, scene := range scenes {
		inSchema(i, scene.migration)
	}
	m.catchUp()
	late.Node.Start()
	late.Node.Wait()
	for _, replica := range append(m.replicas, late.DB) {
		sameTables(t, m.hr.DB, replica, "c_*.t*", true)
	}
}

func TestSwapByRenameLeavesNoOldTables(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE rate (id int PRIMARY KEY); INSERT INTO rate VALUES (1), (2); CREATE TABLE archive AS SELECT 1 AS id;
		CREATE TABLE fee (id int) PARTITION BY LIST (id); CREATE TABLE fee_1 PARTITION OF fee DEFAULT; INSERT INTO fee VALUES (1)`)
	s.Map(testbed.Rule("public.person public.rate public.archive public.fee", "hr", "library"))
	s.Start()
	const (
		swap = `CREATE TABLE rate_new (LIKE rate INCLUDING ALL); INSERT INTO rate_new SELECT id + 1 FROM rate;
			ALTER TABLE rate RENAME TO rate_old; ALTER TABLE rate_new RENAME TO rate;`
		// This one needs no copy.
		refill = `ALTER TABLE rate RENAME TO rate_old; CREATE TABLE rate (id int PRIMARY KEY); INSERT INTO rate SELECT id + 1 FROM rate_old;`
		drop   = `DROP TABLE rate_old;`
	)
	expectTables := func(want string) {
		t.Helper()
		s.library.Node.Wait()
		s.hr.Equal(s.library.DB, "public.rate", "public.fee")
		s.library.Expect(`SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE tablename LIKE 'rate%'`, want)
	}
	offline := func(transactions ...string) {
		s.library.Node.Stop()
		for _, sql := range transactions {
			s.hr.Exec(sql)
		}
		awaitSlot(s.hr.DB)
		s.library.Node.Start()
	}
	expectTables("rate")

	t.Log("step by step, and in one transaction")
	s.hr.Exec(swap)
	expectTables("rate rate_old")
	s.hr.Exec(drop)
	expectTables("rate")
	for _, sql := range []string{swap + drop, refill + drop} {
		s.hr.Exec(sql)
		expectTables("rate")
	}

	t.Log("in a backlog, and passed over by a copy")
	offline(refill, drop, refill, drop, refill)
	expectTables("rate rate_old")
	offline(drop, swap, drop, swap, drop)
	expectTables("rate")
	offline(swap)
	expectTables("rate rate_old")
	offline(`ALTER TABLE person ALTER id TYPE bigint`, drop)
	expectTables("rate")

	t.Log("a table that was written here, or that something needs, stays")
	for _, use := range []string{`DELETE FROM rate_old WHERE id = (SELECT min(id) FROM rate_old)`, `UPDATE rate_old SET id = -id`, `CREATE VIEW last_night AS TABLE rate_old`} {
		s.hr.Exec(refill)
		expectTables("rate rate_old")
		s.library.Exec(use)
		s.hr.Exec(drop)
		expectTables("rate rate_old")
		s.library.Exec(strings.Replace(drop, ";", " CASCADE", 1))
	}

	t.Log("so does one whose name nothing has taken, while a partitioned table goes with its partitions")
	s.hr.Exec(`ALTER TABLE archive RENAME TO archive_old; ALTER TABLE fee RENAME TO fee_old;
		CREATE TABLE fee (id int) PARTITION BY LIST (id); CREATE TABLE fee_2 PARTITION OF fee DEFAULT; INSERT INTO fee VALUES (2)`)
	s.hr.Exec(`DROP TABLE archive_old, fee_old`)
	expectTables("rate")
	s.library.Expect(`TABLE archive_old`, "1")
	s.library.Expect(`SELECT to_regclass('fee_old') IS NULL AND to_regclass('fee_1') IS NULL`, "t")
	s.library.Expect(`SELECT count(*) FROM satchel_private.retired`, "0")
	s.library.Node.AwaitLog("a table was dropped", "public.fee_old")
}

func TestSwappedTableThatTheReplicaValuesIsKept(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	names := []string{"renamed", "moved", "indexed", "widened"}
	forEach := func(db *testbed.DB, sql string) {
		for _, name := range names {
			db.Exec(strings.ReplaceAll(sql, "@", name))
		}
		s.library.Node.Wait()
	}
	s.Map(testbed.Rule("public."+strings.Join(names, " public.")+" public.person", "hr", "library"))
	s.Start()
	forEach(s.hr.DB, `CREATE TABLE @ AS SELECT 1 AS id`)
	s.library.Exec(`ALTER TABLE widened ADD received date DEFAULT current_date`)
	forEach(s.hr.DB, `ALTER TABLE @ RENAME TO @_old; CREATE TABLE @ (id int)`)
	s.library.Exec(`ALTER TABLE renamed_old RENAME TO for_audit; CREATE SCHEMA archive; ALTER TABLE moved_old SET SCHEMA archive; CREATE INDEX ON indexed_old (id)`)
	forEach(s.hr.DB, `DROP TABLE @_old`)
	s.library.Expect(`SELECT count(*) FROM for_audit, archive.moved_old, indexed_old, widened_old`, "1")
}
