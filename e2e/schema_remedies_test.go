package e2e

import (
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// remedyScene is one way to block a stream, in a schema of its own that has the table t. "@" stands for that schema.
type remedyScene struct {
	name string
	// before runs at the origin, then here at the replica, and then change at the origin.
	before, here, change string
	// words are in the stream's error.
	words []string
	// The remedy is fixThere at the origin, fixHere at the replica and a resync, as far as they are set. Without any, it is the printed SQL.
	fixThere, fixHere string
	resync            bool
}

func playRemedies(t *testing.T, s twoSites, scenes []remedyScene) {
	t.Helper()
	s.Map(testbed.Rule("public.person c_*.t*", "hr", "library"))
	for _, c := range scenes {
		s.hr.Exec(strings.ReplaceAll(`CREATE SCHEMA @; CREATE TABLE @.t (id int PRIMARY KEY, a int); INSERT INTO @.t VALUES (1, 1), (2, 2);`+c.before, "@", "c_"+c.name))
	}
	s.Start()
	s.converge()
	for _, c := range scenes {
		t.Log(c.name)
		inSchema := strings.NewReplacer("@", "c_"+c.name).Replace
		s.library.Exec(inSchema(c.here))
		s.hr.Script(inSchema(c.change))
		s.blocked(c.words...)
		if c.fixThere == "" && c.fixHere == "" && !c.resync {
			pasteRemedy(t, s.library.Node, "hr", s.library.DB, c.words...)
		}
		s.hr.Exec(inSchema(c.fixThere))
		s.library.Exec(inSchema(c.fixHere))
		if c.resync {
			s.library.Node.Exits(0, "resync", "--origin", "hr")
		}
		s.library.Node.Wait()
		s.hr.Equal(s.library.DB, inSchema("@.t*"))
	}
}

func TestRemediesOfSchemaChanges(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE EXTENSION isn`)
	playRemedies(t, s, []remedyScene{
		{
			name: "stand_in", before: `CREATE DOMAIN public.seg AS text; ALTER TABLE @.t ADD s public.seg; UPDATE @.t SET s = '1 .. 2'`,
			change: `ALTER TABLE @.t ALTER s TYPE text; DROP DOMAIN public.seg; CREATE EXTENSION seg; ALTER TABLE @.t ALTER s TYPE seg USING s::seg`,
			words:  []string{"extension seg"},
		},
		{
			name: "moved", before: `CREATE EXTENSION isn; ALTER TABLE @.t ADD code isbn13 DEFAULT '978-0-393-04002-9'`,
			change: `CREATE SCHEMA ext; ALTER EXTENSION isn SET SCHEMA ext; INSERT INTO @.t VALUES (3); ALTER TABLE @.t ADD note text; INSERT INTO @.t VALUES (4)`,
			words:  []string{"extension isn in the schema ext"},
		},
		{
			name: "row_type", change: `CREATE TABLE @.unmapped (x int); ALTER TABLE @.t ADD r @.unmapped; UPDATE @.t SET r = ROW(1)`,
			words: []string{"unmapped", "a composite type with its name"}, fixHere: `CREATE TYPE @.unmapped AS (x int)`,
		},
		{
			name: "view_row_type", before: `CREATE VIEW @.carried AS SELECT 1 AS x; ALTER TABLE @.t ADD c @.carried DEFAULT ROW(1)`,
			here: `CREATE VIEW @.v AS SELECT 1 AS x`, words: []string{"change to the view here too"}, fixHere: `CREATE OR REPLACE VIEW @.v AS SELECT 1 AS x, 2 AS y`,
			change: `ALTER TABLE @.t ALTER c DROP DEFAULT; CREATE OR REPLACE VIEW @.carried AS SELECT 1 AS x, 2 AS y; ALTER VIEW @.carried RENAME TO renamed;
				CREATE VIEW @.v AS SELECT 1 AS x; ALTER TABLE @.t ADD r @.v;
				CREATE OR REPLACE VIEW @.v AS SELECT 1 AS x, 2 AS y; UPDATE @.t SET r = ROW(1, 2), c = ROW(3, 4)`,
		},
		{
			name: "type_in_use", here: `CREATE TYPE @.t_2 AS ENUM ('a'); CREATE TABLE @.own (x @.t_2)`, change: `CREATE TABLE @.t_2 (x int)`,
			words: []string{"a type here that is in use"},
		},
		{name: "view", here: `CREATE VIEW @.t_2 AS SELECT 1`, change: `CREATE TABLE @.t_2 (x int)`, words: []string{"not the same kind"}},
		{
			name: "type_name", here: `CREATE TABLE @.pair (y text)`, change: `CREATE TYPE @.pair AS (x int); ALTER TABLE @.t ADD p @.pair`,
			words: []string{"is a type there"},
		},
		{
			name: "own_column", here: `ALTER TABLE @.t ADD b int DEFAULT 7`, change: `ALTER TABLE @.t ADD b int DEFAULT 8`,
			words: []string{"a default of its own", "or drop it"}, fixHere: `ALTER TABLE @.t DROP b`,
		},
		{
			name: "own_generated", here: `ALTER TABLE @.t ADD g int GENERATED ALWAYS AS (a) STORED`, change: `ALTER TABLE @.t DROP a`,
			words: []string{"column g", "drop or rename the object"}, fixHere: `ALTER TABLE @.t DROP g`,
		},
		{
			name: "diverged", here: `SET LOCAL session_replication_role = replica; UPDATE @.t SET a = NULL`, change: `ALTER TABLE @.t ALTER a SET NOT NULL`,
			words: []string{"contains null values", "satchel resync"}, resync: true,
		},
		{
			name: "own_child", here: `CREATE TABLE @.own () INHERITS (@.t); INSERT INTO @.own VALUES (9, 9)`, change: `ALTER TABLE @.t ALTER a TYPE text`,
			words: []string{"whose rows are not known to come from there"},
		},
		{
			name: "own_partition", before: `CREATE TABLE @.t_2 (a int) PARTITION BY LIST (a)`,
			here: `CREATE TABLE @.own PARTITION OF @.t_2 DEFAULT`, change: `DROP TABLE @.t_2`, words: []string{"would take", "along"},
		},
		{
			name: "bounds", here: `CREATE TABLE @.t_2 (a int) PARTITION BY LIST (a); CREATE TABLE @.t_3 PARTITION OF @.t_2 FOR VALUES IN (1)`,
			change: `CREATE TABLE @.t_2 (a int) PARTITION BY LIST (a); CREATE TABLE @.t_3 PARTITION OF @.t_2 FOR VALUES IN (2); INSERT INTO @.t_2 VALUES (2)`,
			words:  []string{"belong in another partition", "Satchel makes it anew"}, fixHere: `DROP TABLE @.t_2`,
		},
	})
}

func TestRemediesOfRefusedRows(t *testing.T) {
	t.Parallel()
	const (
		insert = `INSERT INTO @.t VALUES (3, 3)`
		// With so many labels, some are sure to hash otherwise here.
		hashed = `DO $$ BEGIN EXECUTE (SELECT format('CREATE TYPE @.kind AS ENUM (%s)', string_agg(quote_literal(n), ',')) FROM generate_series(1, 60) n); END $$;
			CREATE TABLE @.t_h (k @.kind) PARTITION BY HASH (k);
			CREATE TABLE @.t_h0 PARTITION OF @.t_h FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE @.t_h1 PARTITION OF @.t_h FOR VALUES WITH (MODULUS 2, REMAINDER 1);
			INSERT INTO @.t_h SELECT unnest(enum_range(NULL::@.kind));`
		listed = `CREATE TABLE @.t_l (k @.kind) PARTITION BY LIST (k); CREATE TABLE @.t_l0 PARTITION OF @.t_l DEFAULT; INSERT INTO @.t_l TABLE @.t_h; DROP TABLE @.t_h`
		// As a geography in a coordinate system that only the primary knows, this value needs more than its type.
		privilege = `CREATE ROLE surveyor; UPDATE @.t SET grants = 'surveyor=r/surveyor'`
	)
	playRemedies(t, newTwoSites(t, testbed.Options{ServerPerNode: true}), []remedyScene{
		{name: "check", here: `ALTER TABLE @.t ADD CHECK (a < 3)`, change: insert, words: []string{"a constraint that the primary lacks", "t_a_check"}},
		{
			name: "stricter", before: `ALTER TABLE @.t ADD CONSTRAINT small CHECK (a < 9)`, change: insert,
			here: `ALTER TABLE @.t DROP CONSTRAINT small, ADD CONSTRAINT small CHECK (a < 3)`, words: []string{"small"},
		},
		{name: "not_null", here: `ALTER TABLE @.t ALTER a SET NOT NULL`, change: `UPDATE @.t SET a = NULL`, words: []string{"DROP NOT NULL"}},
		{
			name: "domain", before: `CREATE DOMAIN @.grade AS int; ALTER TABLE @.t ADD g @.grade DEFAULT 1`, change: `UPDATE @.t SET g = 11`,
			here: `ALTER DOMAIN @.grade ADD CHECK (VALUE < 10)`, words: []string{"ALTER DOMAIN", "DROP CONSTRAINT"},
		},
		{
			name: "domain_null", before: `CREATE DOMAIN @.grade AS int; ALTER TABLE @.t ADD g @.grade DEFAULT 1`, change: `UPDATE @.t SET g = NULL`,
			here: `ALTER DOMAIN @.grade SET NOT NULL`, words: []string{"ALTER DOMAIN", "DROP NOT NULL"},
		},
		{
			name: "unique", here: `CREATE UNIQUE INDEX one_each ON @.t (a)`, change: `UPDATE @.t SET a = 0`,
			words: []string{"drop the constraint or index one_each"}, fixHere: `DROP INDEX @.one_each`,
		},
		{
			name: "partition", before: `CREATE TABLE @.t_2 (a int) PARTITION BY LIST (a); CREATE TABLE @.t_3 PARTITION OF @.t_2 DEFAULT`,
			here: `ALTER TABLE @.t_2 ADD CONSTRAINT small CHECK (a < 3)`, change: `INSERT INTO @.t_2 VALUES (3)`,
			words: []string{"small", "from the parent"}, fixHere: `ALTER TABLE @.t_2 DROP CONSTRAINT small`,
		},
		{
			name: "trigger", change: insert, words: []string{"no news", "correct or disable"}, fixHere: `ALTER TABLE @.t DISABLE TRIGGER fail`,
			here: `CREATE FUNCTION @.fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no news''; END';
				CREATE TRIGGER fail AFTER INSERT ON @.t EXECUTE FUNCTION @.fail(); ALTER TABLE @.t ENABLE REPLICA TRIGGER fail`,
		},
		{
			name: "regclass", before: `ALTER TABLE @.t ADD source regclass`, change: `CREATE VIEW @.v AS SELECT 1; UPDATE @.t SET source = '@.v'`,
			words: []string{"names an object that this database lacks", "c_regclass.v"}, fixHere: `CREATE VIEW @.v AS SELECT`,
		},
		{
			name: "value", before: `ALTER TABLE @.t ADD grants aclitem`, change: privilege,
			words: []string{"names an object that this database lacks", "surveyor"}, fixHere: `CREATE ROLE surveyor`,
		},
		{
			name: "unfit_value", before: `ALTER TABLE @.t ADD note text`, here: `CREATE INDEX ON @.t (note)`,
			change:   `UPDATE @.t SET note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 900) n)`,
			words:    []string{"refuses a value that the primary's has accepted", "change the value", "satchel resync"},
			fixThere: `UPDATE @.t SET note = 'short'`, resync: true,
		},
		{name: "hash", change: hashed, words: []string{"an enum's hash", "partitioned by LIST"}, fixThere: listed, resync: true},
		{
			name: "hash_copied", change: `BEGIN; ALTER TABLE @.t ALTER a TYPE bigint;` + strings.Replace(hashed, "INSERT", "COMMIT; INSERT", 1),
			words: []string{"an enum's hash", "partitioned by LIST"}, fixThere: listed, resync: true,
		},
	})
}

func TestAllMissingExtensionsAndCollationsAreNamedAtOnce(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, smallLockTable)
	s.hr.Exec(`CREATE SCHEMA "My ext"; CREATE EXTENSION citext`)
	s.hr.Exec(`CREATE TABLE first (mail citext)`)
	// These fill the copy's first round, so that the tables below come in a later one.
	forEachTable(s.hr.DB, `CREATE TABLE t%d (id text PRIMARY KEY)`)
	s.hr.Exec(`CREATE EXTENSION hstore SCHEMA "My ext"`)
	s.hr.Exec(`CREATE EXTENSION pg_trgm`)
	s.hr.Exec(`CREATE COLLATION "My ext".blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
		CREATE COLLATION german (provider = icu, locale = 'de'); CREATE DOMAIN word AS text COLLATE german;
		CREATE TABLE a (mail citext, name text COLLATE "My ext".blind, town text COLLATE "fr-x-icu"); INSERT INTO a VALUES ('a', 'É', 'b');
		CREATE TABLE b (tags "My ext".hstore[], w word, note text); CREATE INDEX ON b USING gin (note gin_trgm_ops)`)
	s.library.Exec(`DROP COLLATION pg_catalog."fr-x-icu"`)
	s.Start()
	missing := []string{"extension citext", "extension hstore", `collation "My ext".blind`, "collation public.german", `collation "fr-x-icu"`}
	if stream := s.blocked(missing...); len(stream.Missing) != len(missing) {
		t.Errorf("missing: got %q, want %q", stream.Missing, missing)
	}
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "check"), missing...))
	s.hr.Node.Exits(0, "check")
	pasteRemedy(t, s.library.Node, "hr", s.library.DB)
	s.library.Node.Wait()
	s.hr.Equal(s.library.DB, "public.a", "public.b")
	s.library.Expect(`SELECT count(*) FROM a WHERE name = 'e'`, "1")
	s.library.Node.Exits(0, "check")
}

// The maps' wildcards let two origins, or an origin and the replica, each have a table of one name.
func TestRemedyOfATableWithTwoPrimaries(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	finance := s.Site("finance")
	fromHR, fromFinance, own := testbed.Rule("public.p*", "hr", "library"), testbed.Rule("public.*_due", "finance", "library"), testbed.Rule("public.*_own", "library", "finance")
	finance.Exec(`CREATE TABLE pay_due (id int)`)
	s.Map(fromHR, fromFinance, own)
	s.Start()
	s.Sync()
	for table, words := range map[string]string{"pay_due": `already a replica of "finance"`, "pay_own": "also a primary here"} {
		s.library.Exec(`CREATE TABLE IF NOT EXISTS ` + table + ` (id int)`)
		s.hr.Exec(`CREATE TABLE ` + table + ` (id int)`)
		s.library.Node.AwaitStream("hr", "library", status.Blocked, words, "exclude it")
		fromHR.Exclude = append(fromHR.Exclude, "public."+table)
		s.Map(fromHR, fromFinance, own)
		s.hr.Exec(editPeople)
		s.hr.AwaitEqual(s.library.DB, "public.person")
	}
}

// The servers of a test share their time zone data, so the stored description stands in for another version of it.
func TestRemediesOfGeneratedColumns(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	recreate(&s.library, `ENCODING 'LATIN1' LOCALE 'C'`)
	s.hr.Exec(`CREATE TABLE stay (name text, at timestamptz, sum text GENERATED ALWAYS AS (md5(name)) STORED,
		day timestamp GENERATED ALWAYS AS (at AT TIME ZONE 'Europe/Lisbon') STORED); INSERT INTO stay VALUES ('é', now())`)
	s.Start()
	s.blocked("depends on the encoding", "create this database anew")
	s.library.Node.Stop()
	recreate(&s.library, ``)
	s.library.Node.Start()
	s.converge()

	s.library.Node.Stop()
	s.library.Exec(`UPDATE satchel_private.replica SET held = jsonb_set(held, '{table,columns,3,reliances,0,mark}', '"other"') WHERE rel = 'stay'::regclass`)
	s.library.Node.Start()
	s.hr.Exec(`INSERT INTO stay VALUES ('a', now())`)
	if s.hr.Server.Binaries.Major < 18 { // from then on, the values themselves are compared
		s.blocked("time zone Europe/Lisbon", "satchel resync public.stay")
		s.library.Node.Exits(0, "resync", "public.stay")
	}
	s.converge()
}

func TestRemediesOfLocksLocalesAndOperators(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	recreate(&s.library, brazilian)
	s.hr.Exec(`CREATE ROLE app; CREATE TABLE town (name text); CREATE UNIQUE INDEX one_name ON town (lower(name))`)
	s.Start()
	s.converge()

	report := s.library.Connect()
	execOn(t, report, `BEGIN; SELECT FROM person WHERE id = 50 FOR UPDATE`)
	s.hr.Exec(editPeople)
	s.blocked("public.person", "pg_locks")
	execOn(t, report, `COMMIT`)
	s.converge()

	s.hr.Exec(`INSERT INTO town VALUES ('É'), ('é')`)
	s.blocked("one_name compares otherwise", "drop it")
	s.library.Exec(`DROP INDEX one_name`)
	s.converge()

	t.Log("two texts of one expression can be compared only with a superuser's operator")
	const operator = `CREATE FUNCTION same(int, text) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1::text = $2';
		CREATE OPERATOR = (LEFTARG = int, RIGHTARG = text, FUNCTION = same);`
	const table = `CREATE TABLE code (n int, s TYPE, odd boolean GENERATED ALWAYS AS (n IS DISTINCT FROM s) STORED);`
	s.library.Exec(operator + strings.Replace(table, "TYPE", "text", 1) + `ALTER OPERATOR = (int, text) OWNER TO app`)
	s.hr.Exec(operator + strings.Replace(table, "TYPE", "varchar(9)", 1) + `INSERT INTO code VALUES (1, '1')`)
	pasteRemedy(t, s.library.Node, "hr", s.library.DB, "cannot compare the generated column odd")
	s.converge()
}
