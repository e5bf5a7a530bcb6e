package wake

import (
	"context"
	"sync"
)

// Shared lets callers share one run of a question. Unlike with singleflight, nobody
// gets the answer of a run that began before they asked. The zero Shared is ready.
type Shared[T any] struct {
	mu        sync.Mutex
	isRunning bool
	// next is the run that callers join, until it begins.
	next *sharedRun[T]
}

type sharedRun[T any] struct {
	// turn lets one of the run's callers begin it.
	turn  chan struct{}
	done  chan struct{}
	value T
	err   error
	// isVoid is set if the context of the caller that ran it has ended.
	isVoid bool
}

// Do returns what ask does, for this caller or for another. Callers must not change the value.
func (s *Shared[T]) Do(ctx context.Context, ask func(context.Context) (T, error)) (none T, _ error) {
	for {
		run := s.join()
		select {
		case <-run.turn:
			s.begin()
			run.value, run.err = ask(ctx)
			run.isVoid = run.err != nil && ctx.Err() != nil
			s.end(run)
			return run.value, run.err
		case <-run.done:
			if !run.isVoid {
				return run.value, run.err
			}
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
}

func (s *Shared[T]) join() *sharedRun[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = &sharedRun[T]{turn: make(chan struct{}, 1), done: make(chan struct{})}
		if !s.isRunning {
			s.next.turn <- struct{}{}
		}
	}
	return s.next
}

func (s *Shared[T]) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isRunning = true
	s.next = nil
}

func (s *Shared[T]) end(run *sharedRun[T]) {
	close(run.done)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isRunning = false
	if s.next != nil {
		s.next.turn <- struct{}{}
	}
}
