package quorum

import (
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/peer"
)

// peerStatus is what a node says of itself.
type peerStatus struct {
	Name   string   `json:"name"`
	Voters []string `json:"voters"`
	// ID is empty unless the node runs Raft.
	ID        raft.ServerID `json:"id"`
	LastIndex uint64        `json:"last_index"`
	// Elected is set once its state has been through an election.
	Elected bool    `json:"elected"`
	History History `json:"past"`
	// LockNodes names the nodes that it knows to have locks set up.
	LockNodes []string `json:"users,omitempty"`
	// Leader is whom it follows. Founded is set only by a leader, and names its cluster.
	Leader    string `json:"leader"`
	ClusterID int64  `json:"founded"`
}

func (q *Quorum) status() peerStatus {
	past, users := q.o.History()
	s := peerStatus{Name: q.o.Name, Voters: q.Voters(), History: past, LockNodes: slices.Concat(users, LockNodes(q.o.Members()))}
	v := q.node.Load()
	if v == nil {
		return s
	}
	// Founding writes term 1, and pre-voting keeps it there until a majority meets.
	s.ID, s.LastIndex, s.Elected = v.id, v.raft.LastIndex(), v.raft.CurrentTerm() > 1
	_, leader := v.raft.LeaderWithID()
	s.Leader = nameOf(leader)
	if v.leading.Load() != nil {
		s.ClusterID = v.fsm.clusterID()
	}
	return s
}

// peerStatuses has the standing of each node that answered, by name.
type peerStatuses map[string]peerStatus

// has reports whether the server itself answered, and not its node with a new disk.
func (a peerStatuses) has(s raft.Server) bool { return a[nameOf(s.ID)].ID == s.ID }

func (a peerStatuses) silent(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, heard := a[name]; return heard })
}

// pollPeers asks the named nodes at once. It returns early when an answer is enough.
func (q *Quorum) pollPeers(ctx context.Context, names []string, enough func(peerStatus) bool) peerStatuses {
	return q.callAll(ctx, statusPath, names, enough)
}

func (q *Quorum) callAll(ctx context.Context, path string, names []string, enough func(peerStatus) bool) peerStatuses {
	ctx, cancel := context.WithTimeout(ctx, q.o.ElectionTimeout)
	defer cancel()
	heard := peerStatuses{q.o.Name: q.status()}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, m := range q.o.Members() {
		if m.Name == q.o.Name || !slices.Contains(names, m.Name) {
			continue
		}
		calls.Go(func() {
			s, err := peer.Call[struct{}, peerStatus](ctx, q.o.Port, m.Address, path, struct{}{})
			if err != nil || s.Name != m.Name {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			heard[s.Name] = s
			if enough != nil && enough(s) {
				cancel()
			}
		})
	}
	calls.Wait()
	return heard
}

// Silent picks the nodes that do not answer. One that cannot vote may still hold locks, and is not silent.
func (q *Quorum) Silent(ctx context.Context, nodes []string) []string {
	return q.callAll(ctx, namePath, nodes, nil).silent(nodes)
}

func names(members []raft.Server) []string {
	list := make([]string, len(members))
	for i, s := range members {
		list[i] = nameOf(s.ID)
	}
	return list
}

// isMajority reports whether more than half of those with a vote count.
func isMajority(members []raft.Server, counts func(raft.Server) bool) bool {
	lead := 0
	for _, s := range members {
		switch {
		case s.Suffrage != raft.Voter:
		case counts(s):
			lead++
		default:
			lead--
		}
	}
	return lead > 0
}
