package voter

import (
	"context"
	"crypto/sha256"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

const ioTimeout = 5 * time.Second

// raftListener accepts Raft's connections on the peer port, for whichever raftNode is current.
// A connection opens with a digest of the ID it is meant for, which Raft itself does not check.
type raftListener struct {
	port     *peer.Port
	resolve  func(name string) (peer.Run, error)
	listener net.Listener
	current  atomic.Pointer[streamLayer]
	tasks    sync.WaitGroup
}

func newRaftListener(port *peer.Port, resolve func(string) (peer.Run, error)) *raftListener {
	rl := &raftListener{port: port, resolve: resolve, listener: port.Listener(peer.Raft)}
	rl.tasks.Go(func() {
		for {
			conn, err := rl.listener.Accept()
			if err != nil {
				return
			}
			rl.tasks.Go(func() { rl.admit(conn) })
		}
	})
	return rl
}

func (rl *raftListener) admit(conn net.Conn) {
	var meantFor [sha256.Size]byte
	_ = conn.SetReadDeadline(time.Now().Add(ioTimeout)) // the read reports a broken connection
	_, err := io.ReadFull(conn, meantFor[:])
	_ = conn.SetReadDeadline(time.Time{})
	l := rl.current.Load()
	if err == nil && l != nil && meantFor == sha256.Sum256([]byte(l.id)) {
		select {
		case l.accepted <- peer.EndWith(l.ctx, conn):
			return
		case <-l.ctx.Done():
		}
	}
	_ = conn.Close()
}

func (rl *raftListener) close() {
	_ = rl.listener.Close()
	rl.tasks.Wait()
}

// streamLayer is the raft.StreamLayer of one raftNode.
type streamLayer struct {
	listener *raftListener
	id       raft.ServerID
	accepted chan net.Conn
	ctx      context.Context // Raft's interface passes none
	cancel   context.CancelFunc
}

func (rl *raftListener) layerFor(id raft.ServerID) *streamLayer {
	l := &streamLayer{listener: rl, id: id, accepted: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	rl.current.Store(l)
	return l
}

func (l *streamLayer) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *streamLayer) Dial(target raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	run, err := l.listener.resolve(nameOf(raft.ServerID(target)))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	conn, err := l.listener.port.Dial(ctx, peer.Raft, run)
	if err != nil {
		return nil, err
	}
	meantFor := sha256.Sum256([]byte(target))
	if _, err := conn.Write(meantFor[:]); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return peer.EndWith(l.ctx, conn), nil
}

func (l *streamLayer) Close() error {
	l.cancel()
	return nil
}

func (l *streamLayer) Addr() net.Addr { return idAddr(l.id) }

type idAddr raft.ServerID

func (idAddr) Network() string  { return "satchel" }
func (a idAddr) String() string { return string(a) }

// retryingTransport retries at a fixed interval. Raft's own back-off grows to ten
// seconds, for which a voter that is back would not count towards the quorum.
type retryingTransport struct {
	*raft.NetworkTransport
	layer      *streamLayer
	retryEvery time.Duration
	raft       atomic.Pointer[raft.Raft]
}

func (t *retryingTransport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		if err == nil {
			return nil
		}
		if !wake.After(t.layer.ctx, t.retryEvery) || !t.stillWanted(id, request.Term) {
			return err
		}
	}
}

// stillWanted reports whether this node still leads in the term, and the target is still a member.
func (t *retryingTransport) stillWanted(id raft.ServerID, term uint64) bool {
	r := t.raft.Load()
	if r == nil || r.State() != raft.Leader {
		return false
	}
	return r.CurrentTerm() == term && hasMember(servers(r), id)
}
