package receive

import (
	"context"
	"fmt"
	"sync"
	"time"

	"satchel/applier/progress"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/model/wire"
	"satchel/internal/platform/wake"
)

const ackEvery = 4 * time.Second

// RevokedError ends a stream because the origin no longer sends some tables. It has their OIDs there.
type RevokedError []uint32

func (RevokedError) Error() string { return "tables were revoked" }

// FailoverError ends a stream or a download, as a failover has ended the replica's epoch.
type FailoverError struct{ wire.Failover }

func (FailoverError) Error() string { return "the origin has failed over to a standby" }

// MovesError ends a stream whose rules may not know of a table that has moved to its origin.
type MovesError struct{ move.History }

func (MovesError) Error() string { return "tables have moved to the origin" }

// StartError ends a download, as the stream can start at a position without a copy.
type StartError struct{ change.Position }

func (StartError) Error() string { return "the stream needs no copy" }

// Receiver puts a stream's chunks into an inbox, and acknowledges what the replica has on disk.
type Receiver struct {
	// NeedsCopy is set if there are tables that the replica lacks, and that the stream will not bring.
	NeedsCopy bool

	origin   string
	conn     *Conn
	inbox    *Inbox
	progress *progress.Tracker
	// next is where the next chunk must begin.
	next change.Cursor
	// began is the zero of the clock that heartbeats and acknowledgements go by.
	began   time.Time
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Subscribe starts receiving. When that ends by itself, the inbox says why.
func Subscribe(ctx context.Context, source Source, sub wire.Subscription, inbox *Inbox, tracker *progress.Tracker) (*Receiver, error) {
	ctx, cancel := context.WithCancel(ctx)
	began := time.Now()
	conn, err := source.Subscribe(ctx, sub)
	if err != nil {
		cancel()
		return nil, err
	}
	r := &Receiver{
		origin:   sub.Origin,
		conn:     conn,
		inbox:    inbox,
		progress: tracker,
		next:     change.Cursor{After: sub.At, Part: sub.Part},
		began:    began,
		cancel:   cancel,
	}
	if err := r.readOpening(); err != nil {
		r.Close()
		return nil, err
	}
	if r.NeedsCopy {
		tracker.SetCopying(true)
	}
	tracker.Connected(time.Since(began))
	inbox.setEnded(nil)
	r.workers.Go(func() { inbox.setEnded(r.receive(ctx)) })
	r.workers.Go(func() { r.acknowledge(ctx) })
	return r, nil
}

// Close returns once nothing more is put into the inbox.
func (r *Receiver) Close() {
	r.cancel()
	_ = r.conn.Close() // nothing is left to lose
	r.workers.Wait()
}

func (r *Receiver) readOpening() error {
	kind, body, err := wire.Read(r.conn.Reader)
	if err != nil {
		return unreachable(r.origin, err)
	}
	if kind != wire.NoticeFrame {
		return unreachable(r.origin, wire.ErrProtocol)
	}
	notice, err := r.readNotice(body)
	r.NeedsCopy = notice.NeedCopy
	return err
}

// readNotice returns an error if the notice ends the stream.
func (r *Receiver) readNotice(body []byte) (wire.Notice, error) {
	notice, err := wire.Decode[wire.Notice](body)
	switch {
	case err != nil:
		return notice, err
	case notice.Refusal != nil:
		return notice, notice.Refusal
	case notice.Moves != nil:
		return notice, MovesError{*notice.Moves}
	case notice.Failover != nil:
		return notice, FailoverError{*notice.Failover}
	case notice.Gone:
		return notice, fmt.Errorf("%w: %w", catalog.ErrNeedCopy, change.ErrGone)
	case notice.Recopy != 0:
		return notice, table.NeedsCopyError{OID: notice.Recopy}
	case len(notice.Revoked) > 0:
		return notice, RevokedError(notice.Revoked)
	case notice.Uncaptured != nil:
		r.progress.SetUncaptured(notice.Uncaptured)
	}
	return notice, nil
}

// receive returns why the stream has ended.
func (r *Receiver) receive(ctx context.Context) error {
	for {
		kind, body, err := wire.Read(r.conn.Reader)
		if err != nil {
			return unreachable(r.origin, err)
		}
		switch kind {
		case wire.ChunkFrame:
			err = transferFault(r.origin, r.readChunk(ctx, body))
		case wire.HeartbeatFrame:
			err = unreachable(r.origin, r.readHeartbeat(body))
		case wire.NoticeFrame:
			_, err = r.readNotice(body)
		default:
			err = unreachable(r.origin, wire.ErrProtocol)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Receiver) readChunk(ctx context.Context, body []byte) error {
	chunk, err := change.ParseChunk(body)
	if err != nil {
		return err
	}
	if chunk.After.Compare(r.next.After) != 0 || chunk.Part != r.next.Part {
		return fmt.Errorf("%w: a chunk out of order", wire.ErrProtocol)
	}
	r.next = chunk.End()
	return r.inbox.put(ctx, chunk, body)
}

func (r *Receiver) readHeartbeat(body []byte) error {
	beat, err := wire.Decode[wire.Heartbeat](body)
	if err != nil {
		return err
	}
	clock := time.Since(r.began)
	r.progress.AddHeartbeat(progress.Heartbeat{
		At:        beat.At,
		AsOf:      r.began.Add(min(beat.AsOf, clock)),
		RoundTrip: clock - beat.Sent,
	})
	return nil
}

// acknowledge sends its first Ack at once, which tells the origin this clock more closely than the subscription could.
func (r *Receiver) acknowledge(ctx context.Context) {
	for {
		ack := wire.Ack{Durable: r.progress.Durable(), Clock: time.Since(r.began)}
		if wire.Send(r.conn, wire.MessageFrame, ack) != nil {
			return // receive fails too, and says why
		}
		select {
		case <-ctx.Done():
			return
		case <-wake.Beat(ackEvery):
		}
	}
}
