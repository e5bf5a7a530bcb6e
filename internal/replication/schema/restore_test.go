package schema

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed/testdb"
)

// A restore may begin right after the node has found none, and drops the event triggers first.
func TestNothingIsCreatedOnceARestoreHasBegun(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn := connectAsNode(t, db)
	testdb.Must(t, Install(ctx, conn, "library"))
	db.Exec(`CREATE TABLE person (id int PRIMARY KEY); DROP EVENT TRIGGER satchel_sql_drop`)

	rules := placement.Map{{Match: []string{"public.person"}, Primary: "hr", Replicas: []string{"library"}}}
	for step, err := range map[string]error{
		"beginning an epoch": BeginEpoch(ctx, conn, 1),
		"storing the map":    StoreMap(ctx, conn, "library", rules),
		"guarding a table":   Reconcile(ctx, conn, "library", rules, false, slog.New(slog.DiscardHandler)),
	} {
		if pg.Code(err) != "55000" {
			t.Errorf("%s: got %v, want a refusal", step, err)
		}
	}
	db.Expect(`SELECT (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM satchel_private.rule), (SELECT count(*) FROM satchel_private.replica)`, "0|0|0")
}

// closeGate makes whoever asks for advisory lock 1 wait. Its result waits until somebody does, calls meanwhile, and lets that one pass.
func closeGate(t *testing.T, db *testdb.DB) (pass func(meanwhile func())) {
	holder := db.Connect()
	_, err := holder.Exec(testdb.Context(t), `SELECT pg_advisory_lock(1)`)
	testdb.Must(t, err)
	return func(meanwhile func()) {
		db.Await(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`, "1")
		meanwhile()
		_, err := holder.Exec(testdb.Context(t), `SELECT pg_advisory_unlock(1)`)
		testdb.Must(t, err)
	}
}

func requireRestoreRefusal(t *testing.T, when string, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "is being restored") {
		t.Errorf("%s: got %v, want a refusal", when, err)
	}
}

// Between the drop of Satchel's schemas and their creation, a plain dump has these statements.
func TestNoInstallBetweenTheSchemasOfAPlainDump(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn := connectAsNode(t, db)
	psql := db.Connect()
	testdb.Must(t, execScript(ctx, psql, `SET application_name = 'psql'`))
	for _, statement := range []string{`CREATE SCHEMA app`, `ALTER SCHEMA app OWNER TO postgres`, `COMMENT ON SCHEMA app IS 'ours'`, `DROP SCHEMA app`} {
		pass := closeGate(t, db)
		var restore errgroup.Group
		restore.Go(func() error { return execScript(ctx, psql, statement+`; SELECT pg_advisory_xact_lock(1)`) })
		pass(func() { requireRestoreRefusal(t, statement, Install(ctx, conn, "library")) })
		testdb.Must(t, restore.Wait())
	}
}

func execScript(ctx context.Context, conn *pgx.Conn, script string) error {
	_, err := conn.Exec(ctx, script)
	return err
}

func TestInstallGivesWayToARestoreThatBeginsMeanwhile(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn := connectAsNode(t, db)
	testdb.Must(t, Install(ctx, conn, "library"))
	db.Exec(`UPDATE satchel_private.database SET install = 'outdated';
		CREATE FUNCTION gate() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$;
		CREATE EVENT TRIGGER gate ON ddl_command_start WHEN TAG IN ('CREATE SCHEMA') EXECUTE FUNCTION gate()`)
	pass := closeGate(t, db)
	var install errgroup.Group
	install.Go(func() error { return Install(ctx, conn, "library") })
	pass(func() { db.Exec(`DROP EVENT TRIGGER satchel_sql_drop`) })
	requireRestoreRefusal(t, "after the first drop", install.Wait())
	db.Expect(`SELECT count(*) FROM pg_event_trigger WHERE evtname = 'satchel_sql_drop'`, "0")
}
