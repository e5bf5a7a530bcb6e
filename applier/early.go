package applier

import (
	"context"
	"errors"
	"time"
)

var errNotYet = errors.New("the transaction must arrive in full first")

// applyEarly applies a large transaction while the rest of it arrives, and reports
// whether it committed. It tries once. If the link is the slower of the two, or
// anything fails, it rolls back and leaves the transaction to apply.
func (s *stream) applyEarly(ctx context.Context) (bool, error) {
	if s.copy != nil || s.triedEarly == s.cursor.at || s.inbox.opened() < longFrames {
		return false, nil
	}
	s.triedEarly = s.cursor.at
	tx, err := s.db.begin(ctx, true)
	if err != nil {
		return false, err
	}
	defer tx.end()
	b := s.newBatch(tx, s.caution.order)
	began, waited := time.Now(), time.Duration(0)
	b.cursor.more = func(n int) (frame, error) {
		asked := time.Now()
		working := asked.Sub(began) - waited
		patience, cancel := context.WithTimeout(ctx, min(time.Second, time.Second+2*working-waited))
		defer cancel()
		f, ok := s.inbox.await(patience, n)
		if waited += time.Since(asked); !ok || f.Schema {
			return f, errNotYet
		}
		return f, nil
	}
	txn, _, err := b.cursor.peek()
	if err == nil {
		err = b.step(ctx, txn)
	}
	if b.cursor.more = nil; err == nil {
		err = tx.finish(ctx, b)
	}
	if err != nil && tx.conn.IsClosed() { // it may have committed
		return false, errReload
	}
	return err == nil, nil
}

// opened returns how many frames there are, if they all belong to one unfinished transaction.
func (in *inbox) opened() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed > in.first {
		return 0
	}
	return len(in.frames)
}

// await returns frame number n once it has arrived, whether or not its transaction has.
func (in *inbox) await(ctx context.Context, n int) (frame, bool) {
	for {
		in.mu.Lock()
		frames, changed, ended := in.frames[n-in.first:], in.changed.Next(), in.err != nil
		in.mu.Unlock()
		if len(frames) > 0 {
			return frames[0], true
		} else if ended {
			return frame{}, false
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return frame{}, false
		}
	}
}
