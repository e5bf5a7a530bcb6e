package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// witness holds satchel.staleness to its word until the test ends. It commits
// numbered ticks at the origin and notes by its own clock when each had
// committed. A replica that lacks a tick is at least that tick's age out of date.
type witness struct {
	t *testing.T

	mu  sync.Mutex
	lag time.Duration // at the last reading
}

func startWitness(t *testing.T, origin, replica testbed.Site) *witness {
	t.Helper()
	w := &witness{t: t}
	first := int(origin.Int(`SELECT coalesce(max(id), 0) + 1 FROM tick`))
	var running sync.WaitGroup
	running.Go(func() {
		if err := w.watch(t.Context(), origin, replica, first); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return w
}

func (w *witness) watch(ctx context.Context, origin, replica testbed.Site, first int) error {
	committed := map[int]time.Time{}
	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()
	for id := first; ; id++ {
		if _, err := origin.Pool().Exec(ctx, `INSERT INTO tick VALUES ($1)`, id); err != nil {
			return err
		}
		committed[id] = time.Now()
		<-ticker.C

		var missing int
		var claims [2]float64
		asked := time.Now()
		err := replica.Pool().QueryRow(ctx, `SELECT coalesce(max(id), 0) + 1, extract(epoch FROM satchel.staleness('tick')),
			(SELECT extract(epoch FROM staleness) FROM satchel.streams WHERE origin = 'hr') FROM tick`).Scan(&missing, &claims[0], &claims[1])
		if err != nil {
			return err
		}
		var lag time.Duration
		if at, ok := committed[missing]; ok {
			lag = asked.Sub(at)
		}
		if min(claims[0], claims[1]) < lag.Seconds() {
			return fmt.Errorf("the function and the view give a staleness of %v s, but a tick of %v ago is missing", claims, lag)
		}
		w.mu.Lock()
		w.lag = lag
		w.mu.Unlock()
	}
}

// awaitLag waits until the replica is truly that far behind.
func (w *witness) awaitLag(want time.Duration) {
	w.t.Helper()
	testbed.Eventually(w.t, func() error {
		if w.t.Failed() {
			w.t.FailNow()
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.lag < want {
			return fmt.Errorf("the replica is %v behind, want %v", w.lag, want)
		}
		return nil
	})
}
