package peer

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// pieceTime is how much of the limit one writer takes at a time, and so how long it makes another wait.
	pieceTime = 20 * time.Millisecond
	// smallWrite is the size up to which a stream's write may go ahead of those that wait.
	smallWrite = 8 << 10
)

// sendLimit shares one rate between all streams and copies.
type sendLimit struct {
	// current is nil without a limit.
	current atomic.Pointer[limiters]
}

type limiters struct {
	all *rate.Limiter
	// urgent has the half of the rate with which streams that are keeping up may go first. A lock's next
	// holder waits for such a stream.
	urgent *rate.Limiter
	piece  int
}

// SetSendLimit bounds the bytes a second that this node sends, or relays, in streams and copies. Zero lifts the limit.
func (p *Port) SetSendLimit(bytesPerSecond int64) { p.sendLimit.set(bytesPerSecond) }

func (s *sendLimit) set(bytesPerSecond int64) {
	if bytesPerSecond == 0 {
		s.current.Store(nil)
		return
	}
	limit := rate.Limit(bytesPerSecond)
	if old := s.current.Load(); old != nil && old.all.Limit() == limit {
		return
	}
	piece := max(1<<10, int(float64(bytesPerSecond)*pieceTime.Seconds()))
	burst := max(2*piece, smallWrite)
	s.current.Store(&limiters{all: rate.NewLimiter(limit, burst), urgent: rate.NewLimiter(limit/2, burst), piece: piece})
}

// takeUrgently reports whether size bytes may go at once. If so, those who wait pay for them.
func (l *limiters) takeUrgently(now time.Time, size int) bool {
	if size > smallWrite || !l.urgent.AllowN(now, size) {
		return false
	}
	l.all.ReserveN(now, size)
	return true
}

func (s *sendLimit) writer(ctx context.Context, w io.Writer, traffic Traffic) io.Writer {
	return limitedWriter{ctx: ctx, w: w, limit: s, traffic: traffic}
}

type limitedWriter struct {
	ctx     context.Context
	w       io.Writer
	limit   *sendLimit
	traffic Traffic
}

func (w limitedWriter) Write(b []byte) (written int, _ error) {
	if l := w.limit.current.Load(); l == nil || w.traffic == Streams && l.takeUrgently(time.Now(), len(b)) {
		return w.w.Write(b)
	}
	for written < len(b) {
		piece := b[written:]
		// A reload may change the limit during a long write.
		if l := w.limit.current.Load(); l != nil {
			piece = piece[:min(len(piece), l.piece)]
			if err := l.all.WaitN(w.ctx, len(piece)); err != nil {
				return written, err
			}
		}
		n, err := w.w.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// limitedResponse sends a handler's answer under the limit.
type limitedResponse struct {
	http.ResponseWriter
	body io.Writer
}

func (r limitedResponse) Write(b []byte) (int, error) { return r.body.Write(b) }

// Unwrap is for http.ResponseController.
func (r limitedResponse) Unwrap() http.ResponseWriter { return r.ResponseWriter }
