package voter

import (
	"sync"

	"github.com/hashicorp/raft"
)

// snapshotStore remembers why the last snapshot could not be saved. Raft only tries again, and its log grows
// meanwhile.
type snapshotStore struct {
	raft.SnapshotStore

	mu  sync.Mutex
	err error
}

func (s *snapshotStore) note(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

func (s *snapshotStore) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		s.note(err)
		return nil, err
	}
	return snapshotSink{SnapshotSink: sink, store: s}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	store *snapshotStore
}

func (s snapshotSink) Write(p []byte) (int, error) {
	n, err := s.SnapshotSink.Write(p)
	if err != nil {
		s.store.note(err)
	}
	return n, err
}

func (s snapshotSink) Close() error {
	err := s.SnapshotSink.Close()
	s.store.note(err)
	return err
}
