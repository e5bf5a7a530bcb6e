package lock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/release"
)

// backgroundTimeout bounds each piece of background work, so that none piles up during
// an outage. The answer to the next report names whatever is left in the ledger.
const backgroundTimeout = 10 * time.Second

// watch polls a database's transactions, and releases the keys of those that have ended.
func (s *Service) watch(ctx context.Context, d *database) {
	var lastPoll, lastThorough time.Time
	var failing bool
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		wait, idle := d.schedule(lastPoll).NextPoll(time.Now())
		if idle || wait > 0 {
			timer.Stop()
			if !idle {
				timer.Reset(wait)
			}
			select {
			case <-timer.C:
			case <-d.wakeWatcher:
			case <-ctx.Done():
			}
			continue
		}
		lastPoll = time.Now()
		thorough := lastPoll.Sub(lastThorough) >= release.ThoroughEvery
		if thorough {
			lastThorough = lastPoll
		}
		err := s.poll(ctx, d, d.beginPoll(), thorough)
		if err != nil && ctx.Err() == nil {
			if !failing {
				s.o.Log.Warn("keys stay held until the database says that their transactions have ended", "database", d.name, "error", err)
			}
			wake.After(ctx, 200*time.Millisecond)
		}
		failing = err != nil
	}
}

// poll asks PostgreSQL about the transactions, and starts the release of those that have ended.
func (s *Service) poll(ctx context.Context, d *database, txns []*transaction, thorough bool) error {
	if len(txns) == 0 {
		return nil
	}
	if !d.isServed() {
		d.abandon(txns)
		return nil
	}
	statuses, err := d.xactStatuses(ctx, txns, thorough)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, t := range txns {
		action := release.Decide(release.Facts{
			Phase:      t.phase,
			Status:     statuses[i],
			FromLedger: t.fromLedger,
			XIDReused:  d.isXIDReused(t),
		})
		if action == release.None {
			continue
		}
		t.phase = release.Ended
		s.spawn(func(ctx context.Context) {
			// If this fails, the keys stay held, and the next report brings the transaction back to be released again.
			err := s.releaseKeys(ctx, d, t, action)
			d.untrack(t, err)
		})
	}
	return nil
}

func (s *Service) releaseKeys(ctx context.Context, d *database, t *transaction, action release.Action) error {
	if action == release.Untrack {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	d.mu.Lock()
	ledgers := slices.Collect(maps.Keys(t.ledgers))
	known := t.opened
	d.mu.Unlock()
	position := sync.OnceValues(func() (change.Position, error) { return s.positionAfter(ctx, d, t) })
	// One ledger that does not answer must not hold up the keys of the others.
	var releases errgroup.Group
	for _, home := range ledgers {
		releases.Go(func() (err error) {
			at := s.ledgerAt(route{home: home})
			command := &ledger.Release{Txn: t.id}
			// A home takes its own position when a key leaves it.
			if action == release.WithPosition && home != d.name {
				if command.At, err = position(); err != nil {
					return err
				}
				if err := s.recordOpened(ctx, home, d.name, known); err != nil {
					return err
				}
			}
			return at.Submit(ctx, ledger.Command{Release: command})
		})
	}
	return releases.Wait()
}

// positionAfter returns a position at or after the commit of a transaction that has ended.
func (s *Service) positionAfter(ctx context.Context, d *database, t *transaction) (change.Position, error) {
	if !s.o.Replication.IsOrigin(d.name) {
		return s.o.Replication.CommitBarrier(ctx, d.name)
	}
	commit := t.awaitCommit(release.DecoderWait)
	if release.PositionSource(commit.At) == release.Barrier {
		barrier, err := s.o.Replication.CommitBarrier(ctx, d.name)
		// The commit's own position is earlier, and by now it is known unless it is not in the log.
		if commit = t.awaitCommit(0); err != nil || commit.At.IsZero() {
			return barrier, err
		}
	}
	return s.o.Replication.PositionCovering(ctx, d.name, commit)
}
