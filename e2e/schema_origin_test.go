package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// awaitWaiter runs SQL in the background, and returns once it waits for a lock. The channel gives its outcome.
func awaitWaiter(t *testing.T, db *testbed.DB, sql string) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- db.Try(sql) }()
	db.Await(`SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query = `+pg.Literal(sql), "1")
	return done
}

// TestSchemaAtTheOrigin shares one cluster, in which each part has its own schema.
func TestSchemaAtTheOrigin(t *testing.T) {
	t.Parallel()
	m := newMigrating(t, "library")
	m.hr.Exec(`CREATE TABLE t_first ()`)
	m.Start()
	m.catchUp()
	for name, play := range map[string]func(*testing.T, *migrating){
		"owner while the node is down":  ownerMigratesAlone,
		"concurrent migrations":         concurrentMigrations,
		"opposite orders":               migrationsInOppositeOrders,
		"old snapshot":                  oldSnapshot,
		"two versions of a catalog row": twoVersionsOfACatalogRow,
		"pg_restore":                    restoreIntoOrigin,
		"publications":                  publicationsByHand,
	} {
		t.Run(name, func(t *testing.T) { play(t, m) })
		m.node.Wait() // it has the origin look for what was postponed
		sameTables(t, m.hr.DB, m.replicas[0], "*.t_*", true)
	}
}

func ownerMigratesAlone(t *testing.T, m *migrating) {
	m.hr.With(t).Exec(`CREATE ROLE app LOGIN; CREATE SCHEMA c_app AUTHORIZATION app; CREATE ROLE reader LOGIN`)
	m.hr.Node.Stop()
	m.hr.With(t).As("app").Script(`SET search_path = c_app;
		CREATE TYPE mood AS ENUM ('fine'); CREATE DOMAIN short AS text CHECK (length(VALUE) < 9);
		CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
		CREATE TABLE t_log (m mood, s short, n int); INSERT INTO t_log VALUES ('fine', 'a', 1); UPDATE t_log SET n = 2;
		ALTER TABLE t_log ADD PRIMARY KEY (n); ALTER TYPE mood ADD VALUE 'glad'; UPDATE t_log SET m = 'glad';
		ALTER TABLE t_log ADD d int DEFAULT twice(4); ALTER TABLE t_log ALTER d DROP DEFAULT;
		ALTER TABLE t_log DROP CONSTRAINT t_log_pkey; UPDATE t_log SET n = 3;
		CREATE TABLE t_gone (); DROP TABLE t_gone;
		GRANT USAGE ON SCHEMA c_app TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA c_app TO reader`)
	m.hr.Node.Start()
	m.catchUp()
	m.replicas[0].With(t).As("reader").Expect(`SELECT m, s, n, d FROM c_app.t_log`, "glad|a|3|8")
}

func concurrentMigrations(t *testing.T, m *migrating) {
	hr := m.hr.With(t)
	hr.Exec(`CREATE SCHEMA c_race; CREATE TYPE c_race.mood AS ENUM ('a'); CREATE TABLE c_race.t_one (x int, y int, m c_race.mood)`)
	m.catchUp()
	first := hr.Connect()
	for _, race := range []struct{ open, other, finish string }{
		{`CREATE INDEX ON c_race.t_one (x)`, `CREATE INDEX ON c_race.t_one (y)`, ``},
		{`CREATE TABLE c_race.t_two (m c_race.mood)`, `ALTER TYPE c_race.mood RENAME VALUE 'a' TO 'b'`, ``},
		{`ALTER TYPE c_race.mood ADD VALUE 'c'`, `CREATE TABLE c_race.t_three (m c_race.mood)`, ``},
		{`LOCK c_race.t_one`, `ALTER TYPE c_race.mood ADD VALUE 'd'`, `ALTER TABLE c_race.t_one ADD z int DEFAULT 1;`},
		{`CREATE TABLE c_race.t_four (x int)`, `ALTER SCHEMA c_race RENAME TO c_raced`, ``},
	} {
		execOn(t, first, "BEGIN; "+race.open)
		hr.Exec(race.other)
		execOn(t, first, race.finish+"COMMIT")
		m.node.Wait()
		sameTables(t, hr, m.replicas[0], "c_race*.*", true)
	}
	hr.Exec(`INSERT INTO c_raced.t_two VALUES ('b'); INSERT INTO c_raced.t_three VALUES ('c'), ('d')`)
}

// PostgreSQL alone lets each of these statements run while the other transaction is open.
func migrationsInOppositeOrders(t *testing.T, m *migrating) {
	hr := m.hr.With(t)
	hr.Exec(`CREATE SCHEMA c_cross; SET LOCAL search_path = c_cross; CREATE TYPE mood AS ENUM ('a');
		CREATE TABLE t_a (x int PRIMARY KEY, y int, m mood); CREATE TABLE t_b (LIKE t_a INCLUDING ALL); INSERT INTO t_a VALUES (1, 1, 'a');
		CREATE TABLE t_gone (m mood); CREATE TABLE t_p (x int NOT NULL) PARTITION BY LIST (x); CREATE TABLE t_p1 PARTITION OF t_p DEFAULT`)
	m.catchUp()
	sessions := []*pgx.Conn{hr.Connect(), hr.Connect()}
	for _, turns := range [][]string{
		{`CREATE INDEX ON t_a (y)`, `CREATE INDEX ON t_b (y)`, `CREATE INDEX ON t_b (m)`, `CREATE INDEX ON t_a (m)`},
		{`LOCK ONLY t_p`, `CREATE INDEX ON t_p1 (x)`},
		{`CREATE TABLE t_d (x int); INSERT INTO t_d VALUES (1)`, `CREATE TABLE t_e (x int); INSERT INTO t_e VALUES (1); UPDATE t_e SET x = 2`},
		{`GRANT SELECT ON t_a TO PUBLIC`, `ALTER TABLE t_b ADD z int DEFAULT 1; INSERT INTO t_b VALUES (1, 1, 'a', 2)`,
			`ALTER TYPE mood RENAME VALUE 'a' TO 'b'`, `CREATE TABLE t_c (x int)`},
		{`ALTER TYPE mood ADD VALUE 'c'; CREATE TABLE t_f ()`, `ALTER TABLE t_a ALTER y TYPE bigint USING y + 5; ALTER TABLE t_a DROP CONSTRAINT t_a_pkey;
			UPDATE t_a SET x = 2; DROP TABLE t_gone`},
	} {
		for _, session := range sessions {
			execOn(t, session, `BEGIN; SET LOCAL search_path = c_cross`)
		}
		for i, sql := range turns {
			execOn(t, sessions[i%2], sql)
		}
		execOn(t, sessions[1], `COMMIT`)
		execOn(t, sessions[0], `COMMIT`)
		m.node.Wait()
		sameTables(t, hr, m.replicas[0], "c_cross.*", true)
	}
	hr.Exec(`ALTER TABLE c_cross.t_a ADD PRIMARY KEY (x)`)
	hr.Expect(`SELECT relreplident FROM pg_class WHERE oid = 'c_cross.t_a'::regclass`, "d")
}

// A migration whose snapshot is older than another's commit is followed all the same.
func oldSnapshot(t *testing.T, m *migrating) {
	hr := m.hr.With(t)
	hr.Exec(`CREATE SCHEMA c_old; CREATE TABLE c_old.t_one (x int); CREATE TYPE c_old.mood AS ENUM ('a')`)
	old := hr.Connect()
	const begin = `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`
	for meanwhile, stale := range map[string]string{
		`ALTER TABLE c_old.t_one ADD y int`:            `ALTER TABLE c_old.t_one ADD z int`,
		`CREATE TABLE c_old.t_two (x int)`:             `ALTER TABLE c_old.t_two RENAME x TO y; INSERT INTO c_old.t_two VALUES (1)`,
		`CREATE TABLE c_old.t_key (x int PRIMARY KEY)`: `ALTER TABLE c_old.t_key DROP CONSTRAINT t_key_pkey; INSERT INTO c_old.t_key VALUES (1); UPDATE c_old.t_key SET x = 2`,
	} {
		execOn(t, old, begin)
		hr.Exec(meanwhile)
		execOn(t, old, stale+"; COMMIT")
	}
	execOn(t, old, begin)
	hr.Exec(`ALTER TYPE c_old.mood ADD VALUE 'b'`)
	execOn(t, old, `CREATE TABLE c_old.t_three (m c_old.mood); COMMIT`)
	hr.Exec(`INSERT INTO c_old.t_three VALUES ('b')`)
}

// An old snapshot sees a catalog row as it was before another's change, and also as its own transaction has since left it.
// An index shows just one of the two if they share a page and a key, so each case changes a name.
func twoVersionsOfACatalogRow(t *testing.T, m *migrating) {
	hr := m.hr.With(t)
	cases := []struct{ meanwhile, stale string }{
		{`ALTER TABLE t_a RENAME TO t_b`, `ALTER TABLE t_b ADD z int DEFAULT 1`},
		{`ALTER TABLE t_a RENAME TO t_b`, `GRANT SELECT ON t_b TO PUBLIC`},
		{`ALTER TABLE t_a RENAME TO t_b`, `ALTER TABLE t_b DROP CONSTRAINT t_a_pkey; UPDATE t_b SET x = 2`},
		{`ALTER TABLE t_a SET (fillfactor = 90)`, `ALTER TABLE t_a RENAME TO t_b; UPDATE t_b SET x = 2`},
		{`ALTER TABLE t_a ALTER y SET STATISTICS 50`, `ALTER TABLE t_a RENAME y TO z; UPDATE t_a SET z = 2`},
		{`ALTER TABLE t_a RENAME y TO z`, `ALTER TABLE t_a ALTER z TYPE bigint USING z + 1`},
		{`ALTER INDEX by_y RENAME TO by_z`, `ALTER INDEX by_z RENAME TO by_w`},
		{`ALTER TABLE t_a RENAME CONSTRAINT positive TO plus`, `ALTER TABLE t_a RENAME CONSTRAINT plus TO natural_y`},
		{`ALTER TABLE t_a DROP CONSTRAINT t_a_pkey`, `ALTER TABLE t_a ADD PRIMARY KEY (y); UPDATE t_a SET x = 2`},
		{`ALTER TABLE t_p RENAME TO t_q`, `ALTER TABLE t_q DROP CONSTRAINT t_p_pkey; UPDATE t_q SET x = 2`},
		{`ALTER TABLE t_p1 RENAME TO t_p2`, `ALTER TABLE t_p DETACH PARTITION t_p2`},
		{`ALTER TYPE mood RENAME VALUE 'a' TO 'b'`, `ALTER TYPE mood RENAME VALUE 'b' TO 'c'`},
	}
	within := func(i int) string { return fmt.Sprintf(`SET LOCAL search_path = c_twice%d; `, i) }
	for i := range cases {
		hr.Exec(fmt.Sprintf(`CREATE SCHEMA c_twice%d; `, i) + within(i) + `CREATE TYPE mood AS ENUM ('a');
			CREATE TABLE t_a (x int PRIMARY KEY, y int CONSTRAINT positive CHECK (y > 0), m mood); CREATE INDEX by_y ON t_a (y);
			CREATE TABLE t_p (x int PRIMARY KEY) PARTITION BY LIST (x); CREATE TABLE t_p1 PARTITION OF t_p DEFAULT;
			INSERT INTO t_a VALUES (1, 1, 'a'); INSERT INTO t_p VALUES (1)`)
	}
	m.catchUp()
	old := hr.Connect()
	for i, c := range cases {
		execOn(t, old, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
		hr.Exec(within(i) + c.meanwhile)
		if _, err := old.Exec(testbed.Context(t), within(i)+c.stale); err != nil {
			t.Errorf("%s, after %s: %v", c.stale, c.meanwhile, pg.Explain(err))
		}
		execOn(t, old, `COMMIT`)
	}
}

func publicationsByHand(t *testing.T, m *migrating) {
	hr := m.hr.With(t)
	hr.Exec(`CREATE PUBLICATION theirs FOR ALL TABLES; CREATE TABLE t_published (x int); INSERT INTO t_published VALUES (1)`)
	hr.Exec(`ALTER TABLE t_published ADD y int; UPDATE t_published SET y = 1; DROP PUBLICATION theirs`)
	hr.Exec(`ALTER PUBLICATION satchel DROP TABLE t_published`)
	hr.Exec(`INSERT INTO t_published VALUES (2)`)
}

func restoreIntoOrigin(t *testing.T, m *migrating) {
	source := m.hr.Server.Database("source").With(t)
	source.Exec(`CREATE SCHEMA c_dump; SET LOCAL search_path = c_dump; CREATE TYPE mood AS ENUM ('a');
		CREATE TABLE t_one (id serial PRIMARY KEY, m mood DEFAULT 'a', n int GENERATED ALWAYS AS IDENTITY UNIQUE);
		CREATE TABLE t_p (id int PRIMARY KEY REFERENCES t_one, x text CHECK (x <> '')) PARTITION BY HASH (id); CREATE INDEX ON t_p (x);
		CREATE TABLE t_p0 PARTITION OF t_p FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE t_p1 PARTITION OF t_p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		INSERT INTO t_one (m) SELECT 'a' FROM generate_series(1, 500); INSERT INTO t_p SELECT id, 'x' FROM t_one`)
	for i := range 4 {
		source.Exec(fmt.Sprintf(`CREATE TABLE c_dump.t_k%d AS SELECT n AS id, n AS v FROM generate_series(1, 2000) n; ALTER TABLE c_dump.t_k%[1]d ALTER id SET NOT NULL;
			CREATE UNIQUE INDEX k%[1]d ON c_dump.t_k%[1]d (id); CREATE INDEX ON c_dump.t_k%[1]d (v); ALTER TABLE c_dump.t_k%[1]d REPLICA IDENTITY USING INDEX k%[1]d`, i))
	}
	file := filepath.Join(t.TempDir(), "dump")
	source.Tool("pg_dump", "--format=custom", "--file="+file)
	for _, args := range [][]string{{"--jobs=4"}, {"--single-transaction"}} {
		m.hr.With(t).Exec(`DROP SCHEMA IF EXISTS c_dump CASCADE`)
		m.hr.With(t).Tool("pg_restore", append(args, "--exit-on-error", file, "--dbname")...)
	}
}

// TestSchemaRulesRankAlike holds the event triggers' reading of the map to package placement's.
func TestSchemaRulesRankAlike(t *testing.T) {
	t.Parallel()
	db, ctx := testdb.New(t), testbed.Context(t)
	db.Exec(`CREATE SCHEMA s; CREATE TABLE s.a_b (); CREATE TABLE s.axb (); CREATE TABLE s."a%" (); CREATE TABLE s."a\b" (); CREATE TABLE s."a*" ();
		CREATE TABLE schema_migrations (); CREATE TABLE "A" (); CREATE TABLE p (x int) PARTITION BY LIST (x);
		CREATE TABLE s.p1 PARTITION OF p DEFAULT PARTITION BY LIST (x); CREATE TABLE p11 PARTITION OF s.p1 DEFAULT`)
	conn := db.Connect()
	testbed.Must(t, schema.Install(ctx, conn, "here"))
	tables, err := schema.Tables(ctx, conn)
	testbed.Must(t, err)
	patterns := strings.Fields(`*.* s.* public.* s.a_* s.a* s.a%* s.a\* *.p* *1 public.a public.A s.a_b s.a% s.a\b public.p s.p1 public.p11 public.schema_migrations`)
	r := rand.New(rand.NewPCG(5, 5))
	some := func(n int) (picked []string) {
		for range n {
			picked = append(picked, patterns[r.IntN(len(patterns))])
		}
		return picked
	}
	for range 150 {
		var rules placement.Map
		for range 1 + r.IntN(4) {
			ends := [][2]string{{"here", "there"}, {"there", "here"}, {"there", "elsewhere"}}[r.IntN(3)]
			rules = append(rules, placement.Rule{Match: some(1 + r.IntN(3)), Exclude: some(r.IntN(2)), Primary: ends[0], Replicas: ends[1:]})
		}
		testbed.Must(t, schema.StoreMap(ctx, conn, "here", rules))
		rows, _ := conn.Query(ctx, `SELECT coalesce(satchel_private.is_primary(rel)::text, 'unique') FROM satchel_private.user_table ORDER BY rel`)
		got, err := pgx.CollectRows(rows, pgx.RowTo[string])
		testbed.Must(t, err)
		for i, table := range tables {
			want := "unique"
			if role := rules.Role("here", table.Table); role.Primary || len(role.Origins) > 0 {
				want = fmt.Sprint(role.Primary)
			}
			if got[i] != want {
				t.Fatalf("is %v primary under %+v? SQL says %s, Go says %s", table.Table, rules, got[i], want)
			}
		}
	}
}

// BenchmarkSchemaChange times DDL among 1,500 mapped tables, 500 of them partitions
// of one parent. Each operation is the statements of one line, each committed alone.
func BenchmarkSchemaChange(b *testing.B) {
	for _, side := range []string{"plain", "satchel"} {
		c := testbed.New(b, testbed.Options{})
		hr := c.Site("hr")
		hr.Exec(`CREATE ROLE reader; CREATE TYPE mood AS ENUM ('a'); CREATE TABLE parent (id int PRIMARY KEY, name text) PARTITION BY LIST (id)`)
		for i := range 1000 {
			hr.Exec(fmt.Sprintf(`CREATE TABLE t%d (id int PRIMARY KEY, name text NOT NULL UNIQUE, born date, pay numeric CHECK (pay > 0), at timestamptz DEFAULT now())`, i))
		}
		for i := range 500 {
			hr.Exec(fmt.Sprintf(`CREATE TABLE part%d PARTITION OF parent FOR VALUES IN (%[1]d)`, i))
		}
		hr.Exec(`ALTER TABLE t1 ADD m mood; ANALYZE`)
		if side == "satchel" {
			c.Map(testbed.Rule(everyTable, "hr", "library"))
			c.Start()
			hr.Await(`SELECT count(*) FROM satchel_private.published`, "1501")
		}
		for _, op := range [][]string{
			{"column", `ALTER TABLE t2 RENAME born TO x`, `ALTER TABLE t2 RENAME x TO born`},
			{"index", `CREATE INDEX i ON t3 (born)`, `DROP INDEX i`},
			{"table", `CREATE TABLE fresh (id int PRIMARY KEY)`, `DROP TABLE fresh`},
			{"enum", `ALTER TYPE mood RENAME VALUE 'a' TO 'b'`, `ALTER TYPE mood RENAME VALUE 'b' TO 'a'`},
			{"grant", `GRANT SELECT ON t4 TO reader`, `REVOKE SELECT ON t4 FROM reader`},
			{"partition", `ALTER TABLE parent DETACH PARTITION part7`, `ALTER TABLE parent ATTACH PARTITION part7 FOR VALUES IN (7)`},
			{"all_partitions", `ALTER TABLE parent RENAME name TO x`, `ALTER TABLE parent RENAME x TO name`},
			{"temporary", `CREATE TEMP TABLE scratch (id int)`, `DROP TABLE scratch`},
		} {
			b.Run(side+"/"+op[0], func(b *testing.B) {
				conn := hr.With(b).Connect()
				before := processorTime(conn)
				for b.Loop() {
					for _, sql := range op[1:] {
						_, err := conn.Exec(b.Context(), sql)
						testbed.Must(b, err)
					}
				}
				b.ReportMetric(b.Elapsed().Seconds()*1000/float64(2*b.N), "ms/statement")
				if spent := processorTime(conn) - before; spent > 0 {
					b.ReportMetric(spent.Seconds()*1000/float64(2*b.N), "cpu-ms/statement")
				}
			})
		}
	}
}

// processorTime is what a session's server process has used, which other load on the machine leaves alone. It is 0 outside Linux.
func processorTime(conn *pgx.Conn) (spent time.Duration) {
	if text, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", conn.PgConn().PID())); err == nil {
		_, _ = fmt.Sscan(string(text), &spent) // 0 if it has another form
	}
	return spent
}

// A parallel pg_restore does this.
func TestSchemaChangeOfAParentDoesNotWaitForItsPartitions(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE visit (id int NOT NULL) PARTITION BY LIST (id); CREATE TABLE visit_rest PARTITION OF visit DEFAULT`)
	s.Start()
	s.converge()
	load := s.hr.Connect()
	_, err := load.Exec(testbed.Context(t), `BEGIN; TRUNCATE visit_rest`)
	testbed.Must(t, err)
	s.hr.Exec(`SET LOCAL lock_timeout = '10s'; ALTER TABLE ONLY visit ADD PRIMARY KEY (id)`)
	_, err = load.Exec(testbed.Context(t), `INSERT INTO visit_rest VALUES (1); COMMIT`)
	testbed.Must(t, err)
	s.converge()
}
