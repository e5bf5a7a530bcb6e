package applier

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"satchel/internal/admin/control"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// resyncOrder is an operator's leave to overwrite tables with their next copy.
type resyncOrder struct {
	id     string
	tables Selection
	done   chan struct{}
	// These are set before done is closed.
	repairs []status.Repair
	err     error
}

func (o *resyncOrder) covers(t placement.Table) bool { return o != nil && o.tables.Covers(t) }

// lapsed reports whether the copy was made for a resync that has failed or was
// withdrawn. It must not be loaded: the operator has been told that nothing happened.
func (s *stream) lapsed() bool {
	return s.copy != nil && s.copy.order != nil && s.copy.order != s.currentOrder()
}

func (s *stream) currentOrder() *resyncOrder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.order
}

func (s *stream) answer(order *resyncOrder, repairs []status.Repair, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if order != nil && s.order == order {
		s.order, order.repairs, order.err = nil, repairs, err
		close(order.done)
	}
}

// Resync makes the selected tables equal to their primaries.
func (db *Database) Resync(ctx context.Context, request control.ResyncRequest, watch status.Watcher) (repairs []status.Repair, err error) {
	for _, s := range db.list() {
		if (request.Origin == "" || request.Origin == s.origin) && s.selects(request.Tables) {
			done, failed := s.resync(ctx, request.Tables, watch)
			repairs, err = append(repairs, done...), errors.Join(err, failed)
		}
	}
	return repairs, err
}

// offlinePatience is how long a command waits for an origin that does not answer.
const offlinePatience = 10 * time.Second

func (s *stream) resync(ctx context.Context, tables Selection, watch status.Watcher) ([]status.Repair, error) {
	order := &resyncOrder{id: rand.Text(), tables: tables, done: make(chan struct{})}
	s.mu.Lock()
	busy := s.order != nil
	if !busy {
		if s.order = order; s.interrupt != nil {
			s.interrupt(errReload)
		}
	}
	s.mu.Unlock()
	if busy {
		return nil, fmt.Errorf("a resync from %q to %q is under way; wait for it to end", s.origin, s.db.Name)
	}
	err := s.watching(watch, func() error {
		for online := time.Now(); ; {
			select {
			case <-order.done:
				return order.err
			case <-ctx.Done():
				s.answer(order, nil, ctx.Err())
				s.restart()
			case <-time.After(time.Second):
				if report := s.status(); report.State != status.Offline {
					online = time.Now()
				} else if time.Since(online) > offlinePatience {
					s.answer(order, nil, errors.New(report.Error))
				}
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("resync from %q to %q: %w", s.origin, s.db.Name, err)
	}
	return order.repairs, nil
}
