package store

import (
	"maps"
	"slices"

	"satchel/internal/model/change"
)

// trimPoint returns the position up to which no replica needs the queue. One that is
// below the floor is detached, and needs a copy instead.
func (q *Queue) trimPoint() change.Position { return q.trimPointOf(q.replicas) }

func (q *Queue) trimPointOf(replicas []string) change.Position {
	point := q.head
	for _, replica := range replicas {
		if ack := q.acks[replica]; ack.Before(point) && !ack.Before(q.floor) {
			point = ack
		}
	}
	if point.Before(q.damagedUntil) {
		return q.damagedUntil
	}
	return point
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

// KeptFor returns the position after which the queue has all changes for a replica.
func (q *Queue) KeptFor(replica string) change.Position {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.MaxFunc([]change.Position{q.acks[replica], q.floor}, change.Position.Compare)
}

// Release keeps nothing more for a replica, until it acknowledges again.
func (q *Queue) Release(replica string) { q.Acknowledge(replica, change.Position{}) }

// Acknowledged returns the position that every replica still attached has passed, other than the ignored ones.
func (q *Queue) Acknowledged(ignored ...string) change.Position {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.trimPointOf(slices.DeleteFunc(slices.Clone(q.replicas), func(replica string) bool { return slices.Contains(ignored, replica) }))
}

// Backlog returns the bytes of changes that a replica has not acknowledged.
func (q *Queue) Backlog(replica string) int64 {
	q.mu.Lock()
	ack := q.acks[replica]
	tail := q.tail
	detached := q.acks[replica].Before(q.floor)
	q.mu.Unlock()
	if detached {
		return 0
	}
	backlog := q.file.backlog(ack)
	for _, c := range tail {
		if !c.After.Before(ack) {
			backlog += backlogSize(c)
		}
	}
	return backlog
}

// NoteSent records that a replica may have reached a position.
func (q *Queue) NoteSent(replica string, at change.Position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sent[replica].Before(at) {
		q.sent[replica] = at
	}
}

// WasSent reports whether a replica's position is within what it was sent. That is
// all that can be checked once the queue has dropped the position itself; one
// beyond it may be from a history that a restore has undone.
func (q *Queue) WasSent(replica string, at change.Position) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.sent[replica].Before(at)
}
