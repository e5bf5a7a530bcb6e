package store

import (
	"bytes"
	"errors"
	"sort"

	"satchel/internal/model/change"
)

// readSize bounds what one Read takes from the file.
const readSize = 256 << 10

var errPartialDiscarded = errors.New("the origin began decoding a transaction again")

// Reader follows the chain of chunks.
type Reader struct {
	queue    *Queue
	at       change.Cursor
	discards int
}

// Reader starts after a position that Locate has confirmed. The first chunk may
// begin before it.
func (q *Queue) Reader(at change.Cursor) *Reader {
	q.mu.Lock()
	defer q.mu.Unlock()
	return &Reader{queue: q, at: at, discards: q.discards}
}

// Read returns the next chunks, which may be none, and a channel that is closed
// once there may be more. It fails with change.ErrGone if the chain is broken.
func (r *Reader) Read() ([]change.Chunk, <-chan struct{}, error) {
	q := r.queue
	q.mu.Lock()
	tail := q.tail
	head := q.head
	changed := q.changed.Next()
	discards := q.discards
	gone := r.at.After.Before(q.damagedUntil)
	q.mu.Unlock()
	if gone {
		return nil, nil, change.ErrGone
	}
	if r.at.Part > 0 && discards != r.discards {
		return nil, nil, errPartialDiscarded
	}
	r.discards = discards

	var chunks []change.Chunk
	if i := lastStartingBy(tail, r.at); i >= 0 {
		chunks = tail[i:]
	} else {
		var err error
		if chunks, err = q.readFile(r.at); err != nil {
			return nil, nil, err
		}
	}
	chunks = chain(chunks, r.at)
	if len(chunks) > 0 {
		r.at = chunks[len(chunks)-1].End()
	} else if r.at.After.Before(head) {
		return nil, nil, change.ErrGone
	}
	return chunks, changed, nil
}

// lastStartingBy returns the index of the last chunk that starts at or before a cursor, or -1.
func lastStartingBy(chunks []change.Chunk, at change.Cursor) int {
	k := key(at)
	return sort.Search(len(chunks), func(i int) bool { return bytes.Compare(key(chunks[i].Start()), k) > 0 }) - 1
}

// chain returns the unbroken run of chunks that continues from at. The first of
// the given chunks is the last one to start at or before it.
func chain(chunks []change.Chunk, at change.Cursor) []change.Chunk {
	if len(chunks) == 0 {
		return nil
	}
	first := chunks[0]
	inside := at.Part == 0 && first.Whole() && first.After.Before(at.After) && at.After.Before(first.Last)
	if !inside && first.Start() != at {
		return nil
	}
	n := 1
	for n < len(chunks) && chunks[n].Start() == chunks[n-1].End() {
		n++
	}
	return chunks[:n]
}

// readFile reads chunks from the file. If it finds damage, the queue is dropped up to the end of the
// damage, so that the replicas which need that part are copied again.
func (q *Queue) readFile(at change.Cursor) ([]change.Chunk, error) {
	chunks, err := q.file.read(at, readSize)
	if damage, ok := errors.AsType[*damageError](err); ok {
		q.log.Error("the queue is damaged; the replicas that need this part will be copied again", "error", err)
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.damagedUntil.Before(damage.until) {
			q.damagedUntil = damage.until
		}
		return nil, change.ErrGone
	}
	return chunks, err
}

// Locate returns the last commit at or before a position, which the head must have reached.
func (q *Queue) Locate(at change.Position) (change.Position, error) {
	q.mu.Lock()
	tail := q.tail
	head := q.head
	gone := at.Before(q.damagedUntil)
	q.mu.Unlock()
	if gone {
		return change.Position{}, change.ErrGone
	}
	if at.Epoch == head.Epoch && !at.Before(head) {
		return head, nil
	}
	var chunks []change.Chunk
	if i := lastStartingBy(tail, change.Cursor{After: at}); i >= 0 {
		chunks = tail[i:]
	} else {
		var err error
		if chunks, err = q.readFile(change.Cursor{After: at}); err != nil {
			return change.Position{}, err
		}
	}
	if len(chunks) == 0 || chunks[0].After.Epoch != at.Epoch {
		return change.Position{}, change.ErrGone
	}
	return lastCommit(chunks[0], at)
}

func lastCommit(c change.Chunk, at change.Position) (change.Position, error) {
	if !at.Before(c.Last) {
		return c.Last, nil
	}
	if !c.Whole() {
		return c.After, nil
	}
	records, err := c.Records()
	last := c.After
	var txn change.Transaction
	for err == nil && len(records) > 0 {
		var r change.Record
		if r, records, err = change.Next(records); err != nil {
			break
		}
		switch r.Kind {
		case change.Begin:
			txn, err = r.Begin()
		case change.Commit:
			var commit change.Position
			commit, err = r.Commit(at.Epoch, txn)
			if at.Before(commit) {
				return last, err
			}
			last = commit
		}
	}
	return last, err
}
