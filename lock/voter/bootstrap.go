package voter

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// bootstrapDecision is what a voter without Raft state does next.
type bootstrapDecision int

const (
	keepWaiting bootstrapDecision = iota
	// bootstrapCluster writes the first configuration, which is the same at every voter.
	bootstrapCluster
	// joinCluster starts Raft under a new ID, and waits to be added by the leader.
	joinCluster
)

// decideBootstrap decides from the statuses of the nodes that answered, this one
// included. With keepWaiting it may give a problem for the operator.
//
// A majority that lost its disks looks like a majority that is new. So unless all
// are sure that they are new, every voter must answer that it has no state either.
func decideBootstrap(voters, alive []string, statuses quorum.Statuses) (_ bootstrapDecision, problem string) {
	allNew := true
	for _, status := range statuses {
		if status.Elected {
			return joinCluster, ""
		}
		allNew = allNew && status.History == quorum.NeverMember
	}
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		if other := statuses[name].Voters; len(other) > 0 && !slices.Equal(other, voters) {
			return keepWaiting, fmt.Sprintf("the voters cannot begin: this node's file lists %s, and that of %s lists %s; make them the same",
				list(voters), name, list(other))
		}
	}
	if len(statuses.Silent(alive)) > 0 {
		return keepWaiting, "" // that node will answer in a moment, or gossip will find it dead
	}
	silent := statuses.Silent(voters)
	majorityAnswered := 2*len(silent) < len(voters)
	switch {
	case len(silent) == 0, allNew && majorityAnswered:
		return bootstrapCluster, ""
	case majorityAnswered:
		return keepWaiting, fmt.Sprintf("this voter has no lock state, and %s may have it; start that node, or take it out of voters if it is gone for good", list(silent))
	}
	return keepWaiting, ""
}

// bootstrapLoop tries to bootstrap or join a cluster whenever this node is listed
// as a voter and has no Raft state.
func (s *Server) bootstrapLoop(ctx context.Context) {
	began := time.Now()
	interval := s.peers.ElectionTimeout / 15
	maxInterval := s.peers.ElectionTimeout / 3
	for wake.After(ctx, interval) {
		if s.stateFailure() != nil {
			interval = maxInterval
			continue
		}
		voters := s.peers.Voters()
		node := s.node.Load()
		if !slices.Contains(voters, s.peers.Name) || node.hasLog() {
			s.setProblem("")
			interval = maxInterval
			continue
		}
		interval = min(interval+interval/20, maxInterval)
		if s.peers.Admitted(ctx) != nil {
			continue
		}
		s.o.AwaitHistory(ctx) // it may be the only record of the nodes that hold keys
		alive := s.peers.Alive()
		statuses := s.pollPeers(ctx, slices.Concat(voters, alive), func(status quorum.PeerStatus) bool { return status.Elected })
		decision, problem := decideBootstrap(voters, alive, statuses)
		alone := len(statuses) == 1
		if alone && time.Since(began) < s.peers.ElectionTimeout/2 {
			continue // gossip has only just started, and may yet find a cluster
		}
		if ctx.Err() != nil {
			return
		}
		if err := s.bootstrapOrJoin(decision, voters); err != nil {
			problem = err.Error()
		}
		s.setProblem(problem)
	}
}

func (s *Server) bootstrapOrJoin(decision bootstrapDecision, voters []string) error {
	if decision == keepWaiting {
		return nil
	}
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.discarding || s.stateFailure() != nil {
		return nil
	}
	id := raft.ServerID(s.peers.Name)
	if decision == joinCluster {
		id += raft.ServerID(suffixMark + rand.Text()[:10])
	}
	node := s.node.Load()
	if node.hasLog() {
		return nil // a leader has sent entries since the poll
	}
	if node != nil && decision == bootstrapCluster && node.id != id {
		// The cluster that it was waiting to join has lost its state as well.
		s.node.Store(nil)
		node.close()
	}
	if s.node.Load() == nil {
		if err := s.open(id); err != nil {
			return err
		}
	}
	if decision == joinCluster {
		return nil
	}
	var first raft.Configuration
	for _, name := range voters {
		first.Servers = append(first.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	s.o.Log.Info("founding the lock cluster", "voters", list(voters))
	return s.node.Load().raft.BootstrapCluster(first).Error()
}

// beginTermCommand returns a new leader's first command. If that is to create the
// ledger, it lists the nodes that the ledger must wait for.
func (s *Server) beginTermCommand(ctx context.Context, node *raftNode) ledger.Command {
	begin := &ledger.BeginTerm{}
	if node.fsm.clusterID() == 0 && s.issuer == nil {
		var everyone []string
		for _, m := range s.peers.Members() {
			everyone = append(everyone, m.Name)
		}
		begin.Awaited = nodesToAwait(everyone, s.pollPeers(ctx, everyone, nil))
	}
	return ledger.Command{BeginTerm: begin}
}

// nodesToAwait lists the nodes that may hold keys of an earlier ledger, which has been lost.
// If any node has a record of one, that is all of them. Otherwise it is those that have locks set up, unless each
// says that it is new. One such word is not enough: a node beside a standby may not have seen its primary's record.
func nodesToAwait(members []string, statuses quorum.Statuses) []string {
	var nodes []string
	hadLedger := false
	for _, status := range statuses {
		nodes = append(nodes, status.LockNodes...)
		hadLedger = hadLedger || status.History == quorum.WasMember
	}
	mayBeOld := func(name string) bool { return statuses[name].History != quorum.NeverMember }
	if hadLedger {
		nodes = append(nodes, members...)
	} else if !slices.ContainsFunc(nodes, mayBeOld) {
		return nil
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
