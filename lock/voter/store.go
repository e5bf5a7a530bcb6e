package voter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"satchel/internal/platform/disk"
	"satchel/lock/ledger"
)

// currentTermKey is where Raft keeps its term.
const currentTermKey = "CurrentTerm"

// store is Raft's log and settings. Raft panics when it cannot read an entry or save its term, so the log is
// checked and read into memory at the start, and no later read of it can fail.
//
// The first failure is final: the store takes no more writes, so this voter grants no vote and confirms no
// entry until the store has been opened again.
type store struct {
	*raft.InmemStore
	// failed is closed at the first failure.
	failed chan struct{}

	mu   sync.Mutex
	file *raftboltdb.BoltStore
	err  error
}

func openStore(dir string) (*store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, logFile)
	indexes, err := inspectFile(path)
	if err != nil {
		return nil, err
	}
	s := &store{InmemStore: raft.NewInmemStore(), failed: make(chan struct{})}
	// The list of free pages is saved. Otherwise bbolt would rebuild it after a failed write, on a goroutine of
	// its own whose panics cannot be caught.
	options := raftboltdb.Options{
		Path:                    path,
		BoltOptions:             &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType},
		MsgpackUseNewTimeFormat: true,
	}
	err = disk.Survive(func() (err error) {
		s.file, err = raftboltdb.New(options)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := disk.Survive(func() error { return s.load(indexes) }); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *store) load(indexes []uint64) error {
	for _, index := range indexes {
		var entry raft.Log
		if err := s.file.GetLog(index, &entry); err != nil {
			return fmt.Errorf("%w: entry %d: %w", disk.ErrBroken, index, err)
		}
		if entry.Index != index || !isIntact(&entry) {
			return fmt.Errorf("%w: entry %d", disk.ErrBroken, index)
		}
		entry.Extensions = nil
		if err := s.InmemStore.StoreLog(&entry); err != nil {
			return err
		}
	}
	return nil
}

// checksum is kept in the Extensions of an entry on disk, which Raft itself does not use.
func checksum(entry *raft.Log) []byte {
	header := binary.BigEndian.AppendUint64([]byte{byte(entry.Type)}, entry.Term)
	sum := crc32.Update(crc32.ChecksumIEEE(header), crc32.IEEETable, entry.Data)
	return binary.BigEndian.AppendUint32(nil, sum)
}

// isIntact checks a stored entry. One from the first release has no checksum, and must at least be readable.
func isIntact(entry *raft.Log) bool {
	if len(entry.Extensions) > 0 {
		return slices.Equal(entry.Extensions, checksum(entry))
	}
	if entry.Type != raft.LogCommand {
		return entry.Type <= raft.LogConfiguration
	}
	_, err := decode(entry.Data)
	_, isNewer := errors.AsType[ledger.NewerError](err)
	return err == nil || isNewer
}

// use runs f on the file, unless that has failed before.
func (s *store) use(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	err := disk.Survive(f)
	if err != nil && !errors.Is(err, raftboltdb.ErrKeyNotFound) {
		s.err = err
		close(s.failed)
	}
	return err
}

func (s *store) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *store) StoreLogs(entries []*raft.Log) error {
	summed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		summed[i] = new(*entry)
		summed[i].Extensions = checksum(entry)
	}
	if err := s.use(func() error { return s.file.StoreLogs(summed) }); err != nil {
		return err
	}
	return s.InmemStore.StoreLogs(entries)
}

func (s *store) DeleteRange(first, last uint64) error {
	if err := s.use(func() error { return s.file.DeleteRange(first, last) }); err != nil {
		return err
	}
	return s.InmemStore.DeleteRange(first, last)
}

func (s *store) Get(key []byte) (value []byte, _ error) {
	err := s.use(func() (err error) {
		value, err = s.file.Get(key)
		return err
	})
	return value, err
}

func (s *store) GetUint64(key []byte) (value uint64, _ error) {
	err := s.use(func() (err error) {
		value, err = s.file.GetUint64(key)
		return err
	})
	return value, err
}

func (s *store) Set(key, value []byte) error {
	return s.use(func() error { return s.file.Set(key, value) })
}

// SetUint64 hides a failure to save the term, at which Raft would panic. That is safe, because a voter
// commits itself to a term only by saving a vote or an entry, and both now fail.
func (s *store) SetUint64(key []byte, value uint64) error {
	err := s.use(func() error { return s.file.SetUint64(key, value) })
	if string(key) == currentTermKey {
		return nil
	}
	return err
}

// requireRoom fails unless the file can grow, so that a voter on a full disk does not come and go.
func (s *store) requireRoom() error {
	key := []byte("satchel room")
	if err := s.Set(key, make([]byte, 256<<10)); err != nil {
		return err
	}
	return s.Set(key, nil)
}

// close leaves a file open at which bbolt has panicked, as that may have left it locked.
func (s *store) close() {
	if !errors.Is(s.failure(), disk.ErrBroken) {
		_ = s.file.Close() // every write was synced
	}
}
