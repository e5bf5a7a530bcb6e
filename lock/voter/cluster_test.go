package voter

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/model/change"
	"satchel/internal/platform/peer"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

const quickElection = 300 * time.Millisecond

// cluster is nodes in one process, on real ports behind links that can fail.
type cluster struct {
	t       testing.TB
	network *faultnet.Network
	nodes   map[string]*node
	serial  atomic.Uint64
	// apart has gossip take every node for dead.
	apart atomic.Bool
	// election also bounds a poll, and so how long a node may stall without seeming gone.
	election time.Duration
}

// process is one run of a node.
type process struct {
	*quorum.Peers
	*quorum.Client
	server *Server
}

type node struct {
	c             *cluster
	name, dir     string
	front, listen netip.AddrPort
	port          *peer.Port
	q             atomic.Pointer[process]
	history       quorum.History
	// isHistorySlow keeps the history unknown until the server waits for it.
	isHistorySlow bool

	mu     sync.Mutex
	voters []string
	met    bool
}

func newCluster(t testing.TB, voters []string, others ...string) *cluster {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	c := &cluster{t: t, network: faultnet.New(), nodes: map[string]*node{}, election: quickElection}
	t.Cleanup(c.network.Close)
	for i, name := range slices.Concat(voters, others) {
		address := func() netip.AddrPort {
			port, err := testdb.Workspace(t).Port()
			testdb.Must(t, err)
			return netip.MustParseAddrPort(fmt.Sprintf("127.0.0.%d:%d", 11+i, port))
		}
		n := &node{c: c, name: name, dir: t.TempDir(), front: address(), listen: address(), voters: voters, history: quorum.NeverMember}
		testdb.Must(t, c.network.Add(name, n.front, n.listen))
		c.nodes[name] = n
	}
	t.Cleanup(func() {
		for _, n := range c.nodes {
			n.kill()
		}
	})
	return c
}

func (c *cluster) members() []quorum.Member {
	var members []quorum.Member
	for _, n := range c.nodes {
		n.mu.Lock()
		member := quorum.Member{Name: n.name, Peer: peer.At(n.front.String()), Alive: n.q.Load() != nil && !c.apart.Load()}
		// Gossip has a node's file only once it has met the node.
		n.met = n.met || member.Alive
		if n.met {
			member.Voters = n.voters
		}
		members = append(members, member)
		n.mu.Unlock()
	}
	return members
}

func (c *cluster) start(names ...string) {
	for _, name := range names {
		n := c.nodes[name]
		log := slog.New(slog.NewTextHandler(c.t.Output(), nil)).With("node", name)
		stored := n.history
		var isUnread atomic.Bool
		isUnread.Store(n.isHistorySlow)
		history := func() (quorum.History, []string) {
			if isUnread.Load() {
				return quorum.HistoryUnknown, nil
			}
			return stored, nil
		}
		var err error
		n.port, err = peer.Listen(n.listen.String(), []byte("test secret"), peer.Access{}, log)
		testdb.Must(c.t, err)
		peers := quorum.NewPeers(quorum.Config{
			Name: name, Port: n.port, Members: c.members, ElectionTimeout: c.election,
			Admitted: func(context.Context) error { return nil },
		}, n.voters)
		server := Start(Options{Peers: peers, Dir: n.dir, Log: log, History: history, AwaitHistory: func(context.Context) { isUnread.Store(false) }})
		n.q.Store(&process{Peers: peers, Client: quorum.NewClient(peers, server), server: server})
	}
}

// kill closes the port first, so that the node cannot hand over.
func (n *node) kill() {
	if q := n.q.Swap(nil); q != nil {
		n.port.Close()
		q.server.Close()
	}
}

func (n *node) wipe() {
	n.kill()
	n.history = quorum.WasMember
	testdb.Must(n.c.t, os.RemoveAll(n.dir))
}

func (n *node) setVoters(voters ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.voters = voters
	if q := n.q.Load(); q != nil {
		q.SetVoters(voters)
	}
}

func (c *cluster) eachLink(of string, f func(*faultnet.Link)) {
	for other := range c.nodes {
		if other != of {
			f(c.network.Link(of, other))
		}
	}
}

func (c *cluster) leader() (leader *node) {
	c.t.Helper()
	testdb.Eventually(c.t, func() error {
		for _, n := range c.nodes {
			if q := n.q.Load(); q != nil && q.server.Status().ClusterID != 0 {
				leader = n
				return nil
			}
		}
		return errNotLeader
	})
	return leader
}

// awaitVoters waits until exactly these nodes, with the disks they have now, are members.
func (c *cluster) awaitVoters(want ...string) {
	c.t.Helper()
	testdb.Eventually(c.t, func() error {
		leader := c.leader()
		members := servers(leader.q.Load().server.node.Load().raft)
		present := func(s raft.Server) bool {
			q := c.nodes[nameOf(s.ID)].q.Load()
			if s.Suffrage != raft.Voter || q == nil {
				return s.Suffrage == raft.Voter
			}
			status, node := q.server.Status(), q.server.node.Load()
			// A voter that lacks the latest configuration would refuse its vote to a new member.
			return status.ID == s.ID && status.LastIndex > 0 && status.Elected && node != nil && slices.Equal(servers(node.raft), members)
		}
		if !slices.Contains(want, leader.name) || !slices.Equal(slices.Sorted(slices.Values(names(members))), want) ||
			slices.ContainsFunc(members, func(s raft.Server) bool { return !present(s) }) {
			return fmt.Errorf("the members are %v, want %v", members, want)
		}
		return nil
	})
}

func (n *node) ticket(key string) ledger.Ticket {
	serial := n.c.serial.Add(1)
	return ledger.Ticket{Txn: ledger.Txn{Node: n.name, Database: n.name, XID: serial}, Key: key, Attempt: serial}
}

func (n *node) claim(ctx context.Context, a ledger.Acquire) (ledger.Outcome, error) {
	outcome, err := n.q.Load().Claim(ctx, a, func(ledger.Txn) error { return nil })
	if err != nil || outcome.Verdict != ledger.Recovering || !n.c.isNewAndRunning(outcome.Awaited) {
		return outcome, err
	}
	// A new ledger awaits the nodes that were too slow to say that they are new. Real ones then confirm by themselves.
	for _, name := range outcome.Awaited {
		if err := n.q.Load().Submit(ctx, ledger.Command{ConfirmDrained: &ledger.ConfirmDrained{Node: name}}); err != nil {
			return outcome, err
		}
	}
	return n.claim(ctx, a)
}

// isNewAndRunning reports whether the cluster has had no earlier ledger, and the named nodes run.
func (c *cluster) isNewAndRunning(names []string) bool {
	for name, n := range c.nodes {
		if n.history != quorum.NeverMember || slices.Contains(names, name) && n.q.Load() == nil {
			return false
		}
	}
	return true
}

// expect makes one attempt, which does not wait for a holder.
func (n *node) expect(key string, want ledger.Verdict) (ledger.Ticket, ledger.Outcome) {
	n.c.t.Helper()
	ticket := n.ticket(key)
	ctx := testdb.Context(n.c.t)
	got, err := n.claim(ctx, ledger.Acquire{Ticket: ticket, Try: true})
	// The leader may take a slow caller for dead. Only the same transaction can take over what that was granted.
	for err == nil && got.Verdict == ledger.Dropped {
		ticket.Attempt = n.c.serial.Add(1)
		got, err = n.claim(ctx, ledger.Acquire{Ticket: ticket, Try: true})
	}
	if err != nil || got.Verdict != want {
		n.c.t.Fatalf("%s asking for %q: %v, %v; want %s", n.name, key, got, err, want)
	}
	return ticket, got
}

func (n *node) release(txn ledger.Txn, lsn uint64) {
	release := &ledger.Release{Txn: txn, At: change.Position{Epoch: 1, LSN: lsn}}
	testdb.Must(n.c.t, n.q.Load().Submit(testdb.Context(n.c.t), ledger.Command{Release: release}))
}

// refusal returns why a claim fails that is given time for several elections.
func (n *node) refusal() string {
	n.c.t.Helper()
	ctx, cancel := context.WithTimeout(n.c.t.Context(), 6*quickElection)
	defer cancel()
	got, err := n.claim(ctx, ledger.Acquire{Ticket: n.ticket("refused"), Try: true})
	if err == nil {
		n.c.t.Fatalf("%s got an answer: %v", n.name, got)
	}
	return err.Error()
}
