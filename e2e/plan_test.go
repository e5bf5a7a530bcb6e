package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/admin/config"
	"satchel/internal/testbed"
)

// planFrom runs `satchel plan` on the sites' live databases.
func planFrom(t *testing.T, sites []testbed.Site, flags ...string) string {
	t.Helper()
	args := append([]string{"plan"}, flags...)
	for _, site := range sites {
		args = append(args, "--from", site.Node.Name+"="+site.URL)
	}
	command := exec.CommandContext(testbed.Context(t), sites[0].Node.Binary, args...)
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("plan: %v\n%s", err, &stderr)
	}
	return string(out)
}

func TestAClusterRunsThePlanOfItsLiveDatabases(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, academic, library := c.Site("hr"), c.Site("academic"), c.Site("library")
	sites := []testbed.Site{hr, academic, library}
	// A session reports its counts at its own pace unless it is told to.
	use := func(site testbed.Site, sql string) { site.Script(sql + "; SELECT pg_stat_force_next_flush(); SELECT;") }

	const people = `CREATE SCHEMA staff;
		CREATE TABLE staff.unit (id int PRIMARY KEY);
		CREATE TABLE staff.person (id int PRIMARY KEY, unit int REFERENCES staff.unit, name text);
		CREATE TABLE staff."Rôle ""A""" (id int PRIMARY KEY);
		CREATE TABLE staff.flyway_schema_history AS SELECT current_database()::text;`
	const enrolment = `CREATE TABLE enrolment (campus text, student int, PRIMARY KEY (campus, student)) PARTITION BY LIST (campus);
		CREATE TABLE enrolment_north PARTITION OF enrolment FOR VALUES IN ('north');
		CREATE TABLE enrolment_south PARTITION OF enrolment FOR VALUES IN ('south');`
	use(hr, people+`CREATE TABLE staff.salary (person int PRIMARY KEY REFERENCES staff.person);
		INSERT INTO staff.unit VALUES (1); INSERT INTO staff."Rôle ""A""" VALUES (1);
		INSERT INTO staff.person SELECT n, 1, 'person ' || n FROM generate_series(1, 50) n;
		INSERT INTO staff.salary VALUES (1)`)
	use(academic, people+enrolment+`INSERT INTO staff.person VALUES (99); DELETE FROM staff.person; SELECT FROM staff."Rôle ""A""";
		INSERT INTO enrolment VALUES ('north', 1)`)
	use(library, enrolment+`INSERT INTO enrolment VALUES ('south', 2); CREATE TABLE loan AS SELECT 1 AS id`)

	testbed.Must(t, testbed.Mentions(planFrom(t, sites), "hr writes it most (50 against 2 by academic)",
		"applications in academic: write staff.person in hr"))
	rules := planFrom(t, sites, "--toml")
	testbed.Must(t, testbed.Mentions(rules, `match = ["staff.*"]`, `exclude = ["staff.salary"]`))

	// The rules go into a file as they were printed.
	hr.Node.Exits(0, "check")
	original, err := os.ReadFile(hr.Node.ConfigFile())
	testbed.Must(t, err)
	path := filepath.Join(hr.Node.Dir, "planned.toml")
	testbed.Must(t, os.WriteFile(path, append(original, "\n"+rules...), 0o600))
	if out, err := exec.CommandContext(testbed.Context(t), hr.Node.Binary, "check", "-c", path).CombinedOutput(); err != nil {
		t.Fatalf("check: %v\n%s\n%s", err, out, rules)
	}
	planned, err := config.Load(path)
	testbed.Must(t, err)
	c.Map(planned.Tables...)
	c.Start()
	c.Sync()

	hr.Exec(`INSERT INTO staff.unit VALUES (2); UPDATE staff.person SET unit = 2 WHERE id <= 10`)
	academic.Exec(`INSERT INTO enrolment VALUES ('north', 3)`)
	library.Exec(`INSERT INTO enrolment VALUES ('south', 4); INSERT INTO loan VALUES (2)`)
	c.Sync()
	hr.Equal(academic.DB, "staff.unit", "staff.person", "staff.R*")
	academic.Expect(`SELECT count(*) FROM staff.person WHERE unit = 2`, "10")
	for _, site := range []testbed.Site{academic, library} {
		site.Expect(`SELECT string_agg(student::text, ' ' ORDER BY student) FROM enrolment`, "1 2 3 4")
	}
	academic.Fails("25006", `INSERT INTO staff.person VALUES (99)`)
	library.Fails("25006", `INSERT INTO enrolment VALUES ('north', 5)`)
	academic.Expect(`SELECT to_regclass('staff.salary'), to_regclass('loan'), * FROM staff.flyway_schema_history`, "||academic")
	library.Expect(`SELECT to_regnamespace('staff')`, "")

	// Replication has written the replicas about as much as the primaries, which must not sway a new plan.
	academic.Node.Stop()
	academic.Await(`SELECT n_tup_ins > 50 FROM pg_stat_user_tables WHERE relid = 'staff.person'::regclass`, "t")
	if again := planFrom(t, sites, "--toml"); again != rules {
		t.Errorf("the running cluster's plan is\n%s\nwhere it was\n%s", again, rules)
	}
}
