package capture

import (
	"context"

	"satchel/internal/model/change"
)

// compressor compresses chunks and appends them to the queue, in order. It handles a large chunk in the
// background, because the server stalls whenever the socket goes unread for a millisecond.
type compressor struct {
	queue Queue
	// inFlight gives the outcome of the chunk in the background, if there is one.
	inFlight chan error
	records  []byte
}

// put queues a chunk and then calls queued. A failure may show only in the next call.
func (c *compressor) put(ctx context.Context, header change.Chunk, records []byte, queued func()) error {
	if err := c.wait(); err != nil {
		return err
	}
	compress := func(records []byte) error {
		err := c.queue.Append(ctx, header.With(records))
		if err == nil {
			queued()
		}
		return err
	}
	// A small chunk is quick to compress, and a huge row is not worth a second copy in memory.
	if len(records) < change.ChunkSize/8 || len(records) > 2*change.ChunkSize {
		return compress(records)
	}
	result := make(chan error, 1)
	c.inFlight = result
	c.records = append(c.records[:0], records...)
	go func() { result <- compress(c.records) }()
	return nil
}

// wait returns once the queue has every chunk.
func (c *compressor) wait() error {
	result := c.inFlight
	c.inFlight = nil
	if result == nil {
		return nil
	}
	return <-result
}
