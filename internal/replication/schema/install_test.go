package schema

import (
	"testing"

	"satchel/internal/platform/pg"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// The databases of one server are prepared at the same time, and share the role.
func TestInstallWaitsForWhoeverIsCreatingTheRole(t *testing.T) {
	ctx := testdb.Context(t)
	server := testdb.NewServer(t, localpg.Options{})
	db := server.Database("library")
	other := server.Database("hr").Connect()
	_, err := other.Exec(ctx, `BEGIN; CREATE ROLE satchel_user NOLOGIN`)
	testdb.Must(t, err)

	conn, err := pg.Connect(ctx, db.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	installed := make(chan error, 1)
	go func() { installed <- Install(ctx, conn, "library") }()
	db.Await(`SELECT count(*) FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '400ms'`, "1")
	_, err = other.Exec(ctx, `COMMIT`)
	testdb.Must(t, err)
	testdb.Must(t, <-installed)
}
