package home

import (
	"context"
	"fmt"
	"time"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
	"satchel/lock/voter"
)

const (
	// retryEvery is the pause between two steps of a change, unless the voters' answer ends it sooner.
	// A step that fails waits for idleEvery.
	retryEvery = 100 * time.Millisecond
	idleEvery  = time.Second
)

// follow takes keys up and gives them back until ctx ends.
func (k *Keeper) follow(ctx context.Context) {
	for ctx.Err() == nil {
		changed := k.o.Directory.Changed()
		taken, err := k.followOnce(ctx)
		k.faults.note(following, err)
		pause := wake.Beat(idleEvery)
		if taken != none && err == nil {
			pause = time.After(retryEvery)
		}
		select {
		case <-changed:
		case <-pause:
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) followOnce(ctx context.Context) (step, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := k.resume(ctx); err != nil {
		return none, fmt.Errorf("opening the state of its keys: %w", err)
	}
	f, solo := k.facts()
	if f.isOwner() {
		wake.Nudge(k.wakeLease)
	}
	next := f.next()
	if next == none || !k.isUsable(ctx) {
		return none, nil
	}
	err := k.take(ctx, next, f, solo)
	if err == nil {
		wake.Nudge(k.o.Directory.Outdated)
		return next, nil
	}
	if next == accept && f.isOwner() {
		return none, nil // an owner only tells of its tokens, and may be offline
	}
	return next, fmt.Errorf("%s: %w", next, err)
}

// isUsable reports whether the database is this node's to write to. Status says elsewhere why not.
func (k *Keeper) isUsable(ctx context.Context) bool {
	return k.o.Site.IsServed() && k.o.Site.IsPrepared() && k.o.Peers.Admitted(ctx) == nil
}

func (k *Keeper) take(ctx context.Context, next step, f facts, solo *voter.Solo) error {
	id := f.assignment().ID
	switch next {
	case assign:
		// A database that is down would keep keys that the voters can grant.
		if err := k.o.Pool.Ping(ctx); err != nil {
			return err
		}
		return k.tellVoters(ctx, ledger.HomeCommand{Assign: &ledger.Assign{Home: f.database, Node: f.node}})
	case adopt:
		return k.adopt(ctx, id)
	case accept:
		return k.tellVoters(ctx, ledger.HomeCommand{Accept: &ledger.Accept{ID: id, Node: f.node, Ledger: f.stored.createdAt, Token: f.stored.token}})
	case giveBack:
		return k.giveBack(ctx, id, solo)
	case revoke:
		return k.revoke(ctx, id)
	default:
		return k.discard(ctx)
	}
}

func (k *Keeper) tellVoters(ctx context.Context, command ledger.HomeCommand) error {
	return k.o.Voters.Submit(ctx, ledger.Command{Homes: &command})
}

// adopt starts a new ledger. It grants nothing until the voters have its Accept.
func (k *Keeper) adopt(ctx context.Context, id int64) error {
	offer := k.o.Directory.offer(id)
	if offer == nil {
		return nil // the next report brings it
	}
	if err := k.o.Site.RecordHistory(ctx); err != nil {
		return err
	}
	k.deciding.Lock()
	defer k.deciding.Unlock()
	if err := k.db.beginAssignment(ctx, id); err != nil {
		return err
	}
	if err := k.removeLedger(); err != nil {
		return err
	}
	if err := k.openLedger(ctx); err != nil {
		return err
	}
	k.o.Log.Info("the database becomes the home of lock keys", "keys", offer.Assignment.Keys.String())
	return k.ledger.Load().Submit(ctx, ledger.Command{Adopt: offer})
}

// giveBack returns the keys with the holders that the ledger knows. The position
// is taken after the list of those, so that it covers every holder that is not on it.
func (k *Keeper) giveBack(ctx context.Context, id int64, solo *voter.Solo) error {
	if err := k.stopGranting(ctx, solo); err != nil {
		return err
	}
	var transfer ledger.Transfer
	solo.Read(func(l *ledger.Ledger) { transfer = l.Export() })
	barriers, err := k.o.Site.Barriers(ctx)
	if err != nil {
		return err
	}
	transfer.Barriers = barriers
	return k.tellVoters(ctx, ledger.HomeCommand{Return: &ledger.Return{ID: id, Transfer: transfer}})
}

// stopGranting closes the ledger once no key is held in the database. Until then the ledger grants all keys,
// so a long transaction delays the change and nobody else.
func (k *Keeper) stopGranting(ctx context.Context, solo *voter.Solo) error {
	if f, _ := k.facts(); f.stored.isClosed {
		return nil
	}
	// Once closed, the keys are of no use to anybody until the voters have them with a position.
	if _, err := k.o.Site.Barriers(ctx); err != nil {
		return err
	}
	if _, _, err := k.o.Voters.Inspect(ctx, ""); err != nil {
		return fmt.Errorf("it waits for %w", err)
	}
	k.deciding.Lock()
	defer k.deciding.Unlock()
	if err := k.db.shut(ctx); err != nil {
		return err
	}
	locks, err := k.db.locks(ctx)
	if err != nil {
		return err
	}
	for _, lock := range locks {
		if lock.IsGranted {
			return fmt.Errorf("%s holds one of them; let it end", k.txn(lock))
		}
	}
	return solo.Submit(ctx, ledger.Command{Close: true})
}

// revoke first marks the database, so that the node that has the ledger gives up too if the database goes back to it.
func (k *Keeper) revoke(ctx context.Context, id int64) error {
	k.deciding.Lock()
	err := k.db.beginAssignment(ctx, id+1)
	k.deciding.Unlock()
	if err != nil {
		return err
	}
	if err := k.o.Voters.Revoke(ctx, quorum.RevokeRequest{Assignment: id}); err != nil {
		return fmt.Errorf("this node lacks their state, and waits for %w", err)
	}
	k.o.Log.Warn("this node lacks the state of the database's keys, so they are recovered from all sites")
	return nil
}

func (k *Keeper) discard(ctx context.Context) error {
	k.deciding.Lock()
	defer k.deciding.Unlock()
	if _, err := k.db.clear(ctx); err != nil {
		return err
	}
	k.o.Log.Info("the voters have the database's lock keys back")
	return k.removeLedger()
}
