package change

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// ChunkSize is how many bytes of records a chunk aims for. It is part of the format:
	// a replica resumes a large transaction by the number of a part.
	ChunkSize = 512 << 10
	// Records are compressed only if their size is within these bounds. Smaller ones would not shrink. The
	// upper bound, which only a huge row passes, limits what decompression allocates.
	minCompressed = 512
	maxCompressed = 8 << 20
)

// Chunk holds either whole transactions, or one part of one large transaction.
// Chunks are immutable, and chain: each one's After is the last one's Last.
type Chunk struct {
	After Position
	// Last equals After while the transaction is Open. It may lie beyond the last
	// commit in the records, if the later ones held nothing for the reader.
	Last Position
	// Part numbers the chunks of a large transaction from 0.
	Part uint32
	// Open is set if the transaction goes on in the next chunk.
	Open bool
	// Schema is set if there are Describe records. Such a chunk holds one transaction at most.
	Schema bool
	// Tables lists the tables that have rows here.
	Tables []uint32

	size       int // of the records
	compressed bool
	payload    []byte
}

var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true),
			zstd.WithEncoderConcurrency(2), zstd.WithWindowSize(1<<20)) // fails only for bad options
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxCompressed), zstd.WithDecodeAllCapLimit(true)) // likewise
		return decoder
	})
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// With returns the chunk with a compressed copy of records as its contents. Records that are too large
// to compress are not copied, and the caller must leave them alone from then on.
func (c Chunk) With(records []byte) Chunk {
	c.size = len(records)
	c.compressed = c.size >= minCompressed && c.size <= maxCompressed
	switch {
	case c.compressed:
		c.payload = compressor().EncodeAll(records, make([]byte, 0, c.size/4))
	case c.size > maxCompressed:
		c.payload = records
	default:
		c.payload = slices.Clone(records)
	}
	return c
}

// Records returns the chunk's records, which the caller must not change.
func (c Chunk) Records() ([]byte, error) {
	if !c.compressed {
		return c.payload, nil
	}
	records, err := decompressor().DecodeAll(c.payload, make([]byte, 0, c.size))
	if err != nil || len(records) != c.size {
		return nil, ErrMalformed
	}
	return records, nil
}

// Size is roughly the length of the encoded chunk.
func (c Chunk) Size() int { return len(c.payload) + 3*len(c.Tables) + 48 }

// Whole reports whether the chunk holds whole transactions.
func (c Chunk) Whole() bool { return c.Part == 0 && !c.Open }

// Idle reports whether the chunk only moves the position.
func (c Chunk) Idle() bool { return c.Whole() && !c.Schema && len(c.Tables) == 0 }

const (
	flagOpen = 1 << iota
	flagSchema
	flagCompressed
)

// Append encodes the chunk onto b, with a checksum over all of it.
func (c Chunk) Append(b []byte) []byte {
	start := len(b)
	b = append(c.appendHead(b), c.payload...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
}

// Encode returns what Append would add in three pieces, without copying the payload.
func (c Chunk) Encode() (head, payload, checksum []byte) {
	head = c.appendHead(nil)
	sum := crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, c.payload)
	return head, c.payload, binary.BigEndian.AppendUint32(nil, sum)
}

// EncodedSize is the length of what Append adds.
func (c Chunk) EncodedSize() int { return len(c.appendHead(nil)) + len(c.payload) + crc32.Size }

func (c Chunk) appendHead(b []byte) []byte {
	var flags uint64
	for bit, set := range []bool{c.Open, c.Schema, c.compressed} {
		if set {
			flags |= 1 << bit
		}
	}
	// Commit times need not rise with the LSN, so the difference is zigzag-encoded.
	elapsed := c.Last.Time - c.After.Time
	for _, n := range []uint64{
		flags, uint64(c.Part), c.After.Epoch, c.After.LSN, uint64(c.After.Time),
		c.Last.LSN - c.After.LSN, uint64(elapsed<<1 ^ elapsed>>63), uint64(c.size), uint64(len(c.Tables)),
	} {
		b = binary.AppendUvarint(b, n)
	}
	for _, oid := range c.Tables {
		b = binary.AppendUvarint(b, uint64(oid))
	}
	return b
}

// ErrDamaged says that a chunk's checksum is wrong.
var ErrDamaged = errors.New("damaged chunk")

// ParseChunk decodes what Append wrote. The chunk aliases b.
func ParseChunk(b []byte) (Chunk, error) {
	end := len(b) - crc32.Size
	if end < 0 || crc32.Checksum(b[:end], castagnoli) != binary.BigEndian.Uint32(b[end:]) {
		return Chunk{}, ErrDamaged
	}
	d := decoder{rest: b[:end]}
	flags := d.uint()
	c := Chunk{Open: flags&flagOpen != 0, Schema: flags&flagSchema != 0, compressed: flags&flagCompressed != 0, Part: uint32(d.uint())}
	c.After = Position{Epoch: d.uint(), LSN: d.uint(), Time: int64(d.uint())}
	c.Last = Position{Epoch: c.After.Epoch, LSN: c.After.LSN + d.uint()}
	elapsed := d.uint()
	c.Last.Time = c.After.Time + (int64(elapsed>>1) ^ -int64(elapsed&1))
	size := d.uint()
	tables := d.uint()
	for ; tables > 0 && d.err == nil; tables-- {
		c.Tables = append(c.Tables, uint32(d.uint()))
	}
	c.size = int(size)
	c.payload = d.rest
	validSize := size == uint64(len(c.payload))
	if c.compressed {
		validSize = size <= maxCompressed
	}
	if d.err != nil || c.Last.Before(c.After) || !validSize {
		return Chunk{}, ErrMalformed
	}
	return c, nil
}

// Merge joins runs of small chunks, which then compress well. It expects a chain.
func Merge(chunks []Chunk) ([]Chunk, error) {
	joinable := func(c Chunk) bool { return c.Whole() && !c.Schema && c.size < ChunkSize/8 }
	var merged []Chunk
	var records []byte
	for len(chunks) > 0 {
		n := 1
		size := chunks[0].size
		for joinable(chunks[0]) && n < len(chunks) && joinable(chunks[n]) && size < ChunkSize && chunks[n].After == chunks[n-1].Last {
			size += chunks[n].size
			n++
		}
		run := chunks[:n]
		chunks = chunks[n:]
		if n == 1 {
			merged = append(merged, run[0])
			continue
		}
		joined := Chunk{After: run[0].After, Last: run[n-1].Last}
		records = records[:0]
		for _, c := range run {
			more, err := c.Records()
			if err != nil {
				return nil, err
			}
			records = append(records, more...)
			joined.Tables = append(joined.Tables, c.Tables...)
		}
		slices.Sort(joined.Tables)
		joined.Tables = slices.Clone(slices.Compact(joined.Tables))
		merged = append(merged, joined.With(records))
	}
	return merged, nil
}

// Cursor is a place between two chunks, or between two transactions of one.
type Cursor struct {
	After Position
	// Part is not 0 inside a large transaction.
	Part uint32
}

// Start is the cursor at which the chunk begins.
func (c Chunk) Start() Cursor { return Cursor{c.After, c.Part} }

// End is the cursor at which the next chunk begins.
func (c Chunk) End() Cursor {
	if c.Open {
		return Cursor{c.After, c.Part + 1}
	}
	return Cursor{After: c.Last}
}

// ErrGone says that a queue does not hold what follows a position: it was
// trimmed or lost, or its epoch has ended.
var ErrGone = errors.New("the origin's queue no longer holds this position")
