package schema

import (
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed/testdb"
)

// connectAsNode returns a connection with the node's settings, which lasts until the test ends.
func connectAsNode(t *testing.T, db *testdb.DB) *pgx.Conn {
	t.Helper()
	conn, err := pg.Connect(testdb.Context(t), db.URL, "test", nil)
	testdb.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	return conn
}

// prepare makes a database the origin "hr" under a map, as a node would, and returns the node's connection.
func prepare(t *testing.T, db *testdb.DB, m placement.Map) *pgx.Conn {
	t.Helper()
	ctx := testdb.Context(t)
	conn := connectAsNode(t, db)
	testdb.Must(t, Install(ctx, conn, "hr"))
	testdb.Must(t, StoreMap(ctx, conn, "hr", m))
	testdb.Must(t, BeginEpoch(ctx, conn, 1))
	testdb.Must(t, Reconcile(ctx, conn, "hr", m, true, slog.New(slog.DiscardHandler)))
	return conn
}

func primaryOf(patterns ...string) placement.Map {
	return placement.Map{{Match: patterns, Primary: "hr", Replicas: []string{"library"}}}
}

// requireNoFindings requires that the event triggers have left nothing to the audit.
func requireNoFindings(t *testing.T, conn *pgx.Conn, after string) {
	t.Helper()
	findings, _, err := Audit(testdb.Context(t), conn, Scope{})
	testdb.Must(t, err)
	for _, f := range findings {
		t.Errorf("after %s, the audit had to publish %s", after, f.Name())
	}
}
