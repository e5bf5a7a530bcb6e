package change

import (
	"slices"

	"satchel/internal/platform/memory"
)

// Builder cuts a stream of transactions into chunks.
type Builder struct {
	emit func(header Chunk, records []byte) error

	chunk   Chunk // the header of the chunk under way
	records []byte

	txn       Transaction
	txnStart  int // where the open transaction starts in records
	txnTables []uint32
	txnSchema bool
	table     [2]uint32 // the last Table record of the transaction
}

// NewBuilder starts a chain of chunks after a position. It gives emit each
// chunk's header and records, for Chunk.With; the records are good only until emit returns.
func NewBuilder(after Position, emit func(header Chunk, records []byte) error) *Builder {
	return &Builder{emit: emit, chunk: Chunk{After: after, Last: after}}
}

// Begin opens a transaction.
func (b *Builder) Begin(t Transaction) {
	b.txn = t
	b.txnStart = len(b.records)
	b.txnTables = b.txnTables[:0]
	b.txnSchema = false
	b.table = [2]uint32{}
	b.records = AppendBegin(b.records, t)
}

// Reserve returns space in which to prepare the body of the next record. If that is large, this spares a copy:
// the body is moved to its place within the same memory.
func (b *Builder) Reserve(size int) ([]byte, error) {
	// headroom is for a Table record, and for the kind and length of the record itself.
	const headroom = 64
	if err := b.emitCommitted(); err != nil {
		return nil, err
	}
	start := len(b.records) + headroom
	if cap(b.records) < start+size {
		b.records = append(memory.Allocate(start + size + headroom)[:0], b.records...)
	}
	return b.records[start : start+size], nil
}

// Change adds a row or a truncate of the given table.
func (b *Builder) Change(oid, fingerprint uint32, r Record) error {
	if table := [2]uint32{oid, fingerprint}; table != b.table {
		b.table = table
		b.records = AppendTable(b.records, oid, fingerprint)
		if !slices.Contains(b.txnTables, oid) {
			b.txnTables = append(b.txnTables, oid)
		}
	}
	return b.add(r)
}

// Describe adds a table's description.
func (b *Builder) Describe(entry []byte) error {
	b.txnSchema = true
	b.table = [2]uint32{}
	return b.add(Record{Describe, entry})
}

// add appends a record. A transaction that has outgrown a chunk is emitted in parts, each in a chunk of
// its own.
func (b *Builder) add(r Record) error {
	b.records = r.Append(b.records)
	if len(b.records)-b.txnStart < ChunkSize {
		return nil
	}
	if err := b.emitCommitted(); err != nil {
		return err
	}
	b.updateHeader()
	b.chunk.Open = true
	return b.emitChunk(len(b.records))
}

// Commit closes the transaction, whose commit record ends at lsn.
func (b *Builder) Commit(lsn uint64) error {
	// A schema change, and the last part of a large transaction, share their chunk with no other transaction.
	alone := b.txnSchema || b.chunk.Part > 0
	if alone {
		if err := b.emitCommitted(); err != nil {
			return err
		}
	}
	b.updateHeader()
	b.records = AppendCommit(b.records, b.txn, lsn)
	b.chunk.Last = Position{Epoch: b.chunk.After.Epoch, LSN: lsn, Time: b.txn.Time}
	b.txnStart = len(b.records)
	if alone || len(b.records) >= ChunkSize {
		return b.emitChunk(len(b.records))
	}
	return nil
}

// Flush emits the transactions that have committed.
func (b *Builder) Flush() error { return b.emitCommitted() }

// emitCommitted emits what precedes the open transaction.
func (b *Builder) emitCommitted() error {
	if b.txnStart == 0 {
		return nil
	}
	return b.emitChunk(b.txnStart)
}

// updateHeader moves what is known of the open transaction into the chunk's header.
func (b *Builder) updateHeader() {
	for _, oid := range b.txnTables {
		if !slices.Contains(b.chunk.Tables, oid) {
			b.chunk.Tables = append(b.chunk.Tables, oid)
		}
	}
	b.chunk.Schema = b.chunk.Schema || b.txnSchema
	// Each part names its own tables, so that it can be filtered by itself.
	b.txnTables = b.txnTables[:0]
	b.txnSchema = false
	b.table = [2]uint32{}
}

// emitChunk emits the first n bytes of the records, and starts the next chunk with the rest.
func (b *Builder) emitChunk(n int) error {
	err := b.emit(b.chunk, b.records[:n])
	rest := b.records[n:]
	if cap(b.records) > maxCompressed {
		b.records = slices.Clone(rest) // the chunk may have taken that space
	} else {
		b.records = append(b.records[:0], rest...)
	}
	end := b.chunk.End()
	b.chunk = Chunk{After: end.After, Last: end.After, Part: end.Part}
	b.txnStart = 0
	return err
}
