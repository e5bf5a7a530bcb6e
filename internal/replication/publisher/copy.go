package publisher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/projector"
	"satchel/internal/replication/spool"
)

// copyJob is the one copy that is being made, or kept, for a replica. It goes on
// when the link is cut, and its files outlive the node.
type copyJob struct {
	copyHeader
	cancel context.CancelFunc
	done   chan struct{}
	err    error // this and the Manifest are set before done is closed
	// retryAt is until when a failed job answers for its request. It is set with err.
	retryAt time.Time
	// askedAt is when the first job for the request began.
	askedAt time.Time
	// isSpent is set, under the origin's mutex, once a failed job no longer answers.
	isSpent  bool
	progress atomic.Pointer[status.Progress]
	// published is Published while the job runs, and nil until there is a snapshot.
	published atomic.Pointer[[]wire.ReplicaTable]
}

// copyHeader is stored beside a finished copy's rows.
type copyHeader struct {
	RequestID string        `json:"request_id"`
	Rules     placement.Map `json:"rules"`
	Manifest  wire.Manifest `json:"manifest"`
	// Route has the replica's rules, and Published all of the origin's tables in the snapshot. The first release
	// stores neither.
	Route     wire.Route          `json:"route,omitzero"`
	Published []wire.ReplicaTable `json:"published,omitempty"`
	// Projections are the rules of those that it has, as from placement.Map.Between.
	Projections placement.Map `json:"projections,omitempty"`
}

func (o *Origin) spool(replica string) spool.Files {
	return spool.Files{Dir: o.SpoolDir, Name: replica}
}

func (j *copyJob) finished() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

func (j *copyJob) notePublished(ctx context.Context, snapshot pg.Querier) error {
	tables, err := listPublished(ctx, snapshot)
	j.Published = tables
	j.published.Store(&tables)
	return err
}

// holdsUnder reports whether the job makes the same copy as it would under other rules. That is taken to be so
// while its tables are not known yet.
func (j *copyJob) holdsUnder(atOrigin, atReplica placement.Map) bool {
	if j.Route.Origin == "" {
		return j.Rules.Equal(atOrigin)
	}
	if !j.Projections.Equal(copiedProjections(j.Route, atOrigin, atReplica)) {
		return false
	}
	published := j.published.Load()
	if published == nil || j.Rules.Equal(atOrigin) && j.Route.Rules.Equal(atReplica) {
		return true
	}
	flows := func(m placement.Map, t wire.ReplicaTable) bool {
		return m.Flows(j.Route.Origin, j.Route.Replica, t.Table)
	}
	return !slices.ContainsFunc(*published, func(t wire.ReplicaTable) bool {
		before := flows(j.Rules, t) && flows(j.Route.Rules, t)
		now := flows(atOrigin, t) && flows(atReplica, t)
		return before != now
	})
}

func copiedProjections(route wire.Route, atOrigin, atReplica placement.Map) placement.Map {
	return atOrigin.AgreedProjections(route.Origin, route.Replica, atReplica).Between(route.Origin, route.Replica)
}

// answers reports whether the job is the one that a request asks for. A finished copy from
// another epoch is of no use. A failed job counts, so that its error reaches the replica.
func (j *copyJob) answers(requestID string, r *subscription, epoch uint64) bool {
	if j.isSpent || j.RequestID != requestID || !j.holdsUnder(r.originRules, r.Rules) {
		return false
	}
	return !j.finished() || j.err != nil || j.Manifest.At.Epoch == epoch
}

// copy starts or finds the requested copy, and waits a second for it.
func (r *subscription) copy(ctx context.Context, request wire.CopyRequest) (wire.CopyState, error) {
	if _, fault := r.health(); fault != nil {
		return wire.CopyState{}, fault
	}
	if r.guest != nil {
		if err := checkClaims(request); err != nil {
			return wire.CopyState{}, err
		}
	}
	if f := r.failoverOf(request.At.Epoch); f != nil && request.WrittenLSN != 0 && request.WrittenLSN <= f.Ended.LSN {
		return wire.CopyState{Failover: f}, nil
	}
	if told := r.untoldMoves(request.Moves); told != nil {
		return wire.CopyState{Moves: told}, nil
	}
	if start, err := r.startFor(ctx, request); start != nil || err != nil {
		return wire.CopyState{Start: start}, err
	}
	// A replica asks again and again while a projection is wrong, which must not cost a snapshot each time.
	if _, err := r.loadProjections(ctx, r.DB); err != nil {
		return wire.CopyState{}, err
	}
	job := r.findOrStartCopy(request)
	if job == nil {
		return wire.CopyState{}, errReloaded
	}
	select {
	case <-job.done:
	case <-ctx.Done():
		return wire.CopyState{}, ctx.Err()
	case <-time.After(time.Second):
		return wire.CopyState{Progress: job.progress.Load()}, nil
	}
	if r.lifetime.Err() != nil || !job.holdsUnder(r.originRules, r.Rules) {
		return wire.CopyState{}, errReloaded
	}
	if job.err == nil {
		return request.Answer(&job.Manifest)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	job.isSpent = time.Now().After(job.retryAt)
	return wire.CopyState{}, job.err
}

// findOrStartCopy returns the job for a request. A new job replaces the replica's last one. It returns nil
// if the rules have changed.
func (r *subscription) findOrStartCopy(request wire.CopyRequest) *copyJob {
	head, _ := r.Queue.Head()
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.copies[r.Replica]
	if last != nil && last.answers(request.ID, r, head.Epoch) {
		return last
	}
	if r.lifetime.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background()) // SetRules and Close cancel it
	job := &copyJob{copyHeader: copyHeader{RequestID: request.ID, Rules: r.originRules, Route: r.Route}, cancel: cancel, done: make(chan struct{})}
	job.Projections = copiedProjections(r.Route, r.originRules, r.Rules)
	job.askedAt = time.Now()
	if last != nil && last.isSpent && last.RequestID == request.ID {
		job.askedAt = last.askedAt
	}
	job.progress.Store(&status.Progress{Step: "waiting for its turn at " + r.Name})
	r.copies[r.Replica] = job
	r.jobs.Go(func() {
		defer close(job.done)
		defer cancel()
		if last != nil {
			last.cancel()
			<-last.done
		}
		r.removeSpool(r.Replica)
		began := time.Now()
		job.err = r.makeCopy(ctx, job, request)
		if job.err != nil {
			r.removeSpool(r.Replica)
		}
		if _, isFiles := errors.AsType[*os.PathError](job.err); isFiles || projector.AsMistake(job.err) != nil {
			job.retryAt = time.Now().Add(retryDelay(time.Since(began), time.Since(job.askedAt)))
		}
	})
	return job
}

// retryDelay spares the primary from reading the tables again and again, up to where the disk is full or a
// projection fails. Even a short try writes WAL, so the delay also grows with how long the request has failed.
func retryDelay(lastTry, failing time.Duration) time.Duration {
	return max(min(10*lastTry, time.Hour), min(failing/10, time.Minute))
}

func (r *subscription) finishedCopy(id string) (*copyJob, error) {
	r.mu.Lock()
	job := r.copies[r.Replica]
	r.mu.Unlock()
	if job == nil || !job.finished() || job.err != nil || job.Manifest.ID != id || !job.holdsUnder(r.originRules, r.Rules) {
		return nil, errors.New("the copy was replaced")
	}
	return job, nil
}

// openSpooled has the copy made anew if one of its files is gone.
func (r *subscription) openSpooled(job *copyJob, path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		r.dropSpoolBefore(r.Replica, job.Manifest.At)
	}
	return file, err
}

func (r *subscription) sendSpool(ctx context.Context, l duplex, request wire.SpoolRequest) error {
	job, err := r.finishedCopy(request.ID)
	if err != nil {
		return err
	}
	file, err := r.openSpooled(job, r.spool(r.Replica).Rows())
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	defer func() { _ = file.Close() }() // only read
	rest, size := sectionsFrom(file, job.Manifest.Without(request.Without), request.Offset)
	if request.Offset < 0 || size < 0 {
		return errors.New("the copy has no such offset")
	}
	if err := reply(l, wire.MessageFrame, size); err != nil {
		return err
	}
	// An error cannot be sent from here on, as it would be read as part of the file. The replica
	// notices that it got too few bytes.
	if _, err := io.CopyBuffer(l.out, rest, make([]byte, 256<<10)); err != nil && ctx.Err() == nil {
		r.logBounded(func() { r.Log.Warn("a copy was cut short", "replica", r.Replica, "error", err) })
	}
	return nil
}

// sectionsFrom joins some tables' rows, and skips the first bytes. The size is negative if there are fewer.
func sectionsFrom(file io.ReaderAt, tables []*wire.Copied, offset int64) (_ io.Reader, size int64) {
	var sections []io.Reader
	size = -offset
	for _, t := range tables {
		skipped := min(max(0, -size), t.Length)
		sections = append(sections, io.NewSectionReader(file, t.Offset+skipped, t.Length-skipped))
		size += t.Length
	}
	return io.MultiReader(sections...), size
}

// dropSpoolBefore removes a copy that the replica's position has passed.
func (o *Origin) dropSpoolBefore(replica string, at change.Position) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if job := o.copies[replica]; job != nil && job.finished() && !at.Before(job.Manifest.At) {
		delete(o.copies, replica)
		o.removeSpool(replica)
	}
}

func (o *Origin) dropSpool(replica string) {
	o.dropSpoolBefore(replica, change.Position{Epoch: 1<<64 - 1})
}

func (o *Origin) removeSpool(replica string) {
	if err := o.spool(replica).Remove(); err != nil {
		o.Log.Warn("cannot remove a spooled copy", "error", err)
	}
}

// reconcileSpools loads the finished copies on disk that are for one of the replicas, and removes the
// other files, except those of running jobs. The caller holds mu.
func (o *Origin) reconcileSpools(replicas []string) {
	for _, files := range spool.List(o.SpoolDir) {
		replica := files.Name
		job := o.copies[replica]
		wanted := slices.Contains(replicas, replica)
		if job != nil && (wanted || !job.finished()) {
			continue
		}
		header, err := spool.ReadHeader[copyHeader](files)
		if wanted && err == nil {
			job = &copyJob{copyHeader: header, cancel: func() {}, done: make(chan struct{})}
			job.published.Store(&header.Published)
			close(job.done)
			o.copies[replica] = job
		} else {
			delete(o.copies, replica)
			o.removeSpool(replica)
		}
	}
}

// Forget keeps nothing more for a replica that is gone for good.
func (o *Origin) Forget(replica string) {
	o.Queue.Release(replica)
	o.dropSpool(replica)
}

func spoolFault(err error) error {
	if _, ok := errors.AsType[*os.PathError](err); !ok {
		return err
	}
	return &status.Fault{
		Cause: "it cannot spool a copy", Detail: fmt.Sprint(err), Err: err,
		Remedy: "free space on the disk of its data_dir; a copy needs room at both ends for the compressed rows, and 16 bytes a row",
	}
}
