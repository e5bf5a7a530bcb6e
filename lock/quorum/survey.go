package quorum

import (
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/peer"
)

// standing is what a node says of itself.
type standing struct {
	Name   string   `json:"name"`
	Voters []string `json:"voters"`
	// ID is empty unless the node runs Raft.
	ID        raft.ServerID `json:"id"`
	LastIndex uint64        `json:"last_index"`
	// Elected is set once its state has been through an election.
	Elected bool `json:"elected"`
	Past    Past `json:"past"`
	// Users names the nodes that it knows to have locks set up.
	Users []string `json:"users,omitempty"`
	// Leader is whom it follows. Founded is set only by a leader, and names its cluster.
	Leader  string `json:"leader"`
	Founded int64  `json:"founded"`
}

func (q *Quorum) standing() standing {
	past, users := q.o.Past()
	s := standing{Name: q.o.Name, Voters: q.Voters(), Past: past, Users: slices.Concat(users, Users(q.o.Members()))}
	v := q.voter.Load()
	if v == nil {
		return s
	}
	// Founding writes term 1, and pre-voting keeps it there until a majority meets.
	s.ID, s.LastIndex, s.Elected = v.id, v.raft.LastIndex(), v.raft.CurrentTerm() > 1
	_, leader := v.raft.LeaderWithID()
	s.Leader = nameOf(leader)
	if v.reign.Load() != nil {
		s.Founded = v.machine.founded()
	}
	return s
}

// answers has the standing of each node that answered, by name.
type answers map[string]standing

// has reports whether the server itself answered, and not its node with a new disk.
func (a answers) has(s raft.Server) bool { return a[nameOf(s.ID)].ID == s.ID }

func (a answers) silent(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, heard := a[name]; return heard })
}

// survey asks the named nodes at once. It returns early when an answer is enough.
func (q *Quorum) survey(ctx context.Context, names []string, enough func(standing) bool) answers {
	return q.callAll(ctx, standingPath, names, enough)
}

func (q *Quorum) callAll(ctx context.Context, path string, names []string, enough func(standing) bool) answers {
	ctx, cancel := context.WithTimeout(ctx, q.o.ElectionTimeout)
	defer cancel()
	heard := answers{q.o.Name: q.standing()}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, m := range q.o.Members() {
		if m.Name == q.o.Name || !slices.Contains(names, m.Name) {
			continue
		}
		calls.Go(func() {
			s, err := peer.Call[struct{}, standing](ctx, q.o.Port, m.Address, path, struct{}{})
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
