// Package lock gives transactions cluster-wide locks that end with them and hand
// their writes to the next holder.
//
// A SQL function asks the node beside it, through package endpoint. The node claims
// the key from the voters' leader, waits until its replicas have what earlier holders
// wrote, and answers (acquire.go). It then watches the transaction, and releases its
// keys only when PostgreSQL says that it has ended (watch.go). The node keeps nothing
// that it needs after a restart: the leader tells it which of its transactions have
// claims (report.go).
//
// Package quorum is the client that reaches the leader, voter is the Raft server,
// ledger is the state that Raft replicates, and release has the rules for releasing.
// A key with a home is claimed from that database's own ledger, which package home keeps.
package lock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/platform/endpoint"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/lock/home"
	"satchel/lock/quorum"
	"satchel/lock/voter"
)

// Replication is what locks need from the rest of the node, which implements it in node/replication.go.
type Replication interface {
	// IsOrigin reports whether the commits of a local database are captured.
	IsOrigin(database string) bool
	// CommitBarrier returns a position at or after every transaction that a local database
	// committed before the call. It is zero if the database is not an origin.
	CommitBarrier(ctx context.Context, database string) (change.Position, error)
	// PositionCovering takes a decoded commit, and returns a position that a replica
	// reaches only with all of that commit's rows, even those that the log left out.
	PositionCovering(ctx context.Context, database string, commit change.LockedCommit) (change.Position, error)
	// AwaitPositions returns once a local database can read each origin's commits up to
	// its position. It ignores origins that it replicates nothing from. If ctx ends
	// first, the error names a stream that is behind, and says how it is doing.
	AwaitPositions(ctx context.Context, replica string, positions map[string]change.Position) error
	// HasPositions reports whether AwaitPositions would return at once.
	HasPositions(ctx context.Context, replica string, positions map[string]change.Position) bool
	// Opened is a number that grows whenever a local database becomes the primary of a table that had another.
	Opened(database string) uint64
	// AwaitOpenings returns once no table of a local database is between streams, as far as it has moved to
	// or from some origins. Those have their numbers from Opened.
	AwaitOpenings(ctx context.Context, replica string, opened map[string]uint64) error
	// AdvancePast returns once all of a local origin's later commits will lie past a position.
	// A database that was restored to an earlier point gets a new epoch for that.
	AdvancePast(ctx context.Context, database string, at change.Position) error
	// Acknowledged is the position that every replica of a local origin has stored durably.
	Acknowledged(database string) change.Position
	// Predecessors names the other nodes whose transactions in a local database this node answers for, after a failover.
	Predecessors(database string) []string
}

// Member is a node that gossip knows of.
type Member = quorum.Member

// Options is what Start needs.
type Options struct {
	Name, DataDir string
	Voters        []string
	// Databases has the way to each local database, by name. One that refuses is not this node's to serve.
	Databases map[string]*pg.Target
	Port      *peer.Port
	// Endpoint must serve the same databases, and be closed before the Service. The Service
	// publishes it in each database, as no call may arrive before the history has been read there.
	Endpoint *endpoint.Server
	Members  func() []Member
	Topology quorum.Topology
	// Admitted returns nil if this node may take part in the cluster. It may wait to find out.
	Admitted func(context.Context) error
	// Refusal, if set, is why this node may take no lock.
	Refusal     error
	Replication Replication
	Log         *slog.Logger
}

// localVoter is this node's Raft server. Requests reach it only through the client.
type localVoter interface {
	Problems() []string
	Discard() error
	Close()
}

// Service is the locks of one node.
type Service struct {
	o         Options
	databases map[string]*database
	peers     *quorum.Peers
	client    *quorum.Client
	voter     localVoter
	directory *home.Directory
	// attempts numbers the tickets. It starts from the clock, to stay above an earlier run's numbers.
	attempts atomic.Uint64

	mu   sync.Mutex
	ctx  context.Context
	stop context.CancelFunc
	// tasks is added to through spawn only.
	tasks sync.WaitGroup
}

// Start serves locks until Close. It needs neither the databases nor the voters to be up.
func Start(o Options) (*Service, error) {
	s := &Service{o: o, databases: map[string]*database{}}
	for name, target := range o.Databases {
		d, err := newDatabase(name, target)
		if err != nil {
			s.closePools()
			return nil, fmt.Errorf("database %s: %w", name, err)
		}
		s.databases[name] = d
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.attempts.Store(uint64(time.Now().UnixNano()))
	s.peers = quorum.NewPeers(quorum.Config{Name: o.Name, Port: o.Port, Members: o.Members, Topology: o.Topology, Admitted: o.Admitted}, o.Voters)
	server := voter.Start(voter.Options{Peers: s.peers, Dir: filepath.Join(o.DataDir, "raft"), History: s.history, AwaitHistory: s.awaitHistory, Log: o.Log})
	s.voter = server
	s.client = quorum.NewClient(s.peers, server)
	homesDir := filepath.Join(o.DataDir, "homes")
	s.directory = home.OpenDirectory(homesDir+".json", o.Log)
	for name, d := range s.databases {
		d.keeper = home.NewKeeper(home.Options{
			Database: name, Dir: filepath.Join(homesDir, name), Pool: d.pool, Site: site{s, d},
			Peers: s.peers, Voters: s.client.For(name), Directory: s.directory, Log: o.Log,
		})
	}

	endpoint.Handle(o.Endpoint, "lock", s.lock)
	endpoint.Handle(o.Endpoint, "current_position", s.currentPosition)
	endpoint.Handle(o.Endpoint, "wait_for", s.waitFor)
	peer.Serve(o.Port, checkPath, s.check)
	peer.Serve(o.Port, waitingPath, s.waitOfHolder)
	peer.Serve(o.Port, quorum.HomePath, s.serveHome)
	for _, d := range s.databases {
		s.spawn(func(ctx context.Context) { s.announceEndpoint(ctx, d) })
		s.spawn(func(ctx context.Context) { s.watch(ctx, d) })
		s.spawn(d.keeper.Run)
	}
	s.spawn(s.report)
	s.spawn(s.reportToHomes)
	s.spawn(s.answerRecoveries)
	return s, nil
}

// Close stops serving. Keys stay with their transactions, which the next run watches.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.tasks.Wait()
	s.voter.Close()
	s.closePools()
}

func (s *Service) closePools() {
	for _, d := range s.databases {
		d.pool.Close()
	}
}

// spawn runs f in the background, unless the service is closing.
func (s *Service) spawn(f func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks.Go(func() { f(s.ctx) })
	}
}

// Prepared must be called whenever the schema has been installed in a database,
// which may then have been restored, or be new.
func (s *Service) Prepared(database string) {
	if d := s.databases[database]; d != nil {
		wake.Nudge(d.prepared)
	}
}

// Committed reports, without blocking, a commit that took a lock. It
// only speeds the release up, so calls may be missed, and be for any transaction.
func (s *Service) Committed(database string, commit change.LockedCommit) {
	if d := s.databases[database]; d != nil {
		d.committed(commit)
	}
}

// SetVoters replaces the configured voters, after the file has been reloaded.
func (s *Service) SetVoters(names []string) { s.peers.SetVoters(names) }

// DiscardState gives up the vote and the homes' ledgers of a data_dir that was restored or copied.
func (s *Service) DiscardState() error {
	err := s.voter.Discard()
	for _, d := range s.databases {
		err = errors.Join(err, d.keeper.Discard())
	}
	return err
}

// Leader names the voters' leader, or is empty while this node knows of none.
func (s *Service) Leader() string { return s.client.Leader() }

// Problems has a sentence for each fault that an operator should know of.
func (s *Service) Problems() []string {
	problems := s.voter.Problems()
	for _, name := range slices.Sorted(maps.Keys(s.databases)) {
		problems = append(problems, s.databases[name].keeper.Problems()...)
	}
	return problems
}
