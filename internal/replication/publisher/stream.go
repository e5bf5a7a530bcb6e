package publisher

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/wire"
	"satchel/store"
)

// News that only moves the position is sent at most this often. It waits a
// moment in any case, to travel with the heartbeat that usually follows it.
const idleEvery, idleDelay = 25 * time.Millisecond, time.Millisecond

// sender streams to one replica. It never waits for an Ack.
type sender struct {
	*subscription
	duplex
	filter filter
	// clockZero is a moment, on this node's clock, at or after the zero of the replica's.
	clockZero atomic.Pointer[time.Time]
	// sameHistory is set once the replica's rows are known to be of this history.
	sameHistory atomic.Bool

	idle          *change.Chunk // progress that is not sent yet
	idleSent      time.Time
	lastHeartbeat change.Position
	buf           []byte
	// lastUncaptured is what the replica last heard about tables that are not being captured.
	lastUncaptured *wire.Refusal
}

func (r *subscription) stream(ctx context.Context, l duplex, sub wire.Subscription) error {
	s := &sender{subscription: r, duplex: l, filter: filter{flows: r.flows, tables: map[uint32]bool{}}}
	s.clockZero.Store(new(time.Now()))
	err := s.run(ctx, sub)
	if errors.Is(err, change.ErrGone) {
		// Until the database is known to be itself, a copy could be of the wrong epoch.
		if _, fault := r.health(); fault != nil {
			return fault
		}
		return reply(l, wire.NoticeFrame, wire.Notice{Gone: true})
	}
	return err
}

func (s *sender) run(ctx context.Context, sub wire.Subscription) error {
	var err error
	if s.filter.start, err = s.checkPosition(ctx, sub.At); err != nil {
		return err
	}
	if sub.Stored == sub.At { // with a copy that it may yet give up, the replica needs its own position kept
		s.Queue.Acknowledge(s.Replica, s.filter.start)
	}
	reader := s.Queue.Reader(change.Cursor{After: s.filter.start, Part: sub.Part})
	s.filter.start = sub.At // which no commit separates from the queue's record of it
	s.sameHistory.Store(sub.Stored == sub.At || sub.Stored.Epoch != sub.At.Epoch || s.Queue.WasSent(s.Replica, sub.Stored))
	s.noteSent(sub.At)
	var revoked []uint32
	for _, t := range sub.Tables {
		s.filter.tables[t.OID] = true
		if !s.flows(t.Table) {
			revoked = append(revoked, t.OID)
		}
	}
	if len(revoked) > 0 {
		return reply(s.duplex, wire.NoticeFrame, wire.Notice{Revoked: revoked})
	}
	// While the database is down, the replica drains the queue and then asks again.
	faulted, fault := s.health()
	if head, _ := s.Queue.Head(); fault != nil && !sub.At.Before(head) {
		return fault
	}
	var opening wire.Notice
	if fault == nil {
		if opening.NeedCopy, err = s.lacksTable(ctx, sub.At); err != nil {
			return err
		}
	}
	opening.Unfed, _ = s.uncaptured()
	s.lastUncaptured = opening.Unfed
	if err := reply(s.duplex, wire.NoticeFrame, opening); err != nil {
		return err
	}
	s.jobs.Go(func() { s.readAcks(sub.At) })
	return s.sendLoop(ctx, reader, faulted, fault)
}

// lacksTable reports whether a table flows that the replica has not got. One that
// was described after the replica's position will come by in the stream.
func (s *sender) lacksTable(ctx context.Context, at change.Position) (bool, error) {
	tables, err := s.listTables(ctx, s.DB)
	head, _ := s.Queue.Head()
	lacks := func(t wire.Holding) bool { return !s.filter.tables[t.OID] && t.Version <= at.LSN }
	return at.Epoch == head.Epoch && slices.ContainsFunc(tables, lacks), err
}

// noteSent does nothing for a replica whose position is in doubt, as that would dispel the doubt.
func (s *sender) noteSent(at change.Position) {
	if s.sameHistory.Load() {
		s.Queue.NoteSent(s.Replica, at)
	}
}

// readAcks takes Acks until the request ends.
func (s *sender) readAcks(start change.Position) {
	for {
		ack, err := wire.Receive[wire.Ack](s.in)
		if err != nil {
			return
		}
		s.clockZero.Store(new(time.Now().Add(-ack.Clock)))
		if !ack.Durable.Before(start) {
			s.Queue.Acknowledge(s.Replica, ack.Durable)
			s.sameHistory.Store(true)
			s.noteSent(ack.Durable)
			s.dropSpoolBefore(s.Replica, ack.Durable)
		}
	}
}

func (s *sender) sendLoop(ctx context.Context, reader *store.Reader, faulted <-chan struct{}, fault error) error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for due := false; ctx.Err() == nil; {
		beat, beaten := s.Capture.Heartbeat()
		chunks, appended, readErr := reader.Read()
		hadIdle := s.idle != nil
		if err := s.send(chunks, beat, due || readErr != nil || fault != nil); err != nil || readErr != nil {
			return errors.Join(err, readErr)
		}
		due = false
		if s.idle != nil && !hadIdle {
			timer.Reset(max(idleDelay, idleEvery-time.Since(s.idleSent)))
		}
		if len(chunks) > 0 {
			continue
		}
		if fault != nil {
			return fault
		}
		select {
		case <-appended:
		case <-beaten:
		case <-timer.C:
			due = true
		case <-faulted:
			_, fault = s.health()
			if fault == nil {
				fault = errStarting
			}
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *sender) send(chunks []change.Chunk, beat change.Heartbeat, due bool) error {
	coversAll, err := s.sendUncaptured(beat)
	if err != nil {
		return err
	}
	s.buf = s.buf[:0]
	for _, c := range chunks {
		c, err := s.filter.apply(c)
		if err != nil {
			return err
		}
		if s.idle != nil && c.Whole() {
			c.After = s.idle.After
			s.idle = nil
		}
		if c.Idle() {
			s.idle = &change.Chunk{After: c.After, Last: c.Last}
			continue
		}
		s.addIdle()
		s.add(c)
	}
	fresh := coversAll && beat.At != s.lastHeartbeat && beat.At.Epoch == s.filter.start.Epoch
	if due || fresh {
		s.addIdle()
	}
	if len(s.buf) == 0 && !fresh {
		return nil
	}
	s.noteSent(s.filter.start)
	if _, err := s.out.Write(s.buf); err != nil {
		return err
	}
	if cap(s.buf) > 16<<10 {
		s.buf = nil // hundreds of streams may be idle at once
	}
	if !fresh {
		return s.flush()
	}
	s.lastHeartbeat = beat.At
	zero := *s.clockZero.Load()
	return reply(s.duplex, wire.BeatFrame, wire.Beat{At: beat.At, AsOf: beat.Asked.Sub(zero), Sent: time.Since(zero)})
}

// sendUncaptured sends news of tables that are not being captured, ahead of the chunks that have
// been read. It reports whether a heartbeat vouches for all of the replica's tables.
func (s *sender) sendUncaptured(beat change.Heartbeat) (coversAll bool, err error) {
	why, since := s.uncaptured()
	news := why != nil && (s.lastUncaptured == nil || *s.lastUncaptured != *why)
	s.lastUncaptured = why
	if news {
		err = reply(s.duplex, wire.NoticeFrame, wire.Notice{Unfed: why})
	}
	return why == nil && !beat.Asked.Before(since), err
}

func (s *sender) add(c change.Chunk) {
	s.buf = wire.Append(s.buf, wire.ChunkFrame, c.Append(make([]byte, 0, c.Size()+16)))
}

func (s *sender) addIdle() {
	if s.idle != nil {
		s.add(*s.idle)
		s.idle = nil
		s.idleSent = time.Now()
	}
}
