package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/testbed"
)

// workload is a schema, its first rows, and a backlog to catch up on.
type workload struct {
	name   string
	tables []string
	schema func(*testbed.DB)
	fill   func(*testing.B, *testbed.DB)
	write  func(*testing.B, *testbed.DB)
}

// pgbench does not wait for the disk, which only makes the backlog sooner.
func pgbench(b *testing.B, db *testbed.DB, args ...string) {
	b.Helper()
	cmd := db.Server.Tool(long(b), "pgbench", append(append([]string{"--no-vacuum", "--protocol=prepared"}, args...), db.URL)...)
	cmd.Env = append(cmd.Env, "PGOPTIONS=-c synchronous_commit=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("pgbench: %v\n%s", err, out)
	}
}

func script(b *testing.B, sql string) string {
	path := filepath.Join(b.TempDir(), "script.sql")
	testbed.Must(b, os.WriteFile(path, []byte(sql), 0o600))
	return "--file=" + path
}

var tpcb = workload{
	name:   "60,000 TPC-B transactions",
	tables: []string{"pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"},
	schema: func(db *testbed.DB) { db.Tool("pgbench", "--initialize", "--init-steps=dtp") },
	fill:   func(_ *testing.B, db *testbed.DB) { db.Tool("pgbench", "--initialize", "--scale=10", "--init-steps=G") },
	write:  func(b *testing.B, db *testbed.DB) { pgbench(b, db, "--client=4", "--transactions=15000") },
}

var scattered = workload{
	name: "150,000 scattered one-row updates", tables: tpcb.tables, schema: tpcb.schema, fill: tpcb.fill,
	write: func(b *testing.B, db *testbed.DB) {
		pgbench(b, db, "--client=4", "--transactions=37500",
			script(b, "\\set aid random(1, 1000000)\nUPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;"))
	},
}

func createEvents(db *testbed.DB) {
	db.Exec(`CREATE TABLE event (id bigint PRIMARY KEY, account int NOT NULL, amount numeric(12, 2), at timestamptz, note text)`)
}

// addEvents inserts rows in one transaction. A note is a hash, and then filler up to its length.
func addEvents(b *testing.B, db *testbed.DB, rows, noteLength int) {
	exec(b, db, fmt.Sprintf(`
		INSERT INTO event SELECT g, g %% 5000, random() * 1000, clock_timestamp(), rpad(md5(g::text), %d, ' paid by transfer')
		FROM (SELECT coalesce(max(id), 0) FROM event) AS last(id), generate_series(last.id + 1, last.id + %d) AS g`, noteLength, rows))
}

var inserts = workload{
	name: "1,000,000 inserted rows", tables: []string{"event"}, schema: createEvents, fill: func(*testing.B, *testbed.DB) {},
	write: func(b *testing.B, db *testbed.DB) { addEvents(b, db, 1_000_000, 48) },
}

var insertsInParts = workload{
	name: "1,000,000 rows in 100 transactions", tables: inserts.tables, schema: inserts.schema, fill: inserts.fill,
	write: func(b *testing.B, db *testbed.DB) {
		for range 100 {
			addEvents(b, db, 10_000, 48)
		}
	},
}

func (w workload) duel(b *testing.B, l lineUp) *duel {
	d := newDuel(b, l, w.schema, w.tables...)
	w.fill(b, d.origin.DB)
	return d.start()
}
