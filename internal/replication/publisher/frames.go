package publisher

import (
	"context"
	"errors"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/wire"
	"satchel/internal/platform/memory"
)

// send filters the chunks and writes them, followed by the heartbeat if that is new. Idle chunks are
// merged and kept back, until idleDue is set or something else is sent.
func (s *sender) send(ctx context.Context, chunks []change.Chunk, beat change.Heartbeat, idleDue bool) error {
	coversAll, err := s.sendUncaptured(beat)
	if err != nil {
		return err
	}
	s.buf = s.buf[:0]
	for _, c := range chunks {
		if err := s.addFiltered(ctx, c); err != nil {
			// The changes before it still go, as only a stream can show that a row's key has changed.
			return errors.Join(err, s.write())
		}
	}
	sendHeartbeat := coversAll && beat.At != s.lastHeartbeat && beat.At.Epoch == s.filter.sentThrough.Epoch
	if idleDue || sendHeartbeat {
		s.addIdle()
	}
	if len(s.buf) == 0 && !sendHeartbeat {
		return nil
	}
	if err := s.write(); err != nil {
		return err
	}
	if !sendHeartbeat {
		return s.flush()
	}
	s.lastHeartbeat = beat.At
	zero := *s.clockZero.Load()
	return reply(s.duplex, wire.HeartbeatFrame, wire.Heartbeat{At: beat.At, AsOf: beat.Asked.Sub(zero), Sent: time.Since(zero)})
}

// addFiltered adds what the replica gets of a chunk to the frames, or keeps it back if that is idle.
func (s *sender) addFiltered(ctx context.Context, c change.Chunk) error {
	if err := s.recheckFeedsBefore(ctx, c); err != nil {
		return err
	}
	c, err := s.filter.apply(c)
	if err != nil {
		return err
	}
	if guest := s.filter.guest; guest != nil {
		if err := s.grants.add(s.Replica, guest.described); err != nil {
			return err
		}
		guest.described = nil
	}
	if s.idle != nil && c.Whole() {
		c.After = s.idle.After
		s.idle = nil
	}
	if c.Idle() {
		s.idle = &change.Chunk{After: c.After, Last: c.Last}
		return nil
	}
	s.addIdle()
	s.add(c)
	return nil
}

// write writes the frames, and does not flush them.
func (s *sender) write() error {
	s.noteSent(s.filter.sentThrough)
	if _, err := s.ahead.WriteTo(s.out); err != nil {
		return err
	}
	_, err := s.out.Write(s.buf)
	if cap(s.buf) > 16<<10 {
		s.buf = nil // hundreds of streams may be idle at once
	}
	return err
}

// sendUncaptured tells the replica of tables that are not being captured, ahead of the chunks that have
// been read. It reports whether the heartbeat covers all of the replica's tables.
func (s *sender) sendUncaptured(beat change.Heartbeat) (coversAll bool, err error) {
	why, since := s.uncaptured()
	news := why != nil && (s.lastUncaptured == nil || *s.lastUncaptured != *why)
	s.lastUncaptured = why
	if news {
		err = reply(s.duplex, wire.NoticeFrame, wire.Notice{Uncaptured: why})
	}
	return why == nil && !beat.Asked.Before(since), err
}

func (s *sender) add(c change.Chunk) {
	s.buf = wire.AppendHeader(s.buf, wire.ChunkFrame, c.EncodedSize())
	if c.Size() < memory.Huge {
		s.buf = c.Append(s.buf)
		return
	}
	head, payload, checksum := c.Encode()
	s.ahead = append(s.ahead, s.buf, head, payload)
	s.buf = checksum
}

func (s *sender) addIdle() {
	if s.idle != nil {
		s.add(*s.idle)
		s.idle = nil
		s.idleSent = time.Now()
	}
}
