package e2e

import (
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// pasteRemedy waits until a stream is blocked with the words, and runs the SQL that its remedy ends with.
func pasteRemedy(t *testing.T, node *testbed.Node, origin string, db *testbed.DB, words ...string) {
	t.Helper()
	remedy := node.AwaitStream(origin, db.Name, status.Blocked, words...).Remedy
	at := strings.LastIndex(remedy, "run ")
	if at < 0 || !strings.HasSuffix(remedy, ";") {
		t.Fatalf("no SQL in the remedy: %s", remedy)
	}
	db.Exec(remedy[at+len("run "):])
}

// TestSchemaBlocked holds that what cannot be followed names SQL which, pasted, lets the stream resume.
func TestSchemaBlocked(t *testing.T) {
	t.Parallel()
	m := newMigrating(t, "library")
	m.Start()
	library := m.replicas[0]
	for _, c := range []struct{ name, before, here, migration, cause, check, want string }{
		{name: "extension", migration: `CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; ALTER TABLE @.t_1 ADD c ext.citext DEFAULT 'X'`, cause: "extension citext"},
		{
			name: "views_on_column", here: `CREATE VIEW "My view" AS SELECT a FROM @.t_1; CREATE MATERIALIZED VIEW above AS TABLE "My view"; CREATE VIEW stays AS SELECT id FROM @.t_1`,
			migration: `ALTER TABLE @.t_1 RENAME a TO z; ALTER TABLE @.t_1 ALTER z TYPE text`, cause: "My view", check: `SELECT count(*) FROM stays`, want: "2",
		},
		{
			name: "policy_on_column", here: `CREATE POLICY few ON @.t_1 USING (a > 1); CREATE INDEX mine ON @.t_1 (id DESC)`,
			migration: `ALTER TABLE @.t_1 DROP a`, cause: "LOCK TABLE ONLY c_policy_on_column.t_1; DROP POLICY few", check: `DROP INDEX @.mine`,
		},
		{
			name: "dependents_of_table", here: `CREATE VIEW whole AS TABLE @.t_1; CREATE TABLE loan (id int REFERENCES @.t_1); INSERT INTO loan VALUES (1)`,
			migration: `DROP TABLE @.t_1`, cause: "whole", check: `TABLE loan`, want: "1",
		},
		{
			name: "users_of_row_type", here: `CREATE TABLE history AS SELECT t AS was, ARRAY[t] AS many FROM @.t_1 t WHERE id = 1;
				CREATE FUNCTION id_of(@.t_1) RETURNS int LANGUAGE sql AS 'SELECT $1.id'`,
			migration: `DROP TABLE @.t_1`, cause: "history", check: `SELECT was FROM history`, want: "(1,1)",
		},
		{
			name: "table_name_taken", here: `CREATE TABLE @.t_2 AS SELECT 'mine'`, migration: `ALTER TABLE @.t_1 RENAME TO t_2`, cause: "is taken here",
			check: `ALTER TABLE @.t_2_2 RENAME TO mine`,
		},
		{name: "column_name_taken", here: `ALTER TABLE @.t_1 ADD z text`, migration: `ALTER TABLE @.t_1 RENAME a TO z`, cause: "another has that name", check: `ALTER TABLE @.t_1 DROP local_z`},
		{
			name: "type_differs", here: `CREATE DOMAIN @.price AS numeric(5,1); CREATE TABLE own (p @.price)`,
			migration: `CREATE DOMAIN @.price AS numeric(7,3); ALTER TABLE @.t_1 ADD p @.price DEFAULT 1.234`, cause: "defined otherwise",
		},
		{
			name: "function", before: `CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1'`,
			here:      `CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1'`,
			migration: `ALTER TABLE @.t_1 ADD g int GENERATED ALWAYS AS (twice(a)) STORED`, cause: "does not carry",
		},
		{
			name: "partition_key", before: `CREATE FUNCTION half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 / 2'`,
			here:      `CREATE FUNCTION half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 / 2'`,
			migration: `CREATE TABLE @.t_2 (a int) PARTITION BY LIST (half(a))`, cause: "does not carry",
		},
		{
			name: "local_child_of_retyped_key", here: `CREATE TABLE fine (id int REFERENCES @.t_1); INSERT INTO fine VALUES (1)`,
			migration: `ALTER TABLE @.t_1 ALTER id TYPE text`, cause: "fine_id_fkey", check: `TABLE fine`, want: "1",
		},
	} {
		if c.name == "function" && m.hr.Server.Binaries.Major >= 18 {
			continue // the values travel; see TestGeneratedColumnThatCannotBeComputed
		}
		t.Log(c.name)
		inSchema := strings.NewReplacer("@", "c_"+c.name).Replace
		m.hr.Exec(inSchema(`CREATE SCHEMA @; CREATE TABLE @.t_1 (id int PRIMARY KEY, a int); INSERT INTO @.t_1 VALUES (1, 1), (2, 2);` + c.before))
		m.catchUp()
		library.Exec(inSchema(c.here))
		m.hr.Exec(inSchema(c.migration))
		pasteRemedy(t, m.node, "hr", library, c.cause)
		m.node.Wait()
		if c.check != "" {
			library.Expect(inSchema(c.check), c.want)
		}
		sameTables(t, m.hr.DB, library, "c_*.t_*", true)
	}
}

// TestSchemaLeavesTheDBAsThings covers what a replica has of its own, and tables that leave the map.
func TestSchemaLeavesTheDBAsThings(t *testing.T) {
	t.Parallel()
	m := newMigrating(t, "library")
	library := m.replicas[0]
	m.hr.Exec(createPeople + `; CREATE TABLE leaver AS SELECT 1 AS x; CREATE INDEX namesake ON person (name)`)
	library.Exec(`CREATE ROLE dba; CREATE TABLE person (id int PRIMARY KEY, name text NOT NULL, note text); ALTER TABLE person OWNER TO dba;
		CREATE INDEX namesake ON person (note); CREATE INDEX mine ON person (lower(name)); CREATE VIEW names AS SELECT name FROM person;
		CREATE FUNCTION who(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_user = 'dba'; END $$;
		ALTER FUNCTION who OWNER TO dba; ALTER TABLE person ADD CHECK (who(id))`)
	m.Start()
	m.catchUp()

	t.Log("a report holds the table: the applier waits, and other readers pass")
	report := library.Connect()
	execOn(t, report, `BEGIN; SELECT FROM person`)
	m.hr.Exec(`ALTER TABLE person RENAME name TO full_name`)
	m.node.AwaitStream("hr", "library", status.Blocked, "pg_locks")
	for range 20 {
		library.Expect(`SELECT count(*) FROM person`, "100")
	}
	execOn(t, report, `COMMIT`)

	t.Log("the DBA's check passes only with its owner's rights, also when a rewrite runs it")
	m.hr.Exec(`DROP INDEX namesake; ALTER TABLE person ALTER id TYPE smallint; ALTER TABLE leaver RENAME TO old_leaver`)
	m.node.Wait()
	library.Expect(`SELECT count(*) FROM names`, "100")
	library.Expect(`SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 'person'`, "mine namesake person_pkey")
	library.Expect(`UPDATE old_leaver SET x = x + 1 RETURNING x`, "2")
	library.Fails("25006", `DELETE FROM person`)
}
