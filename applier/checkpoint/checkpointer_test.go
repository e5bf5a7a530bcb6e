package checkpoint

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/testbed/testdb"
)

func TestFiguresAreNotWrittenDuringARestore(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn, err := pg.Connect(ctx, db.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	testdb.Must(t, schema.Install(ctx, conn, "library"))
	db.Exec(`INSERT INTO satchel_private.stream (origin) VALUES ('hr')`)
	writeFresh := func() {
		testdb.Must(t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, err := writeFigures(ctx, tx, []figures{{Origin: "hr", State: status.Streaming, Staleness: new(0.0)}})
			return err
		}))
	}
	const isFresh = `SELECT satchel_private.stream_age('hr') < '1 day'`

	writeFresh()
	db.Expect(isFresh, "t")

	db.Exec(`DROP EVENT TRIGGER satchel_sql_drop; UPDATE satchel_private.stream SET fresh_in = 1`)
	writeFresh()
	db.Expect(isFresh, "f")
}
