package verify

import (
	"bufio"
	"io"
	"testing"

	"golang.org/x/sync/errgroup"

	"satchel/applier/receive"
	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/schema"
	"satchel/internal/testbed/testdb"
)

// The first release leaves generated columns out of its answer, whatever it is asked.
func TestComparingWithTheFirstReleaseRaisesNoAlarm(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	db.Exec(`CREATE TABLE fee (twice int GENERATED ALWAYS AS (2 * id) STORED, id int PRIMARY KEY); INSERT INTO fee (id) VALUES (1), (2)`)
	conn, err := pg.Connect(ctx, db.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	testdb.Must(t, schema.Install(ctx, conn, "library"))
	table, err := replica.Describe(ctx, conn, uint32(db.Int(`SELECT 'fee'::regclass::oid::bigint`)))
	testdb.Must(t, err)
	answer, err := digest.SourceOf(table).Sums(ctx, conn.PgConn())
	testdb.Must(t, err)

	questions, out := io.Pipe()
	in, answers := io.Pipe()
	var origin errgroup.Group
	origin.Go(func() error {
		defer questions.Close()
		defer answers.Close()
		if _, err := wire.Receive[wire.Question](bufio.NewReader(questions)); err != nil {
			return err
		}
		return wire.Send(answers, wire.MessageFrame, answer.Compact())
	})
	_, err = conn.Exec(ctx, `BEGIN`)
	testdb.Must(t, err)
	c := Session{origin: receive.NewConn(in, out), here: conn, scratch: t.TempDir()}
	var result status.Comparison
	testdb.Must(t, c.compareTable(ctx, &catalog.ReplicaTable{Local: table.OID, Table: *table}, &result, true))
	testdb.Must(t, origin.Wait())
	if result.Differs() || result.Rows != 2 {
		t.Errorf("got %+v, want two equal rows", result)
	}
}
