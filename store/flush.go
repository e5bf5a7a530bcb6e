package store

import (
	"maps"
	"slices"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
)

// Flush writes the tail and the acknowledgements, and trims.
func (q *Queue) Flush() error {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.mu.Lock()
	tail := slices.Clip(q.tail)
	head := q.head
	decodedLSN := q.decodedLSN
	acks := maps.Clone(q.acks)
	trimPoint := q.trimPoint()
	sent := maps.Clone(q.sent)
	q.mu.Unlock()

	saved := q.file.state
	sameLog := len(tail) == 0 && decodedLSN == saved.DecodedLSN
	sameReplicas := maps.Equal(acks, saved.Acks) && maps.Equal(sent, saved.Sent)
	canTrim := saved.Floor.Before(trimPoint)
	if sameLog && sameReplicas && !canTrim {
		return nil
	}
	q.setWritingSince(time.Now())
	defer q.setWritingSince(time.Time{})
	merged, err := change.Merge(tail)
	if err == nil {
		err = q.file.writePieces(merged)
	}
	if err == nil {
		err = q.file.update(func(w *writer) error {
			w.Head = head
			w.DecodedLSN = decodedLSN
			w.Acks = acks
			w.Sent = sent
			if err := w.append(merged); err != nil {
				return err
			}
			return w.trim(trimPoint, max(1, q.limit(w.Size)))
		})
	}
	if err != nil {
		q.trimOnly(trimPoint)
	}
	err = q.noteFlush(tail, err)
	if err == nil {
		if err := q.file.shrink(); err != nil {
			q.log.Warn("cannot give the queue's free space back", "error", err)
		}
	}
	return err
}

func (q *Queue) setWritingSince(since time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writingSince = since
}

// trimOnly trims without appending. On a full disk the flush fails as a whole, and would otherwise never
// free the chunks that every replica has read.
func (q *Queue) trimOnly(trimPoint change.Position) {
	if q.file.state.Floor.Before(trimPoint) {
		_ = q.file.update(func(w *writer) error { return w.trim(trimPoint, 0) }) // the flush's own error is reported
	}
}

// noteFlush updates the queue's memory with the outcome of a flush.
func (q *Queue) noteFlush(written []change.Chunk, err error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	saved := q.file.state
	for _, replica := range q.replicas {
		if ack := q.acks[replica]; !ack.Before(q.floor) && ack.Before(saved.Floor) {
			q.log.Warn("a replica is cut loose from the queue, and will be copied again when it is back", "replica", replica)
		}
	}
	q.floor = saved.Floor
	q.size = saved.Size
	if err != nil {
		fault := writeFault(err)
		if q.flushErr == nil {
			q.log.Error("the queue is stuck", "error", fault)
		}
		q.flushErr = fault
		return fault
	}
	for _, c := range written {
		q.tailSize -= c.Size()
	}
	q.tail = slices.Clone(q.tail[len(written):])
	q.durableLSN = saved.DecodedLSN
	q.flushErr = nil
	q.flushed.Fire()
	return nil
}

// writeFault gives a remedy to a failed write, unless it has the one for a damaged file.
func writeFault(err error) *status.Fault {
	if fault := status.AsFault(err); fault != nil {
		return fault
	}
	return &status.Fault{
		Cause: "cannot write the queue", Detail: err.Error(), Err: err,
		Remedy: "free space on the disk of data_dir; nothing is lost, as PostgreSQL keeps the changes in its WAL until then",
	}
}
