package schema

import (
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed/testdb"
)

// A restore may begin right after the node has found none, and drops the event triggers first.
func TestNothingIsCreatedOnceARestoreHasBegun(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn, err := pg.Connect(ctx, db.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	testdb.Must(t, Install(ctx, conn, "library"))
	db.Exec(`CREATE TABLE person (id int PRIMARY KEY); DROP EVENT TRIGGER satchel_sql_drop`)

	rules := placement.Map{{Match: []string{"public.person"}, Primary: "hr", Replicas: []string{"library"}}}
	for step, err := range map[string]error{
		"beginning an epoch": BeginEpoch(ctx, conn, 1),
		"storing the map":    StoreMap(ctx, conn, "library", rules),
		"guarding a table":   Reconcile(ctx, conn, "library", rules, false),
	} {
		if pg.Code(err) != "55000" {
			t.Errorf("%s: got %v, want a refusal", step, err)
		}
	}
	db.Expect(`SELECT (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM satchel_private.rule), (SELECT count(*) FROM satchel_private.replica)`, "0|0|0")
}
