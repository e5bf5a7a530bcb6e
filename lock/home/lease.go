package home

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/voter"
)

const (
	// Lease is the longest that a database grants keys after its node has died. satchel_private.has_lease has it too.
	Lease      = 4 * time.Second
	renewEvery = 250 * time.Millisecond
	// A node that starts gives the voters firstAnswerWait to say that its keys have
	// been revoked, and up to quorumAnswerWait while most of them are running.
	firstAnswerWait  = 2500 * time.Millisecond
	quorumAnswerWait = 10 * time.Second
	// tokenReserve is how far the ledger's record stays ahead of the database's tokens. Half of it outlasts any lease.
	tokenReserve = 1_000_000
	// vacuumEvery counts tokens. Autovacuum comes once a minute at best, and may be off.
	vacuumEvery = 20_000
)

var errLacksWrites = errors.New("granting any of its keys: it lacks what another site wrote under some of them; mend the streams into it")

// renewLeases lets the database grant its keys, for a few seconds at a time, until ctx ends.
func (k *Keeper) renewLeases(ctx context.Context) {
	k.awaitFirstAnswer(ctx)
	close(k.started)
	for ctx.Err() == nil {
		var next <-chan time.Time
		var err error
		if f, _ := k.facts(); f.isOwner() {
			next = wake.Beat(renewEvery)
			err = k.renew(ctx)
		} else {
			k.faults.note(arriving, nil)
		}
		if err != nil && !pg.Unreachable(err) {
			k.faults.note(leasing, fmt.Errorf("granting its keys: %w", err))
		} else {
			k.faults.note(leasing, nil)
		}
		select {
		case <-next:
		case <-k.wakeLease:
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) awaitFirstAnswer(ctx context.Context) {
	began := time.Now()
	for time.Since(began) < firstAnswerWait || (time.Since(began) < quorumAnswerWait && k.o.Peers.AreMostVotersAlive()) {
		select {
		case <-k.o.Directory.answered:
			return
		case <-ctx.Done():
			return
		case <-time.After(renewEvery):
		}
	}
}

// endLease lets the keys be revoked as soon as the node has stopped. If it fails, the lease runs out.
func (k *Keeper) endLease(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = k.db.shut(ctx)
}

func (k *Keeper) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if !k.isUsable(ctx) {
		return nil
	}
	k.deciding.Lock()
	defer k.deciding.Unlock()
	f, solo := k.facts()
	if !f.isOwner() || f.stored.isClosed || solo.Failure() != nil {
		return nil
	}
	token, err := k.prepare(ctx, f, solo)
	if errors.Is(err, errSuperseded) {
		k.superseded.Store(f.stored.assignment)
		return nil
	}
	if err != nil {
		return err
	}
	if token > f.stored.token-tokenReserve/2 {
		if err := solo.Submit(ctx, ledger.Command{RaiseTokens: token + tokenReserve}); err != nil {
			return err
		}
	}
	if err := k.review(ctx, f, solo); err != nil {
		return err
	}
	if token-k.vacuumedAt < vacuumEvery {
		return nil
	}
	k.vacuumedAt = token
	return k.db.vacuum(ctx)
}

// prepare writes the patterns unless the database has them from this run of its server. It returns the last token.
func (k *Keeper) prepare(ctx context.Context, f facts, solo *voter.Solo) (token int64, _ error) {
	a := f.assignment()
	token, isPrepared, err := k.db.lastToken(ctx, a.ID)
	if err != nil || isPrepared {
		return token, err
	}
	// No key can be reserved until this commits, so the ledger gets no holder that it misses.
	var summary ledger.Summary
	solo.Read(func(l *ledger.Ledger) { summary = l.Summarize(nil) })
	k.arrivals = arrivals{}
	return k.db.writePatterns(ctx, a, slices.Collect(maps.Keys(summary.Queues)), f.stored.token)
}

// review renews the lease, says whether the database may grant keys alone, and ends the reservations that it no longer needs.
func (k *Keeper) review(ctx context.Context, f facts, solo *voter.Solo) error {
	reserved, err := k.db.reservations(ctx)
	if err != nil {
		return err
	}
	hashes := make([]uint64, len(reserved))
	for i, r := range reserved {
		hashes[i] = uint64(r.Hash)
	}
	var summary ledger.Summary
	solo.Read(func(l *ledger.Ledger) { summary = l.Summarize(hashes) })
	p := k.arrivals.round(k.o.Database, reserved, summary, func(at ledger.Positions) bool { return k.o.Site.HasWrites(ctx, at) })
	var lack error
	if p.lacksFloors {
		lack = errLacksWrites
	}
	k.faults.note(arriving, lack)
	p.isOpen = p.isOpen && !f.isLeaving()
	if p.isOpen {
		p.draining = k.drains.round(k.o.Database, p.arrived, queuesByHash(summary), time.Now())
	}
	if len(p.draining) > 0 {
		time.AfterFunc(drainCheckEvery, func() { wake.Nudge(k.wakeLease) })
	}
	return k.db.renew(ctx, p)
}
