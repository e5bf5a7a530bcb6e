package replay

import (
	"context"
	"errors"
	"testing"

	"satchel/applier/batch"
	"satchel/applier/progress"
	"satchel/applier/receive"
	"satchel/applier/tablesync"
	"satchel/applier/writer"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/testbed/testdb"
)

func TestWhatIsNeverCommitted(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn, err := pg.Connect(ctx, db.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	testdb.Must(t, schema.Install(ctx, conn, "library"))
	db.Exec(`CREATE TABLE person AS SELECT 1 AS id; INSERT INTO satchel_private.stream (origin, batch, epoch, lsn) VALUES ('hr', 5, 1, 20)`)
	pool, err := writer.NewPool(writer.Options{Target: pg.NewTarget(db.URL)})
	testdb.Must(t, err)
	defer pool.Close()

	written := func(lsn uint64, batch int64) progress.Checkpoint {
		return progress.Checkpoint{Written: change.Position{Epoch: 1, LSN: lsn}, Commits: batch}
	}
	cancelled := &tablesync.Resync{Cancelled: func() error { return context.Canceled }}
	for name, test := range map[string]struct {
		from   progress.Checkpoint
		resync *tablesync.Resync
		want   error
	}{
		"another applier has committed":      {written(20, 4), nil, progress.ErrCheckpointMoved},
		"a dump with the same count is back": {written(30, 5), nil, progress.ErrCheckpointMoved},
		// The transaction's context goes on, as when another stream loads the copy in its search.
		"the resync was cancelled": {written(20, 5), cancelled, receive.ErrUnusableCopy},
	} {
		tx, err := pool.Acquire(ctx, false, writer.Locking{})
		testdb.Must(t, err)
		tx.Begin()
		tx.Conn.Queue(`DELETE FROM public.person`)
		a := (&State{Origin: "hr", Checkpoint: test.from}).newAttempt(tx, batch.Compacted)
		a.state.Copy = &tablesync.Job{Copy: &receive.Copy{}, Resync: test.resync}
		a.loader = &tablesync.Loader{Job: a.state.Copy}
		err = commit(ctx, tx, a)
		tx.End()
		if !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
		db.Expect(`TABLE person`, "1")
	}
}
