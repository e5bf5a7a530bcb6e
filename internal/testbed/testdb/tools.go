package testdb

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"satchel/internal/sandbox/localpg"
)

// Tool runs a client program such as pg_dump or pgbench on this database, which
// must succeed, and returns its standard output.
func (db *DB) Tool(program string, args ...string) string {
	db.t.Helper()
	return db.tool("", program, args)
}

// Script runs SQL through psql, in one session, each statement on its own,
// stopping at the first error. It restores what pg_dump wrote.
func (db *DB) Script(sql string) {
	db.t.Helper()
	db.tool(sql, "psql", []string{"-X", "-q", "-v", "ON_ERROR_STOP=1"})
}

func (db *DB) tool(input, program string, args []string) string {
	db.t.Helper()
	var stderr bytes.Buffer
	cmd := db.Server.Tool(Context(db.t), program, append(args[:len(args):len(args)], db.URL)...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Stderr = &stderr
	cmd.Env = append(cmd.Env, "PGCLIENTENCODING=UTF8")
	out, err := cmd.Output()
	if err != nil {
		db.t.Fatalf("%s on %s: %v\n%s", program, db.Name, err, &stderr)
	}
	return string(out)
}

// PgbenchBalanced is true in every state that whole pgbench transactions leave.
const PgbenchBalanced = `SELECT coalesce(sum(delta), 0) = ALL (ARRAY[
	(SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
	(SELECT sum(bbalance) FROM pgbench_branches)]) FROM pgbench_history`

// InitPgbench creates pgbench's tables at scale 1: 100,000 accounts.
func (db *DB) InitPgbench() {
	db.t.Helper()
	db.Tool("pgbench", "--initialize", "--quiet", "--init-steps=dtGp")
}

// Load is a pgbench that runs in the background.
type Load struct {
	db      *DB
	process *localpg.Process
	logFile string
}

// StartPgbench runs pgbench with arguments such as "--rate=200" until Stop, the
// test's end or ten minutes. Without a script of its own it needs InitPgbench.
func (db *DB) StartPgbench(args ...string) *Load {
	db.t.Helper()
	args = append(append([]string{"--no-vacuum", "--time=600"}, args...), db.URL)
	load := &Load{db: db, logFile: filepath.Join(db.t.TempDir(), "pgbench.log")}
	var err error
	load.process, err = localpg.StartProcess(db.Server.Tool(context.Background(), "pgbench", args...), load.logFile)
	Must(db.t, err)
	db.t.Cleanup(func() { _ = load.process.End(context.Background(), os.Kill) })
	return load
}

// StartWrites repeats a pgbench script, some 100 times a second.
func (db *DB) StartWrites(script string) *Load {
	db.t.Helper()
	file := filepath.Join(db.t.TempDir(), "script.sql")
	Must(db.t, os.WriteFile(file, []byte(script), 0o600))
	return db.StartPgbench("--rate=100", "--file="+file)
}

// Stop ends the load, and fails the test if a statement of it had failed. When it
// returns, the last transaction has committed or rolled back.
func (l *Load) Stop() {
	l.db.t.Helper()
	failed := !l.process.Running()
	Must(l.db.t, l.process.End(Context(l.db.t), os.Kill))
	if log := localpg.Tail(l.logFile, 20); failed || strings.Contains(log, "abort") {
		l.db.t.Fatalf("pgbench on %s failed:\n%s", l.db.Name, log)
	}
	Within(l.db.t, time.Minute, func() error {
		return l.db.gives(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgbench'`, "0")
	})
}

// Abandon ends a load whose server has gone, or is about to.
func (l *Load) Abandon() {
	l.db.t.Helper()
	Must(l.db.t, l.process.End(Context(l.db.t), os.Kill))
}
