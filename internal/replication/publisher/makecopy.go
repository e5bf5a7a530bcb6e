package publisher

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/spool"
)

// makeCopy writes the copy to disk, so that a slow link keeps no snapshot or lock open. It starts over if
// a table is altered meanwhile.
func (r *subscription) makeCopy(ctx context.Context, job *copyJob, request wire.CopyRequest) error {
	if r.guest != nil {
		if err := r.allowance.snapshots.Wait(ctx); err != nil {
			return err
		}
	}
	restless := map[uint32]bool{}
	for {
		err := r.tryCopy(ctx, job, request, restless)
		if unreadable, ok := errors.AsType[*unreadableError](err); ok {
			if err := r.Capture.Withhold(ctx, unreadable.table, unreadable.read, unreadable.err); err != nil {
				return err
			}
			continue
		}
		if !errors.Is(err, pg.ErrTableChanged) {
			return spoolFault(err)
		}
		job.progress.Store(&status.Progress{Step: "waiting for a schema change at " + r.Name})
		if !wake.After(ctx, 200*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (r *subscription) tryCopy(ctx context.Context, job *copyJob, request wire.CopyRequest, restless map[uint32]bool) error {
	release, err := acquire(ctx, r.permits().copies)
	if err != nil {
		return err
	}
	defer release()
	from, inQueue, err := r.checkStart(ctx, request.At)
	isAhead := errors.Is(err, errGuestAhead)
	if err != nil && !isAhead {
		return err
	}
	head, _ := r.Queue.Head()
	// continues is set if the stream can bring the replica's tables up to the snapshot.
	continues := inQueue && from.Epoch == head.Epoch
	if !continues {
		from = head
	}
	r.Queue.Acknowledge(r.Replica, from)
	// A schema change that fired no event trigger leaves a description out of date. The audit corrects it.
	if err := r.Capture.Audit(ctx); err != nil {
		return err
	}
	// A replica may ask for a table because its rows did not fit its description.
	if continues {
		if err := r.describeAgain(ctx, request.Want); err != nil {
			return err
		}
	}
	job.progress.Store(&status.Progress{Step: "taking a snapshot at " + r.Name})
	s, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	defer pg.Close(s.conn)
	if err := job.notePublished(ctx, s.conn); err != nil {
		return err
	}
	if job.Manifest, err = r.buildManifest(ctx, s, request, continues && from.Epoch == s.at.Epoch); err != nil {
		return err
	}
	job.Manifest.Unrelated = isAhead || !continues && request.At.Epoch == s.at.Epoch && !r.wasSent(request.At)
	job.Manifest.LostCommits = request.WrittenLSN != 0 && r.failoverOf(request.At.Epoch) != nil
	if job.Manifest.Unrelated {
		job.Manifest.Ended = nil
	}
	if r.guest != nil {
		if err := r.vetManifest(&job.Manifest, request); err != nil {
			return err
		}
	}
	if err := r.writeRows(ctx, s, job, restless); err != nil {
		return err
	}
	return spool.WriteHeader(r.spool(r.Replica), job.copyHeader)
}

// describeAgain takes a few tables at a time, as each stays locked until its transaction ends.
func (r *subscription) describeAgain(ctx context.Context, tables []uint32) error {
	const atOnce = 50
	if r.guest != nil {
		flowing, err := r.listTables(ctx, r.DB)
		if err != nil {
			return err
		}
		tables = onlyAmong(tables, oids(flowing))
	}
	for some := range slices.Chunk(tables, atOnce) {
		_, err := r.DB.Exec(ctx, `SELECT set_config('lock_timeout', '250ms', true), satchel_private.refresh($1)`, some)
		if pg.Code(err) == pgerrcode.LockNotAvailable {
			return pg.ErrTableChanged
		}
		if err != nil {
			return err
		}
	}
	return nil
}
