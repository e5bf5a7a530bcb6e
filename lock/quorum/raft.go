package quorum

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"satchel/lock/ledger"
)

const (
	logFile        = "raft.db"
	idKey          = "satchel id"
	versionKey     = "satchel version"
	settingsBucket = "conf" // where raftboltdb keeps those keys
	wipeRemedy     = "stop the node and delete the folder raft in its data_dir; the other voters will then take it back in"
)

// raftNode is a running Raft server.
type raftNode struct {
	id    raft.ServerID
	raft  *raft.Raft
	fsm   *stateMachine
	store *raftboltdb.BoltStore
	layer *streamLayer
	// leading is set while this voter leads and has applied all earlier entries.
	leading atomic.Pointer[leaderTerm]

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// resume starts Raft if an earlier run left state.
func (q *Quorum) resume() error {
	if _, err := os.Stat(filepath.Join(q.o.Dir, logFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if version := storedVersion(q.o.Dir); version > ledger.Version {
		return fmt.Errorf("this node cannot vote on locks: %w", ledger.NewerError(min(version, 1<<16)))
	}
	return q.open("")
}

// storedVersion looks without writing, which opening the store would do. It gives
// zero for a file that has no version yet, or whose fault open will report.
func storedVersion(dir string) (version uint64) {
	db, err := bbolt.Open(filepath.Join(dir, logFile), 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return 0
	}
	defer func() { _ = db.Close() }() // only read
	_ = db.View(func(tx *bbolt.Tx) error {
		if settings := tx.Bucket([]byte(settingsBucket)); settings != nil {
			if value := settings.Get([]byte(versionKey)); len(value) == 8 {
				version = binary.BigEndian.Uint64(value)
			}
		}
		return nil
	})
	return version
}

// open starts Raft under id, which must be that of any state there is. Given no
// id, it takes the stored one.
func (q *Quorum) open(id raft.ServerID) error {
	store, err := openStore(q.o.Dir)
	if err == nil {
		if id, err = q.loadOrStoreID(store, id); err == nil && id != "" {
			err = q.startRaft(store, id)
		}
		if err != nil || id == "" {
			_ = store.Close() // every write was synced
		}
	}
	if _, newer := errors.AsType[ledger.NewerError](err); newer {
		return fmt.Errorf("this node cannot vote on locks: %w", err)
	}
	if err != nil {
		return fmt.Errorf("this node cannot vote on locks: %s: %w; if that cannot be mended, %s", q.o.Dir, err, wipeRemedy)
	}
	return nil
}

func openStore(dir string) (*raftboltdb.BoltStore, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return raftboltdb.New(raftboltdb.Options{
		Path:                    filepath.Join(dir, logFile),
		BoltOptions:             &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		MsgpackUseNewTimeFormat: true,
	})
}

func (q *Quorum) loadOrStoreID(store *raftboltdb.BoltStore, id raft.ServerID) (raft.ServerID, error) {
	if id != "" {
		return id, errors.Join(store.SetUint64([]byte(versionKey), ledger.Version), store.Set([]byte(idKey), []byte(id)))
	}
	stored, err := store.Get([]byte(idKey))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return "", nil
	}
	switch id = raft.ServerID(stored); {
	case err != nil:
		return "", err
	case nameOf(id) != q.o.Name:
		return "", fmt.Errorf("it belongs to the node %q, and this one is named %q", nameOf(id), q.o.Name)
	}
	return id, nil
}

func (q *Quorum) raftConfig(id raft.ServerID) *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = id
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = q.o.ElectionTimeout, q.o.ElectionTimeout, q.o.ElectionTimeout
	// No request waits for this, so it is only idle traffic.
	c.CommitTimeout = q.o.ElectionTimeout / 5
	// Commands that arrive during one write to disk share the next.
	c.BatchApplyCh = true
	c.MaxAppendEntries = 512
	c.SnapshotInterval = 3 * q.o.ElectionTimeout
	c.SnapshotThreshold = 8192
	c.TrailingLogs = 4096
	c.ShutdownOnRemove = false
	c.NoLegacyTelemetry = true
	// Raft repeats itself many times a second about a voter that is away.
	c.Logger = hclog.New(&hclog.LoggerOptions{
		Name: "raft", DisableTime: true, Output: slog.NewLogLogger(q.o.Log.Handler(), slog.LevelDebug).Writer(),
	})
	return c
}

func (q *Quorum) startRaft(store *raftboltdb.BoltStore, id raft.ServerID) error {
	config := q.raftConfig(id)
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(q.o.Dir, 2, config.Logger)
	if err != nil {
		return err
	}
	logs, err := raft.NewLogCache(1024, store)
	if err != nil {
		return err
	}
	v := &raftNode{id: id, fsm: newStateMachine(), store: store, layer: q.listener.layerFor(id)}
	transport := &retryingTransport{layer: v.layer, retryEvery: q.o.ElectionTimeout / 6}
	transport.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: v.layer, Logger: config.Logger, MaxPool: 3, Timeout: ioTimeout, MsgpackUseNewTimeFormat: true,
		// With the default of 2, an entry waits for the round trip of the one before.
		MaxRPCsInFlight: 128,
	})
	if v.raft, err = raft.NewRaft(config, v.fsm, logs, store, snapshots, transport); err != nil {
		_ = transport.Close() // cannot fail
		if fault := v.fsm.failure(); fault != nil {
			return fault
		}
		return err
	}
	transport.raft.Store(v.raft)
	var ctx context.Context
	ctx, v.stop = context.WithCancel(context.Background())
	v.tasks.Go(func() { q.followElections(ctx, v) })
	q.node.Store(v)
	return nil
}

// followElections runs a reign for each term that this voter wins.
func (q *Quorum) followElections(ctx context.Context, v *raftNode) {
	for leading := false; ctx.Err() == nil; {
		term, end := context.WithCancel(ctx)
		var ruling sync.WaitGroup
		if leading {
			ruling.Go(func() { q.lead(term, v) })
		}
		select {
		case leading = <-v.raft.LeaderCh():
		case <-ctx.Done():
		}
		end()
		ruling.Wait()
	}
}

// handOver spares the cluster the wait for an election.
func (q *Quorum) handOver(v *raftNode) {
	if v.raft.State() != raft.Leader {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), q.o.ElectionTimeout/2)
	defer cancel()
	members := servers(v.raft)
	heard := q.pollPeers(ctx, names(members), nil)
	delete(heard, q.o.Name)
	if !isMajority(members, heard.has) {
		return
	}
	for _, s := range members {
		if s.Suffrage == raft.Voter && heard.has(s) {
			_ = v.raft.LeadershipTransferToServer(s.ID, s.Address).Error() // failing that, they hold an election
			return
		}
	}
}

func (v *raftNode) close() {
	// The reign ends first: Raft never answers a command that it has queued when it stops.
	v.stop()
	v.tasks.Wait()
	stopped := v.raft.Shutdown()
	v.layer.cancel()
	_ = stopped.Error() // always nil
	_ = v.store.Close() // every write was synced
}
