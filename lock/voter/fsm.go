package voter

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"satchel/lock/ledger"
)

// stateMachine is the ledger as Raft's state machine.
type stateMachine struct {
	mu     sync.Mutex
	ledger *ledger.Ledger
	// fault is set by an entry that this build cannot read. Skipping it would make
	// voters differ, so nothing is applied, saved or served from then on.
	fault error
	// wakeups has a channel for each queued transaction that a request is waiting on.
	wakeups map[ledger.Txn]chan struct{}
}

func newStateMachine() *stateMachine {
	return &stateMachine{ledger: ledger.New(), wakeups: map[ledger.Txn]chan struct{}{}}
}

// An entry is the format's version in one byte, then the command as JSON.
func encode(c ledger.Command) ([]byte, error) {
	text, err := json.Marshal(c)
	return append([]byte{c.Format()}, text...), err
}

func decode(entry []byte) (c ledger.Command, err error) {
	if len(entry) > 0 && entry[0] > ledger.LatestFormat {
		return c, ledger.NewerError(entry[0])
	}
	if err := json.Unmarshal(entry[min(1, len(entry)):], &c); err != nil {
		return c, fmt.Errorf("the lock log is damaged: %w; %s", err, wipeRemedy)
	}
	return c, nil
}

// applyResult is what a command's proposer gets back.
type applyResult struct {
	outcome ledger.Outcome
	entry   ledger.EntryInfo
	err     error
}

func (m *stateMachine) Apply(entry *raft.Log) any {
	command, err := decode(entry.Data)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fault == nil {
		m.fault = err
	}
	if m.fault != nil {
		return applyResult{err: m.fault}
	}
	info := ledger.EntryInfo{Index: entry.Index, Term: entry.Term, Time: entry.AppendedAt.UTC()}
	outcome, woken := m.ledger.Apply(info, command)
	for _, txn := range woken {
		if wakeup, ok := m.wakeups[txn]; ok {
			close(wakeup)
			delete(m.wakeups, txn)
		}
	}
	return applyResult{outcome: outcome, entry: info}
}

// lookup returns the current outcome of an attempt. If it is queued, the channel closes when
// that changes.
func (m *stateMachine) lookup(t ledger.Ticket) (ledger.Outcome, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	outcome := m.ledger.Lookup(t)
	if outcome.Verdict == ledger.Queued && m.wakeups[t.Txn] == nil {
		m.wakeups[t.Txn] = make(chan struct{})
	}
	return outcome, m.wakeups[t.Txn]
}

func (m *stateMachine) read(f func(*ledger.Ledger)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f(m.ledger)
}

func (m *stateMachine) clusterID() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ledger.CreatedAt()
}

func (m *stateMachine) failure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fault
}

func (m *stateMachine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fault != nil {
		return nil, m.fault
	}
	data, err := m.ledger.Save()
	return snapshot(data), err
}

func (m *stateMachine) Restore(source io.ReadCloser) error {
	restored, err := ledger.Load(source)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = err
	if err != nil {
		return err
	}
	m.ledger = restored
	clear(m.wakeups) // only a follower is restored, and no request waits there
	return nil
}

type snapshot []byte

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if _, err := sink.Write(s); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
