package store

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"

	bolt "go.etcd.io/bbolt"

	"satchel/internal/model/change"
	"satchel/internal/platform/memory"
)

// bbolt copies a value in memory to write it, and again whenever a neighbour changes. So a huge chunk is
// stored in pieces, which are written before it, a few at a time. Its own value is then a stub: the usual 8
// bytes, and 8 with the size of the encoded chunk. No whole chunk is as short as that.
const (
	stubSize     = 16
	pieceSize    = 1 << 20
	piecesAtOnce = 8
)

// A key is that of the chunk, and then the piece's offset in it.
var pieceBucket = []byte("pieces")

func isHuge(c change.Chunk) bool { return c.Size() >= memory.Huge }

// storedSize is what a chunk's value stands for on disk.
func storedSize(value []byte) int64 {
	if len(value) == stubSize {
		return 8 + int64(binary.BigEndian.Uint64(value[8:]))
	}
	return int64(len(value))
}

// writePieces writes those of the huge chunks. Until append has run, they belong to nothing.
func (f *file) writePieces(chunks []change.Chunk) error {
	for _, c := range chunks {
		if !isHuge(c) {
			continue
		}
		head, payload, checksum := c.Encode()
		pieces := slices.Concat([][]byte{head}, slices.Collect(slices.Chunk(payload, pieceSize)), [][]byte{checksum})
		offset := 0
		for some := range slices.Chunk(pieces, piecesAtOnce) {
			if err := f.update(func(w *writer) error { return w.putPieces(c.Start(), offset, some) }); err != nil {
				return err
			}
			for _, piece := range some {
				offset += len(piece)
			}
			runtime.GC() // or bbolt's copies would pile up to the size of the chunk
		}
	}
	return nil
}

func (w *writer) putPieces(chunk change.Cursor, offset int, pieces [][]byte) error {
	bucket, err := w.chunks.Tx().CreateBucketIfNotExists(pieceBucket)
	if err != nil {
		return err
	}
	w.Version = versionWithPieces
	if offset == 0 { // an earlier try may have left some
		if err := w.dropPieces(key(chunk), nil); err != nil {
			return err
		}
	}
	for _, piece := range pieces {
		if err := bucket.Put(binary.BigEndian.AppendUint32(key(chunk), uint32(offset)), piece); err != nil {
			return err
		}
		offset += len(piece)
	}
	return nil
}

// dropPieces drops those of the chunks from one key up to another, or to the end if that is nil.
func (w *writer) dropPieces(from, until []byte) error {
	bucket := w.chunks.Tx().Bucket(pieceBucket)
	if bucket == nil {
		return nil
	}
	var toDelete [][]byte
	cursor := bucket.Cursor()
	for k, _ := cursor.Seek(from); k != nil && (until == nil || bytes.Compare(k, until) < 0); k, _ = cursor.Next() {
		toDelete = append(toDelete, k)
	}
	for _, k := range toDelete {
		if err := bucket.Delete(k); err != nil {
			return err
		}
	}
	return nil
}

// readEncoded returns a copy of the encoded chunk in a value. If pieces are missing, its checksum fails.
func readEncoded(tx *bolt.Tx, k, value []byte) []byte {
	pieces := tx.Bucket(pieceBucket)
	if len(value) != stubSize || pieces == nil {
		return bytes.Clone(value[min(8, len(value)):])
	}
	encoded := memory.Allocate(int(binary.BigEndian.Uint32(value[12:])))[:0]
	cursor := pieces.Cursor()
	for at, piece := cursor.Seek(k); bytes.HasPrefix(at, k); at, piece = cursor.Next() {
		encoded = append(encoded, piece...)
	}
	return encoded
}
