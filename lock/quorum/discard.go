package quorum

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hashicorp/raft"
)

// Discard gives up Raft state that is older than what this node has since told the
// other voters, as after a restore. With it the node could help to elect a leader that
// lacks a grant. It then comes back like a voter that has lost its disk.
func (q *Quorum) Discard() error {
	q.lifecycle.Lock()
	defer q.lifecycle.Unlock()
	if v := q.node.Load(); v != nil {
		if isPair(servers(v.raft)) {
			return nil
		}
		q.o.Log.Warn("data_dir is an old copy, so this node gives up its lock state and joins the voters anew")
		q.node.Store(nil)
		v.close()
		q.discarding = true
	}
	if !q.discarding {
		return nil
	}
	// The state goes in one step, so that a crash cannot leave a part of it.
	aside := q.o.Dir + ".old"
	if err := errors.Join(os.RemoveAll(aside), os.Rename(q.o.Dir, aside)); err != nil {
		return fmt.Errorf("cannot remove the outdated lock state: %w; %s", err, wipeRemedy)
	}
	q.discarding = false
	return os.RemoveAll(aside)
}

// isPair reports whether there are just two voters. Each then has every committed entry
// and takes part in every election, so one that goes back in time can do no harm,
// whereas the other could not take it back in alone.
func isPair(members []raft.Server) bool {
	voting := slices.DeleteFunc(slices.Clone(members), func(s raft.Server) bool { return s.Suffrage != raft.Voter })
	return len(voting) == 2
}
