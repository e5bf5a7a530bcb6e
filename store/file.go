package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
)

// These are the formats of the file and of the chunks in it. A file has the first until it gets a huge chunk.
const firstVersion, versionWithPieces = 1, 2

var (
	metaBucket = []byte("meta")
	stateKey   = []byte("state")
	// A key is the cursor at which its chunk starts. A value is 8 bytes with the sum of backlogSize over all
	// earlier chunks, and then the chunk, unless that is in pieces.
	chunkBucket = []byte("chunks")
)

// state is written with every change to the chunks.
type state struct {
	Version    int                        `json:"version"`
	Head       change.Position            `json:"head"`
	Floor      change.Position            `json:"floor"`
	DecodedLSN uint64                     `json:"through"`
	Size       int64                      `json:"size"`
	Total      int64                      `json:"total"`
	Acks       map[string]change.Position `json:"acks"`
	Sent       map[string]change.Position `json:"sent"`
}

func (s state) clone() state {
	acks := map[string]change.Position{}
	sent := map[string]change.Position{}
	maps.Copy(acks, s.Acks)
	maps.Copy(sent, s.Sent)
	s.Acks = acks
	s.Sent = sent
	return s
}

// backlogSize is what a chunk adds to a replica's backlog. Heartbeats add nothing, so that a replica that
// has all the data has no backlog.
func backlogSize(c change.Chunk) int64 {
	if c.Idle() {
		return 0
	}
	return int64(c.Size())
}

func key(at change.Cursor) []byte {
	k := binary.BigEndian.AppendUint64(make([]byte, 0, 20), at.After.Epoch)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(k, at.After.LSN), at.Part)
}

// keyPosition returns the position in a key. It has no Time, which only the chunk records.
func keyPosition(k []byte) change.Position {
	return change.Position{Epoch: binary.BigEndian.Uint64(k), LSN: binary.BigEndian.Uint64(k[8:])}
}

// file is the bbolt file. Callers must serialise writes, and may use state only under the same lock.
type file struct {
	path  string
	state state

	swap sync.RWMutex // held to replace db
	db   *bolt.DB
}

func openBolt(path string) (*bolt.DB, error) {
	// A large map spares writers from waiting for readers as the file grows.
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType, InitialMmapSize: 1 << 30})
	if err == nil {
		db.AllocSize = 1 << 20
	}
	return db, err
}

func openFile(path string) (*file, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f := &file{path: path, state: state{Version: firstVersion}}
	isNew := true
	err := disk.Survive(func() (err error) {
		if f.db, err = openBolt(path); err != nil {
			return err
		}
		return f.db.View(func(tx *bolt.Tx) error {
			if meta := tx.Bucket(metaBucket); meta != nil {
				isNew = false
				return json.Unmarshal(meta.Get(stateKey), &f.state)
			}
			return nil
		})
	})
	switch {
	case f.state.Version != firstVersion && f.state.Version != versionWithPieces:
		err = &status.Fault{
			Cause:  fmt.Sprintf("the queue %s has version %d, and this Satchel knows version %d", path, f.state.Version, versionWithPieces),
			Remedy: "run the release that wrote it, or a later one",
		}
	case err != nil:
		err = unusableFault(path, err)
	case isNew: // any other must open on a full disk too, so that replicas can drain it
		err = f.update(func(*writer) error { return nil })
	}
	if err != nil && f.db != nil {
		_ = f.db.Close() // err says more
	}
	return f, err
}

func unusableFault(path string, err error) error {
	return &status.Fault{
		Cause: "cannot use the queue " + path, Detail: err.Error(), Err: err,
		Remedy: "check its disk and permissions; if the file is damaged, stop the node and move it away, and replicas that are behind will be copied again",
	}
}

func (f *file) close() error { return f.db.Close() }

func (f *file) view(read func(*bolt.Tx) error) error {
	f.swap.RLock()
	defer f.swap.RUnlock()
	err := disk.Survive(func() error { return f.db.View(read) })
	if errors.Is(err, disk.ErrBroken) {
		return unusableFault(f.path, err)
	}
	return err
}

type damageError struct {
	until change.Position // the first position after the damage
	err   error
}

func (e *damageError) Error() string { return fmt.Sprintf("before %s: %v", e.until, e.err) }

// read returns about size bytes of chunks, from the last that starts at or before at.
func (f *file) read(at change.Cursor, size int) (chunks []change.Chunk, err error) {
	err = f.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(chunkBucket).Cursor()
		for k, v := seekAtOrBefore(cursor, key(at)); k != nil && size > 0; k, v = cursor.Next() {
			c, err := parseChunk(k, readEncoded(tx, k, v))
			if err != nil && len(chunks) == 0 {
				return &damageError{until: nextCommit(tx, keyPosition(k)), err: err}
			}
			if err != nil {
				break
			}
			chunks = append(chunks, c)
			size -= int(storedSize(v))
		}
		return nil
	})
	return chunks, err
}

func parseChunk(k, encoded []byte) (change.Chunk, error) {
	c, err := change.ParseChunk(encoded)
	if err == nil && !bytes.Equal(k, key(c.Start())) {
		err = change.ErrDamaged
	}
	return c, err
}

func seekAtOrBefore(cursor *bolt.Cursor, target []byte) (k, v []byte) {
	k, v = cursor.Seek(target)
	if k == nil {
		return cursor.Last()
	}
	if !bytes.Equal(k, target) {
		return cursor.Prev()
	}
	return k, v
}

// nextCommit returns the position at which the chunks that start at after end. That is where the next
// chunk starts, or else the head.
func nextCommit(tx *bolt.Tx, after change.Position) change.Position {
	after.LSN++
	if k, _ := tx.Bucket(chunkBucket).Cursor().Seek(key(change.Cursor{After: after})); k != nil {
		return keyPosition(k)
	}
	if head := readState(tx).Head; after.Before(head) {
		return head
	}
	return after
}

func readState(tx *bolt.Tx) (s state) {
	_ = json.Unmarshal(tx.Bucket(metaBucket).Get(stateKey), &s) // it was parsed at opening, or written since
	return s
}

// backlog returns the bytes of changes in the file that follow a position.
func (f *file) backlog(after change.Position) (backlog int64) {
	_ = f.view(func(tx *bolt.Tx) error { // a reader reports any damage
		s := readState(tx)
		_, v := seekAtOrBefore(tx.Bucket(chunkBucket).Cursor(), key(change.Cursor{After: after}))
		if len(v) >= 8 && after.Before(s.Head) {
			backlog = s.Total - int64(binary.BigEndian.Uint64(v))
		}
		return nil
	})
	return backlog
}
