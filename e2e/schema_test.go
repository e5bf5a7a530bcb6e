package e2e

import (
	"flag"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

var (
	migrationFilter = flag.String("schema.cases", "*", "run only the migrations whose name matches this pattern")
	replicaBinaries = flag.String("schema.replica", "", "folder of the PostgreSQL that the replicas of migrations run on")
)

// migration is one case of testdata/migrations.sql.
type migration struct {
	schema       string
	setup, steps []string
	copies       bool
}

func readMigrations(t *testing.T, major int) (cases []migration) {
	t.Helper()
	text, err := os.ReadFile("testdata/migrations.sql")
	testbed.Must(t, err)
	for _, section := range strings.Split(string(text), "\n== ")[1:] {
		lines := strings.Split(strings.TrimSpace(section), "\n")
		words := strings.Fields(lines[0])
		oldest, _ := strconv.Atoi(words[len(words)-1])
		if wanted, _ := path.Match(*migrationFilter, words[0]); !wanted || oldest > major {
			continue
		}
		m := migration{schema: "c_" + words[0], copies: slices.Contains(words, "copies")}
		m.setup = []string{`CREATE SCHEMA ` + m.schema + `; CREATE TABLE t (id int PRIMARY KEY, a int, b text);
			INSERT INTO t SELECT n, n, 'row ' || n FROM generate_series(1, 20) n`}
		for _, line := range lines[1:] {
			if sql, isSetup := strings.CutPrefix(strings.ReplaceAll(line, "@", m.schema), "+ "); isSetup {
				m.setup = append(m.setup, sql)
			} else {
				m.steps = append(m.steps, sql)
			}
		}
		cases = append(cases, m)
	}
	return cases
}

func (m migration) run(t *testing.T, conn *pgx.Conn, statements []string, after func()) {
	t.Helper()
	execOn(t, conn, "RESET ALL; SET search_path = "+m.schema)
	for _, sql := range statements {
		execOn(t, conn, sql)
		after()
	}
}

func execOn(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(testbed.Context(t), sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

// definitions lists what must be the same at both ends, for the tables whose names
// are LIKE $1. PostgreSQL names a partition's indexes itself, so those names may differ.
const definitions = `
	WITH t AS (SELECT c.*, c.oid::regclass AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	           WHERE relkind IN ('r', 'p') AND nspname || '.' || relname LIKE $1)
	SELECT concat_ws(' ', name, attname, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation, attnotnull, attgenerated <> '',
		CASE WHEN NOT relispartition THEN attidentity END, regexp_replace(pg_get_expr(adbin, adrelid), '^nextval.*', 'nextval'),
		(SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = atttypid),
		(SELECT concat(format_type(nullif(typbasetype, 0), typtypmod), typnotnull) FROM pg_type WHERE oid = atttypid),
		(SELECT string_agg(conname, ',' ORDER BY conname) FROM pg_constraint WHERE contypid = atttypid AND contype = 'c'),
		(SELECT string_agg(f.attname || ':' || f.atttypid::regtype, ',' ORDER BY f.attnum) FROM pg_type y, pg_attribute f
		 WHERE y.oid = a.atttypid AND f.attrelid = y.typrelid AND NOT f.attisdropped))
	FROM t JOIN pg_attribute a ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped LEFT JOIN pg_attrdef ON adrelid = t.oid AND adnum = attnum
	UNION ALL
	SELECT concat_ws(' ', name, indisunique, substring(pg_get_indexdef(indexrelid) FROM 'USING.*'), (
		SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f'),
		CASE WHEN $2 AND NOT relispartition THEN indexrelid::regclass END)
	FROM t JOIN pg_index ON indrelid = t.oid
	UNION ALL
	SELECT concat_ws(' ', name, conname, pg_get_constraintdef(k.oid)) FROM t JOIN pg_constraint k ON conrelid = t.oid AND contype = 'c' AND convalidated
	UNION ALL
	SELECT concat_ws(' ', name, inhparent::regclass, pg_get_expr(relpartbound, t.oid)) FROM t JOIN pg_inherits ON inhrelid = t.oid
	ORDER BY 1`

// sameTables requires equal columns, rows, types, indexes, checks and parents.
func sameTables(t *testing.T, origin, replica *testbed.DB, pattern string, indexNames bool) {
	t.Helper()
	like := strings.ReplaceAll(pattern, "*", "%")
	surplus := map[string]int{}
	for db, sign := range map[*testbed.DB]int{origin: 1, replica: -1} {
		for line := range strings.SplitSeq(db.Text(definitions, like, indexNames), "\n") {
			surplus[line] += sign
		}
	}
	for line, n := range surplus {
		if n != 0 {
			t.Errorf("%+d in %s against %s: %s", n, origin.Name, replica.Name, line)
		}
	}
	if err := testdb.Diff(origin, replica, pattern); err != nil {
		t.Error(err)
	}
}

// migrating is an origin and a node with its replicas. The table beat tells when they have caught up.
type migrating struct {
	*testbed.Cluster
	t        *testing.T
	hr       testbed.Site
	node     *testbed.Node
	replicas []*testbed.DB
}

func newMigrating(t *testing.T, replicas ...string) *migrating {
	t.Helper()
	c := testbed.New(t, testbed.Options{})
	m := &migrating{Cluster: c, t: t, hr: c.Site("hr"), node: c.Node("replicas")}
	if *replicaBinaries != "" {
		binaries, err := localpg.At(*replicaBinaries)
		testbed.Must(t, err)
		m.node.Server = testdb.NewServer(t, localpg.Options{Binaries: binaries})
	}
	for _, name := range replicas {
		m.replicas = append(m.replicas, m.node.Database(name))
	}
	m.hr.Exec(`CREATE TABLE beat (n int); INSERT INTO beat VALUES (0)`)
	rule := testbed.Rule("public.* c_*.*", "hr", replicas...)
	rule.Exclude = []string{"*.old_*"}
	c.Map(rule)
	return m
}

// catchUp is quicker than `wait`, and ends the test as soon as a stream is blocked.
func (m *migrating) catchUp() {
	m.t.Helper()
	want := m.hr.Text(`UPDATE public.beat SET n = n + 1 RETURNING n`)
	for _, replica := range m.replicas {
		polls := 0
		testbed.Eventually(m.t, func() error {
			if got, _ := replica.TryText(`SELECT n FROM public.beat`); got == want {
				return nil
			} else if polls++; polls%12 == 0 {
				if s := testbed.Stream(m.node.Status(), "hr", replica.Name); s.State == status.Blocked && !strings.Contains(s.Error, "pg_locks") {
					m.t.Fatalf("%s: %s", replica.Name, s.Error)
				}
			}
			return fmt.Errorf("%s is behind", replica.Name)
		})
	}
}

func (m *migrating) copies() int { return strings.Count(m.node.Log(), "the copy is in place") }

// TestSchemaMigrations plays every case into a replica that Satchel made, and one made from a dump.
func TestSchemaMigrations(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"live", "backlog", "backlog_with_rewrite"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			playMigrations(t, mode)
		})
	}
}

func playMigrations(t *testing.T, mode string) {
	t.Helper()
	m := newMigrating(t, "made", "dumped")
	cases := readMigrations(t, m.hr.Server.Binaries.Major)
	if mode == "backlog" {
		cases = slices.DeleteFunc(cases, func(c migration) bool { return c.copies })
	}
	conn, nothing := m.hr.Connect(), func() {}
	for _, c := range cases {
		c.run(t, conn, c.setup, nothing)
	}
	dump := m.hr.Tool("pg_dump", "--schema-only", "--no-owner")
	m.replicas[1].Script(strings.Replace(dump, "SET transaction_timeout = 0;", "", 1)) // which older servers lack
	m.Start()
	m.catchUp()
	if mode != "live" {
		m.node.Stop()
	}
	copies := m.copies()
	if mode == "backlog_with_rewrite" { // all that follows then arrives in one step, with the copy
		m.hr.Exec(`ALTER TABLE beat ALTER n TYPE bigint`)
	}
	for _, c := range cases {
		if mode != "live" {
			c.run(t, conn, c.steps, nothing)
			continue
		}
		m.catchUp() // a copy is logged after its commit
		before := m.copies()
		c.run(t, conn, c.steps, m.catchUp)
		if !c.copies && m.copies() > before {
			t.Errorf("%s needed a copy", c.schema)
		}
	}
	m.Start()
	m.catchUp()
	if mode == "backlog" && m.copies() > copies {
		t.Error("the backlog needed a copy")
	}
	for _, replica := range m.replicas {
		sameTables(t, m.hr.DB, replica, "c_*.t*", true)
	}
	m.node.Exits(0, "verify")
}

// TestSchemaUnderExactNames has tables enter and leave a rule that names them one by one.
func TestSchemaUnderExactNames(t *testing.T) {
	t.Parallel()
	m := newMigrating(t, "library")
	library := m.replicas[0]
	m.hr.Exec(`CREATE TABLE t AS SELECT 0 AS x; CREATE TABLE t_log (year int) PARTITION BY LIST (year)`)
	m.Map(testbed.Rule("public.beat public.t public.t_log", "hr", "library"))
	m.Start()
	for year, offline := range []bool{false, true} {
		do := func(sql string) { m.hr.Exec(strings.ReplaceAll(sql, "#", strconv.Itoa(year))) }
		do(`CREATE TABLE past# PARTITION OF t_log FOR VALUES IN (#); INSERT INTO t_log VALUES (#)`)
		if m.catchUp(); offline {
			m.node.Stop()
		}
		do(`ALTER TABLE t_log DETACH PARTITION past#`)
		do(`CREATE TABLE t_loaded# AS SELECT 10# AS year; ALTER TABLE t_log ATTACH PARTITION t_loaded# FOR VALUES IN (10#)`)
		do(`CREATE TABLE next AS SELECT x + 1 AS x FROM t; ALTER TABLE t RENAME TO former#; ALTER TABLE next RENAME TO t`)
		m.Start()
		m.catchUp()
		sameTables(t, m.hr.DB, library, "public.t*", true)
		library.Fails("25006", `DELETE FROM t`)
		library.Expect(fmt.Sprintf(`DELETE FROM past%d RETURNING year`, year), strconv.Itoa(year))
		library.Expect(fmt.Sprintf(`DELETE FROM former%d RETURNING x`, year), strconv.Itoa(year))
	}
}
