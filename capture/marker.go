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
	markerPrefix = "satchel.mark"
	// HeartbeatEvery is how often a marker is written when nobody asks for one.
	HeartbeatEvery = time.Second
)

// Mark returns a position at or after every commit before the call, once the
// queue has it. Calls that overlap share one marker.
func (c *Capture) Mark(ctx context.Context) (change.Position, error) {
	return c.markers.request(false).await(ctx)
}

// Heartbeat returns the latest heartbeat, and a channel that is closed at the next.
func (c *Capture) Heartbeat() (change.Heartbeat, <-chan struct{}) {
	c.markers.mu.Lock()
	defer c.markers.mu.Unlock()
	return c.markers.latest, c.markers.newHeartbeat.Next()
}

var errStopped = errors.New("changes are not being captured from this database now")

// marker is a transaction that the node commits only to see it come back through the log. Every earlier
// commit is decoded before it, even an asynchronous one that had not been flushed.
type marker struct {
	// token is unguessable, or any role could make a marker seem to arrive early.
	token       string
	isHeartbeat bool
	// wantsAudit asks for a full audit before the marker. If one ran, auditStamp is the catalog's stamp at it.
	wantsAudit bool
	auditStamp string
	// gap is set if a table was not being captured at the marker, although replicas believe it to be.
	gap  *status.Fault
	beat change.Heartbeat
	err  error
	done chan struct{}
}

// await returns the marker's position once the queue has it. A nil marker will never be written.
func (m *marker) await(ctx context.Context) (change.Position, error) {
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

// markerQueue tracks markers from the request for one until it has been decoded.
type markerQueue struct {
	requested chan struct{}

	mu           sync.Mutex
	next         *marker   // not yet written; nil while stopped
	written      []*marker // not yet decoded, oldest first
	latest       change.Heartbeat
	newHeartbeat wake.Signal
	// latestAudited is the latest decoded marker that followed an audit, in this run.
	latestAudited *marker
}

func newMarkerQueue() *markerQueue {
	return &markerQueue{requested: make(chan struct{}, 1)}
}

func newMarker() *marker { return &marker{token: rand.Text(), done: make(chan struct{})} }

// request asks for a marker, and returns the next one to be written. It returns nil while capture is
// stopped.
func (q *markerQueue) request(wantsAudit bool) *marker {
	q.mu.Lock()
	defer q.mu.Unlock()
	wake.Nudge(q.requested)
	if q.next != nil && wantsAudit {
		q.next.wantsAudit = true
	}
	return q.next
}

// lastAudited returns the latest decoded marker that followed an audit, or nil.
func (q *markerQueue) lastAudited() *marker {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.latestAudited
}

// start lets Mark calls wait for the run that is about to begin.
func (q *markerQueue) start() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.next = newMarker()
}

// writeMarkers writes a marker at each heartbeat, and whenever one is requested.
func (c *Capture) writeMarkers(ctx context.Context, conn *pgx.Conn, limit *confirmLimit) error {
	defer c.markers.stop()
	due := wake.Beat(HeartbeatEvery)
	m := c.markers.takeNext(true)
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
			m = c.markers.takeNext(true)
		case <-c.markers.requested:
			m = c.markers.takeNext(false)
		}
	}
}

func (c *Capture) writeMarker(ctx context.Context, conn *pgx.Conn, m *marker, limit *confirmLimit) error {
	audited, err := c.auditor.check(ctx, conn, m)
	if err != nil {
		return fmt.Errorf("auditing the catalog: %w", err)
	}
	if audited != "" {
		c.Audited()
	}
	c.markers.noteAudit(m, audited, c.auditor.gap())
	var seen visibility
	var p probe
	p.durable, _ = c.Queue.Durable()
	err = conn.QueryRow(ctx, `SELECT `+visibilitySQL+`, `+probeSQL+` FROM pg_logical_emit_message(true, '`+markerPrefix+`', $1::text)`, m.token).
		Scan(&seen.next, &seen.running, &p.xid, &p.oldestRunning, &p.hasStandbys, &p.hasPhysical, &p.idleSlots)
	if err != nil {
		return fmt.Errorf("writing a heartbeat: %w", err)
	}
	if m.isHeartbeat {
		c.recent.prune(seen)
		limit.note(p)
		c.noteStandbys(p)
	}
	return nil
}

// oldestWait returns for how long the oldest marker that has not been decoded has waited.
func (q *markerQueue) oldestWait() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.written) == 0 {
		return 0
	}
	return time.Since(q.written[0].beat.Asked)
}

// takeNext returns the marker to write now. Those who ask from here on get the one after it.
func (q *markerQueue) takeNext(heartbeat bool) *marker {
	q.mu.Lock()
	defer q.mu.Unlock()
	m := q.next
	m.isHeartbeat = heartbeat
	m.beat.Asked = time.Now()
	q.next = newMarker()
	q.written = append(q.written, m)
	return m
}

func (q *markerQueue) noteAudit(m *marker, stamp string, gap *status.Fault) {
	q.mu.Lock()
	defer q.mu.Unlock()
	m.auditStamp = stamp
	m.gap = gap
}

// arrived completes the marker with that token, and all earlier ones. An unknown token does nothing.
func (q *markerQueue) arrived(token string, at change.Position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 1 + slices.IndexFunc(q.written, func(m *marker) bool { return m.token == token })
	for _, m := range q.written[:n] {
		m.beat.At = at
		close(m.done)
		if m.auditStamp != "" {
			q.latestAudited = m
		}
		if m.isHeartbeat {
			q.latest = m.beat
			q.newHeartbeat.Fire()
		}
	}
	q.written = q.written[n:]
}

// stop fails every marker that has not been decoded.
func (q *markerQueue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range append(q.written, q.next) {
		m.err = errStopped
		close(m.done)
	}
	q.next = nil
	q.written = nil
	q.latestAudited = nil
}
