package store

import (
	"maps"
	"slices"

	"satchel/internal/change"
	"satchel/internal/status"
)

// Flush writes the tail and the acknowledgements, and trims.
func (q *Queue) Flush() error {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.mu.Lock()
	tail, head, through, acks, done := slices.Clip(q.tail), q.head, q.through, maps.Clone(q.acks), q.done()
	q.mu.Unlock()

	saved := q.file.state
	if len(tail) == 0 && through == saved.Through && maps.Equal(acks, saved.Acks) && !saved.Floor.Before(done) {
		return nil
	}
	merged, err := change.Merge(tail)
	if err == nil {
		err = q.file.update(func(w *writer) error {
			w.Head, w.Through, w.Acks = head, through, acks
			if err := w.append(merged); err != nil {
				return err
			}
			return w.trim(done, max(1, q.limit(w.Size)))
		})
	}
	if err != nil {
		q.makeRoom(done)
	}
	err = q.noteFlush(tail, err)
	if err == nil {
		if err := q.file.shrink(); err != nil {
			q.log.Warn("cannot give the queue's free space back", "error", err)
		}
	}
	return err
}

// makeRoom trims without appending, so that a full disk does not keep what
// replicas have read from making way.
func (q *Queue) makeRoom(done change.Position) {
	if q.file.state.Floor.Before(done) {
		_ = q.file.update(func(w *writer) error { return w.trim(done, 0) }) // the flush's own error is reported
	}
}

func (q *Queue) noteFlush(written []change.Chunk, err error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	saved := q.file.state
	for _, replica := range q.replicas {
		if ack := q.acks[replica]; !ack.Before(q.floor) && ack.Before(saved.Floor) {
			q.log.Warn("a replica is cut loose from the queue, and will be copied again when it is back", "replica", replica)
		}
	}
	q.floor, q.size = saved.Floor, saved.Size
	if err != nil {
		fault := &status.Fault{
			Cause: "cannot write the queue", Detail: err.Error(), Err: err,
			Remedy: "free space on the disk of data_dir; nothing is lost, as PostgreSQL keeps the changes in its WAL until then",
		}
		if q.flushErr == nil {
			q.log.Error("the queue is stuck", "error", fault)
		}
		q.flushErr = fault
		return fault
	}
	for _, c := range written {
		q.tailSize -= c.Size()
	}
	q.tail, q.durable, q.flushErr = slices.Clone(q.tail[len(written):]), saved.Through, nil
	signal(&q.flushed)
	return nil
}

// done returns the position up to which no replica needs the queue. One that is
// below the floor has been cut loose, and needs a copy instead.
func (q *Queue) done() change.Position {
	done := q.head
	for _, replica := range q.replicas {
		if ack := q.acks[replica]; ack.Before(done) && !ack.Before(q.floor) {
			done = ack
		}
	}
	if done.Before(q.dropUntil) {
		return q.dropUntil
	}
	return done
}

// SetReplicas names the replicas to keep changes for. One that has not been
// heard from may be anywhere, so all that the queue holds is kept for it.
func (q *Queue) SetReplicas(replicas []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.replicas = replicas
	maps.DeleteFunc(q.acks, func(replica string, _ change.Position) bool { return !slices.Contains(replicas, replica) })
	for _, replica := range replicas {
		if _, known := q.acks[replica]; !known {
			q.acks[replica] = q.floor
		}
	}
}

// Acknowledge notes that a replica needs nothing up to at. That may be before
// what it said earlier, if it was restored.
func (q *Queue) Acknowledge(replica string, at change.Position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, known := q.acks[replica]; known {
		q.acks[replica] = at
	}
}

// Release keeps nothing more for a replica, until it acknowledges again.
func (q *Queue) Release(replica string) { q.Acknowledge(replica, change.Position{}) }

// Acknowledged returns the position that every replica still attached has passed.
func (q *Queue) Acknowledged() change.Position {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.done()
}

// Backlog returns the bytes of changes that a replica has not acknowledged.
func (q *Queue) Backlog(replica string) int64 {
	q.mu.Lock()
	ack, tail, loose := q.acks[replica], q.tail, q.acks[replica].Before(q.floor)
	q.mu.Unlock()
	if loose {
		return 0
	}
	backlog := q.file.backlog(ack)
	for _, c := range tail {
		if !c.After.Before(ack) {
			backlog += weight(c)
		}
	}
	return backlog
}
