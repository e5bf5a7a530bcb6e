package capture

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/change"
	"satchel/internal/wake"
)

const (
	markPrefix = "satchel.mark"
	// HeartbeatEvery is how often a marker is written unasked.
	HeartbeatEvery = time.Second
)

// Mark returns a position at or after every commit before the call, once the
// queue has it. Calls that overlap share one marker.
func (c *Capture) Mark(ctx context.Context) (change.Position, error) {
	m := c.marks.join()
	if m == nil {
		return change.Position{}, errStopped
	}
	select {
	case <-m.done:
		return m.beat.At, m.err
	case <-ctx.Done():
		return change.Position{}, ctx.Err()
	}
}

// Heartbeat returns the latest heartbeat, and a channel that is closed at the next.
func (c *Capture) Heartbeat() (change.Heartbeat, <-chan struct{}) {
	c.marks.mu.Lock()
	defer c.marks.mu.Unlock()
	return c.marks.latest, c.marks.beaten.Next()
}

var errStopped = errors.New("changes are not being captured from this database now")

// mark is one marker: a commit of our own, which the log must show after all
// earlier ones, even those that were not waiting for a flush.
type mark struct {
	// token is unguessable, or any role could make a marker seem to arrive early.
	token     string
	heartbeat bool
	beat      change.Heartbeat
	err       error
	done      chan struct{}
}

type marker struct {
	wanted chan struct{}

	mu      sync.Mutex
	next    *mark   // not yet written; nil while stopped
	written []*mark // not yet decoded, oldest first
	latest  change.Heartbeat
	beaten  wake.Signal
}

func newMarker() *marker {
	return &marker{wanted: make(chan struct{}, 1)}
}

func newMark() *mark { return &mark{token: rand.Text(), done: make(chan struct{})} }

func (k *marker) join() *mark {
	k.mu.Lock()
	defer k.mu.Unlock()
	wake.Nudge(k.wanted)
	return k.next
}

// start lets Mark calls wait for the run that is about to begin.
func (k *marker) start() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.next = newMark()
}

// run writes markers, and tells visible what a snapshot sees at each heartbeat.
func (k *marker) run(ctx context.Context, conn *pgx.Conn, visible func(visibility)) error {
	defer k.stop()
	due := wake.Beat(HeartbeatEvery)
	for heartbeat := true; ; {
		var seen visibility
		err := conn.QueryRow(ctx, `SELECT `+visibilitySQL+` FROM pg_logical_emit_message(true, '`+markPrefix+`', $1::text)`, k.take(heartbeat)).Scan(&seen.next, &seen.running)
		if err != nil {
			return fmt.Errorf("writing a heartbeat: %w", err)
		} else if heartbeat {
			visible(seen)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-due:
			heartbeat, due = true, wake.Beat(HeartbeatEvery)
		case <-k.wanted:
			heartbeat = false
		}
	}
}

func (k *marker) take(heartbeat bool) (token string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	m := k.next
	m.heartbeat, m.beat.Asked = heartbeat, time.Now()
	k.next, k.written = newMark(), append(k.written, m)
	return m.token
}

func (k *marker) arrived(token string, at change.Position) {
	k.mu.Lock()
	defer k.mu.Unlock()
	n := 1 + slices.IndexFunc(k.written, func(m *mark) bool { return m.token == token })
	for _, m := range k.written[:n] {
		m.beat.At = at
		close(m.done)
		if m.heartbeat {
			k.latest = m.beat
			k.beaten.Fire()
		}
	}
	k.written = k.written[n:]
}

func (k *marker) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, m := range append(k.written, k.next) {
		m.err = errStopped
		close(m.done)
	}
	k.next, k.written = nil, nil
}
