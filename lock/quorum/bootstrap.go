package quorum

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

// bootstrapDecision is how a voter without state gets some.
type bootstrapDecision int

const (
	keepWaiting bootstrapDecision = iota
	// bootstrapCluster writes the same first configuration as every other founder.
	bootstrapCluster
	// joinCluster waits, under a new ID, to be added by the leader.
	joinCluster
)

// decideBootstrap decides from what the nodes that answered say, this one
// included. To stay it gives the reason.
//
// A majority that lost its disks looks like a majority that is new. So unless
// all are sure that they are new, founding needs every voter to say that it has
// no state either.
func decideBootstrap(voters, alive []string, heard peerStatuses) (bootstrapDecision, string) {
	allNew := true
	for _, s := range heard {
		if s.Elected {
			return joinCluster, ""
		}
		allNew = allNew && s.History == NeverMember
	}
	for _, name := range slices.Sorted(maps.Keys(heard)) {
		if other := heard[name].Voters; len(other) > 0 && !slices.Equal(other, voters) {
			return keepWaiting, fmt.Sprintf("the voters cannot begin: this node's file lists %s, and that of %s lists %s; make them the same",
				list(voters), name, list(other))
		}
	}
	if len(heard.silent(alive)) > 0 {
		return keepWaiting, "" // it will answer in a moment, or be found dead
	}
	silent := heard.silent(voters)
	switch {
	case len(silent) == 0, allNew && 2*len(silent) < len(voters):
		return bootstrapCluster, ""
	case 2*len(silent) < len(voters):
		return keepWaiting, fmt.Sprintf("this voter has no lock state, and %s may have it; start that node, or take it out of voters if it is gone for good", list(silent))
	}
	return keepWaiting, ""
}

func list(names []string) string { return strings.Join(names, ", ") }

// bootstrapLoop looks for an entrance whenever this node is listed as a voter and has no state.
func (q *Quorum) bootstrapLoop(ctx context.Context) {
	began := time.Now()
	pace := q.o.ElectionTimeout / 15
	for wake.After(ctx, pace) {
		voters := q.Voters()
		v := q.node.Load()
		if !slices.Contains(voters, q.o.Name) || v != nil && v.raft.LastIndex() > 0 {
			q.setProblem("")
			pace = q.o.ElectionTimeout / 3
			continue
		}
		pace = min(pace+pace/20, q.o.ElectionTimeout/3)
		if q.o.Admitted(ctx) != nil {
			continue
		}
		alive := q.alive()
		heard := q.pollPeers(ctx, slices.Concat(voters, alive), func(s peerStatus) bool { return s.Elected })
		how, obstacle := decideBootstrap(voters, alive, heard)
		if len(heard) == 1 && time.Since(began) < q.o.ElectionTimeout/2 || ctx.Err() != nil {
			continue // gossip may be about to bring news of a cluster
		}
		if err := q.bootstrapOrJoin(how, voters); err != nil {
			obstacle = err.Error()
		}
		q.setProblem(obstacle)
	}
}

func (q *Quorum) bootstrapOrJoin(how bootstrapDecision, voters []string) error {
	if how == keepWaiting {
		return nil
	}
	q.lifecycle.Lock()
	defer q.lifecycle.Unlock()
	if q.discarding {
		return nil
	}
	id := raft.ServerID(q.o.Name)
	if how == joinCluster {
		id += raft.ServerID(suffixMark + rand.Text()[:10])
	}
	v := q.node.Load()
	if v != nil && v.raft.LastIndex() > 0 {
		return nil // a leader got in first
	}
	if v != nil && how == bootstrapCluster && v.id != id {
		// The cluster that it waited to join has lost its state as well.
		q.node.Store(nil)
		v.close()
	}
	if q.node.Load() == nil {
		if err := q.open(id); err != nil {
			return err
		}
	}
	if how == joinCluster {
		return nil
	}
	var first raft.Configuration
	for _, name := range voters {
		first.Servers = append(first.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	q.o.Log.Info("founding the lock cluster", "voters", list(voters))
	return q.node.Load().raft.BootstrapCluster(first).Error()
}

// beginTermCommand is the command that begins a term. The first one founds the ledger.
func (q *Quorum) beginTermCommand(ctx context.Context, v *raftNode) ledger.Command {
	open := &ledger.BeginTerm{}
	if v.fsm.clusterID() == 0 {
		var everyone []string
		for _, m := range q.o.Members() {
			everyone = append(everyone, m.Name)
		}
		open.Awaited = nodesToAwait(everyone, q.pollPeers(ctx, everyone, nil))
	}
	return ledger.Command{BeginTerm: open}
}

// nodesToAwait lists the nodes that may hold keys of an earlier ledger, which has been lost.
// If any node remembers one, that is all of them. Otherwise it is those that have locks
// set up and cannot say that they are new, because they or their servers are down.
func nodesToAwait(members []string, heard peerStatuses) []string {
	var nodes []string
	remembered := false
	for _, s := range heard {
		nodes = append(nodes, s.LockNodes...)
		remembered = remembered || s.History == WasMember
	}
	if remembered {
		nodes = append(nodes, members...)
	} else {
		nodes = slices.DeleteFunc(nodes, func(name string) bool { return heard[name].History == NeverMember })
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
