package preflight

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// file makes an origin of each database, except those named "replica".
func file(databases map[string]string) *config.Config {
	c := &config.Config{Databases: databases}
	for name := range databases {
		if name != "replica" {
			c.Tables = append(c.Tables, placement.Rule{Match: []string{name + ".*"}, Primary: name, Replicas: []string{"replica"}})
		}
	}
	return c
}

func checkAll(t *testing.T, c *config.Config) []Finding {
	var findings []Finding
	for _, verdict := range CheckAll(testdb.Context(t), c) {
		findings = append(findings, verdict.Findings...)
	}
	return findings
}

func atStart(t *testing.T, c *config.Config, name string) []Finding {
	conn, err := pg.Connect(testdb.Context(t), c.Databases[name], "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	findings, err := Database(testdb.Context(t), conn, name, c)
	testdb.Must(t, err)
	return findings
}

// expect takes the start of each finding, after "fatal: " or "advice: ".
func expect(t *testing.T, findings []Finding, want ...string) {
	t.Helper()
	var got []string
	for _, f := range findings {
		got = append(got, map[bool]string{true: "fatal: ", false: "advice: "}[f.Fatal]+f.String())
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestOriginWithoutAnEncodingIsWarnedOf(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	server.Open("postgres").Exec(`CREATE DATABASE old ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0`)
	c := file(map[string]string{"old": server.URL("old")})
	expect(t, checkAll(t, c), "advice: its encoding is SQL_ASCII")
	expect(t, atStart(t, c, "old"), "advice: its encoding is SQL_ASCII")
}

func TestFixMakesAServerFit(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{Settings: localpg.Settings{
		"wal_level": "minimal", "max_wal_senders": "0", "max_replication_slots": "0",
	}})
	c := file(map[string]string{"a": server.Database("a").URL, "b": server.Database("b").URL, "replica": server.Database("r").URL})
	expect(t, atStart(t, c, "replica"))
	findings := checkAll(t, c)
	expect(t, findings, "fatal: wal_level is minimal", "fatal: max_replication_slots is 0, and 2 are needed", "fatal: max_wal_senders is 0, and 2 are needed")
	for _, finding := range findings {
		testdb.Must(t, Fix(testdb.Context(t), c.Databases["a"], finding))
	}
	server.Restart()
	expect(t, checkAll(t, c))
	expect(t, atStart(t, c, "a"))
}

func TestSlotsAndSendersAreCounted(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{Settings: localpg.Settings{"max_wal_senders": "2", "max_replication_slots": "2"}})
	a := server.Database("a")
	b := server.Database("b")
	alone := file(map[string]string{"a": a.URL})
	both := file(map[string]string{"a": a.URL, "b": b.URL})
	a.Exec(`SELECT pg_create_logical_replication_slot('satchel_' || oid, 'pgoutput') FROM pg_database WHERE datname = current_database()`)
	for range 2 { // a running node's own count as free
		sender, err := pg.Connect(testdb.Context(t), a.URL, "capture", pg.Settings{"replication": "database"})
		testdb.Must(t, err)
		defer pg.Close(sender)
	}
	expect(t, checkAll(t, alone))

	a.Exec(`SELECT pg_create_physical_replication_slot('standby')`)
	expect(t, checkAll(t, alone))
	expect(t, checkAll(t, both), "fatal: max_replication_slots is 2, and 3 are needed")
	expect(t, atStart(t, both, "a"))
	expect(t, atStart(t, both, "b"), "fatal: max_replication_slots is 2, and 3 are needed")
}

func TestConnectionsAndRights(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	db := server.Database("a")
	db.Exec(`CREATE ROLE clerk LOGIN`)
	clerk := file(map[string]string{"a": db.As("clerk").URL})
	expect(t, checkAll(t, clerk), `fatal: role "clerk" is not a superuser`)
	expect(t, atStart(t, clerk, "a"), `fatal: role "clerk" is not a superuser`)
	expect(t, tryReplication(testdb.Context(t), db.As("clerk").URL), "fatal: a replication connection fails")
	expect(t, checkAll(t, file(map[string]string{"a": db.URL, "b": server.TCPURL("a")})), `fatal: it is the same database as "a"`)
	expect(t, atStart(t, file(map[string]string{"a": db.URL, "b": db.URL}), "a"), `fatal: it is the same database as "b"`)

	for url, want := range map[string]string{
		server.URL("absent"):        "create the database",
		server.URLAs("nobody", "a"): "name a superuser that exists",
		fmt.Sprintf("postgres://postgres:hunter2@127.0.0.1:%d/a", server.Port): ".pgpass",
		"host=" + t.TempDir() + " password=hunter2":                            "start the server",
		"postgres://u:hunter2@:port/a":                                         "not a valid connection string",
	} {
		findings := checkAll(t, file(map[string]string{"a": url}))
		expect(t, findings, "fatal: cannot connect")
		if got := findings[0].String(); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, "\n") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestStandby(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	c := file(map[string]string{"replica": server.Database("r").URL})
	server.Stop()
	testdb.Must(t, os.WriteFile(filepath.Join(server.DataDir(), "standby.signal"), nil, 0o644))
	server.Start()
	expect(t, checkAll(t, c))
}

func TestWhatKeepsASlotFromSurvivingAFailover(t *testing.T) {
	ready := standbyFacts{Major: 17, Standby: true, Syncs: true, GivesFeedback: true, UsesSlot: true, HasSlot: true, Conninfo: "host=a dbname=postgres"}
	expect(t, slotSurvival(ready))
	expect(t, slotSurvival(standbyFacts{Major: 16, Standby: true}))
	starting := ready
	starting.HasSlot = false
	expect(t, slotSurvival(starting), "advice: this standby has no lasting copy")
	unnamed := ready
	unnamed.Conninfo = "postgres://replicator:secret@a"
	expect(t, slotSurvival(unnamed), "advice: this standby does not synchronise replication slots"+costOfNoSlot+"; set a dbname in primary_conninfo, and reload it")

	expect(t, slotSurvival(standbyFacts{Major: 18}))
	expect(t, slotSurvival(standbyFacts{Major: 18, Senders: 1, Physical: []string{"a"}, Awaited: []string{"a"}}))
	expect(t, slotSurvival(standbyFacts{Major: 18, Awaited: []string{"gone"}}), "advice: synchronized_standby_slots names gone")
	expect(t, slotSurvival(standbyFacts{Major: 18, Senders: 1}), "advice: the server has a standby")
	expect(t, slotSurvival(standbyFacts{Major: 18, Senders: 1, IsSynchronous: true}))
}

func TestJudgements(t *testing.T) {
	expect(t, usable(facts{Version: 140023, Superuser: true}), "fatal: the server is PostgreSQL 14")
	expect(t, usable(facts{Version: 190000, Superuser: true}), "fatal: the server is PostgreSQL 19")
	expect(t, lockable(facts{}), "advice: the dblink extension")
	expect(t, slotRisks(facts{SlotWALLimitMB: 50_000, SlotIdleLimit: "0"}))
	expect(t, slotRisks(facts{SlotWALLimitMB: 64, SlotIdleLimit: "1h"}), "advice: max_slot_wal_keep_size", "advice: idle_replication_slot_timeout")
}
