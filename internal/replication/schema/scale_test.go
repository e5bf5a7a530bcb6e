package schema

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// repeat joins n statements, which have their number in place of each #.
func repeat(n int, sql string) string {
	var script strings.Builder
	for i := range n {
		script.WriteString(strings.ReplaceAll(sql, "#", fmt.Sprint(i)) + ";")
	}
	return script.String()
}

// Calls of Satchel's functions stand for the work, as they do not vary with the machine's load.
func TestWorkOfAStatementDoesNotGrowWithThoseBefore(t *testing.T) {
	t.Parallel()
	db := testdb.NewServer(t, localpg.Options{Settings: localpg.Settings{"track_functions": "all"}}).Database("hr")
	db.Exec(`CREATE SCHEMA parents; CREATE SCHEMA unmapped`)
	node := prepare(t, db, primaryOf("public.*"))
	session := db.Connect()
	calls := func(sql string) (n int) {
		const total = `SELECT coalesce(sum(calls), 0) FROM pg_stat_xact_user_functions`
		var before int
		testdb.Must(t, session.QueryRow(t.Context(), total).Scan(&before))
		_, err := session.Exec(t.Context(), sql)
		testdb.Must(t, err)
		testdb.Must(t, session.QueryRow(t.Context(), total).Scan(&n))
		return n - before
	}
	steps := []string{
		`CREATE TABLE @.a# (LIKE &.p); ALTER TABLE &.p ATTACH PARTITION @.a# FOR VALUES IN (#)`,
		`CREATE TABLE @.b# PARTITION OF &.p FOR VALUES IN (1000 + #)`,
		`CREATE INDEX i# ON @.a# (id); ALTER INDEX &.i ATTACH PARTITION @.i#`,
		`GRANT SELECT ON @.a# TO PUBLIC`,
		`ALTER TABLE &.p DETACH PARTITION @.a#`,
		`DROP TABLE @.b#`,
	}
	for _, schemas := range [][2]string{{"public", "public"}, {"parents", "public"}, {"unmapped", "unmapped"}} {
		place := strings.NewReplacer("&", schemas[0], "@", schemas[1])
		work := map[string][]int{}
		for _, n := range []int{5, 15} {
			calls(place.Replace(`BEGIN; CREATE TABLE &.p (id int NOT NULL) PARTITION BY LIST (id)`))
			for _, step := range steps {
				if strings.Contains(step, "ALTER INDEX") {
					calls(place.Replace(`CREATE INDEX i ON ONLY &.p (id)`))
				}
				work[step] = append(work[step], calls(place.Replace(repeat(n, step)))/n)
			}
			calls(`COMMIT`)
			requireNoFindings(t, node, fmt.Sprint("the statements in ", schemas))
			db.Exec(place.Replace(`DROP TABLE &.p;` + repeat(n, `DROP TABLE @.a#`)))
		}
		for step, each := range work {
			if each[1] > each[0]+each[0]/10 {
				t.Errorf("in %v, %s takes %d calls among few and %d among many", schemas, step, each[0], each[1])
			}
		}
	}
}

func TestNoStepLocksAllTablesAtOnce(t *testing.T) {
	t.Parallel()
	const tables, freeLocks = 360, 660 // dropping the satchel schemas takes a lock on each of their objects
	db := testdb.NewServer(t, localpg.Options{Settings: localpg.Settings{"max_locks_per_transaction": "10", "autovacuum": "off"}}).Database("hr")
	db.Script(`CREATE SCHEMA theirs;` + repeat(tables, `CREATE TABLE t# (id int); CREATE TABLE theirs.t# ()`))
	conn := prepare(t, db, nil)
	ctx := testdb.Context(t)
	ballast := db.Connect()
	_, err := ballast.Exec(ctx, `SELECT pg_advisory_lock(n) FROM generate_series(1, 1000000) n`)
	if testdb.SQLState(err) != "53200" {
		t.Fatalf("the lock table did not fill: %v", err)
	}
	_, err = ballast.Exec(ctx, `SELECT pg_advisory_unlock(n) FROM generate_series(1, $1::int) n`, freeLocks)
	testdb.Must(t, err)
	db.Fails("53200", repeat(tables, `LOCK t#, theirs.t#`))
	m := append(primaryOf("public.*"), placement.Rule{Match: strings.Split(repeat(tables, "theirs.t#"), ";")[:tables], Primary: "library", Replicas: []string{"hr"}})
	testdb.Must(t, StoreMap(ctx, conn, "hr", m))
	testdb.Must(t, Reconcile(ctx, conn, "hr", m, true, slog.New(slog.DiscardHandler)))
	db.Expect(`SELECT (SELECT count(*) FROM satchel_private.published), count(*) FROM satchel_private.replica`, fmt.Sprintf("%d|%[1]d", tables))

	db.Exec(`UPDATE satchel_private.database SET install = 'an earlier release'`)
	testdb.Must(t, Install(ctx, conn, "hr"))
	findings, _, err := Audit(ctx, conn, Scope{})
	testdb.Must(t, err)
	if len(findings) != tables {
		t.Errorf("the audit after an upgrade looked at %d tables", len(findings))
	}
	requireNoFindings(t, conn, "an upgrade")

	testdb.Must(t, Remove(ctx, conn, func(what string) { t.Errorf("waiting for %s", what) }))
	db.Expect(`SELECT (SELECT count(*) FROM pg_trigger), count(*) FROM pg_class WHERE relreplident = 'f'`, "0|0")
}
