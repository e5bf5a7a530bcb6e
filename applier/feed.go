package applier

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/wake"
)

const ackEvery = 4 * time.Second

// conversation is one full-duplex request to the origin's node.
type conversation struct {
	in     *bufio.Reader
	out    *io.PipeWriter
	answer io.Closer
}

// converse opens a conversation with its first message.
func converse[T any](ctx context.Context, s *stream, path string, opening T) (*conversation, error) {
	address, err := s.db.Host(s.origin)
	if err != nil {
		return nil, s.unreachable(err)
	}
	body, out := io.Pipe()
	var sent sync.WaitGroup
	sent.Go(func() { _ = wire.Send(out, wire.MessageFrame, opening) }) // a failure shows in the answer
	answer, err := s.db.Port.Open(ctx, address, path, body)
	if err != nil {
		_ = body.Close() // never fails
	}
	if sent.Wait(); err != nil {
		return nil, s.unreachable(err)
	}
	return &conversation{in: bufio.NewReaderSize(answer, 1024), out: out, answer: answer}, nil
}

func (c *conversation) close() {
	_, _ = c.out.Close(), c.answer.Close() // nothing is left to lose
}

// unreachable words a failure to hear from the origin. Its own refusals pass.
func (s *stream) unreachable(err error) error {
	if _, refused := errors.AsType[*wire.Refusal](err); refused || err == nil {
		return err
	}
	return &wire.Refusal{
		State: status.Offline, Cause: fmt.Sprintf("cannot reach the node beside %q", s.origin), Detail: err.Error(),
		Remedy: "check that node, the link, and the spelling of the name; changes wait there, and the stream resumes by itself",
	}
}

// diskFault words a failure to write in data_dir, and passes other errors to otherwise.
func diskFault(err error, otherwise func(error) error) error {
	if _, local := errors.AsType[*os.PathError](err); !local {
		return otherwise(err)
	}
	return &status.Fault{
		Cause: "cannot store what arrives", Detail: err.Error(), Err: err,
		Remedy: "free space on the disk of data_dir; the stream resumes by itself",
	}
}

// revocation lists the tables that the origin no longer sends.
type revocation []uint32

func (revocation) Error() string { return "tables were revoked" }

// feed receives a stream into an inbox.
type feed struct {
	*conversation
	inbox    *inbox
	needCopy bool
	began    time.Time
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

func (s *stream) subscribe(ctx context.Context, sub wire.Subscription, into *inbox) (*feed, error) {
	ctx, cancel := context.WithCancel(ctx)
	f := &feed{inbox: into, began: time.Now(), cancel: cancel}
	var err error
	if f.conversation, err = converse(ctx, s, wire.StreamPath, sub); err != nil {
		cancel()
		return nil, err
	}
	kind, body, err := wire.Read(f.in)
	if err == nil && kind != wire.NoticeFrame {
		err = wire.ErrProtocol
	}
	if err = s.unreachable(err); err == nil {
		f.needCopy, err = s.readNotice(body)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	if f.needCopy {
		s.gauge.copying()
	}
	s.gauge.connected(time.Since(f.began))
	f.inbox.fail(nil)
	f.workers.Go(func() { f.inbox.fail(f.receive(ctx, s, change.Cursor{After: sub.At, Part: sub.Part})) })
	f.workers.Go(func() { f.acknowledge(ctx, s.gauge) })
	return f, nil
}

func (s *stream) readNotice(body []byte) (needCopy bool, _ error) {
	notice, err := wire.Decode[wire.Notice](body)
	switch {
	case err != nil:
		return false, err
	case notice.Refusal != nil:
		return false, notice.Refusal
	case notice.Gone:
		return false, fmt.Errorf("%w: %w", catalog.ErrNeedCopy, change.ErrGone)
	case len(notice.Revoked) > 0:
		return false, revocation(notice.Revoked)
	case notice.Unfed != nil:
		s.gauge.setUncaptured(notice.Unfed)
	}
	return notice.NeedCopy, nil
}

func (f *feed) close() {
	f.cancel()
	f.conversation.close()
	f.workers.Wait()
}

func (f *feed) receive(ctx context.Context, s *stream, next change.Cursor) error {
	for {
		kind, body, err := wire.Read(f.in)
		switch {
		case err != nil:
		case kind == wire.ChunkFrame:
			var c change.Chunk
			if c, err = change.ParseChunk(body); err != nil {
				break
			} else if c.After.Compare(next.After) != 0 || c.Part != next.Part {
				err = fmt.Errorf("%w: a chunk out of order", wire.ErrProtocol)
				break
			}
			next, err = c.End(), f.inbox.put(ctx, c, body)
		case kind == wire.BeatFrame:
			var beat wire.Beat
			if beat, err = wire.Decode[wire.Beat](body); err == nil {
				now := time.Now()
				clock := now.Sub(f.began)
				s.gauge.beat(beat.At, now.Add(min(0, beat.AsOf-clock)), clock-beat.Sent)
			}
		case kind == wire.NoticeFrame:
			if _, err := s.readNotice(body); err != nil {
				return err
			}
		default:
			err = wire.ErrProtocol
		}
		if err != nil {
			return diskFault(err, s.unreachable)
		}
	}
}

func (f *feed) acknowledge(ctx context.Context, g *gauge) {
	// The first Ack goes at once: it sets the origin's idea of this clock more closely than the subscription could.
	// If one fails, so does receive.
	for wire.Send(f.out, wire.MessageFrame, wire.Ack{Durable: g.durablePosition(), Clock: time.Since(f.began)}) == nil {
		select {
		case <-ctx.Done():
			return
		case <-wake.Beat(ackEvery):
		}
	}
}
