// Package voter is the server side of the locks. It replicates the ledger with Raft,
// bootstraps the cluster from the configured voters, and, while it leads, answers
// requests and keeps Raft's membership in step with the configuration files.
//
// Every node runs a Server, so that it can answer polls and become a voter when its
// file is reloaded. Only a voter runs Raft. Package quorum is the client.
package voter

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"satchel/internal/platform/peer"
	"satchel/lock/quorum"
)

// Options is what Start needs.
type Options struct {
	Peers *quorum.Peers
	// Dir is for the Raft state. It is made when the node first votes.
	Dir string
	// History returns what the node's databases have recorded: whether it was in a lock
	// cluster before, and which nodes had locks set up.
	History func() (quorum.History, []string)
	// AwaitHistory returns once each database's history has been read, or has failed to be.
	AwaitHistory func(context.Context)
	Log          *slog.Logger
}

// Server is one node's part in the Raft cluster.
type Server struct {
	o        Options
	peers    *quorum.Peers
	listener *raftListener
	// issuer is set in a Solo's server, which has no listener.
	issuer Issuer
	// node is nil until there is Raft state, or the server expects a leader to send some.
	node atomic.Pointer[raftNode]

	// lifecycle is held while node is started or stopped. It guards discarding,
	// which is set while state that has been given up is still on disk.
	lifecycle  sync.Mutex
	discarding bool

	mu sync.Mutex
	// problem says why this node cannot vote or bootstrap the cluster yet.
	problem  string
	stateErr error

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Start serves the peer port until Close. State that cannot be read or written is reported by
// Problems, and costs the node only its vote.
func Start(o Options) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{o: o, peers: o.Peers, stop: stop}
	port := s.peers.Port
	s.listener = newRaftListener(port, s.peers.Find)
	s.setStateFailure(s.resume())
	peer.Serve(port, quorum.RequestPath, s.Serve)
	peer.Serve(port, quorum.BatchPath, s.ServeBatch)
	peer.Serve(port, quorum.NamePath, func(context.Context, struct{}) (quorum.PeerStatus, error) {
		return quorum.PeerStatus{Name: s.peers.Name}, nil
	})
	peer.Serve(port, quorum.StatusPath, func(context.Context, struct{}) (quorum.PeerStatus, error) {
		// While the state cannot be used, the status would say that there is none, and the others might
		// bootstrap a new cluster on the strength of that. The failure may begin or end at any moment.
		before := s.stateFailure()
		status := s.Status()
		return status, cmp.Or(before, s.stateFailure())
	})
	s.tasks.Go(func() { s.watchState(ctx) })
	s.tasks.Go(func() { s.bootstrapLoop(ctx) })
	return s
}

// Close transfers the leadership to another voter, if this one has it, and stops.
func (s *Server) Close() {
	s.stop()
	s.tasks.Wait()
	if node := s.node.Load(); node != nil {
		s.handOver(node)
		node.close()
	}
	s.listener.close()
}

// Status is this node's answer to a poll.
func (s *Server) Status() quorum.PeerStatus {
	history, recorded := s.o.History()
	status := quorum.PeerStatus{
		Name:      s.peers.Name,
		Voters:    s.peers.Voters(),
		History:   history,
		LockNodes: slices.Concat(recorded, quorum.LockNodes(s.peers.Members())),
	}
	node := s.node.Load()
	if node == nil {
		return status
	}
	status.ID = node.id
	status.LastIndex = node.raft.LastIndex()
	// Bootstrapping writes term 1, and pre-voting keeps it there until a majority meets.
	status.Elected = node.raft.CurrentTerm() > 1
	status.Leader = node.leaderName()
	if node.leading.Load() != nil {
		status.ClusterID = node.fsm.clusterID()
	}
	return status
}

// Leader names the leader. It is empty unless this node runs Raft and knows of one.
func (s *Server) Leader() string {
	node := s.node.Load()
	if node == nil {
		return ""
	}
	return node.leaderName()
}

// Problems has a sentence for each fault that an operator should know of.
func (s *Server) Problems() []string {
	s.mu.Lock()
	problems := []string{s.problem}
	s.mu.Unlock()
	if err := s.stateFailure(); err != nil {
		problems = append(problems, err.Error())
	}
	if node := s.node.Load(); node != nil {
		if err := node.snapshots.failure(); err != nil {
			problems = append(problems, fmt.Sprintf("cannot save a snapshot of the locks: %v; check the disk's free space and the permissions", err))
		}
		if err := node.fsm.failure(); err != nil {
			problems = append(problems, err.Error())
		}
		if term := node.leading.Load(); term != nil {
			found := term.problems.Load()
			problems = append(problems, found.otherCluster, found.membership)
		}
	}
	return slices.DeleteFunc(problems, func(p string) bool { return p == "" })
}

func (s *Server) setProblem(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problem = text
}

func (s *Server) pollPeers(ctx context.Context, names []string, enough func(quorum.PeerStatus) bool) quorum.Statuses {
	return s.peers.Poll(ctx, s.Status(), names, enough)
}
