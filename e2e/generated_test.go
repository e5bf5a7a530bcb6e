package e2e

import (
	"strings"
	"testing"

	"satchel/internal/testbed"
)

const brazilian = `LOCALE_PROVIDER icu ICU_LOCALE 'pt-BR'`

// recreate gives a site an empty database with the options of CREATE DATABASE. Its node must not be running.
func recreate(site *testbed.Site, options string) {
	server := site.Node.Server.Open("postgres")
	server.Exec(`DROP DATABASE ` + site.Name + ` WITH (FORCE)`)
	server.Exec(`CREATE DATABASE ` + site.Name + ` TEMPLATE template0 ` + options)
	site.DB = site.Node.Server.Open(site.Name)
}

func hasVirtualColumns(db *testbed.DB) bool {
	return db.Int(`SELECT current_setting('server_version_num')::int`) >= 180000
}

// TestGeneratedColumnIsEqualOrBlocks goes through the reasons why one column may get other values at a
// replica. Each must block before a wrong value shows, and flow after its remedy.
func TestGeneratedColumnIsEqualOrBlocks(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	recreate(&s.hr, brazilian)
	s.hr.Exec(`
		CREATE TABLE neutral (id int PRIMARY KEY, name text, doc jsonb, letters int GENERATED ALWAYS AS (length(name)) STORED,
			digits text GENERATED ALWAYS AS (regexp_replace(name, '[^0-9]', '', 'g')) STORED,
			known boolean GENERATED ALWAYS AS (name::varchar IN ('a', 'b') OR name LIKE 'S%' OR id BETWEEN 1 AND 2 AND name = doc ->> 'a') STORED,
			plain text GENERATED ALWAYS AS (upper(name COLLATE "C")) STORED);
		INSERT INTO neutral VALUES (1, 'São João 12', '{}')`)
	s.Start()
	s.converge()
	s.hr.Exec(`INSERT INTO neutral VALUES (2, 'Ávila', '{}'); UPDATE neutral SET name = 'Sé' WHERE id = 1`)
	s.converge()

	storage := "STORED"
	if hasVirtualColumns(s.hr.DB) {
		storage = "VIRTUAL"
	}
	t.Log("the columns that the node makes get a collation like the primary's")
	s.hr.Exec(`ALTER TABLE neutral ADD loud text GENERATED ALWAYS AS (upper(name)) STORED, ADD quiet text GENERATED ALWAYS AS (lower(name)) ` + storage + `;
		CREATE TABLE town (id int PRIMARY KEY, name text, early boolean GENERATED ALWAYS AS (name < 'b') STORED) PARTITION BY RANGE (id);
		CREATE TABLE town_1 PARTITION OF town FOR VALUES FROM (0) TO (10); INSERT INTO town VALUES (1, 'Ávila'), (2, 'Z')`)
	s.converge()
	s.hr.Exec(`CREATE TABLE town_2 PARTITION OF town DEFAULT; INSERT INTO town VALUES (11, 'Ávila')`)
	s.converge()
	s.hr.Exec(`ALTER TABLE town ADD loud text GENERATED ALWAYS AS (upper(name || 'ã')) STORED`)
	s.converge()
	if hasVirtualColumns(s.hr.DB) {
		s.hr.Exec(`ALTER TABLE neutral ALTER loud SET EXPRESSION AS (upper(name || 'é'))`)
		s.converge()
	}

	for _, c := range []struct{ name, both, there, here, change, cause, remedy string }{
		{
			name: "copied", both: `CREATE TABLE @ (name text, g text GENERATED ALWAYS AS (upper(name)) STORED)`,
			change: `INSERT INTO @ VALUES ('São João'); ALTER TABLE @ ADD luck float DEFAULT random()`, cause: "locale",
		},
		{
			name: "keyed", both: `CREATE TABLE @ (id int PRIMARY KEY, doc jsonb, g text NOT NULL UNIQUE GENERATED ALWAYS AS (lower(doc ->> 'a')) STORED)`,
			change: `INSERT INTO @ SELECT n, jsonb_build_object('a', CASE n WHEN 5500 THEN 'Ã' ELSE n::text END) FROM generate_series(1, 6000) n`, cause: "locale",
		},
		{
			name: "keyless", both: `CREATE TABLE @ (name varchar(9), g boolean GENERATED ALWAYS AS (name < 'b') STORED)`,
			change: `INSERT INTO @ VALUES ('a'), ('Z')`, cause: "locale",
		},
		{
			name: "unstored", both: `CREATE TABLE @ (id int PRIMARY KEY, name text, g boolean GENERATED ALWAYS AS (name ~ '^\w+$') ` + storage + `)`,
			change: `INSERT INTO @ VALUES (1, 'São')`, cause: "locale",
		},
		{
			name: "named", here: `CREATE COLLATION @ (provider = icu, locale = 'en');`, there: `CREATE COLLATION @ (provider = icu, locale = 'tr');`,
			both:   `CREATE TABLE @ (id int PRIMARY KEY, name text COLLATE @, g text GENERATED ALWAYS AS (upper(name)) STORED)`,
			change: `INSERT INTO @ VALUES (1, 'izmir')`, cause: "collation",
		},
		{
			name: "own_expression", here: `CREATE TABLE @ (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a + a) STORED)`,
			there:  `CREATE TABLE @ (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a * a) STORED)`,
			change: `INSERT INTO @ VALUES (1, 2); UPDATE @ SET a = 3`, cause: "another expression",
		},
		{
			name: "inner_function",
			both: `CREATE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2';
				CREATE FUNCTION tax(a int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN a * public.rate(); END';
				CREATE TABLE @ (id int PRIMARY KEY, g int GENERATED ALWAYS AS (tax(id)) STORED)`,
			change: `CREATE OR REPLACE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 3'; INSERT INTO @ VALUES (1)`,
			cause:  "public.rate()", remedy: `CREATE OR REPLACE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 3'`,
		},
	} {
		t.Log(c.name)
		named := strings.NewReplacer("@", c.name).Replace
		s.library.Exec(named(c.here + c.both))
		s.hr.Exec(named(c.there + c.both))
		s.library.Node.Wait()
		s.hr.Exec(named(c.change))
		s.blocked("public."+c.name, c.cause)
		if rows, err := s.library.TryText(named(`TABLE @`)); err == nil && rows != "" {
			t.Fatalf("the replica shows rows of the transaction that blocks it: %.200s", rows)
		}
		if c.remedy == "" {
			pasteRemedy(t, s.library.Node, "hr", s.library.DB, "public."+c.name)
		} else {
			s.library.Exec(c.remedy)
		}
		s.converge()
	}
	s.library.Fails("23505", `SET LOCAL session_replication_role = replica; INSERT INTO keyed VALUES (0, '{"a": "1"}')`)
	s.library.Node.Exits(0, "verify")
	s.library.Node.Exits(0, "resync")
}

// No collation can stand in for the database's locale in text search.
func TestGeneratedTextSearch(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	const (
		locale = `LOCALE 'C.UTF-8'`
		config = `CREATE TEXT SEARCH CONFIGURATION plain (COPY = english)`
		remap  = `ALTER TEXT SEARCH CONFIGURATION plain ALTER MAPPING FOR asciiword WITH simple`
	)
	recreate(&s.hr, locale)
	s.hr.Exec(config + `; CREATE TABLE page (id int PRIMARY KEY, body text, words tsvector GENERATED ALWAYS AS (to_tsvector('plain', body)) STORED);
		INSERT INTO page VALUES (1, 'ÉCOLE')`)
	s.library.Exec(config)
	s.Start()
	s.blocked("public.page", "locale", "C.UTF-8", "anew")
	s.library.Node.Stop()
	recreate(&s.library, locale)
	s.library.Exec(config)
	s.library.Node.Start()
	s.converge()

	s.hr.Exec(remap + `; INSERT INTO page VALUES (2, 'running')`)
	s.blocked("public.page", "text search configuration public.plain")
	s.library.Exec(remap)
	s.converge()

	t.Log("the first row is older than the mapping, so no copy can compute it")
	s.hr.Exec(`INSERT INTO page VALUES (3, 'walking')`)
	s.converge()
	const unmap = `ALTER TEXT SEARCH CONFIGURATION plain ALTER MAPPING FOR asciiword WITH english_stem`
	s.hr.Exec(unmap)
	s.library.Exec(unmap)
	s.library.Node.Wait()
	tamper(s.library.DB, `DELETE FROM page WHERE id = 3`)
	const renew = `UPDATE "public"."page" SET "body" = "body"`
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync"), renew))
	s.hr.Exec(renew)
	s.library.Node.Exits(0, "resync")
	s.converge()
}

// A dump of the schema is restored under an empty search path, which gives citext the operators of text.
func TestGeneratedColumnFromADumpGetsItsOperators(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE EXTENSION citext;
		CREATE TABLE account (id int PRIMARY KEY, a citext, b citext, tags int[],
			g int GENERATED ALWAYS AS ((a IS DISTINCT FROM b)::int + cardinality(tags)) STORED CHECK (g < 9));
		CREATE INDEX by_g ON account (g); INSERT INTO account VALUES (1, 'Ann', 'ann', '{}')`)
	s.library.Script(s.hr.Tool("pg_dump", "--schema-only"))
	// With public on the search path, this would be chosen over the built-in function.
	s.library.Exec(`CREATE FUNCTION public.cardinality(int[]) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 7'`)
	s.Start()
	s.converge()
	s.hr.Exec(`INSERT INTO account VALUES (2, 'Bob', 'bob', '{1}')`)
	s.converge()
	s.library.Exec(`DROP FUNCTION public.cardinality`)
	sameTables(t, s.hr.DB, s.library.DB, everyTable, true)
	s.library.Expect(`SELECT count(*) FROM pg_operator WHERE oid >= 16384 AND oprnamespace <> 'public'::regnamespace`, "0")
}

// The first release stored descriptions without what generated columns rely on, also when a later origin sent it.
func TestGeneratedColumnThatTheFirstReleaseMisreadIsMended(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE EXTENSION citext`)
	s.hr.Exec(`CREATE EXTENSION citext;
		CREATE TABLE account (id int PRIMARY KEY, a citext, g boolean GENERATED ALWAYS AS (CASE a WHEN 'ann' THEN true END) STORED);
		INSERT INTO account VALUES (1, 'Ann')`)
	s.Start()
	s.converge()
	s.library.Node.Stop()
	s.library.Exec(`SET LOCAL search_path = pg_catalog;
		ALTER TABLE public.account DROP g, ADD g boolean GENERATED ALWAYS AS (CASE a WHEN 'ann'::public.citext THEN true END) STORED;
		UPDATE satchel_private.replica SET held = held - 'whole' #- '{table,columns,2,reliances}' #- '{table,columns,2,operators}'`)
	s.library.Node.Start()
	s.library.Expect(`SELECT count(g) FROM account`, "0") // once `verify` had found that, only `resync` would mend it
	s.hr.Exec(`INSERT INTO account VALUES (2, 'ANN')`)
	s.converge()
}

// Comparing two expressions has PostgreSQL read them, and reading this literal would run the domain's check.
func TestGeneratedExpressionsAreComparedWithoutRunningThem(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id + 1) STORED); INSERT INTO fee VALUES (1)`)
	s.library.Exec(`CREATE ROLE app; CREATE SEQUENCE calls;
		CREATE FUNCTION counted() RETURNS boolean LANGUAGE sql AS $$ SELECT nextval('public.calls') > 0 $$;
		CREATE DOMAIN noisy AS int CHECK (counted()); ALTER FUNCTION counted OWNER TO app;
		CREATE TABLE fee (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id + cardinality('{1, 2}'::noisy[])) STORED)`)
	calls := s.library.Text(`SELECT last_value FROM calls`)
	s.Start()
	s.blocked("public.fee", "another expression")
	s.library.Expect(`SELECT last_value FROM calls`, calls)
}

func TestVerifyComparesGeneratedColumns(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	const twice = `CREATE OR REPLACE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';`
	s.hr.Exec(`CREATE ROLE app`)
	for _, db := range []*testbed.DB{s.hr.DB, s.library.DB} {
		db.Exec(twice + `CREATE TABLE fee (id int PRIMARY KEY, g int UNIQUE GENERATED ALWAYS AS (twice(id)) STORED);
			CREATE FUNCTION modest() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
				ASSERT current_setting('application_name') NOT LIKE 'satchel%'
					OR NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user), 'ran as the node';
				RETURN 0;
			END $$;
			ALTER FUNCTION modest OWNER TO app; CREATE INDEX ON fee ((id + modest()))`)
	}
	s.hr.Exec(`INSERT INTO fee VALUES (1), (2)`)
	s.Start()
	s.converge()
	s.library.Node.Exits(0, "verify")

	s.library.Exec(strings.Replace(twice, "2 *", "3 *", 1))
	tamper(s.library.DB, `UPDATE fee SET id = id WHERE id = 2`)
	s.library.Exec(twice + `CREATE TABLE receipt (fee int REFERENCES fee (g)); INSERT INTO receipt VALUES (6)`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "verify"), "public.fee", "(id)=(2)"))
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "verify", "--repair"), "receipt_fee_fkey"))
	s.library.Exec(`DROP TABLE receipt`)
	s.library.Node.Wait()
	s.library.Node.Exits(0, "verify", "--repair")
	s.converge()

	s.hr.Exec(`ALTER TABLE person ADD letters int GENERATED ALWAYS AS (length(name)) STORED`)
	s.converge()
	s.library.Exec(`ALTER TABLE person DROP letters`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "verify"), "public.person", "column letters"))
	s.library.Node.Exits(0, "verify", "--repair")
	s.converge()
}

// The column reaches the other site's own partition too, which must then be described with the operators where they belong.
func TestGeneratedColumnSpreadsUnderASharedParent(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	north, south := c.Site("north"), c.Site("south")
	for _, site := range []testbed.Site{north, south} {
		site.Exec(`CREATE EXTENSION citext; CREATE TABLE mail (site text PRIMARY KEY, a citext) PARTITION BY LIST (site);
			CREATE TABLE mail_north PARTITION OF mail FOR VALUES IN ('north'); CREATE TABLE mail_south PARTITION OF mail FOR VALUES IN ('south');
			INSERT INTO mail VALUES (current_database(), 'Ann')`)
	}
	c.Map(testbed.Rule("public.mail_north", "north", "south"), testbed.Rule("public.mail_south", "south", "north"))
	c.Start()
	c.Sync()
	north.Exec(`ALTER TABLE mail ADD other text GENERATED ALWAYS AS (nullif(a, 'ann')) STORED`)
	south.Await(`SELECT count(*) FROM mail WHERE other IS NULL`, "2")
	south.Exec(`UPDATE mail_south SET a = 'ANN'`)
	c.Sync()
	north.Equal(south.DB, everyTable)
	north.Expect(`SELECT count(other) FROM mail`, "0")
}
