package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/status"
	"satchel/lock/ledger"
)

// partialListTimeout is how long the voters get where the homes' keys can be listed without them.
const partialListTimeout = 5 * time.Second

// Locks lists the held keys in order. It fails only if no ledger answers.
func (s *Service) Locks(ctx context.Context) (status.Locks, error) {
	ledgers := append([]string{voters}, slices.Sorted(maps.Keys(s.directory.Homes().Assignments))...)
	limit := commandTimeout
	if len(ledgers) > 1 {
		limit = partialListTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	queues := make([]map[string][]ledger.Claim, len(ledgers))
	errs := make([]error, len(ledgers))
	var asking sync.WaitGroup
	for i, home := range ledgers {
		asking.Go(func() { queues[i], errs[i] = s.ledgerAt(route{home: home}).Queues(ctx) })
	}
	asking.Wait()

	var locks status.Locks
	for i, home := range ledgers {
		for key, queue := range queues[i] {
			locks.Held = append(locks.Held, describeLock(key, home, queue))
		}
		switch {
		case errs[i] == nil:
		case home == voters:
			locks.Unlisted = append(locks.Unlisted, fmt.Sprintf("keys without a home are not listed: %v", explain(errs[i])))
		default:
			locks.Unlisted = append(locks.Unlisted, fmt.Sprintf("the keys of %s are not listed: no answer from %v", home, errs[i]))
		}
	}
	if len(ledgers) == 1 && errs[0] != nil {
		return status.Locks{}, explain(errs[0])
	}
	if len(locks.Unlisted) == len(ledgers) {
		return status.Locks{}, errors.New(locks.Gaps())
	}
	slices.SortFunc(locks.Held, func(a, b status.Lock) int { return cmp.Compare(a.Key, b.Key) })
	return locks, nil
}

func describeLock(key, home string, queue []ledger.Claim) status.Lock {
	claimers := make([]status.Claimer, len(queue))
	for i, c := range queue {
		claimers[i] = status.Claimer{Node: c.Txn.Node, Database: c.Txn.Database, XID: c.Txn.XID, PID: c.Txn.PID, Since: c.Since}
	}
	return status.Lock{Key: key, Home: home, Token: queue[0].Token, Holder: claimers[0], Waiters: claimers[1:]}
}
