package voter

import (
	"errors"
	"fmt"
	"os"

	"github.com/hashicorp/raft"
)

// Discard gives up Raft state that is older than what this node has since told the
// other voters, as after a restore. With that state the node could help to elect a leader
// that lacks a grant. The node then joins again like a voter that has lost its disk.
//
// After an error the state is still there, so the caller must keep the node out of the
// cluster, and call Discard again, in this run or the next.
func (s *Server) Discard() error {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if failure := s.stateFailure(); failure != nil {
		// The state cannot be removed unread, as it may be that of one of two voters.
		err := fmt.Errorf("data_dir is an old copy, so this node stays out of the cluster until it is restarted "+
			"with lock state that it can open, or with none: %w", failure)
		s.setProblem(err.Error())
		return err
	}
	if node := s.node.Load(); node != nil {
		if isPair(servers(node.raft)) {
			return nil
		}
		s.o.Log.Warn("data_dir is an old copy, so this node gives up its lock state and joins the voters anew")
		s.node.Store(nil)
		node.close()
		s.discarding = true
	}
	if !s.discarding {
		return nil
	}
	// A rename removes the state in one step, so that a crash cannot leave a part of it.
	aside := s.o.Dir + ".old"
	if err := errors.Join(os.RemoveAll(aside), os.Rename(s.o.Dir, aside)); err != nil {
		return fmt.Errorf("cannot remove the outdated lock state: %w; %s", err, wipeRemedy)
	}
	s.discarding = false
	return os.RemoveAll(aside)
}

// isPair reports whether there are just two voters. Each then has every committed entry
// and takes part in every election, so one that goes back in time can do no harm,
// whereas the other alone would lack the majority to add it again.
func isPair(members []raft.Server) bool {
	return len(withVote(members)) == 2
}
