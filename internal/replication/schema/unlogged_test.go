package schema

import (
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

func TestSetUnloggedIsFoundInAnyStatement(t *testing.T) {
	t.Parallel()
	db := testdb.NewServer(t, localpg.Options{}).Database("hr")
	db.Exec(`CREATE ROLE app LOGIN; CREATE ROLE clerk LOGIN; CREATE SCHEMA app AUTHORIZATION app; CREATE SCHEMA "Odd; one" AUTHORIZATION app;
		CREATE TABLE public.t (id int PRIMARY KEY); GRANT USAGE ON SCHEMA app TO clerk`)
	app := db.As("app")
	app.Exec(`CREATE TABLE t (id int); CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE "Odd; one"."it's ""T""" (id int);
		CREATE TABLE "São_$1" (id int); CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
		CREATE FUNCTION in_sql() RETURNS void LANGUAGE sql AS 'ALTER TABLE t SET UNLOGGED';
		CREATE PROCEDURE as_owner() SECURITY DEFINER SET search_path = app LANGUAGE plpgsql AS 'BEGIN ALTER TABLE t SET UNLOGGED; END'`)
	conn := prepare(t, db, primaryOf("*.*"))
	const bystanders = `SELECT string_agg(oid::text, ' ' ORDER BY oid) FROM pg_publication_rel WHERE prrelid IN ('public.t'::regclass, 'app.other'::regclass)`
	before := db.Text(bystanders)

	for _, c := range []struct{ table, sql string }{
		{"t", `alter table t set unlogged`},
		{"t", "ALTER /* a /* nested */ ; */ TABLE IF EXISTS ONLY hr . app.T -- it's\n SET\tUNLOGGED;"},
		{"t", `ALTER TABLE t ADD note text DEFAULT ';', SET UNLOGGED, DROP id`},
		{`"São_$1"`, `ALTER TABLE "São_$1"SET UNLOGGED`},
		{`"Odd; one"."it's ""T"""`, `SET LOCAL search_path = "Odd; one"; ALTER TABLE "it's ""T""" SET UNLOGGED`},
		{"p1", `ALTER TABLE p1 SET UNLOGGED`},
		{"fresh", `CREATE TABLE x (id int); ALTER TABLE x RENAME TO fresh; ALTER TABLE fresh SET UNLOGGED; ALTER TABLE other ADD a int`},
		{"t", `SELECT E'\'; ALTER TABLE other SET UNLOGGED; ''\'', '\', $a$ $$; ALTER TABLE other SET UNLOGGED; $a$;
			ALTER TABLE other ADD ", set unlogged" int; ALTER TABLE t SET UNLOGGED`},
		{"t", `BEGIN; ALTER TABLE other ADD b int; ROLLBACK; ALTER TABLE t SET UNLOGGED`},
		{"t", `DO $$ BEGIN IF false THEN ALTER TABLE other SET UNLOGGED; END IF; ALTER TABLE other ADD c int; ALTER TABLE "t" SET UNLOGGED; END $$`},
		{"t", `DO $$ BEGIN EXECUTE format('ALTER TABLE %I SET %s', 't', 'UN' || 'LOGGED'); END $$`},
		{"t", `SELECT in_sql()`},
	} {
		app.Exec(c.sql)
		app.Expect(`SELECT relpersistence, (SELECT count(*) FROM satchel_private.published WHERE rel = oid) FROM pg_class WHERE oid = $$`+c.table+`$$::regclass`, "u|0")
		app.Exec(`ALTER TABLE ` + c.table + ` SET LOGGED`)
		requireNoFindings(t, conn, c.sql)
	}

	clerk := db.As("clerk")
	clerk.Fails("42501", `ALTER TABLE app.other SET UNLOGGED`)
	clerk.Fails("42501", `SELECT satchel_private.leave_publication_locked('app.other')`)
	clerk.Exec(`CALL app.as_owner()`)
	db.Expect(bystanders, before)
}
