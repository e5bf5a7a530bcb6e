package lock

import (
	"context"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

const (
	// The log announces most commits. Rollbacks, and commits that are not flushed
	// or not decoded, are found by looking: often at first, then less so.
	minPollInterval, maxPollInterval = 5 * time.Millisecond, 50 * time.Millisecond
	thoroughEvery                    = time.Second
	// decoderWait is how long to give the log to show a commit that a look found first.
	decoderWait = 2 * time.Millisecond
	// backgroundTimeout bounds each piece of background work, so that none piles up during
	// an outage. Whatever is left in the ledger comes back with the next report.
	backgroundTimeout = 10 * time.Second
)

// watch ends a database's transactions as PostgreSQL does.
func (s *Service) watch(ctx context.Context, d *database) {
	var looked, thorough time.Time
	var failing bool
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		if wait, idle := d.nextPoll(looked); idle || wait > 0 {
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
		looked = time.Now()
		due := looked.Sub(thorough) >= thoroughEvery
		if due {
			thorough = looked
		}
		err := s.poll(ctx, d, d.beginPoll(), due)
		if err != nil && ctx.Err() == nil {
			if !failing {
				s.o.Log.Warn("keys stay held until the database says that their transactions have ended", "database", d.name, "error", err)
			}
			wake.After(ctx, 200*time.Millisecond)
		}
		failing = err != nil
	}
}

func (d *database) nextPoll(looked time.Time) (wait time.Duration, idle bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.urgent {
		return 0, false
	}
	if d.lastActivity.After(looked) && len(d.txns) == 1 {
		looked = d.lastActivity // it cannot have ended yet
	}
	return time.Until(looked.Add(min(max(looked.Sub(d.lastActivity)/4, minPollInterval), maxPollInterval))), len(d.txns) == 0
}

// poll starts the release of those transactions that have ended.
func (s *Service) poll(ctx context.Context, d *database, txns []*transaction, thorough bool) error {
	if len(txns) == 0 {
		return nil
	}
	fates, err := d.xactStatuses(ctx, txns, thorough)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, t := range txns {
		if t.ended || fates[i] == inProgress && !d.isXIDReused(t) {
			continue
		}
		t.ended = true
		// For an adopted one, the answer may come from a server that has replaced its own.
		claimed := t.claimed
		wrote := fates[i] != aborted || t.fromLedger
		s.spawn(func(ctx context.Context) {
			var failure error
			if claimed {
				failure = s.release(ctx, d, t, wrote)
			}
			d.untrack(t, failure)
		})
	}
	return nil
}

func (s *Service) release(ctx context.Context, d *database, t *transaction, wrote bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	release := &ledger.Release{Txn: t.id}
	if wrote {
		if release.At, err = s.positionAfter(ctx, d, t); err != nil {
			return err
		}
	}
	return s.client.Submit(ctx, ledger.Command{Release: release})
}

func (s *Service) positionAfter(ctx context.Context, d *database, t *transaction) (change.Position, error) {
	select {
	case <-t.decoded:
		return s.o.Replication.Confirm(ctx, d.name, t.commit)
	case <-time.After(decoderWait):
		return s.o.Replication.Barrier(ctx, d.name)
	}
}
