package capture

import (
	"context"

	"satchel/internal/model/change"
)

// compressor compresses chunks and queues them, in order. It does a large one in the
// background: the server stalls whenever the socket goes unread for a millisecond.
type compressor struct {
	queue Queue
	// inFlight gives the outcome of the chunk in the background, if there is one.
	inFlight chan error
	records  []byte
}

// put queues a chunk and then calls queued. A failure may show only in the next call.
func (p *compressor) put(ctx context.Context, header change.Chunk, records []byte, queued func()) error {
	if err := p.wait(); err != nil {
		return err
	}
	compress := func(records []byte) error {
		err := p.queue.Append(ctx, header.With(records))
		if err == nil {
			queued()
		}
		return err
	}
	// A huge row is not worth a second copy in memory.
	if len(records) < change.ChunkSize/8 || len(records) > 2*change.ChunkSize {
		return compress(records)
	}
	busy := make(chan error, 1)
	p.inFlight = busy
	p.records = append(p.records[:0], records...)
	go func() { busy <- compress(p.records) }()
	return nil
}

// wait returns once the queue has every chunk.
func (p *compressor) wait() error {
	busy := p.inFlight
	p.inFlight = nil
	if busy == nil {
		return nil
	}
	return <-busy
}
