package wake

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
)

func TestCallersShareTheNextRunAndNeverAnEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared[int]
		runs, finish := 0, make(chan struct{})
		ask := func(ctx context.Context) (int, error) {
			runs++
			run := runs
			<-finish
			return run, ctx.Err()
		}
		var callers sync.WaitGroup
		for _, want := range []int{1, 2, 2, 2} {
			callers.Go(func() {
				if got, err := shared.Do(t.Context(), ask); got != want || err != nil {
					t.Errorf("got run %d and %v, want run %d", got, err, want)
				}
			})
			synctest.Wait()
		}
		close(finish)
		callers.Wait()
	})
}

func TestCallerThatGivesUpFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared[int]
		finish := make(chan struct{})
		var callers sync.WaitGroup
		start := func(ctx context.Context, want error, ask func(context.Context) (int, error)) {
			callers.Go(func() {
				if _, err := shared.Do(ctx, ask); !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
			})
			synctest.Wait()
		}
		impatient, giveUp := context.WithCancel(t.Context())
		start(t.Context(), nil, func(context.Context) (int, error) { <-finish; return 0, nil })
		start(impatient, context.Canceled, func(ctx context.Context) (int, error) { giveUp(); return 0, ctx.Err() })
		start(t.Context(), nil, func(context.Context) (int, error) { return 0, nil })
		close(finish)
		callers.Wait()
	})
}
