package peer

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type countingWriter struct{ atomic.Int64 }

func (w *countingWriter) Write(b []byte) (int, error) {
	w.Add(int64(len(b)))
	return len(b), nil
}

// keepWriting writes in pieces of one size until ctx ends.
func keepWriting(ctx context.Context, w io.Writer, size int) {
	for piece := make([]byte, size); ctx.Err() == nil; {
		_, _ = w.Write(piece) // fails only with ctx
	}
}

func TestSendLimitIsShared(t *testing.T) {
	for _, limit := range []int64{10_000, 500_000} {
		synctest.Test(t, func(t *testing.T) {
			var s sendLimit
			s.set(limit)
			var copied, streamed countingWriter
			ctx, cancel := context.WithCancel(t.Context())
			var writers sync.WaitGroup
			writers.Go(func() { keepWriting(ctx, s.writer(ctx, &copied, Copies), 1<<20) })
			writers.Go(func() { keepWriting(ctx, s.writer(ctx, &streamed, Streams), 1000) })
			const seconds = 100
			for range seconds {
				time.Sleep(time.Second)
				s.set(limit) // a reload grants nothing anew
			}
			cancel()
			writers.Wait()
			share := func(bytes int64) float64 { return float64(bytes) / float64(seconds*limit) }
			if all := share(copied.Load() + streamed.Load()); all < 0.98 || all > 1.02 {
				t.Errorf("%.3f of a limit of %d was sent", all, limit)
			}
			if share(copied.Load()) < 0.2 || share(streamed.Load()) < 0.2 {
				t.Errorf("the copy got %d bytes and the stream %d", copied.Load(), streamed.Load())
			}
		})
	}
}

func TestSmallStreamWritesPassCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sendLimit
		s.set(100_000)
		for range 8 {
			go keepWriting(t.Context(), s.writer(t.Context(), io.Discard, Copies), 1<<20)
		}
		for range 100 {
			time.Sleep(50 * time.Millisecond)
			began := time.Now()
			_, err := s.writer(t.Context(), io.Discard, Streams).Write(make([]byte, 1000))
			if waited := time.Since(began); err != nil || waited > 0 {
				t.Fatalf("waited %s: %v", waited, err)
			}
		}
	})
}

func TestLiftingTheLimitFreesAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sendLimit
		s.set(10_000)
		time.AfterFunc(time.Second, func() { s.set(0) })
		began := time.Now()
		n, err := s.writer(t.Context(), io.Discard, Copies).Write(make([]byte, 1<<20))
		if took := time.Since(began); err != nil || n != 1<<20 || took < time.Second || took > 2*time.Second {
			t.Errorf("wrote %d bytes in %s: %v", n, took, err)
		}
	})
}
