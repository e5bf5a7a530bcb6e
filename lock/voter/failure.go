package voter

import (
	"context"
	"errors"
	"fmt"

	"satchel/internal/platform/disk"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

const wipeRemedy = "stop the node and delete the folder raft in its data_dir; the other voters will then take it back in. " +
	"If they are no majority without it, stop every voter and delete that folder on each"

// cannotVote words a failure of the state on disk.
func (s *Server) cannotVote(err error) error {
	if _, newer := errors.AsType[ledger.NewerError](err); newer {
		return fmt.Errorf("this node cannot vote on locks: %w", err)
	}
	if errors.Is(err, disk.ErrBroken) {
		return fmt.Errorf("this node cannot vote on locks: %s: %w; %s", s.o.Dir, err, wipeRemedy)
	}
	return fmt.Errorf("this node cannot vote on locks: %s: %w; check the disk's free space and the permissions, and it votes again by itself; "+
		"if that cannot be mended, %s", s.o.Dir, err, wipeRemedy)
}

// stateFailure says why the state on disk cannot be used, or is nil. Raft does not run meanwhile.
func (s *Server) stateFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stateErr
}

func (s *Server) setStateFailure(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.stateErr == nil {
		s.o.Log.Error("the lock state cannot be used", "error", err)
	}
	if err == nil && s.stateErr != nil {
		s.o.Log.Info("the lock state can be used again")
	}
	s.stateErr = err
}

// watchState stops Raft when its store fails, and starts it again once the disk takes writes. Damage is left
// to the operator.
func (s *Server) watchState(ctx context.Context) {
	for {
		var failed <-chan struct{}
		if node := s.node.Load(); node != nil {
			failed = node.store.failed
		}
		select {
		case <-ctx.Done():
			return
		case <-failed:
			s.stopFailed()
		case <-wake.Beat(s.peers.ElectionTimeout):
			s.retryFailed()
		}
	}
}

func (s *Server) stopFailed() {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	node := s.node.Load()
	if node == nil || node.store.failure() == nil {
		return // it was replaced meanwhile
	}
	s.setStateFailure(s.cannotVote(node.store.failure()))
	s.node.Store(nil)
	node.close()
}

func (s *Server) retryFailed() {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if err := s.stateFailure(); err != nil && !errors.Is(err, disk.ErrBroken) {
		s.setStateFailure(s.resume())
	}
}
