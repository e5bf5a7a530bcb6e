// Package capture owns the logical decoding of one origin database into its
// queue: the slot, the epochs, and the markers that tell how far it has come.
package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/model/change"
	"satchel/internal/model/failover"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// Queue is where commits go; see package store.
type Queue interface {
	Head() (head change.Position, through uint64)
	Durable() (uint64, <-chan struct{})
	Append(ctx context.Context, c change.Chunk) error
	Advance(lsn uint64)
	DiscardPartial() error
	Restart(at change.Position) error
	Flush() error
	Usage() (size int64, stuck error)
}

// Options are what a Capture needs.
type Options struct {
	Target *pg.Target
	// DB is for short statements.
	DB    pg.Querier
	Queue Queue
	Log   *slog.Logger
	// Publish brings the publication up to date and, with all, every description too.
	Publish func(ctx context.Context, conn *pgx.Conn, all bool) error
	// ProjectionBaselines sums up the projections at the start of an epoch, under the transaction's snapshot.
	ProjectionBaselines func(ctx context.Context, tx pgx.Tx) ([]schema.Baseline, error)
	// Server returns what the node knows of the server's past.
	Server func() failover.Server
	// Audited is called after each audit of the catalog, before the marker that follows it.
	Audited func()
	// Waiting is told what keeps Run from getting ready or holds it up, whenever that changes, and nil once a hold-up is over.
	Waiting func(why error)
}

// Capture decodes one database.
type Capture struct {
	Options
	markers  *markerQueue
	auditor  auditor
	recent   recentCommits
	standbys standbyGate
	// socket is that of the latest run.
	socket atomic.Pointer[socket]
	// stamp reads the catalog's for all releases of locks.
	stamp wake.Shared[string]
	// isHeldUp is set while Waiting has been told of standbys. Only Run uses it.
	isHeldUp bool
	// culprits has the tables that have lately stopped the decoding, and when. Only Run uses it.
	culprits map[uint32]time.Time

	mu       sync.Mutex
	onCommit func(change.LockedCommit)
	// invalidEpoch is the latest epoch that is known not to be this database's history.
	invalidEpoch uint64
	// pendingEpoch is the epoch whose slot is being made, or 0.
	pendingEpoch uint64
	// ancestors are those of the epoch heir, which is the latest that a run has found.
	ancestors failover.Ancestors
	heir      uint64
	stop      context.CancelCauseFunc
}

// New returns a Capture that has not started.
func New(o Options) *Capture {
	return &Capture{Options: o, markers: newMarkerQueue(), auditor: auditor{log: o.Log}, culprits: map[uint32]time.Time{}}
}

// IsServerBusy reports whether the WAL sender has long been silent, and is still at work.
func (c *Capture) IsServerBusy() bool {
	s := c.socket.Load()
	return s != nil && s.isOverdue.Load()
}

// ErrRewound ends a run that found the database to be an earlier state of itself.
// The next run starts a new epoch.
var ErrRewound = errors.New("the database was restored to an earlier state")

// Run decodes until ctx ends or something fails, and may then be called again.
// It calls ready once the queue is known to be this database's history. It uses
// conn, but leaves it open.
func (c *Capture) Run(ctx context.Context, conn *pgx.Conn, ready func()) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c.mu.Lock()
	c.stop = stop
	c.mu.Unlock()

	start, err := c.resume(ctx, conn)
	if err != nil {
		return err
	}
	source, err := openWALStream(ctx, c.Target, start)
	if err != nil {
		return fmt.Errorf("starting logical decoding: %w", err)
	}
	defer source.socket.release()
	group, running := errgroup.WithContext(ctx)
	source.allowSilence(running, c.DB)
	c.socket.Store(source.socket)
	c.recent.reset()
	c.isHeldUp = false
	c.standbys.reset()
	defer c.standbys.disconnect()
	c.markers.start()
	limit := &confirmLimit{isSeekingHead: true}
	d := newDecoder(running, c, start, func() {
		limit.noteHead()
		ready()
	})
	group.Go(func() error {
		<-running.Done()
		source.socket.interrupt()
		return nil
	})
	group.Go(func() error { return source.sendStatuses(running, c.Queue, limit) })
	group.Go(func() error {
		readErr := d.classify(source.read(d))
		compressErr := d.compressor.wait()
		return cmp.Or(readErr, compressErr)
	})
	group.Go(func() error {
		defer c.waitOutShutdown(running, limit)
		return c.writeMarkers(running, conn, limit)
	})
	group.Go(func() error {
		c.retryWithheld(running)
		return nil
	})
	err = group.Wait()
	if failure, ok := errors.AsType[*undecodableError](err); ok {
		err = c.skip(ctx, failure)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// Before PostgreSQL 18, a slot cannot get past a change that was made while the publication had another name.
	if errors.Is(err, ErrRewound) || pg.Code(err) == pgerrcode.UndefinedObject {
		c.InvalidateEpoch(start.head.Epoch)
	}
	return err
}

// waitOutShutdown keeps decoding alive while the server is shutting down. The server ends its sessions
// first, and then sends the rest of its WAL to the replication connections that remain. pg_upgrade refuses
// a slot that has not received all of it.
//
// The server stops only once that is confirmed, or the connection has ended. So capture gives up if the queue
// cannot be written, and the slot keeps the rest for the next start.
func (c *Capture) waitOutShutdown(ctx context.Context, limit *confirmLimit) {
	for ctx.Err() == nil {
		if _, stuck := c.Queue.Usage(); stuck != nil {
			return
		}
		conn, err := c.Target.Connect(ctx, "node", nil)
		if err == nil {
			pg.Close(conn)
		}
		if pg.Code(err) != pgerrcode.CannotConnectNow {
			return
		}
		limit.noteShutdown()
		wake.After(ctx, 200*time.Millisecond)
	}
}

// InvalidateEpoch makes capture start an epoch later than the given one, unless it already has. Call it on
// seeing a position of that epoch which is not in this database's history.
func (c *Capture) InvalidateEpoch(epoch uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if head, _ := c.Queue.Head(); epoch >= head.Epoch && epoch > c.invalidEpoch {
		c.invalidEpoch = epoch
		if c.stop != nil {
			c.stop(ErrRewound)
		}
	}
}

// OnCommit names the function to call for each commit that emitted a
// transactional message with the prefix "satchel.lock". It must not block.
func (c *Capture) OnCommit(f func(change.LockedCommit)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onCommit = f
}

// notifyCommits reports commits that can now be read from the queue: those with locks to the OnCommit
// function, and markers to their waiters.
func (c *Capture) notifyCommits(notices []commitNotice) {
	c.mu.Lock()
	committed := c.onCommit
	c.mu.Unlock()
	for _, n := range notices {
		if n.hasLock && committed != nil {
			committed(n.LockedCommit)
		}
		if n.markerToken != "" {
			c.markers.arrived(n.markerToken, n.At)
		}
	}
}
