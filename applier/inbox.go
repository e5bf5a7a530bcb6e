package applier

import (
	"context"
	"os"
	"slices"
	"sync"

	"satchel/internal/model/change"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/wake"
)

const (
	inboxMemory = 256 << 10
	inboxAhead  = 64 << 20
	segmentSize = 64 << 20
	// frameCost makes small frames count, as their headers stay in memory.
	frameCost = 1 << 10
)

// inbox holds the chunks that have arrived and are not applied yet: in memory
// while they are few, and otherwise in scratch files. So a slow link need not
// hold a database transaction open, and a failed batch can be tried again in another way.
type inbox struct {
	scratch string

	mu     sync.Mutex
	frames []frame
	first  int // the number of frames[0]
	closed int // the number of the first frame that is not of a whole transaction
	memory int
	// pending is the size of the frames, and ahead the size at which receiving pauses.
	pending, ahead int
	segments       []*segment
	err            error
	changed        wake.Signal
}

// frame is a chunk in memory, or its header and its place in a segment.
type frame struct {
	change.Chunk
	segment *segment
	offset  int64
	size    int
}

type segment struct {
	file   *os.File
	size   int64
	frames int
}

func newInbox(scratch string) *inbox {
	return &inbox{scratch: scratch, ahead: inboxAhead}
}

// put adds a chunk, given also in its encoded form. It waits while the inbox has
// enough, but never in the middle of a transaction that is the only one.
func (in *inbox) put(ctx context.Context, c change.Chunk, encoded []byte) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.full() {
		changed := in.changed.Next()
		in.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		if in.mu.Lock(); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	f := frame{Chunk: c, size: len(encoded)}
	if in.memory+f.size <= inboxMemory {
		in.memory += f.size
	} else if err := in.spill(&f, encoded); err != nil {
		return err
	}
	in.frames, in.pending = append(in.frames, f), in.pending+f.size+frameCost
	if !c.Open {
		in.closed = in.first + len(in.frames)
	}
	in.changed.Fire()
	return nil
}

func (in *inbox) full() bool { return in.pending >= in.ahead && in.closed > in.first }

func (in *inbox) spill(f *frame, encoded []byte) error {
	if n := len(in.segments); n == 0 || in.segments[n-1].size >= segmentSize {
		file, err := disk.Scratch(in.scratch)
		if err != nil {
			return err
		}
		in.segments = append(in.segments, &segment{file: file})
	}
	s := in.segments[len(in.segments)-1]
	if _, err := s.file.WriteAt(encoded, s.size); err != nil {
		return err
	}
	f.Chunk = change.Chunk{After: f.After, Last: f.Last, Part: f.Part, Open: f.Open, Schema: f.Schema, Tables: f.Tables}
	f.segment, f.offset = s, s.size
	s.size, s.frames = s.size+int64(f.size), s.frames+1
	return nil
}

// fail says that nothing more will come, or with nil that more will again.
func (in *inbox) fail(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.err = err
	in.changed.Fire()
}

// state returns the position after the last frame that can be read, a channel that
// is closed at the next change, and why no more will come.
func (in *inbox) state() (last change.Position, changed <-chan struct{}, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed > in.first {
		last = in.frames[in.closed-in.first-1].Last
	}
	return last, in.changed.Next(), in.err
}

// widen lets a full inbox take more, for a stream that must look further ahead.
func (in *inbox) widen() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.full() {
		in.ahead = in.pending + inboxAhead
		in.changed.Fire()
	}
}

// frame returns frame number n, if it can be read.
func (in *inbox) frame(n int) (frame, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if n >= in.closed {
		return frame{}, false
	}
	return in.frames[n-in.first], true
}

func (f frame) records() ([]byte, error) {
	if f.segment == nil {
		return f.Records()
	}
	encoded := make([]byte, f.size)
	if _, err := f.segment.file.ReadAt(encoded, f.offset); err != nil {
		return nil, err
	}
	c, err := change.ParseChunk(encoded)
	if err != nil {
		return nil, err
	}
	return c.Records()
}

// release drops the frames before number n.
func (in *inbox) release(n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	wasFull, done := in.full(), in.frames[:n-in.first]
	for _, f := range done {
		if in.pending -= f.size + frameCost; f.segment == nil {
			in.memory -= f.size
		} else {
			f.segment.frames--
		}
	}
	clear(done)
	in.frames, in.first = in.frames[len(done):], n
	in.segments = slices.DeleteFunc(in.segments, func(s *segment) bool {
		if s.frames == 0 {
			_ = s.file.Close() // it has no name, and nothing to save
		}
		return s.frames == 0
	})
	if len(in.frames) == 0 {
		in.ahead = inboxAhead
	}
	if wasFull {
		in.changed.Fire()
	}
}

// resumable returns where the inbox would go on, if it holds nothing but the start
// of a large transaction. One that changes the schema starts over, as the origin
// must see its descriptions again. Nothing may be putting.
func (in *inbox) resumable() (change.Cursor, bool) {
	if len(in.frames) == 0 || in.closed > in.first || slices.ContainsFunc(in.frames, func(f frame) bool { return f.Schema }) {
		return change.Cursor{}, false
	}
	return in.frames[len(in.frames)-1].End(), true
}

// close frees the scratch files. Nothing may be putting any more.
func (in *inbox) close() {
	in.closed = in.first + len(in.frames)
	in.release(in.closed)
}
