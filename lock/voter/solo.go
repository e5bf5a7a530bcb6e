package voter

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/disk"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

const (
	// soloID has no node's name, so forgetting a node never removes it.
	soloID = suffixMark + "solo"
	// soloElection is how long the only member waits before it elects itself.
	soloElection = 20 * time.Millisecond
)

// Solo keeps a home's ledger, as a Raft cluster of one member. It stores and answers as the voters do, and needs no link.
type Solo struct {
	server *Server
	node   *raftNode
}

// OpenSolo opens or creates the ledger in a folder, and returns once that answers. An error that
// wraps disk.ErrBroken means that the state is damaged.
func OpenSolo(ctx context.Context, dir string, peers *quorum.Peers, issuer Issuer, log *slog.Logger) (*Solo, error) {
	store, err := openStore(dir)
	if err != nil {
		return nil, err
	}
	s := &Server{o: Options{Dir: dir, Log: log}, peers: peers, issuer: issuer}
	node, err := s.startSolo(store)
	if err != nil {
		store.close()
		return nil, err
	}
	solo := &Solo{server: s, node: node}
	for node.leading.Load() == nil {
		err := solo.Failure()
		if err == nil && !wake.After(ctx, soloElection/4) {
			err = ctx.Err()
		}
		if err != nil {
			solo.Close()
			return nil, err
		}
	}
	return solo, nil
}

func (s *Server) startSolo(store *store) (*raftNode, error) {
	config := s.raftConfig(soloID)
	config.HeartbeatTimeout = soloElection
	config.ElectionTimeout = soloElection
	config.LeaderLeaseTimeout = soloElection
	config.TrailingLogs = 0
	address, transport := raft.NewInmemTransport(soloID)
	node, err := s.newRaftNode(config, store, transport)
	if err != nil {
		return nil, err
	}
	if !node.hasLog() {
		members := raft.Configuration{Servers: []raft.Server{{ID: soloID, Address: address}}}
		if err := node.raft.BootstrapCluster(members).Error(); err != nil {
			_ = node.raft.Shutdown().Error() // always nil
			return nil, cmp.Or(store.failure(), requireReadable(s.o.Dir), fmt.Errorf("%w: %w", disk.ErrBroken, err))
		}
	}
	s.run(node)
	return node, nil
}

// Serve answers a client's request.
func (s *Solo) Serve(ctx context.Context, req quorum.Request) (quorum.Reply, error) {
	return s.server.Serve(ctx, req)
}

// Submit commits a command.
func (s *Solo) Submit(ctx context.Context, command ledger.Command) error {
	_, err := s.Serve(ctx, quorum.Request{Command: &command})
	return err
}

// Read runs f on the ledger, which f must not change or keep.
func (s *Solo) Read(f func(*ledger.Ledger)) { s.node.fsm.read(f) }

// Failure says why the ledger takes no more commands, or is nil. It must then be closed and opened again.
func (s *Solo) Failure() error {
	if err := s.node.store.failure(); err != nil {
		return err
	}
	return s.node.fsm.failure()
}

// Close ends the requests in progress.
func (s *Solo) Close() { s.node.close() }
