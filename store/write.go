package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"

	"satchel/internal/model/change"
	"satchel/internal/platform/disk"
)

// writer is one transaction on the file.
type writer struct {
	state
	chunks *bolt.Bucket
}

// update changes the file and its state together, or neither.
func (f *file) update(change func(*writer) error) error {
	w := writer{state: f.state.clone()}
	err := disk.Survive(func() error {
		return f.db.Update(func(tx *bolt.Tx) error {
			meta, err := tx.CreateBucketIfNotExists(metaBucket)
			if err != nil {
				return err
			}
			if w.chunks, err = tx.CreateBucketIfNotExists(chunkBucket); err != nil {
				return err
			}
			w.chunks.FillPercent = 1 // keys only ever grow
			if err := change(&w); err != nil {
				return err
			}
			encoded, err := json.Marshal(w.state)
			if err != nil {
				return err
			}
			return meta.Put(stateKey, encoded)
		})
	})
	if errors.Is(err, disk.ErrBroken) {
		return unusableFault(f.path, err)
	}
	if err == nil {
		f.state = w.state
	}
	return err
}

// append must follow writePieces.
func (w *writer) append(chunks []change.Chunk) error {
	for _, c := range chunks {
		value := binary.BigEndian.AppendUint64(nil, uint64(w.Total))
		if isHuge(c) {
			value = binary.BigEndian.AppendUint64(value, uint64(c.EncodedSize()))
		} else {
			value = c.Append(slices.Grow(value, c.Size()+24))
		}
		if err := w.chunks.Put(key(c.Start()), value); err != nil {
			return err
		}
		w.Total += backlogSize(c)
		w.Size += storedSize(value)
	}
	return nil
}

// trim drops the chunks that end at or before trimPoint, and then, if limit is not 0,
// more until the queue fits it. It drops only whole transactions, and never the
// one that is still being written.
func (w *writer) trim(trimPoint change.Position, limit int64) error {
	cursor := w.chunks.Cursor()
	var toDelete [][]byte
	w.Floor = w.Head
	for k, v := cursor.First(); k != nil; {
		start := keyPosition(k)
		size := int64(0)
		var keys [][]byte
		for ; k != nil && keyPosition(k) == start; k, v = cursor.Next() {
			keys = append(keys, k)
			size += storedSize(v)
		}
		end := w.Head
		if k != nil {
			end = keyPosition(k)
		}
		unfinished := !start.Before(w.Head)
		needed := trimPoint.Before(end)
		fits := limit == 0 || w.Size <= limit
		if unfinished || needed && fits {
			w.Floor = start
			break
		}
		toDelete = append(toDelete, keys...)
		w.Size -= size
	}
	for _, k := range toDelete {
		if err := w.chunks.Delete(k); err != nil {
			return err
		}
	}
	return w.dropPieces(nil, key(change.Cursor{After: w.Floor}))
}

// dropFrom drops the chunks that start at or after a position.
func (f *file) dropFrom(at change.Position) error {
	start := key(change.Cursor{After: at})
	var found bool
	err := f.view(func(tx *bolt.Tx) error {
		k, _ := tx.Bucket(chunkBucket).Cursor().Seek(start)
		found = k != nil
		return nil
	})
	if err != nil || !found {
		return err
	}
	return f.update(func(w *writer) error {
		var toDelete [][]byte
		cursor := w.chunks.Cursor()
		for k, v := cursor.Seek(start); k != nil; k, v = cursor.Next() {
			toDelete = append(toDelete, k)
			if len(toDelete) == 1 && len(v) >= 8 {
				w.Total = int64(binary.BigEndian.Uint64(v))
			}
			w.Size -= storedSize(v)
		}
		for _, k := range toDelete {
			if err := w.chunks.Delete(k); err != nil {
				return err
			}
		}
		return w.dropPieces(start, nil)
	})
}

// A bbolt file never shrinks, so one that is mostly empty is replaced by a copy.
// Capture waits meanwhile, so that is done only while there is little to copy.
const (
	minShrink = 4 << 20
	maxCopied = 64 << 20
)

func (f *file) shrink() error {
	info, err := os.Stat(f.path)
	if err != nil || info.Size() < minShrink || f.state.Size > min(maxCopied, info.Size()/16) {
		return err
	}
	temporary := f.path + ".new"
	if err := os.Remove(temporary); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	small, err := openBolt(temporary)
	if err != nil {
		return err
	}
	if err = disk.Survive(func() error { return bolt.Compact(small, f.db, 8<<20) }); err == nil {
		err = os.Rename(temporary, f.path)
	}
	if err != nil {
		return errors.Join(err, small.Close(), os.Remove(temporary))
	}
	f.swap.Lock()
	large := f.db
	f.db = small
	f.swap.Unlock()
	// The rename must be durable, or a crash would lose everything that is written to the new file.
	return errors.Join(disk.SyncFolder(f.path), large.Close())
}
