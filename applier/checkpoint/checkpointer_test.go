package checkpoint

import (
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/applier/progress"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/testbed/testdb"
)

// newReplica returns a database that has a stream from hr, and a connection with the node's settings.
func newReplica(t *testing.T) (*testdb.DB, *pgx.Conn) {
	t.Helper()
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn, err := pg.Connect(ctx, db.URL, "test", nil)
	testdb.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	testdb.Must(t, schema.Install(ctx, conn, "library"))
	db.Exec(`INSERT INTO satchel_private.stream (origin) VALUES ('hr')`)
	return db, conn
}

func TestFiguresAreNotWrittenDuringARestore(t *testing.T) {
	ctx := testdb.Context(t)
	db, conn := newReplica(t)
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

// idleStream is a stream from hr that nothing moves.
type idleStream struct{ tracker *progress.Tracker }

func (s idleStream) Origin() string              { return "hr" }
func (s idleStream) Progress() *progress.Tracker { return s.tracker }
func (s idleStream) Restart()                    {}
func (s idleStream) RecheckTables()              {}

func TestFiguresThatWereNotWrittenStayDue(t *testing.T) {
	ctx := testdb.Context(t)
	db, holder := newReplica(t)
	stream := idleStream{progress.NewTracker(slog.New(slog.DiscardHandler))}
	stream.tracker.Load(progress.Stored{Asked: time.Now()}, nil)
	checkpointer := Checkpointer{DB: db.Pool(), Streams: func() []Stream { return []Stream{stream} }}
	_, err := holder.Exec(ctx, `BEGIN; SELECT FROM satchel_private.stream FOR UPDATE`)
	testdb.Must(t, err)

	if err := checkpointer.Write(ctx); pg.Code(err) != "55P03" {
		t.Fatalf("got %v, want a lock time-out", err)
	}
	_, err = holder.Exec(ctx, `COMMIT`)
	testdb.Must(t, err)
	testdb.Must(t, checkpointer.Write(ctx))
	db.Expect(`SELECT satchel_private.stream_age('hr') < '1 day'`, "t")
}
