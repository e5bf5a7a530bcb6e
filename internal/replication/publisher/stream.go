package publisher

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/projection"
	"satchel/internal/model/wire"
	"satchel/store"
)

// An idle chunk only moves the position. One is sent at most every idleEvery, and always waits for
// idleDelay, so that it can share a write with the heartbeat that usually follows it.
const idleEvery, idleDelay = 25 * time.Millisecond, time.Millisecond

const maxAck = wire.AtMost(4 << 10)

// sender streams to one replica. It never waits for an Ack.
type sender struct {
	*subscription
	duplex
	filter filter
	// clockZero converts this node's times to the replica's clock, which counts from the start of the stream.
	// It is the moment, by this node's clock, at which that clock read zero, or a little later.
	clockZero atomic.Pointer[time.Time]
	// sameHistory is set once the replica's rows are known to come from this history of the database, and not
	// from one that a restore has undone.
	sameHistory atomic.Bool

	// moves is what the replica knows of them, and openedBy a position that follows the descriptions which a copy waits for.
	moves    *wire.Moves
	openedBy change.Position
	// lacking is a table or a projection that the replica is to copy after those.
	lacking uint32

	idle          *change.Chunk // progress that is not sent yet
	idleSent      time.Time
	lastHeartbeat change.Position
	// The frames that are about to be written are those in ahead, and then those in buf. A huge chunk is not
	// copied, and goes into ahead with all before it.
	ahead net.Buffers
	buf   []byte
	// lastUncaptured is what the replica last heard about tables that are not being captured.
	lastUncaptured *wire.Refusal
}

// stream sends changes from the replica's position on, or tells it that the queue no longer has that
// position.
func (r *subscription) stream(ctx context.Context, l duplex, sub wire.Subscription) error {
	if r.guest != nil {
		if err := checkClaims(wire.CopyRequest{Subscription: sub}); err != nil {
			return err
		}
	}
	s := &sender{subscription: r, duplex: l, filter: filter{flows: r.flows, tables: map[uint32]bool{}, retired: sub.Retired}}
	s.filter.shared = r.shared
	s.filter.replica = r.Replica
	if s.moves = sub.Moves; s.moves != nil {
		s.filter.outside = s.moves.Outside
	}
	// Other streams may wait for the outcome, so it does not end with this one's request.
	s.filter.evaluate = func(state *projection.State, inputs []change.Row) ([]change.Row, error) {
		return r.Projector.Evaluate(r.lifetime, state, inputs)
	}
	s.clockZero.Store(new(time.Now()))
	err := s.run(ctx, sub)
	s.closeFeeds()
	if recopy, ok := errors.AsType[*recopyError](err); ok {
		r.logBounded(func() { r.Log.Info("a table or a projection is copied again", "replica", r.Replica, "reason", recopy) })
		return reply(l, wire.NoticeFrame, wire.Notice{Recopy: recopy.id})
	}
	if errors.Is(err, change.ErrGone) || errors.Is(err, errGuestAhead) {
		// Until capture has checked the database's history, a copy could be of the wrong epoch.
		if _, fault := r.health(); fault != nil {
			return fault
		}
		return reply(l, wire.NoticeFrame, wire.Notice{Gone: true, Failover: r.failoverOf(sub.At.Epoch)})
	}
	return err
}

func (s *sender) run(ctx context.Context, sub wire.Subscription) error {
	if told := s.untoldMoves(s.moves); told != nil {
		return reply(s.duplex, wire.NoticeFrame, wire.Notice{Moves: told})
	}
	found, inQueue, err := s.checkStart(ctx, sub.At)
	if err != nil {
		return err
	}
	if !inQueue {
		return change.ErrGone
	}
	// The two differ while the replica has a copy that it has not committed. It may yet
	// discard that copy, so the queue must go on keeping what follows its stored position.
	committed := sub.Stored == sub.At
	if committed {
		s.Queue.Acknowledge(s.Replica, found)
	}
	reader := s.Queue.Reader(change.Cursor{After: found, Part: sub.Part})
	s.filter.sentThrough = sub.At // no commit lies between found and this
	// While a copy waits, the stored position has not been checked. It is in doubt if it is of this epoch and was never sent.
	inDoubt := !committed && sub.Stored.Epoch == sub.At.Epoch && !s.wasSent(sub.Stored)
	s.sameHistory.Store(!inDoubt)
	s.noteSent(sub.At)
	held := sub.Tables
	if s.guest != nil {
		held = grantedClaims(sub.Tables, s.grants.get(s.Replica))
	}
	var revoked []uint32
	for _, t := range held {
		s.filter.tables[t.OID] = true
		if !s.flows(t.Table) {
			revoked = append(revoked, t.OID)
		}
	}
	if len(revoked) > 0 {
		return reply(s.duplex, wire.NoticeFrame, wire.Notice{Revoked: revoked})
	}
	// While the database is down, the replica drains the queue and then asks again. Projections need the database,
	// and so does checking a guest's tables.
	faulted, fault := s.health()
	head, _ := s.Queue.Head()
	drained := !sub.At.Before(head)
	if fault != nil && (drained || s.guest != nil || len(s.projectionRules()) > 0) {
		return fault
	}
	if s.guest != nil {
		if err := s.vetTables(ctx, held, sub.At); err != nil {
			return err
		}
	}
	lacking, err := s.openFeeds(ctx, sub)
	if err != nil {
		return err
	}
	// An epoch that has ended is drained first, and a copy follows it anyway.
	var opening wire.Notice
	if fault == nil && sub.At.Epoch == head.Epoch {
		if opening.NeedCopy, err = s.needsCopy(ctx, sub, lacking); err != nil {
			return err
		}
	}
	opening.Uncaptured, _ = s.uncaptured()
	s.lastUncaptured = opening.Uncaptured
	if err := reply(s.duplex, wire.NoticeFrame, opening); err != nil {
		return err
	}
	s.noteMistake(nil)
	s.jobs.Go(func() { s.readAcks(sub) })
	return s.sendLoop(ctx, reader, faulted, fault)
}

// needsCopy reports whether a table flows that the replica has not got, or lacking names such a projection. A table that
// was described after the replica's position will come by in the stream. While one is moving here, the copy waits until
// the stream has brought that, or it would be copied too. So would a table whose new projection has just changed its description.
func (s *sender) needsCopy(ctx context.Context, sub wire.Subscription, lacking uint32) (bool, error) {
	tables, err := s.listTables(ctx, s.DB)
	if err != nil {
		return false, err
	}
	versions := versionsOf(sub.Tables)
	awaitsSource := lacking != 0 && slices.ContainsFunc(tables, func(t wire.ReplicaTable) bool {
		return s.filter.tables[t.OID] && versions[t.OID] < t.Version && s.projects(t.Table)
	})
	for _, t := range tables {
		_, isMoving := s.filter.outside[t.Path[0]]
		switch {
		case s.filter.tables[t.OID] || s.isWithheld(t.OID):
		case isMoving:
			s.filter.unopened = append(s.filter.unopened, t.OID)
		case t.Version <= sub.At.LSN:
			lacking = t.OID
		}
	}
	if len(s.filter.unopened) == 0 && !awaitsSource {
		return lacking != 0, nil
	}
	s.lacking = lacking
	s.openedBy, err = s.Capture.Mark(ctx)
	return false, err
}

// noteSent records how far the replica was sent. It records nothing while the replica may be on another
// history, because Queue.WasSent would then take its position for one of this history.
func (s *sender) noteSent(at change.Position) {
	if s.sameHistory.Load() {
		s.Queue.NoteSent(s.Replica, at)
	}
}

// readAcks passes the replica's acknowledgements to the queue until the request ends.
func (s *sender) readAcks(sub wire.Subscription) {
	for {
		ack, err := wire.ReceiveWithin[wire.Ack](s.in, maxAck)
		if err != nil {
			return
		}
		s.clockZero.Store(new(time.Now().Add(-ack.Clock)))
		s.shared.dropExpired()
		head, _ := s.Queue.Head()
		if s.guest != nil && head.Before(ack.Durable) {
			continue
		}
		// While a copy waits, the stored position may be of another history, and beyond the copy's.
		isReplaced := sub.Stored != sub.At && ack.Durable == sub.Stored
		if !ack.Durable.Before(sub.At) && !isReplaced {
			s.Queue.Acknowledge(s.Replica, ack.Durable)
			s.sameHistory.Store(true)
			s.noteSent(ack.Durable)
			s.dropSpoolBefore(s.Replica, ack.Durable)
		}
	}
}

// sendLoop sends chunks and heartbeats as they come. Once capture has a fault, it sends what is left in
// the queue and returns the fault.
func (s *sender) sendLoop(ctx context.Context, reader *store.Reader, faulted <-chan struct{}, fault error) error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	idleDue := false
	for ctx.Err() == nil {
		beat, newHeartbeat := s.Capture.Heartbeat()
		chunks, appended, readErr := reader.Read()
		if readErr == nil {
			chunks, readErr = s.withoutLostCommits(chunks)
		}
		// This follows the reading, so that it sees every schema change before a barrier that is among the chunks.
		if err := s.recheckFeeds(ctx); err != nil {
			return err
		}
		if told := s.untoldMoves(s.moves); told != nil {
			return reply(s.duplex, wire.NoticeFrame, wire.Notice{Moves: told})
		}
		hadIdle := s.idle != nil
		ending := readErr != nil || fault != nil
		err := s.send(ctx, chunks, beat, idleDue || ending)
		if err != nil || readErr != nil {
			return errors.Join(err, readErr)
		}
		if err := s.checkOpenings(); err != nil {
			return err
		}
		idleDue = false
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
		case <-newHeartbeat:
		case <-timer.C:
			idleDue = true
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
