// Package home lets a database grant the keys that the voters have assigned to it, with no link to them.
//
// The database grants a key by itself where it can (52_home.sql). All other claims are in a ledger that
// the node keeps for it, which reserves their keys in the database (issue.go). The node tells the database what
// it may grant (lease.go), and takes keys up and gives them back as the voters' ledger says (follow.go).
package home

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/platform/disk"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
	"satchel/lock/voter"
)

// stepTimeout bounds each piece of background work, which is then tried again.
const stepTimeout = 10 * time.Second

// Site is what a Keeper needs to know of its database from the rest of the node.
type Site interface {
	// IsServed is false while the server is a standby or fenced, and IsPrepared until the node has installed its schema.
	IsServed() bool
	IsPrepared() bool
	// RecordHistory must succeed before the first grant.
	RecordHistory(context.Context) error
	// Barriers covers all that the database has committed.
	Barriers(context.Context) (ledger.Barriers, error)
	// HasWrites reports, without waiting, whether the database can read all that others wrote up to some positions.
	HasWrites(context.Context, ledger.Positions) bool
}

// Options is what NewKeeper needs.
type Options struct {
	Database string
	// Dir is for the ledger. It exists only while the database is a home.
	Dir       string
	Pool      *pgxpool.Pool
	Site      Site
	Peers     *quorum.Peers
	Voters    quorum.Caller
	Directory *Directory
	Log       *slog.Logger
}

// Keeper is the node's part in one database's keys, whether or not that is a home now.
type Keeper struct {
	o  Options
	db tables
	// ledger is nil while there is none, or it cannot be opened.
	ledger atomic.Pointer[voter.Solo]
	// superseded is the ID of an assignment that the database has been found to be past.
	superseded atomic.Int64
	// started is closed once the voters have answered, or have had their time to.
	started chan struct{}
	// wakeLease is signalled when a renewal is due before its time.
	wakeLease chan struct{}
	faults    faults

	// deciding is held while the ledger is opened or closed, and from each decision on what the database may
	// grant until that has been written. It guards the fields below it.
	deciding   sync.Mutex
	arrivals   arrivals
	drains     drains
	vacuumedAt int64
}

// NewKeeper returns one that does nothing until Run.
func NewKeeper(o Options) *Keeper {
	o.Log = o.Log.With("database", o.Database)
	return &Keeper{o: o, db: tables{o.Pool}, started: make(chan struct{}), wakeLease: make(chan struct{}, 1)}
}

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { k.follow(ctx) })
	loops.Go(func() { k.renewLeases(ctx) })
	loops.Wait()
	k.deciding.Lock()
	defer k.deciding.Unlock()
	if k.ledger.Load() != nil {
		k.endLease(ctx)
	}
	k.closeLedger()
}

// facts returns the ledger that they are about, which may be nil.
func (k *Keeper) facts() (facts, *voter.Solo) {
	f := facts{database: k.o.Database, node: k.o.Peers.Name, homes: k.o.Directory.Homes()}
	solo := k.ledger.Load()
	if solo == nil {
		return f, nil
	}
	solo.Read(func(l *ledger.Ledger) {
		f.stored.assignment, f.stored.isClosed = l.Assignment()
		f.stored.createdAt = l.CreatedAt()
		f.stored.token = l.LastToken()
	})
	f.isSuperseded = k.superseded.Load() == f.stored.assignment
	return f, solo
}

// resume opens the ledger of an earlier run, or one that has failed. A damaged one is removed, and its keys are then recovered.
func (k *Keeper) resume(ctx context.Context) error {
	if solo := k.ledger.Load(); solo != nil && solo.Failure() == nil {
		return nil
	}
	k.deciding.Lock()
	defer k.deciding.Unlock()
	k.closeLedger()
	if _, err := os.Stat(k.o.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err := k.openLedger(ctx)
	if errors.Is(err, disk.ErrBroken) {
		k.o.Log.Warn("the state of its keys is damaged, so they will be recovered from the other sites", "error", err)
		return k.removeLedger()
	}
	return err
}

func (k *Keeper) openLedger(ctx context.Context) error {
	solo, err := voter.OpenSolo(ctx, k.o.Dir, k.o.Peers, issuer{k}, k.o.Log)
	if _, isNewer := errors.AsType[ledger.NewerError](err); isNewer {
		return fmt.Errorf("%s: %w", k.o.Dir, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w; check the disk's free space and the permissions", k.o.Dir, err)
	}
	k.arrivals = arrivals{}
	k.ledger.Store(solo)
	return nil
}

func (k *Keeper) closeLedger() {
	if solo := k.ledger.Swap(nil); solo != nil {
		solo.Close()
	}
}

func (k *Keeper) removeLedger() error {
	k.closeLedger()
	// A rename removes the state in one step, so that a crash cannot leave a part of it.
	aside := k.o.Dir + "#old"
	if err := os.RemoveAll(aside); err != nil {
		return err
	}
	if err := os.Rename(k.o.Dir, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(aside)
}

// Discard gives up the ledger of a data_dir that was restored or copied, as it may lack holders.
func (k *Keeper) Discard() error {
	k.deciding.Lock()
	defer k.deciding.Unlock()
	return k.removeLedger()
}

// Withdraw makes sure that the database grants no key that the voters are known to have taken back. It returns
// the transactions that still hold a key from the database, and a number above every token that it has given.
func (k *Keeper) Withdraw(ctx context.Context) (holders []uint32, token int64, _ error) {
	k.deciding.Lock()
	defer k.deciding.Unlock()
	if f, _ := k.facts(); f.isOwner() {
		return nil, 0, nil
	}
	token, err := k.db.clear(ctx)
	if err != nil {
		return nil, 0, err
	}
	locks, err := k.db.locks(ctx)
	for _, lock := range locks {
		if lock.IsGranted {
			holders = append(holders, uint32(lock.XID))
		}
	}
	return holders, token, err
}

// Problems has a sentence for each fault that an operator should know of.
func (k *Keeper) Problems() (problems []string) {
	for _, fault := range k.faults.lasting(time.Now()) {
		problems = append(problems, fmt.Sprintf("the home %s is held up in %s", k.o.Database, fault))
	}
	return problems
}
