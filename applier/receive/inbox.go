package receive

import (
	"context"
	"math"
	"os"
	"slices"
	"sync"

	"satchel/internal/model/change"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/memory"
	"satchel/internal/platform/wake"
)

const (
	inboxMemory = 256 << 10
	// inboxLimit is where receiving pauses, and lookAheadLimit is that for a stream that searches for a way past a constraint.
	inboxLimit     = 64 << 20
	lookAheadLimit = 256 << 20
	segmentSize    = 64 << 20
	// chunkCost makes small chunks count, as their headers stay in memory.
	chunkCost = 1 << 10
)

// Inbox holds the chunks that have arrived and are not applied yet: in memory while they are few,
// and otherwise in scratch files. So a slow link need not hold a database transaction open, and a
// failed batch can be tried again in another way. Chunks are numbered in the order of their arrival.
type Inbox struct {
	scratch string
	// most returns a further bound on both limits, or 0.
	most func() int64

	mu     sync.Mutex
	chunks []storedChunk
	// first is the number of chunks[0], and complete that of the first chunk whose transaction has not all arrived.
	first, complete int
	// memory is the size of the chunks in memory. Size is that of all, and receiving pauses when it reaches limit.
	memory, size, limit int
	segments            []*segment
	ended               error
	changed             wake.Signal
}

// storedChunk is a chunk in memory, or its header and its place in a segment.
type storedChunk struct {
	change.Chunk
	segment *segment
	offset  int64
	size    int
}

// segment is a scratch file.
type segment struct {
	file   *os.File
	size   int64
	chunks int
}

// NewInbox returns an empty inbox, whose scratch files go into the given folder.
func NewInbox(scratch string, most func() int64) *Inbox {
	return &Inbox{scratch: scratch, most: most}
}

func (in *Inbox) bounded(limit int) int {
	if most := in.most(); most > 0 {
		return min(limit, int(most))
	}
	return limit
}

// put adds a chunk, which is also given in its encoded form. It waits while the inbox is full.
func (in *Inbox) put(ctx context.Context, c change.Chunk, encoded []byte) error {
	if err := in.awaitRoom(ctx); err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	stored := storedChunk{Chunk: c, size: len(encoded)}
	if in.memory+stored.size <= inboxMemory {
		in.memory += stored.size
	} else if err := in.spill(&stored, encoded); err != nil {
		return err
	}
	if len(in.chunks) == 0 {
		in.limit = in.bounded(inboxLimit)
	}
	in.chunks = append(in.chunks, stored)
	in.size += stored.size + chunkCost
	if !c.Open {
		in.complete = in.first + len(in.chunks)
	}
	in.changed.Fire()
	return nil
}

func (in *Inbox) awaitRoom(ctx context.Context) error {
	for {
		in.mu.Lock()
		full := in.isFull()
		changed := in.changed.Next()
		in.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isFull is never true while the only transaction is still arriving, as nothing would then make room.
func (in *Inbox) isFull() bool { return in.size >= in.limit && in.hasTransaction() }

func (in *Inbox) hasTransaction() bool { return in.complete > in.first }

// spill writes a chunk to the last segment, and keeps only its header.
func (in *Inbox) spill(c *storedChunk, encoded []byte) error {
	if len(in.segments) == 0 || in.segments[len(in.segments)-1].size >= segmentSize {
		file, err := disk.Scratch(in.scratch)
		if err != nil {
			return err
		}
		in.segments = append(in.segments, &segment{file: file})
	}
	last := in.segments[len(in.segments)-1]
	if err := disk.RequireRoom(last.file, last.size, int64(len(encoded))); err != nil {
		return err
	}
	if _, err := last.file.WriteAt(encoded, last.size); err != nil {
		return err
	}
	c.Chunk = change.Chunk{After: c.After, Last: c.Last, Part: c.Part, Open: c.Open, Schema: c.Schema, Tables: c.Tables}
	c.segment = last
	c.offset = last.size
	last.size += int64(c.size)
	last.chunks++
	return nil
}

func (c storedChunk) records() ([]byte, error) {
	if c.segment == nil {
		return c.Records()
	}
	encoded := memory.Allocate(c.size)
	if _, err := c.segment.file.ReadAt(encoded, c.offset); err != nil {
		return nil, err
	}
	chunk, err := change.ParseChunk(encoded)
	if err != nil {
		return nil, err
	}
	return chunk.Records()
}

// setEnded says why nothing more will come, or with nil that more will again.
func (in *Inbox) setEnded(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ended = err
	in.changed.Fire()
}

// Arrivals is what an inbox has at one moment.
type Arrivals struct {
	// Through is the position after the last whole transaction. It is zero if there is none.
	Through change.Position
	// Chunks is the number of the first chunk after that.
	Chunks int
	// Partial counts the chunks, if they all belong to one transaction that is still arriving.
	Partial int
	// Ended says why no more will come.
	Ended error
	// Changed is closed when any of that changes.
	Changed <-chan struct{}
}

// Arrivals returns what the inbox has now.
func (in *Inbox) Arrivals() Arrivals {
	in.mu.Lock()
	defer in.mu.Unlock()
	arrivals := Arrivals{Chunks: in.complete, Ended: in.ended, Changed: in.changed.Next()}
	if in.hasTransaction() {
		arrivals.Through = in.chunks[in.complete-in.first-1].Last
	} else {
		arrivals.Partial = len(in.chunks)
	}
	return arrivals
}

// Brings reports whether a schema change, or rows of a table that matters, have arrived since Arrivals.Chunks
// had the given number. It also returns the number to ask with next.
func (in *Inbox) Brings(since int, matters func(table uint32) bool) (found bool, next int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	arrived := in.chunks[min(max(since, in.first), in.complete)-in.first : in.complete-in.first]
	found = slices.ContainsFunc(arrived, func(c storedChunk) bool { return c.Schema || slices.ContainsFunc(c.Tables, matters) })
	return found, in.complete
}

// Grow lets a full inbox take more, for a copy that needs all changes up to its position. The limit returns once it is empty.
func (in *Inbox) Grow() { in.growUpTo(math.MaxInt) }

// LookAhead is Grow for a stream that later changes may help, of which there is no end.
func (in *Inbox) LookAhead() { in.growUpTo(in.bounded(lookAheadLimit)) }

func (in *Inbox) growUpTo(most int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.isFull() && in.size < most {
		in.limit = min(in.size+inboxLimit, most)
		in.changed.Fire()
	}
}

// IsAtLookAheadLimit reports whether LookAhead lets no more in.
func (in *Inbox) IsAtLookAheadLimit() bool {
	most := in.bounded(lookAheadLimit)
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.isFull() && in.size >= most
}

// chunk returns the chunk with the given number, if all of its transaction has arrived.
func (in *Inbox) chunk(number int) (storedChunk, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if number >= in.complete {
		return storedChunk{}, false
	}
	return in.chunks[number-in.first], true
}

// awaitChunk returns the chunk with the given number once it has arrived, whether or not all of its transaction has.
func (in *Inbox) awaitChunk(ctx context.Context, number int) (storedChunk, bool) {
	for {
		in.mu.Lock()
		chunks := in.chunks[number-in.first:]
		changed := in.changed.Next()
		ended := in.ended != nil
		in.mu.Unlock()
		if len(chunks) > 0 {
			return chunks[0], true
		}
		if ended {
			return storedChunk{}, false
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return storedChunk{}, false
		}
	}
}

// dropBefore drops the chunks before the given number.
func (in *Inbox) dropBefore(number int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	wasFull := in.isFull()
	dropped := in.chunks[:number-in.first]
	for _, c := range dropped {
		in.size -= c.size + chunkCost
		if c.segment == nil {
			in.memory -= c.size
		} else {
			c.segment.chunks--
		}
	}
	clear(dropped)
	in.chunks = in.chunks[len(dropped):]
	in.first = number
	for len(in.segments) > 0 && in.segments[0].chunks == 0 {
		_ = in.segments[0].file.Close() // it has no name, and nothing to save
		in.segments = in.segments[1:]
	}
	if wasFull {
		in.changed.Fire()
	}
}

// Resume prepares the inbox for a subscription after a position, and returns the part to ask for.
// It keeps the start of a large transaction that follows that position, so that a link which is cut
// often does not keep it from ever arriving. One that changes the schema starts over, as the
// origin must see its descriptions again. No Receiver may be running.
func (in *Inbox) Resume(after change.Position) (part uint32) {
	changesSchema := slices.ContainsFunc(in.chunks, func(c storedChunk) bool { return c.Schema })
	if len(in.chunks) > 0 && !in.hasTransaction() && !changesSchema {
		if next := in.chunks[len(in.chunks)-1].End(); next.After == after {
			return next.Part
		}
	}
	in.Clear()
	return 0
}

// Clear drops all chunks, and frees the scratch files. No Receiver may be running.
func (in *Inbox) Clear() {
	in.complete = in.first + len(in.chunks)
	in.dropBefore(in.complete)
}
