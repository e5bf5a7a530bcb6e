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

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

const (
	markPrefix = "satchel.mark"
	// HeartbeatEvery is how often a marker is written unasked.
	HeartbeatEvery = time.Second
)

// Mark returns a position at or after every commit before the call, once the
// queue has it. Calls that overlap share one marker.
func (c *Capture) Mark(ctx context.Context) (change.Position, error) {
	return c.marks.join(false).await(ctx)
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
	// wantsAudit asks for a full audit before the marker. If one ran, audited is the catalog's stamp at it.
	wantsAudit bool
	audited    string
	// gap is set if the log up to the marker lacks changes of a table that replicas take for current.
	gap  *status.Fault
	beat change.Heartbeat
	err  error
	done chan struct{}
}

// await returns the marker's position once the queue has it. A nil marker will never be written.
func (m *mark) await(ctx context.Context) (change.Position, error) {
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

type marker struct {
	wanted chan struct{}

	mu      sync.Mutex
	next    *mark   // not yet written; nil while stopped
	written []*mark // not yet decoded, oldest first
	latest  change.Heartbeat
	beaten  wake.Signal
	// audited is the latest decoded marker that followed an audit, in this run.
	audited *mark
}

func newMarker() *marker {
	return &marker{wanted: make(chan struct{}, 1)}
}

func newMark() *mark { return &mark{token: rand.Text(), done: make(chan struct{})} }

func (k *marker) join(wantsAudit bool) *mark {
	k.mu.Lock()
	defer k.mu.Unlock()
	wake.Nudge(k.wanted)
	if k.next != nil && wantsAudit {
		k.next.wantsAudit = true
	}
	return k.next
}

// lastAudited returns the latest decoded marker that followed an audit, or nil.
func (k *marker) lastAudited() *mark {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.audited
}

// start lets Mark calls wait for the run that is about to begin.
func (k *marker) start() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.next = newMark()
}

// writeMarkers writes one at each heartbeat, and whenever one is wanted.
func (c *Capture) writeMarkers(ctx context.Context, conn *pgx.Conn, limit *confirmLimit) error {
	defer c.marks.stop()
	due := wake.Beat(HeartbeatEvery)
	m := c.marks.take(true)
	c.auditor.stamp = "" // each run begins with an audit
	for {
		if err := c.writeMarker(ctx, conn, m, limit); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-due:
			due = wake.Beat(HeartbeatEvery)
			m = c.marks.take(true)
		case <-c.marks.wanted:
			m = c.marks.take(false)
		}
	}
}

func (c *Capture) writeMarker(ctx context.Context, conn *pgx.Conn, m *mark, limit *confirmLimit) error {
	audited, err := c.auditor.check(ctx, conn, m)
	if err != nil {
		return fmt.Errorf("auditing the catalog: %w", err)
	}
	c.marks.noteAudit(m, audited, c.auditor.gap())
	var seen visibility
	var p probe
	p.durable, _ = c.Queue.Durable()
	err = conn.QueryRow(ctx, `SELECT `+visibilitySQL+`, `+probeSQL+` FROM pg_logical_emit_message(true, '`+markPrefix+`', $1::text)`, m.token).
		Scan(&seen.next, &seen.running, &p.xid, &p.oldestRunning, &p.hasStandbys)
	if err != nil {
		return fmt.Errorf("writing a heartbeat: %w", err)
	}
	if m.heartbeat {
		c.recent.prune(seen)
		limit.note(p)
	}
	return nil
}

// take returns the marker to write now. Those who ask from here on get the one after it.
func (k *marker) take(heartbeat bool) *mark {
	k.mu.Lock()
	defer k.mu.Unlock()
	m := k.next
	m.heartbeat = heartbeat
	m.beat.Asked = time.Now()
	k.next = newMark()
	k.written = append(k.written, m)
	return m
}

func (k *marker) noteAudit(m *mark, stamp string, gap *status.Fault) {
	k.mu.Lock()
	defer k.mu.Unlock()
	m.audited = stamp
	m.gap = gap
}

func (k *marker) arrived(token string, at change.Position) {
	k.mu.Lock()
	defer k.mu.Unlock()
	n := 1 + slices.IndexFunc(k.written, func(m *mark) bool { return m.token == token })
	for _, m := range k.written[:n] {
		m.beat.At = at
		close(m.done)
		if m.audited != "" {
			k.audited = m
		}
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
	k.next = nil
	k.written = nil
	k.audited = nil
}
