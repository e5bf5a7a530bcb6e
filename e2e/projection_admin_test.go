package e2e

import (
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// requireLine requires one line of the output that starts so, and has all of the words.
func requireLine(t *testing.T, output, start string, words ...string) {
	t.Helper()
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, start) && testbed.Mentions(line, words...) == nil {
			return
		}
	}
	t.Errorf("no line starts with %q and has %q:\n%s", start, words, output)
}

const catalogSize = `SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc), (SELECT count(*) FROM pg_namespace),
	(SELECT relreplident FROM pg_class WHERE relname = 'person')`

func TestCheckFindsMistakesInProjectionsBeforeTheFirstRun(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr := c.Site("hr")
	hr.Exec(createStaff + `;
		CREATE VIEW seen AS TABLE person;
		CREATE UNLOGGED TABLE scratch (id int);
		CREATE TABLE listed (id int PRIMARY KEY, a int, b int);
		CREATE PUBLICATION own FOR TABLE listed (id, a);
		CREATE TABLE animal (id int);
		CREATE TABLE cat () INHERITS (animal);
		CREATE TABLE grade (id int, mark text COLLATE "C") PARTITION BY LIST (id);
		CREATE TABLE grade_1 (mark text COLLATE "C", id int);
		ALTER TABLE grade ATTACH PARTITION grade_1 FOR VALUES IN (1);
		INSERT INTO grade VALUES (1, 'absent');
		CREATE TABLE split (id int) PARTITION BY LIST (id);
		CREATE TABLE split_web PARTITION OF split DEFAULT;
		CREATE FUNCTION as_whom(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE 'run as %', current_user; END $$;
		CREATE FUNCTION closed(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN 1; END $$;
		REVOKE EXECUTE ON FUNCTION closed FROM PUBLIC`)
	type mistake struct {
		projection placement.Projection
		// at is a text on the line that must be named.
		at    string
		words []string
	}
	of := func(from string) placement.Projection { return placement.Projection{From: from} }
	person := func(where string, columns ...string) placement.Projection {
		return placement.Projection{From: "public.person", Columns: columns, Where: where}
	}
	mistakes := []mistake{
		{of("public.nobody"), "public.nobody", []string{"is not a table there", "create the table"}},
		{of("public.seen"), "public.seen", []string{"its kind is view"}},
		{of("public.scratch"), "public.scratch", []string{"unlogged", "SET LOGGED"}},
		{of("public.listed"), "public.listed", []string{"REPLICA IDENTITY FULL", "another publication"}},
		{of("public.split"), "'public.split'", []string{`public.split_web is a replica of "web"`}},
		{person("", "id", "phones"), "phones", []string{"item 2", `column "phones" does not exist`, "Perhaps you meant"}},
		{person("is_public AND"), "is_public AND", []string{"syntax error", "edit that line"}},
		{person("random() < 1"), "random", []string{"IMMUTABLE"}},
		{person("id IN (SELECT 1)"), "SELECT 1", []string{"subqueries"}},
		{person("", "name", "phone AS name"), "phone AS name", []string{"item 2", "no name of its own"}},
		{person("", "id, bio"), "id, bio", []string{"its own quotes"}},
		{person("", "ROW(id, bio) AS pair"), "AS pair", []string{"item 1", "record"}},
		{placement.Projection{From: "public.person", LocalColumns: []string{"bio"}}, "local_columns", []string{"bio is in local_columns", "sends a column"}},
	}
	inRows := []mistake{
		{person("1 / (id - 7) < 9", "id + 1 AS next"), "id - 7", []string{"as where fails on a row", "division by zero", "correct that row"}},
		{person("id > 2", "id + 2 AS later", "9 / (id - 8) AS share"), "AS share", []string{"item 2 of columns fails on a row", "division by zero"}},
		{person("as_whom(id) = 1"), "as_whom", []string{"run as pg_database_owner"}},
		{person("closed(id) = 1"), "closed(id)", []string{"permission denied for function closed", "grant that right to pg_database_owner"}},
		{placement.Projection{From: "public.grade", Where: "mark::int > 0"}, "mark::int", []string{"fails on a row", "absent"}},
	}
	if hr.Int(`SELECT current_setting('server_version_num')::int`) >= 180000 {
		hr.Exec(`CREATE TABLE doubled (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) VIRTUAL)`)
		mistakes = append(mistakes, mistake{of("public.doubled"), "public.doubled", []string{"virtual generated column", "STORED"}})
	}
	sound := placement.Map{
		testbed.Projection("d.staff", person("id <> 9", "id", "9 / (id - 9) AS guarded"), "hr", "web"),
		testbed.Projection("d.animal", of("public.animal"), "hr", "web"),
		testbed.Rule("public.pers*", "hr", "web"),
		testbed.Rule("public.split_web", "web", "hr"),
	}
	before := hr.Text(catalogSize)
	// The projections share the time in which check tries rows, so few of the mistakes that only rows show go together.
	for _, together := range append(slices.Collect(slices.Chunk(inRows, 3)), mistakes) {
		rules := slices.Clone(sound)
		for i, m := range together {
			rules = append(rules, testbed.Projection(fmt.Sprintf("d.wrong_%d", i), m.projection, "hr", "web"))
		}
		c.Map(rules...)
		output := hr.Node.Exits(1, "check")
		for _, m := range together {
			requireLine(t, output, "problem: "+lineOf(t, hr.Node, m.at), m.words...)
		}
		testbed.Must(t, testbed.Mentions(output, fmt.Sprintf("%d problems found", len(together))))
		if strings.Contains(output, "gives PostgreSQL's words") {
			t.Errorf("check refers to itself:\n%s", output)
		}
	}

	hr.Exec(`GRANT EXECUTE ON FUNCTION closed TO pg_database_owner`)
	c.Map(append(sound, testbed.Projection("d.granted", person("closed(id) = 1"), "hr", "web"))...)
	output := hr.Node.Exits(0, "check")
	requireLine(t, output, "ok: projection d.staff of public.person in hr: id, guarded\n")
	requireLine(t, output, "warning: "+lineOf(t, hr.Node, "public.animal"), "inherit", "public.cat")
	requireLine(t, output, "warning: "+lineOf(t, hr.Node, "public.person"), `also sends public.person whole to "web"`, "exclude")
	hr.Expect(catalogSize, before)
}

func TestCheckTriesProjectionsOnTheFirstReleasesSchema(t *testing.T) {
	t.Parallel()
	s := restoreFixture(t, firstRelease)
	s.Map(testbed.Rule(everyTable, "hr", "library"),
		testbed.Projection("d.ids", placement.Projection{From: "public.person", Columns: []string{"id + 1 AS next"}}, "hr", "library"),
		testbed.Projection("d.again", placement.Projection{From: "public.person"}, "library", "web"))
	requireLine(t, s.hr.Node.Exits(0, "check"), "ok: projection d.ids of public.person in hr: next\n")
	requireLine(t, s.library.Node.Exits(1, "check"), "problem: ", `public.person is a replica of "hr"`)
	s.hr.Expect(`SELECT version FROM satchel_private.database`, "1")
}

func TestCheckOfProjectionsGivesWayToMigrations(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr := c.Site("hr")
	hr.Exec(createStaff + `;
		CREATE FUNCTION slow(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(600); RETURN true; END $$`)
	c.Map(testbed.Projection("d.slow", placement.Projection{From: "public.person", Where: "slow(id)"}, "hr", "web"))
	requireLine(t, hr.Node.Exits(0, "check"), "ok: projection d.slow", "not all rows were tried, as the time for it ran out")

	// A lock that comes while the rows are read ends that.
	migration := hr.Connect()
	locked := make(chan error)
	go func() {
		_, err := migration.Exec(testbed.Context(t), `BEGIN; DO $$ BEGIN
			WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'person'::regclass) LOOP PERFORM pg_sleep(0.01); END LOOP;
			LOCK person; END $$`)
		locked <- err
	}()
	output := hr.Node.Run("check").Output()
	testbed.Must(t, <-locked)
	requireLine(t, output, "ok: projection d.slow", "a migration needs the table")

	// Beside one that is held, the SQL is still read.
	c.Map(testbed.Projection("d.slow", placement.Projection{From: "public.person", Where: "slow(id)"}, "hr", "web"),
		testbed.Projection("d.wrong", placement.Projection{From: "public.person", Where: "slow(name)"}, "hr", "web"))
	output = hr.Node.Exits(1, "check")
	requireLine(t, output, "ok: projection d.slow", "a migration needs the table")
	requireLine(t, output, "problem: "+lineOf(t, hr.Node, "slow(name)"), "does not exist")
}

func TestCheckWarnsOfTablesThatCannotTakeAProjection(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	node := c.Node("campus")
	hr := node.Database("hr")
	web := node.Database("web")
	hr.Exec(createStaff)
	web.Exec(`CREATE VIEW seen AS SELECT 1 AS id;
		CREATE UNLOGGED TABLE staff (id bigint PRIMARY KEY, full_name varchar(5), area text GENERATED ALWAYS AS ('') STORED, badge int NOT NULL)`)
	p := directory()
	p.LocalColumns = []string{"visits"}
	staff := testbed.Projection("public.staff", p, "hr", "web")
	c.Map(staff, testbed.Projection("public.seen", directory(), "hr", "web"), testbed.Projection("public.fresh", p, "hr", "web"))
	output := node.Exits(0, "check")
	requireLine(t, output, "warning: ", `public.seen in "web" cannot take`, "its kind is view")
	requireLine(t, output, "warning: ", "no such column in public.fresh")
	requireLine(t, output, "warning: ", "public.staff", "SET LOGGED")

	c.Map(staff)
	web.Exec(`ALTER TABLE staff SET LOGGED`)
	output = node.Exits(0, "check")
	requireLine(t, output, "warning: "+lineOf(t, node, "local_columns"), "visits", "ADD COLUMN")
	for _, remedy := range []string{
		`ALTER TABLE "public"."staff" ALTER COLUMN "full_name" TYPE character varying(40) USING "full_name"::character varying(40)`,
		`ALTER TABLE "public"."staff" ALTER COLUMN "area" DROP EXPRESSION`,
		`ALTER TABLE "public"."staff" ALTER COLUMN "badge" DROP NOT NULL`,
	} {
		requireLine(t, output, "warning: "+lineOf(t, node, "public.person"), remedy)
		web.Exec(remedy)
	}
	web.Exec(`ALTER TABLE staff ADD COLUMN visits int`)
	c.Start()
	node.Wait()
	testbed.Must(t, equalsQuery(hr, web, staff))

	const progress = `SELECT satchel_private.schema_changes(), string_agg(entry ->> 'version', ' ') FROM satchel_private.published`
	before := hr.Text(progress)
	output = node.Exits(0, "check")
	requireLine(t, output, "ok: projection public.staff of public.person in hr: id, full_name, area, bio\n")
	if strings.Contains(output, "warning") {
		t.Errorf("a sound projection gives:\n%s", output)
	}
	hr.Expect(progress, before)
}

func TestStatusShowsProjectionsAndFilesThatDefineThemOtherwise(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	staff := func(p placement.Projection) placement.Rule {
		return testbed.Projection("public.person", p, "hr", "web")
	}
	s.hr.Node.Map(staff(directory()))
	s.web.Node.Map(staff(placement.Projection{From: "public.person", LocalColumns: []string{"visits"}}))
	s.Start()
	s.converge()
	want := []status.Table{
		{Name: "public.person", Database: "hr", Role: status.Primary, Projections: []status.Projection{{As: "public.person", Replicas: []string{"web"}}}},
		{Name: "public.person", Database: "web", Role: status.Replica, Origin: "hr", ProjectionOf: "public.person", LocalColumns: []string{"visits"}},
	}
	shows := func(disagreements int) {
		t.Helper()
		for _, node := range s.Nodes {
			node.AwaitStatus(func(r status.Report) error {
				slices.SortFunc(r.Tables, func(a, b status.Table) int { return strings.Compare(a.Database, b.Database) })
				for i := range r.Tables {
					r.Tables[i].Verification = nil
				}
				if len(r.Disagreements) != disagreements || !reflect.DeepEqual(r.Tables, want) {
					return fmt.Errorf("%s shows %q and %+v", node.Name, r.Disagreements, r.Tables)
				}
				return nil
			})
		}
	}
	shows(0)
	text := s.web.Node.Exits(0, "status", "--tables")
	requireLine(t, text, "public.person", "primary", "projected as public.person to web")
	requireLine(t, text, "public.person", "replica", "projection of public.person in hr (local columns: visits)")

	plan := s.hr.Node.Command(testbed.Context(t), "plan")
	plan.Args = []string{plan.Args[0], "plan", "--toml", "--from", "hr=" + s.hr.Node.Config.Databases["hr"], "--from", "web=" + s.web.Node.Config.Databases["web"]}
	planned, err := plan.CombinedOutput()
	if err != nil || strings.Contains(string(planned), "[[tables]]") {
		t.Errorf("plan would send the table whole (%v):\n%s", err, planned)
	}
	requireLine(t, string(planned), "note: ", "keep the [[projections]]", "public.person in web")

	other := directory()
	other.Where = "id > 0"
	other.LocalColumns = []string{"visits"}
	s.web.Node.Map(staff(other))
	shows(1)
	s.web.Node.AwaitStream("hr", "web", status.Streaming)
	text = s.web.Node.Exits(0, "status", "--tables") + s.web.Node.Exits(0, "status", "--json")
	testbed.Must(t, testbed.Mentions(text, "the file at web has another from, columns or where for the projection public.person", "the file at hr, which decides"))
	if strings.Contains(text, "is_public") || strings.Contains(text, "phone") {
		t.Errorf("status shows the projection's SQL:\n%s", text)
	}
	testbed.Eventually(t, func() error {
		response, err := http.Get("http://" + s.web.Node.Config.Dashboard + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		metrics, _ := io.ReadAll(response.Body)
		return testbed.Mentions(string(metrics), "satchel_map_disagreements 1", `satchel_stream_state{origin="hr",replica="web",state="streaming"} 1`)
	})
	s.hr.Node.Map(staff(other))
	shows(0)

	s.web.Node.Map(staff(placement.Projection{From: "public.people", LocalColumns: []string{"visits"}}))
	shows(1)
	s.web.Node.Map(staff(other))
	shows(0)
}
