// Package quorum keeps the ledger on the voters, with Raft, and carries every
// node's requests to their leader. It founds the cluster from the configured
// names and keeps its membership in step with them.
//
// Only the leader answers, so a node that does not vote stores nothing, and no
// request waits for a follower to learn of a commit.
package quorum

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/platform/peer"
)

const (
	// defaultElectionTimeout leaves room for several round trips between continents.
	defaultElectionTimeout = 1500 * time.Millisecond
	requestPath            = "/lock/1/request"
	statusPath             = "/lock/1/standing"
	namePath               = "/lock/1/name"
)

// Member is a node that gossip knows of.
type Member struct {
	Name, Address string
	Alive         bool
	// Voters is the list in that node's own file.
	Voters []string
}

// LockNodes names the members that have locks set up.
func LockNodes(members []Member) (names []string) {
	for _, m := range members {
		if len(m.Voters) > 0 {
			names = append(names, m.Name)
		}
	}
	return names
}

// History is whether a node has been part of a cluster before, by evidence that is
// kept apart from its Raft state.
type History string

// What a node can know of its past.
const (
	HistoryUnknown History = ""
	NeverMember    History = "newcomer"
	WasMember      History = "veteran"
)

// Options is what Start needs.
type Options struct {
	Name string
	// Dir is made when the node first votes.
	Dir     string
	Port    *peer.Port
	Voters  []string
	Members func() []Member
	// Admitted returns nil if this node may take part in the cluster. It may wait to find out.
	Admitted func(context.Context) error
	// History also names the nodes that had locks set up, by the same evidence.
	History func() (History, []string)
	Log     *slog.Logger
	// ElectionTimeout scales every other interval. Zero suits a WAN.
	ElectionTimeout time.Duration
}

// Quorum is one node's part in the cluster.
type Quorum struct {
	o        Options
	listener *raftListener
	voters   atomic.Pointer[[]string]
	// node is nil until the node has Raft state, or expects to be given some.
	node atomic.Pointer[raftNode]

	// lifecycle is held while the voter is made or given up. It guards discarding,
	// which is set while state that has been given up is still on disk.
	lifecycle  sync.Mutex
	discarding bool
	// searching admits one search for the leader at a time.
	searching chan struct{}

	mu sync.Mutex
	// leader is where the latest answer came from, unless a call there failed since.
	leader string
	// silent has the voters that the latest search did not hear from.
	silent []string
	// problem says why this node cannot vote or found the cluster yet.
	problem string

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Start serves the port until Close. State that cannot be opened is reported by
// Problems and only costs the node its vote.
func Start(o Options) *Quorum {
	o.ElectionTimeout = cmp.Or(o.ElectionTimeout, defaultElectionTimeout)
	ctx, stop := context.WithCancel(context.Background())
	q := &Quorum{o: o, stop: stop, searching: make(chan struct{}, 1)}
	q.SetVoters(o.Voters)
	q.listener = newRaftListener(o.Port, q.address)
	err := q.resume()
	peer.Serve(o.Port, requestPath, q.serve)
	o.Port.Exempt(namePath)
	peer.Serve(o.Port, namePath, func(context.Context, struct{}) (peerStatus, error) { return peerStatus{Name: o.Name}, nil })
	if err != nil {
		// It must not tell others that it has no state, so it tells them only that it runs.
		q.setProblem(err.Error())
		return q
	}
	peer.Serve(o.Port, statusPath, func(context.Context, struct{}) (peerStatus, error) { return q.status(), nil })
	q.tasks.Go(func() { q.bootstrapLoop(ctx) })
	return q
}

// Close hands the lead to another voter, if this one has it, and stops.
func (q *Quorum) Close() {
	q.stop()
	q.tasks.Wait()
	if v := q.node.Load(); v != nil {
		q.handOver(v)
		v.close()
	}
	q.listener.close()
}

// SetVoters takes up an edited file.
func (q *Quorum) SetVoters(names []string) {
	sorted := slices.Sorted(slices.Values(names))
	q.voters.Store(&sorted)
}

// Voters returns the configured names, sorted.
func (q *Quorum) Voters() []string { return *q.voters.Load() }

// Leader names the leader, or is empty while this node knows of none.
func (q *Quorum) Leader() string {
	if v := q.node.Load(); v != nil {
		if _, id := v.raft.LeaderWithID(); id != "" {
			return nameOf(id)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.leader
}

// Problems has a sentence for each fault that an operator should know of.
func (q *Quorum) Problems() []string {
	q.mu.Lock()
	problems := []string{q.problem}
	q.mu.Unlock()
	if v := q.node.Load(); v != nil {
		if err := v.fsm.failure(); err != nil {
			problems = append(problems, err.Error())
		}
		if r := v.leading.Load(); r != nil {
			problems = append(problems, r.problems.Load().otherCluster, r.problems.Load().membership)
		}
	}
	return slices.DeleteFunc(problems, func(p string) bool { return p == "" })
}

func (q *Quorum) setProblem(text string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.problem = text
}

var errUnknownNode = errors.New("gossip has not met that node")

func (q *Quorum) address(name string) (string, error) {
	for _, m := range q.o.Members() {
		if m.Name == name {
			return m.Address, nil
		}
	}
	return "", errUnknownNode
}

func (q *Quorum) alive() (names []string) {
	for _, m := range q.o.Members() {
		if m.Alive {
			names = append(names, m.Name)
		}
	}
	return names
}
