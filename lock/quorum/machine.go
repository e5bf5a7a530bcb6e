package quorum

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"satchel/lock/ledger"
)

// machine is the ledger as Raft's state machine.
type machine struct {
	mu     sync.Mutex
	ledger *ledger.Ledger
	// fault is set by an entry that this build cannot read. Skipping it would make
	// voters differ, so nothing is applied, saved or served from then on.
	fault error
	// moved has a channel for each waiting transaction that a request watches.
	moved map[ledger.Txn]chan struct{}
}

func newMachine() *machine {
	return &machine{ledger: ledger.New(), moved: map[ledger.Txn]chan struct{}{}}
}

// An entry is the format's version in one byte, then the command as JSON.
func encode(c ledger.Command) ([]byte, error) {
	text, err := json.Marshal(c)
	return append([]byte{ledger.Version}, text...), err
}

func decode(entry []byte) (c ledger.Command, err error) {
	if len(entry) > 0 && entry[0] > ledger.Version {
		return c, ledger.NewerError(entry[0])
	}
	if err := json.Unmarshal(entry[min(1, len(entry)):], &c); err != nil {
		return c, fmt.Errorf("the lock log is damaged: %w; %s", err, wipeRemedy)
	}
	return c, nil
}

// applied is what a command's proposer gets back.
type applied struct {
	outcome ledger.Outcome
	stamp   ledger.Stamp
	err     error
}

func (m *machine) Apply(entry *raft.Log) any {
	command, err := decode(entry.Data)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fault == nil {
		m.fault = err
	}
	if m.fault != nil {
		return applied{err: m.fault}
	}
	stamp := ledger.Stamp{Index: entry.Index, Term: entry.Term, Time: entry.AppendedAt.UTC()}
	outcome, moved := m.ledger.Apply(stamp, command)
	for _, txn := range moved {
		if watched, ok := m.moved[txn]; ok {
			close(watched)
			delete(m.moved, txn)
		}
	}
	return applied{outcome: outcome, stamp: stamp}
}

// look says where an attempt stands. If it is queued, the channel closes when
// that changes.
func (m *machine) look(t ledger.Ticket) (ledger.Outcome, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	outcome := m.ledger.Look(t)
	if outcome.Verdict == ledger.Queued && m.moved[t.Txn] == nil {
		m.moved[t.Txn] = make(chan struct{})
	}
	return outcome, m.moved[t.Txn]
}

func (m *machine) read(f func(*ledger.Ledger)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f(m.ledger)
}

func (m *machine) founded() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ledger.Founded()
}

func (m *machine) failure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fault
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fault != nil {
		return nil, m.fault
	}
	data, err := m.ledger.Save()
	return snapshot(data), err
}

func (m *machine) Restore(source io.ReadCloser) error {
	restored, err := ledger.Load(source)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = err
	if err != nil {
		return err
	}
	m.ledger = restored
	clear(m.moved) // only a follower is restored, and nobody watches there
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
