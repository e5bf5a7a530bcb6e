package receive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

// Reader reads the transactions in an inbox. It is a value: a copy of it goes back to where the copy was made.
type Reader struct {
	// At is the position after the last whole transaction that was read.
	At change.Position

	inbox *Inbox
	// number is that of the chunk which records are the rest of or, if there are none, of the next chunk.
	number  int
	chunk   storedChunk
	records []byte
	// txn is the transaction that Peek found last.
	txn change.Transaction
	// await is set while a transaction is read as it arrives.
	await func(number int) (storedChunk, error)
}

// NewReader returns a reader at the start of the inbox, which follows the given position.
func (in *Inbox) NewReader(after change.Position) Reader {
	in.mu.Lock()
	defer in.mu.Unlock()
	return Reader{At: after, inbox: in, number: in.first}
}

// Release drops from the inbox what has been read. Earlier copies of the reader are of no use afterwards.
func (r *Reader) Release() { r.inbox.dropBefore(r.number) }

// Peek returns the next transaction, if all of it has arrived. It moves At past any
// commits before that one which had nothing for this replica.
func (r *Reader) Peek() (txn change.Transaction, found bool, err error) {
	found, err = r.loadRecords()
	if !found {
		return txn, false, err
	}
	record, _, err := change.Next(r.records)
	if err != nil {
		return txn, false, err
	}
	if record.Kind != change.Begin {
		return txn, false, change.ErrMalformed
	}
	txn, err = record.Begin()
	if err != nil {
		return txn, false, err
	}
	if txn.CommitStart < r.At.LSN {
		return txn, false, fmt.Errorf("%w: transaction %d came twice", change.ErrMalformed, txn.XID)
	}
	r.txn = txn
	return txn, true, nil
}

// Next returns the next record of the transaction that Peek found. The last is its Commit.
func (r *Reader) Next() (change.Record, error) {
	if len(r.records) == 0 {
		found, err := r.loadRecords()
		if err != nil {
			return change.Record{}, err
		}
		if !found {
			return change.Record{}, change.ErrMalformed
		}
	}
	record, rest, err := change.Next(r.records)
	if err != nil {
		return record, err
	}
	if record.Kind == change.Commit {
		r.At, err = record.Commit(r.chunk.After.Epoch, r.txn)
		if err != nil {
			return record, err
		}
	}
	r.records = rest
	if len(rest) == 0 {
		r.leaveChunk()
	}
	return record, nil
}

// loadRecords moves on to a chunk that has records, and reports whether there is one.
func (r *Reader) loadRecords() (bool, error) {
	for len(r.records) == 0 {
		chunk, found, err := r.nextChunk()
		if !found {
			return false, err
		}
		r.chunk = chunk
		if !chunk.Idle() {
			r.records, err = chunk.records()
			if err != nil {
				return false, err
			}
		}
		if len(r.records) == 0 {
			r.leaveChunk()
		}
	}
	return true, nil
}

func (r *Reader) nextChunk() (chunk storedChunk, found bool, err error) {
	if r.await == nil {
		chunk, found = r.inbox.chunk(r.number)
		return chunk, found, nil
	}
	chunk, err = r.await(r.number)
	return chunk, err == nil, err
}

func (r *Reader) leaveChunk() {
	r.At = r.chunk.Last
	r.number++
	r.chunk = storedChunk{}
	r.records = nil
}

// Extent is the size and kind of a transaction.
type Extent struct {
	Chunks        int
	ChangesSchema bool
}

// Extent describes the transaction that Peek found, as far as it has arrived.
func (r *Reader) Extent() Extent {
	extent := Extent{Chunks: 1, ChangesSchema: r.chunk.Schema}
	for open := r.chunk.Open; open; extent.Chunks++ {
		chunk, found := r.inbox.chunk(r.number + extent.Chunks)
		if !found {
			break
		}
		extent.ChangesSchema = extent.ChangesSchema || chunk.Schema
		open = chunk.Open
	}
	return extent
}

// Descriptions returns those in the transaction that Peek found. The reader stays where it is.
func (r Reader) Descriptions() iter.Seq2[catalog.Entry, error] {
	return func(yield func(catalog.Entry, error) bool) {
		for {
			var entry catalog.Entry
			record, err := r.Next()
			switch {
			case err != nil:
				yield(entry, err)
				return
			case record.Kind == change.Commit:
				return
			case record.Kind == change.Describe:
				err = json.Unmarshal(record.Body, &entry)
				if !yield(entry, err) {
					return
				}
			}
		}
	}
}

// LatestVersions returns for each table the version of its last description in the inbox, by the origin's OIDs.
// It passes over what is malformed, which is reported when the stream gets there.
func (r *Reader) LatestVersions() map[uint32]uint64 {
	versions := map[uint32]uint64{}
	for number := r.number; ; number++ {
		chunk, found := r.inbox.chunk(number)
		if !found {
			return versions
		}
		if chunk.Schema {
			noteVersions(versions, chunk)
		}
	}
}

func noteVersions(versions map[uint32]uint64, chunk storedChunk) {
	records, err := chunk.records()
	for err == nil && len(records) > 0 {
		var record change.Record
		var entry catalog.Entry
		record, records, err = change.Next(records)
		if record.Kind == change.Describe && json.Unmarshal(record.Body, &entry) == nil {
			versions[entry.Table.OID] = max(versions[entry.Table.OID], entry.Version)
		}
	}
}

// errNotArrived fails the reading of a transaction that is still arriving.
var errNotArrived = errors.New("the transaction must arrive in full first")

// ReadAsItArrives lets the reader go into a transaction that has not all arrived, until
// stop is called. Reading fails if that changes the schema, or if the link is the slower
// of the two: a wait lasts a second at most, and all together a second plus twice the other work.
func (r *Reader) ReadAsItArrives(ctx context.Context) (stop func()) {
	inbox := r.inbox
	began := time.Now()
	var waited time.Duration
	r.await = func(number int) (storedChunk, error) {
		asked := time.Now()
		worked := asked.Sub(began) - waited
		ctx, cancel := context.WithTimeout(ctx, min(time.Second, time.Second+2*worked-waited))
		defer cancel()
		chunk, found := inbox.awaitChunk(ctx, number)
		waited += time.Since(asked)
		if !found || chunk.Schema {
			return chunk, errNotArrived
		}
		return chunk, nil
	}
	return func() { r.await = nil }
}
