package lock

import (
	"context"

	"satchel/lock/ledger"
)

// site is one database, as package home sees it.
type site struct {
	s *Service
	d *database
}

func (s site) IsServed() bool { return s.d.isServed() }

func (s site) IsPrepared() bool {
	_, writable := s.d.cachedHistory()
	return writable
}

func (s site) RecordHistory(ctx context.Context) error { return s.s.ensureHistory(ctx, s.d) }

func (s site) Barriers(ctx context.Context) (ledger.Barriers, error) {
	at, err := s.s.o.Replication.CommitBarrier(ctx, s.d.name)
	if err != nil {
		return ledger.Barriers{}, err
	}
	return ledger.Barriers{Node: s.s.o.Name, Written: ledger.Positions{s.d.name: at}, Floors: s.s.openedFloor(s.d.name, 0)}, nil
}

func (s site) HasWrites(ctx context.Context, at ledger.Positions) bool {
	positions, opened := splitOpened(at)
	replication := s.s.o.Replication
	now, cancel := context.WithCancel(ctx)
	cancel() // a context that has ended makes a wait a question
	return replication.AwaitOpenings(now, s.d.name, opened) == nil &&
		replication.HasPositions(ctx, s.d.name, positions) &&
		replication.AwaitOpenings(now, s.d.name, opened) == nil
}
