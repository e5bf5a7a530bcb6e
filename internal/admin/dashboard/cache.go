package dashboard

import (
	"context"
	"sync"
	"time"
)

// sourceTimeout leaves a scraper with the usual ten seconds time for an answer.
const sourceTimeout = 8 * time.Second

// cache shares one call of a slow function, failed or not, among all who ask
// while it runs and for a while after.
type cache[T any] struct {
	fetch func() (T, error)
	life  time.Duration

	mu      sync.Mutex
	value   T
	err     error
	asked   time.Time
	fetched time.Time
}

func newCache[T any](ctx context.Context, life time.Duration, fetch func(context.Context) (T, error)) *cache[T] {
	return &cache[T]{life: life, fetch: func() (value T, err error) {
		if ctx.Err() != nil {
			return value, ctx.Err()
		}
		ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
		defer cancel()
		return fetch(ctx)
	}}
}

// get returns the value and its age. That counts from when it was asked for: one
// silent peer delays an answer whose other parts came at once.
func (c *cache[T]) get() (T, time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.fetched) >= c.life {
		c.asked = time.Now()
		c.value, c.err = c.fetch()
		c.fetched = time.Now()
	}
	return c.value, time.Since(c.asked), c.err
}

// expire makes the next get ask again.
func (c *cache[T]) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetched = time.Time{}
}

// wait waits for a running call to end.
func (c *cache[T]) wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
}
