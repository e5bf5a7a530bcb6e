package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/testbed"
)

// expectLeftOut requires that status lists just these parts for the owners in a schema, and is content.
func expectLeftOut(t *testing.T, site testbed.Site, schema string, want ...string) {
	t.Helper()
	var got []string
	for _, db := range site.Node.Status().Databases {
		for _, part := range db.LeftOut {
			if owner, isIn := strings.CutPrefix(part.Owner, schema+"."); isIn && db.Name == site.Name && part.Reason != "" {
				got = append(got, owner+" "+string(part.Kind)+" "+part.Name)
			}
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("left out in %s: got %q, want %q", schema, got, want)
	}
}

// olderServer takes a built-in function from a database, which then stands for one of an older version.
const olderServer = `ALTER FUNCTION pg_catalog.reverse(text) RENAME TO not_yet`

const newerServer = `ALTER FUNCTION pg_catalog.not_yet(text) RENAME TO reverse`

func TestWhatTheReplicaLacksIsLeftOut(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Map(testbed.Rule("public.* lack.* nulls.*", "hr", "library"))
	s.library.Exec(olderServer)
	s.hr.Exec(`CREATE EXTENSION pg_trgm; CREATE COLLATION german (provider = icu, locale = 'de'); CREATE SCHEMA lack; SET LOCAL search_path = lack, public;
		CREATE FUNCTION own() RETURNS int LANGUAGE sql AS 'SELECT 1';
		CREATE DOMAIN word AS text CONSTRAINT newer CHECK (reverse(VALUE) <> 'x') CONSTRAINT mine CHECK (VALUE <> current_user)
			CONSTRAINT word_not_null CHECK (VALUE <> '');
		ALTER DOMAIN word SET NOT NULL;
		CREATE TABLE t (id int PRIMARY KEY, a text DEFAULT reverse('ab'), n int DEFAULT own(), w word, at timestamptz DEFAULT now(),
			CONSTRAINT newer CHECK (reverse(a) <> ''), CONSTRAINT soon CHECK (at >= now()), CONSTRAINT plain CHECK (id > 0));
		CREATE INDEX newer ON t (reverse(a)); CREATE INDEX similar_ones ON t USING gin (a gin_trgm_ops);
		CREATE INDEX sorted ON t (a COLLATE german); CREATE INDEX plain ON t (a);
		INSERT INTO t (id, w) VALUES (1, 'w')`)
	s.Start()
	s.converge()
	s.hr.Exec(`ALTER TABLE lack.t ADD b text DEFAULT reverse('cd'), ADD c text DEFAULT 'old', ADD CONSTRAINT alike CHECK (similarity(a, b) < 2)`)
	s.hr.Exec(`ALTER TABLE lack.t ALTER c SET DEFAULT reverse('ef'); INSERT INTO lack.t (id, w) VALUES (2, 'w')`)
	s.converge()
	s.hr.Equal(s.library.DB, "lack.*")
	stay := []string{"t check soon", "t default n", "word check mine", "word check newer"}
	expectLeftOut(t, s.library, "lack", append(stay, "t check alike", "t check newer", "t default a", "t default b", "t default c",
		"t index newer", "t index similar_ones", "t index sorted")...)
	s.library.Expect(`SELECT string_agg(conname, ' ' ORDER BY conname) FROM pg_constraint WHERE connamespace = 'lack'::regnamespace AND contype = 'c'`, "plain word_not_null")
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(0, "status"), "LEFT OUT", "index similar_ones", "gin_trgm_ops"))

	t.Log("a resync adds what the replica has come to have")
	s.library.Exec(newerServer + `; CREATE EXTENSION pg_trgm; CREATE COLLATION german (provider = icu, locale = 'de')`)
	s.library.Node.Exits(0, "resync", "lack.t")
	expectLeftOut(t, s.library, "lack", stay...)
	s.library.Expect(`SELECT count(*) FROM pg_indexes WHERE schemaname = 'lack'`, "5")
	s.library.Expect(`SELECT count(*) FROM pg_attrdef WHERE adrelid = 'lack.t'::regclass`, "4")

	t.Log("a parent's NOT NULL does not reach a child that has NULLs")
	s.hr.Exec(`CREATE SCHEMA nulls; CREATE TABLE nulls.parent (a int); CREATE TABLE nulls.child () INHERITS (nulls.parent); INSERT INTO nulls.child VALUES (NULL)`)
	s.hr.Exec(`ALTER TABLE ONLY nulls.parent ALTER a SET NOT NULL; INSERT INTO nulls.child VALUES (NULL)`)
	s.converge()
	s.hr.Equal(s.library.DB, "nulls.*")
	expectLeftOut(t, s.library, "nulls", "parent not null a")
	s.hr.Exec(`DROP TABLE nulls.child, lack.t`)
	s.converge()
	s.library.Expect(`SELECT count(*) FROM satchel_private.left_out WHERE rel::text LIKE 'lack.%' OR rel::text ~ '^\d+$'`, "0")
}

// A replica that was made from a dump, or by an earlier release, has the checks already.
func TestOriginsChecksAreWaived(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	recreate(&s.hr, brazilian)
	const schema = `CREATE DOMAIN future AS timestamptz CONSTRAINT ahead CHECK (VALUE > now()); CREATE DOMAIN deadline AS future;
		CREATE TABLE offer (id int PRIMARY KEY, ends deadline[], made timestamptz CONSTRAINT fresh CHECK (made >= now() OR id < 0)) PARTITION BY LIST (id);
		CREATE TABLE offer_1 PARTITION OF offer FOR VALUES IN (1, 2);
		CREATE FUNCTION is_known(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_database() = ''hr''; END';
		CREATE TABLE badge (id int CONSTRAINT known CHECK (is_known(id)), kind varchar(9) CONSTRAINT kinds CHECK (kind IN ('a', 'b')));
		CREATE TABLE old_badge (id int CONSTRAINT known CHECK (is_known(id))) INHERITS (badge);`
	const offer = `INSERT INTO offer VALUES ($1, ARRAY[now() + '1 ms'], now())`
	s.hr.Exec(schema)
	s.hr.Exec(offer, 1)
	s.library.Exec(schema + `CREATE SCHEMA own CREATE TABLE t (ends public.deadline)`)
	s.Start()
	s.converge()
	s.hr.Exec(offer, 2)
	s.hr.Exec(`CREATE TABLE offer_3 PARTITION OF offer FOR VALUES IN (3); INSERT INTO old_badge VALUES (1, 'a')`)
	s.hr.Exec(offer, 3)
	s.converge()

	t.Log("the locale has a new check refuse rows of the very transaction that adds it")
	s.hr.Exec(`CREATE TABLE town (name text CONSTRAINT early CHECK (name < 'b')) PARTITION BY LIST (name);
		CREATE TABLE town_1 PARTITION OF town FOR VALUES IN ('Ávila'); INSERT INTO town VALUES ('Ávila')`)
	s.converge()
	s.hr.Exec(`CREATE TABLE town_2 PARTITION OF town DEFAULT; INSERT INTO town VALUES ('Água')`)
	s.converge()
	expectLeftOut(t, s.library, "public", "badge check known", "future check ahead", "offer check fresh", "town check early")
	s.library.Node.Exits(0, "verify")

	t.Log("they hold for this database's own writers, and follow the primary's changes")
	s.library.Fails(pgerrcode.CheckViolation, `INSERT INTO own.t VALUES ('2001-01-01')`)
	s.hr.Exec(`ALTER TABLE offer DROP CONSTRAINT fresh; ALTER TABLE town RENAME CONSTRAINT early TO first; ALTER DOMAIN future DROP CONSTRAINT ahead`)
	s.converge()
	expectLeftOut(t, s.library, "public", "badge check known", "town check first")
}

func TestCheckOfASharedParentHoldsForEachPrimary(t *testing.T) {
	t.Parallel()
	s := startCampuses(t)
	for _, site := range []testbed.Site{s.north, s.south} {
		site.Exec(`ALTER TABLE visit ADD CONSTRAINT here CHECK (campus = current_database() AND id > 0) NOT VALID`)
	}
	s.write(s.north, s.south)
	s.agree()
	s.write(s.north, s.south)
	s.agree()
	for _, site := range []testbed.Site{s.north, s.south} {
		site.Fails(pgerrcode.CheckViolation, `INSERT INTO visit VALUES (current_database(), -1)`)
		expectLeftOut(t, site, "public", "visit check here")
	}
}

// Only the log of PostgreSQL 18 has generated values. Before, the stream blocks until the replica can compute them.
func TestGeneratedColumnThatCannotBeComputed(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.library.Exec(olderServer)
	const mirrored = `text GENERATED ALWAYS AS (reverse(name)) STORED`
	s.hr.Exec(`CREATE TABLE word (id int, name text, g ` + mirrored + `, n int GENERATED ALWAYS AS (length(name)) STORED) PARTITION BY LIST (id);
		CREATE TABLE word_1 PARTITION OF word FOR VALUES IN (1); INSERT INTO word VALUES (1, 'one'), (1, E'a\tb')`)
	s.Start()
	if s.hr.Server.Binaries.Major < 18 {
		s.blocked("generated column g", "reverse(text) does not exist", "create here what the expression needs")
		s.library.Exec(newerServer)
		s.flows()
		return
	}
	s.converge()
	for _, change := range []string{
		`CREATE TABLE word_2 PARTITION OF word DEFAULT; INSERT INTO word VALUES (2, 'two'); UPDATE word SET name = name || '!'`,
		`ALTER TABLE person ADD g ` + mirrored + `; CREATE INDEX ON person (g)`,
		editPeople + `; ALTER TABLE word RENAME g TO back; DELETE FROM word WHERE name = 'one!'`,
		`ALTER TABLE word ALTER n SET EXPRESSION AS (length(reverse(name)) + 1)`,
		`CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1'; CREATE EXTENSION fuzzystrmatch;
			CREATE TABLE fee (id int PRIMARY KEY, g int GENERATED ALWAYS AS (twice(id)) STORED, s text GENERATED ALWAYS AS (soundex('a' || id)) STORED);
			INSERT INTO fee VALUES (1)`,
	} {
		s.hr.Exec(change)
		s.converge()
	}
	s.library.Expect(`SELECT attname FROM pg_attribute WHERE attrelid = 'person'::regclass AND attgenerated <> ''`, "")
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(0, "status"), "generation expression back"))
	tamper(s.library.DB, `UPDATE person SET g = 'wrong' WHERE id = 7`)
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "verify"), "(id)=(7)"))
	s.library.Node.Exits(0, "verify", "--repair")
	s.flows()

	s.hr.Exec(`ALTER TABLE person ADD v text GENERATED ALWAYS AS (reverse(name)) VIRTUAL`)
	s.blocked("generated column v", "create here what the expression needs")
	s.library.Exec(newerServer)
	s.flows()
}
