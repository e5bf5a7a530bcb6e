package e2e

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
)

const createStaff = `
	CREATE TABLE person (id int PRIMARY KEY, name varchar(40) NOT NULL, phone text, salary numeric(8, 2), bio text,
		is_public bool NOT NULL DEFAULT true);
	ALTER TABLE person ALTER bio SET STORAGE EXTERNAL;
	INSERT INTO person SELECT n, 'person ' || n, '11' || n, 100 * n, repeat('bio ', 1000 * (n % 2)), n % 3 > 0 FROM generate_series(1, 30) n`

// directory is the projection that most tests start from.
func directory() placement.Projection {
	return placement.Projection{
		From:    "public.person",
		Columns: []string{"id", "name AS full_name", "left(phone, 2) AS area", "bio"},
		Where:   "is_public",
	}
}

// projectionSites has hr write person, and web get projections of it.
type projectionSites struct {
	*testbed.Cluster
	t       *testing.T
	hr, web testbed.Site
}

func newProjectionSites(t *testing.T, o testbed.Options) projectionSites {
	t.Helper()
	c := testbed.New(t, o)
	s := projectionSites{Cluster: c, t: t, hr: c.Site("hr"), web: c.Site("web")}
	s.hr.Exec(createStaff)
	return s
}

// project maps the projection to web's table staff, beside any other rules.
func (s projectionSites) project(p placement.Projection, others ...placement.Rule) {
	s.t.Helper()
	s.Map(append(others, testbed.Projection("public.staff", p, "hr", "web"))...)
}

// converge requires that every projection into web equals its query, once `wait` has returned.
func (s projectionSites) converge() {
	s.t.Helper()
	s.web.Node.Wait()
	for _, rule := range s.hr.Node.Config.Tables.Projections("hr", "web") {
		testbed.Must(s.t, equalsQuery(s.hr.DB, s.web.DB, rule))
	}
}

// equalsQuery compares a projection's table with its query at the origin, by the columns that the query has.
func equalsQuery(origin, replica *testbed.DB, rule placement.Rule) error {
	p := rule.Projection
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s", cmp.Or(strings.Join(p.Columns, ", "), "*"), quoted(p.From), cmp.Or(p.Where, "true"))
	names := origin.Text(`SELECT string_agg(quote_ident(key), ', ') FROM json_object_keys(
		(SELECT row_to_json(q) FROM (SELECT) AS one LEFT JOIN (SELECT * FROM (` + query + `) AS q LIMIT 0) AS none ON true, LATERAL (SELECT none.*) AS q)) AS key`)
	const rows = `SELECT left(line, 100) || ' ' || md5(line) FROM (SELECT ROW(%s)::text FROM %s AS q) AS r(line) ORDER BY line COLLATE "C"`
	want := origin.Text(fmt.Sprintf(rows, names, "("+query+")"))
	got, err := replica.TryText(fmt.Sprintf(rows, names, quoted(rule.Target())))
	if err == nil && got != want {
		return fmt.Errorf("%s has\n%s\nand %s gives\n%s", rule.Target(), got, query, want)
	}
	return err
}

// quoted is a table's name in the map as SQL has it.
func quoted(name string) string { return pg.Ident(strings.SplitN(name, ".", 2)...) }

func (s projectionSites) blocked(words ...string) status.Stream {
	s.t.Helper()
	return s.web.Node.AwaitStream("hr", "web", status.Blocked, words...)
}

// copies counts those that web has loaded.
func (s projectionSites) copies() int { return strings.Count(s.web.Node.Log(), "the copy is in place") }

// streams runs a script at hr, and requires that it arrives without a copy.
func (s projectionSites) streams(script string) {
	s.t.Helper()
	before := s.copies()
	s.hr.Script(script)
	s.converge()
	if s.copies() != before {
		s.t.Fatalf("it took a copy to follow: %s", script)
	}
}

// lineOf returns "file:line" for the first line of a node's file that has the text.
func lineOf(t *testing.T, node *testbed.Node, text string) string {
	t.Helper()
	file, err := os.ReadFile(node.ConfigFile())
	testbed.Must(t, err)
	before, _, found := strings.Cut(string(file), text)
	if !found {
		t.Fatalf("%q is not in the file", text)
	}
	return fmt.Sprintf("%s:%d:", node.ConfigFile(), 1+strings.Count(before, "\n"))
}

func columnsOf(table string) string {
	return `SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = '` + table + `'::regclass AND attnum > 0 AND NOT attisdropped`
}

func TestProjectionFollowsRows(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	library := s.Site("library")
	library.Exec(`CREATE TABLE person (id int PRIMARY KEY, title text); INSERT INTO person VALUES (1, 'reader')`)
	s.project(directory(),
		testbed.Projection("stats.areas", placement.Projection{From: "public.person", Columns: []string{"left(phone, 3) AS area", "is_public"}}, "hr", "web"),
		testbed.Projection("public.reader", placement.Projection{From: "public.person"}, "library", "web"),
		testbed.Rule("public.person", "hr", "web"))
	s.Start()
	s.converge()
	s.web.Expect(columnsOf("staff"), "id full_name area bio")
	s.web.Expect(`TABLE reader`, "1|reader")
	s.web.Fails(pgerrcode.ReadOnlySQLTransaction, `UPDATE staff SET area = ''`)
	s.web.Expect(`SELECT satchel.staleness('staff') < interval '1 min'`, "t")
	s.hr.Expect(`SELECT count(*) FROM pg_replication_slots WHERE database = 'hr'`, "1")
	s.hr.Expect(`SELECT count(*) FROM pg_trigger WHERE tgrelid = 'person'::regclass`, "0")

	s.streams(`UPDATE person SET is_public = NOT is_public WHERE id < 10;
		UPDATE person SET id = id + 100, phone = NULL WHERE id BETWEEN 10 AND 15;
		UPDATE person SET name = 'renamed' WHERE id > 20;
		DELETE FROM person WHERE id IN (17, 18);
		INSERT INTO person VALUES (40, 'new', '', 1, NULL, true), (41, 'hidden', '22', 1, NULL, false);`)
	s.hr.Equal(s.web.DB, "public.person")

	const versions = `SELECT string_agg(xmin::text, ' ' ORDER BY id) FROM staff`
	before := s.web.Text(versions)
	s.streams(`UPDATE person SET salary = salary + 1; UPDATE person SET phone = phone || '0' WHERE phone <> ''; UPDATE person SET name = 'x' WHERE NOT is_public;`)
	s.web.Expect(versions, before)

	tamper(s.web.DB, `DELETE FROM staff WHERE id = 40; DELETE FROM stats.areas WHERE area = '220'`)
	testbed.Must(t, testbed.Mentions(s.web.Node.Exits(1, "verify"), "public.staff", "(id)=(40)", "stats.areas"))
	s.web.Node.Exits(0, "verify", "--repair")
	s.web.Node.Exits(0, "verify")
	s.streams(`TRUNCATE person; INSERT INTO person SELECT n, 'many', n, n, NULL, n % 2 = 0 FROM generate_series(1, 30000) n;`)
	s.hr.Equal(s.web.DB, "public.person")
}
