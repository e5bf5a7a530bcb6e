package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/replication/schema"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// work runs SQL in a session of its own, and has it report its counts before it ends.
func work(db *testdb.DB, sql string) { db.Script(sql + "; SELECT pg_stat_force_next_flush(); SELECT;") }

func inspect(t *testing.T, a, b *testdb.DB) *Plan {
	t.Helper()
	usage, err := Inspect(t.Context(), []Source{{"b", b.URL}, {"a", a.URL}})
	testdb.Must(t, err)
	return Elect(usage)
}

func TestInspectElectsFromStatisticsAndForeignKeys(t *testing.T) {
	t.Parallel()
	a := testdb.New(t)
	b := testdb.New(t)
	const schema = `CREATE TABLE city (id int PRIMARY KEY);
		CREATE TABLE person (id int PRIMARY KEY, city int REFERENCES city, n int);
		CREATE TABLE ledger (id int PRIMARY KEY); CREATE TABLE dormant (id int PRIMARY KEY);`
	work(a, schema+`INSERT INTO person VALUES (1), (2); INSERT INTO ledger VALUES (1); CREATE TABLE "Own ""one""" ()`)
	work(b, schema+`INSERT INTO city VALUES (1); INSERT INTO person VALUES (1); UPDATE person SET n = 1; DELETE FROM person`)

	role := "planner_" + a.Name
	a.Exec(`CREATE ROLE ` + role + ` LOGIN`)
	p := inspect(t, a.As(role), b.As(role))
	expect(t, roles(p), "Own \"one\": a=U\ncity: a=R b=P\ndormant:\nledger: a=U\nperson: a=R b=P")
	expect(t, fmt.Sprint(p.Redirects(), p.Usage.Notes), "[{ a b [public.person]}] []")

	work(b, `SELECT FROM ledger`)
	if got := roles(inspect(t, a, b)); !strings.Contains(got, "ledger: a=P b=R") {
		t.Errorf("one read of an empty table should earn a replica:\n%s", got)
	}
}

func TestInspectPassesOverTablesThatAreNeverShared(t *testing.T) {
	t.Parallel()
	a := testdb.New(t)
	b := testdb.New(t)
	for _, db := range []*testdb.DB{a, b} {
		work(db, `CREATE SCHEMA satchel; CREATE TABLE satchel.own AS SELECT 1;
			CREATE TABLE flyway_schema_history AS SELECT 1; CREATE TABLE django_migrations AS SELECT 1;
			CREATE UNLOGGED TABLE cache AS SELECT 1; CREATE MATERIALIZED VIEW totals AS SELECT 1; CREATE VIEW v AS SELECT 1;
			CREATE EXTENSION hstore; CREATE TABLE srs (id int PRIMARY KEY); ALTER EXTENSION hstore ADD TABLE srs; INSERT INTO srs VALUES (1);
			CREATE TABLE t (srs int REFERENCES srs); INSERT INTO t VALUES (1)`)
	}
	expect(t, roles(inspect(t, a, b)), "t: a=P b=R")
}

const enrolment = `CREATE TABLE enrolment (campus int, year int, PRIMARY KEY (campus, year)) PARTITION BY LIST (campus);
	CREATE TABLE enrolment_1 PARTITION OF enrolment FOR VALUES IN (1) PARTITION BY LIST (year);
	CREATE TABLE enrolment_1_any PARTITION OF enrolment_1 DEFAULT;
	CREATE TABLE enrolment_2 PARTITION OF enrolment FOR VALUES IN (2);`

func TestInspectPlacesPartitions(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, inA, inB, want string }{
		{
			"whole, by the sum of their writes",
			enrolment + `INSERT INTO enrolment VALUES (1, 1), (1, 2), (1, 3)`,
			enrolment + `INSERT INTO enrolment VALUES (1, 1), (1, 2), (2, 1), (2, 2)`,
			"enrolment: a=R b=P",
		},
		{
			"one by one, where each campus writes its own",
			enrolment + `INSERT INTO enrolment VALUES (2, 1)`,
			enrolment + `INSERT INTO enrolment VALUES (1, 1); CREATE TABLE grade (c int, y int, FOREIGN KEY (c, y) REFERENCES enrolment)`,
			"enrolment_1: a=R b=P\nenrolment_2: a=P b=R\ngrade: b=U",
		},
		{
			"one by one, where a partition stands alone elsewhere",
			enrolment + `INSERT INTO enrolment VALUES (1, 1)`,
			`CREATE TABLE enrolment_2 (campus int, year int); INSERT INTO enrolment_2 VALUES (2, 1)`,
			"enrolment_1: a=U\nenrolment_2: a=R b=P",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			a := testdb.New(t)
			b := testdb.New(t)
			work(a, c.inA)
			work(b, c.inB)
			expect(t, roles(inspect(t, a, b)), c.want)
		})
	}
}

func TestInspectUsesNoWildcardThatWouldReachAForeignPartition(t *testing.T) {
	t.Parallel()
	a := testdb.New(t)
	b := testdb.New(t)
	for _, name := range []string{"plain", "mixed"} {
		sql := strings.ReplaceAll(`CREATE SCHEMA S; CREATE TABLE S.x AS SELECT 1; CREATE TABLE S.y AS SELECT 1; CREATE TABLE S.z AS SELECT 1`, " S.", " "+name+".")
		for _, db := range []*testdb.DB{a, b} {
			work(db, strings.Replace(sql, " S;", " "+name+";", 1))
		}
	}
	work(a, `CREATE TABLE log (n int) PARTITION BY LIST (n); CREATE TABLE mixed.log_old PARTITION OF log DEFAULT`)
	expect(t, fmt.Sprint(loadRules(t, inspect(t, a, b))[0].Match), "[mixed.x mixed.y mixed.z plain.*]")
}

func TestInspectAfterAReset(t *testing.T) {
	t.Parallel()
	a := testdb.New(t)
	b := testdb.New(t)
	work(a, `CREATE TABLE country (id int PRIMARY KEY); CREATE TABLE old (id int); SELECT FROM country, old`)
	work(b, `CREATE TABLE country (id int PRIMARY KEY); CREATE TABLE old (id text);
		INSERT INTO country VALUES (1); INSERT INTO old VALUES (1); ANALYZE`)
	b.Exec(`SELECT pg_stat_reset()`)
	if notes := fmt.Sprint(inspect(t, a, b).Usage.Notes); !strings.Contains(notes, "no reads or writes have been counted in: b") {
		t.Errorf("notes: %s", notes)
	}
	work(b, `SELECT FROM country`)
	p := inspect(t, a, b)
	// Nobody writes country, so the copy that has the rows wins.
	expect(t, roles(p), "country: a=R b=P\nold:")
	notes := strings.Join(p.Usage.Notes, "\n")
	for _, want := range []string{"taken as unused: public.old in b", "make them alike: public.old", "different periods: a never reset, b since 20"} {
		if !strings.Contains(notes, want) {
			t.Errorf("no %q in\n%s", want, notes)
		}
	}
}

func TestInspectRefusesWhatWouldMislead(t *testing.T) {
	t.Parallel()
	empty := testdb.New(t)
	blind := testdb.New(t)
	blind.Exec(`ALTER DATABASE ` + blind.Name + ` SET track_counts = off`)
	stopped := testdb.NewServer(t, localpg.Options{})
	gone := stopped.Database("gone")
	stopped.Stop()
	for cause, sources := range map[string][]Source{
		"a and b are the same database":      {{"a", empty.URL}, {"b", empty.URL}},
		"no tables":                          {{"a", empty.URL}},
		"database a: track_counts is off":    {{"a", blind.URL}},
		"database a: not a valid connection": {{"a", "postgres://u:hunter2@127.0.0.1:port/x"}},
		"database a: failed to connect":      {{"a", strings.Replace(gone.URL, "@", ":hunter2@", 1)}},
	} {
		if _, err := Inspect(t.Context(), sources); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

func TestInspectDoesNotCountASubscriptionsWrites(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	a := server.Database("a")
	b := server.Database("b")
	work(b, `CREATE TABLE t AS SELECT 1 AS n; CREATE PUBLICATION p FOR TABLE t`)
	work(a, `CREATE TABLE t AS SELECT generate_series(1, 9) AS n;
		CREATE SUBSCRIPTION s CONNECTION '`+b.URL+`' PUBLICATION p WITH (enabled = false, create_slot = false)`)
	expect(t, roles(inspect(t, a, b)), "t: a=R b=P")
}

func TestInspectRefusesAStandby(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	db := server.Database("a")
	testdb.Must(t, os.WriteFile(filepath.Join(server.DataDir(), "standby.signal"), nil, 0o666)) //nolint:gosec // the server may run as another user
	server.Restart()
	if _, err := Inspect(t.Context(), []Source{{"a", db.URL}}); err == nil || !strings.Contains(err.Error(), "is a standby") {
		t.Errorf("got %v", err)
	}
}

// A wildcard has no exclusion for the tables that Inspect leaves out.
func TestNodesPassOverTheSameHistoryTables(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for _, name := range append([]string{"ordinary"}, placement.HistoryTables...) {
		db.Exec(`CREATE TABLE ` + name + ` ()`)
	}
	testdb.Must(t, schema.Install(t.Context(), db.Connect(), "a"))
	db.Expect(`SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND NOT satchel_private.is_shy(oid)`, "ordinary")
	usage, err := Inspect(t.Context(), []Source{{"a", db.URL}})
	testdb.Must(t, err)
	expect(t, roles(Elect(usage)), "ordinary: a=U")
}
