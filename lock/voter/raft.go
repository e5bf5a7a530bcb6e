package voter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"satchel/internal/platform/disk"
	"satchel/lock/ledger"
)

const (
	logFile    = "raft.db"
	idKey      = "satchel id"
	versionKey = "satchel version"
)

// raftNode is a running Raft server, with its storage.
type raftNode struct {
	id        raft.ServerID
	raft      *raft.Raft
	fsm       *stateMachine
	store     *store
	snapshots *snapshotStore
	// cancelCalls ends the transport's calls to other members.
	cancelCalls func()
	// leading is set while this voter leads and has applied all earlier entries.
	leading atomic.Pointer[leaderTerm]

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// hasLog reports whether Raft is running and has any entry. The node may be nil.
func (node *raftNode) hasLog() bool { return node != nil && node.raft.LastIndex() > 0 }

func (node *raftNode) leaderName() string {
	_, id := node.raft.LeaderWithID()
	return nameOf(id)
}

// commit hands Raft all entries before it waits for any, so that they share a write to disk.
func (node *raftNode) commit(entries [][]byte) (results []applyResult, err error) {
	futures := make([]raft.ApplyFuture, len(entries))
	for i, entry := range entries {
		futures[i] = node.raft.Apply(entry, ioTimeout)
	}
	for _, future := range futures {
		// After a failure Raft may still be setting the response.
		result := applyResult{err: future.Error()}
		if result.err == nil {
			result, _ = future.Response().(applyResult)
		}
		results = append(results, result)
		err = cmp.Or(err, result.err)
	}
	return results, err
}

// resume starts Raft if an earlier run left state.
func (s *Server) resume() error {
	if _, err := os.Stat(filepath.Join(s.o.Dir, logFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.open("")
}

// open starts Raft under id, and stores that ID. If id is empty it uses the stored one,
// and does not start Raft if there is none. Any Raft log on disk must belong to the ID.
func (s *Server) open(id raft.ServerID) error {
	if err := s.openAndStart(id); err != nil {
		return s.cannotVote(err)
	}
	return nil
}

func (s *Server) openAndStart(id raft.ServerID) error {
	store, err := openStore(s.o.Dir)
	if err != nil {
		return err
	}
	id, err = s.loadOrStoreID(store, id)
	if err == nil && s.stateFailure() != nil {
		err = store.requireRoom()
	}
	if err != nil || id == "" {
		store.close()
		return err
	}
	if err := s.startRaft(store, id); err != nil {
		store.close()
		return err
	}
	return nil
}

func (s *Server) loadOrStoreID(store *store, id raft.ServerID) (raft.ServerID, error) {
	if id != "" {
		versionErr := store.SetUint64([]byte(versionKey), ledger.FirstFormat)
		idErr := store.Set([]byte(idKey), []byte(id))
		return id, errors.Join(versionErr, idErr)
	}
	stored, err := store.Get([]byte(idKey))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	id = raft.ServerID(stored)
	if nameOf(id) != s.peers.Name {
		return "", fmt.Errorf("it belongs to the node %q, and this one is named %q", nameOf(id), s.peers.Name)
	}
	return id, nil
}

func (s *Server) raftConfig(id raft.ServerID) *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = id
	c.HeartbeatTimeout = s.peers.ElectionTimeout
	c.ElectionTimeout = s.peers.ElectionTimeout
	c.LeaderLeaseTimeout = s.peers.ElectionTimeout
	// No request waits for followers to learn of a commit, so a shorter one would only add traffic.
	c.CommitTimeout = s.peers.ElectionTimeout / 5
	// Commands that arrive during one write to disk share the next.
	c.BatchApplyCh = true
	c.MaxAppendEntries = 512
	c.SnapshotInterval = 3 * s.peers.ElectionTimeout
	c.SnapshotThreshold = 8192
	c.TrailingLogs = 4096
	c.ShutdownOnRemove = false
	c.NoLegacyTelemetry = true
	// Raft logs many lines a second about a voter that is down, so all go to the debug level.
	c.Logger = hclog.New(&hclog.LoggerOptions{
		Name: "raft", DisableTime: true, Output: slog.NewLogLogger(s.o.Log.Handler(), slog.LevelDebug).Writer(),
	})
	return c
}

func (s *Server) startRaft(store *store, id raft.ServerID) error {
	config := s.raftConfig(id)
	layer := s.listener.layerFor(id)
	transport := &retryingTransport{layer: layer, retryEvery: s.peers.ElectionTimeout / 6}
	transport.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: layer, Logger: config.Logger, MaxPool: 3, Timeout: ioTimeout, MsgpackUseNewTimeFormat: true,
		// With the default of 2, an entry waits for the round trip of the one before.
		MaxRPCsInFlight: 128,
	})
	node, err := s.newRaftNode(config, store, transport)
	if err != nil {
		_ = transport.Close() // cannot fail
		return err
	}
	node.cancelCalls = layer.cancel
	transport.raft.Store(node.raft)
	s.run(node)
	return nil
}

func (s *Server) newRaftNode(config *raft.Config, store *store, transport raft.Transport) (*raftNode, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(s.o.Dir, 2, config.Logger)
	if err != nil {
		return nil, err
	}
	node := &raftNode{id: config.LocalID, fsm: newStateMachine(), store: store, snapshots: &snapshotStore{SnapshotStore: files}, cancelCalls: func() {}}
	// Raft panics if the log does not reach back to a snapshot that it can read.
	err = disk.Survive(func() (err error) {
		node.raft, err = raft.NewRaft(config, node.fsm, store, store, node.snapshots, transport)
		return err
	})
	if err != nil {
		// Raft does not say why it could not read a snapshot.
		return nil, cmp.Or(requireReadable(filepath.Join(s.o.Dir, "snapshots")), markDamage(cmp.Or(node.fsm.failure(), err)))
	}
	return node, nil
}

// run makes a node the server's, and has it lead whenever it is elected.
func (s *Server) run(node *raftNode) {
	ctx, stop := context.WithCancel(context.Background())
	node.stop = stop
	node.tasks.Go(func() { s.followElections(ctx, node) })
	s.node.Store(node)
}

// followElections runs lead for each term that this voter wins.
func (s *Server) followElections(ctx context.Context, node *raftNode) {
	leading := false
	for ctx.Err() == nil {
		term, end := context.WithCancel(ctx)
		var leader sync.WaitGroup
		if leading {
			leader.Go(func() { s.lead(term, node) })
		}
		select {
		case leading = <-node.raft.LeaderCh():
		case <-ctx.Done():
		}
		end()
		leader.Wait()
	}
}

// handOver transfers the leadership, if this node has it, which spares the cluster the wait for an election.
func (s *Server) handOver(node *raftNode) {
	if node.raft.State() != raft.Leader {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.peers.ElectionTimeout/2)
	defer cancel()
	members := servers(node.raft)
	statuses := s.pollPeers(ctx, names(members), nil)
	delete(statuses, s.peers.Name)
	answered := func(member raft.Server) bool { return hasAnswered(statuses, member) }
	if !isMajority(members, answered) {
		return // the others could not elect a leader without this node
	}
	for _, member := range withVote(members) {
		if answered(member) {
			// If the transfer fails, the others hold an election.
			_ = node.raft.LeadershipTransferToServer(member.ID, member.Address).Error()
			return
		}
	}
}

func (node *raftNode) close() {
	// The leader's work must end first, because Raft never answers the commands that are
	// still in its queue when it shuts down.
	node.stop()
	node.tasks.Wait()
	stopped := node.raft.Shutdown()
	node.cancelCalls()
	_ = stopped.Error() // always nil
	node.store.close()
}
