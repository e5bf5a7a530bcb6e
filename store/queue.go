// Package store owns the queue of one origin database: a chain of chunks in a
// bbolt file, which replicas read at their own pace.
//
// A chunk can be read as soon as it is appended, and reaches the disk a moment
// later. That is safe because PostgreSQL has it on disk and keeps it there until
// Durable has passed it: after a crash the same transactions are decoded again.
package store

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

const (
	// The tail is the chunks that are only in memory. It is written every flushEvery, or once it reaches
	// flushSize. At maxTail, Append blocks.
	flushEvery = time.Second
	flushSize  = 2 << 20
	maxTail    = 16 << 20
	// stalledAfter is how long a write may take before the queue counts as stuck. It is well below the
	// minute that pg_ctl gives a server to stop.
	stalledAfter = 30 * time.Second
)

// Queue is safe for concurrent use, by one appender and any number of readers.
type Queue struct {
	log      *slog.Logger
	limit    func(size int64) int64
	flushNow chan struct{}

	// writing serialises changes to the file, and is taken before mu.
	writing sync.Mutex
	file    *file

	mu           sync.Mutex
	tail         []change.Chunk // not yet in the file
	tailSize     int
	head         change.Position // the last commit, or where the queue began
	floor        change.Position // the earliest position that can be read from
	decodedLSN   uint64          // the log up to here holds no commit after head
	durableLSN   uint64          // decodedLSN, as the file has it
	acks         map[string]change.Position
	sent         map[string]change.Position // the furthest that each replica can have come
	replicas     []string
	size         int64
	discards     int // counts DiscardPartial calls; parts from before and after one must not be mixed
	changed      wake.Signal
	flushed      wake.Signal
	flushErr     error
	writingSince time.Time       // zero between writes
	damagedUntil change.Position // the queue cannot be read before this position
}

// Open opens or creates a queue. Given the queue's size, limit returns the size that it may have. Beyond
// that the oldest chunks are dropped, and the replicas that needed them are detached: they need a copy.
func Open(path string, limit func(size int64) int64, log *slog.Logger) (*Queue, error) {
	f, err := openFile(path)
	if err != nil {
		return nil, err
	}
	s := f.state.clone()
	q := &Queue{
		log:        log,
		limit:      limit,
		flushNow:   make(chan struct{}, 1),
		file:       f,
		head:       s.Head,
		floor:      s.Floor,
		decodedLSN: s.DecodedLSN,
		durableLSN: s.DecodedLSN,
		size:       s.Size,
		acks:       s.Acks,
		sent:       s.Sent,
	}
	for replica := range q.acks {
		q.replicas = append(q.replicas, replica)
	}
	return q, nil
}

// Run writes and trims until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake.Beat(flushEvery):
		case <-q.flushNow:
		}
		if q.Flush() != nil {
			wake.After(ctx, flushEvery) // do not spin on a full disk
		}
	}
}

// Close writes what is left. The queue must be out of use.
func (q *Queue) Close() error {
	if err := q.Flush(); err != nil {
		q.log.Warn("the end of the queue was not saved, and will be decoded again", "error", err)
	}
	return q.file.close()
}

// Head returns the last commit, and the LSN up to which no other follows it.
func (q *Queue) Head() (head change.Position, decodedLSN uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.head, q.decodedLSN
}

// Durable returns the LSN up to which PostgreSQL may forget its log, and a
// channel that is closed when that may have moved.
func (q *Queue) Durable() (uint64, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.durableLSN, q.flushed.Next()
}

// Append adds the next chunk of the chain. It waits while the disk is behind.
func (q *Queue) Append(ctx context.Context, c change.Chunk) error {
	q.mu.Lock()
	for q.tailSize >= maxTail {
		flushed := q.flushed.Next()
		q.mu.Unlock()
		select {
		case <-flushed:
		case <-ctx.Done():
			return ctx.Err()
		}
		q.mu.Lock()
	}
	defer q.mu.Unlock()
	q.tail = append(q.tail, c)
	q.tailSize += c.Size()
	q.head = c.Last
	q.decodedLSN = max(q.decodedLSN, c.Last.LSN)
	q.changed.Fire()
	if q.tailSize >= flushSize {
		wake.Nudge(q.flushNow)
	}
	return nil
}

// Advance notes that every commit up to lsn has been appended.
func (q *Queue) Advance(lsn uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.decodedLSN = max(q.decodedLSN, lsn)
}

// DiscardPartial drops the parts of a transaction whose end never came. It must precede
// each new run of Append calls.
func (q *Queue) DiscardPartial() error {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.mu.Lock()
	q.discards++
	head := q.head
	for len(q.tail) > 0 && q.tail[len(q.tail)-1].After == head {
		q.tailSize -= q.tail[len(q.tail)-1].Size()
		q.tail = slices.Clip(q.tail[:len(q.tail)-1]) // readers may hold the old slice
	}
	q.changed.Fire()
	q.mu.Unlock()
	return q.file.dropFrom(head)
}

// Restart continues the queue from a position that does not follow its head. In a
// new epoch the old chunks stay for the replicas that are still to read them. In
// the same epoch there is a gap, so they are of no use.
func (q *Queue) Restart(at change.Position) error {
	if err := q.Flush(); err != nil {
		return err
	}
	q.writing.Lock()
	defer q.writing.Unlock()
	head, _ := q.Head()
	dropAll := head.IsZero() || head.Epoch == at.Epoch
	// A replica may already be beyond the gap, so every replica is taken to be at the new start. The queue
	// then keeps all that follows, and the origin can still check a replica's position against it, in case the
	// database was restored as well.
	moveReplicas := func(acks, sent map[string]change.Position) {
		for replica := range acks {
			acks[replica] = at
			sent[replica] = at
		}
	}
	err := q.file.update(func(w *writer) error {
		w.Head = at
		w.DecodedLSN = at.LSN
		if !dropAll {
			return w.trim(change.Position{}, 0)
		}
		moveReplicas(w.Acks, w.Sent)
		return w.trim(at, 0)
	})
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if dropAll {
		moveReplicas(q.acks, q.sent)
	}
	q.head = at
	q.decodedLSN = at.LSN
	q.durableLSN = at.LSN
	q.floor = q.file.state.Floor
	q.size = q.file.state.Size
	q.changed.Fire()
	return nil
}

// Usage returns the bytes in the queue, and why it cannot be written, if so.
func (q *Queue) Usage() (int64, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := q.size + int64(q.tailSize)
	if !q.writingSince.IsZero() && time.Since(q.writingSince) > stalledAfter {
		return size, &status.Fault{
			Cause:  "cannot write the queue, as its disk does not answer",
			Remedy: "check the disk of data_dir; nothing is lost, as PostgreSQL keeps the changes in its WAL until then",
		}
	}
	return size, q.flushErr
}
