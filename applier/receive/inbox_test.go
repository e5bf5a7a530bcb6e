package receive

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"satchel/internal/model/change"
	"satchel/internal/testbed/records"
)

func at(lsn uint64) change.Position { return change.Position{Epoch: 1, LSN: lsn} }

// chunksOf returns a stream that begins at position 10. Transaction n, from 1, has the
// ID n, ends at position 10 * (n + 1), and has the given number of rows of 100 kB.
func chunksOf(t *testing.T, rowCounts ...int) (chunks []change.Chunk) {
	t.Helper()
	builder := change.NewBuilder(at(10), func(header change.Chunk, records []byte) error {
		chunks = append(chunks, header.With(records))
		return nil
	})
	noise := rand.NewChaCha8([32]byte{})
	for i, count := range rowCounts {
		end := uint64(10 * (i + 2))
		builder.Begin(change.Transaction{CommitStart: end - 1, XID: uint32(i + 1)})
		for range count {
			value := make([]byte, 100<<10)
			_, _ = noise.Read(value) // never fails
			must(t, builder.Change(1, 1, records.Change(change.Insert, nil, records.Row(string(value)))))
		}
		must(t, errors.Join(builder.Commit(end), builder.Flush()))
	}
	return chunks
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, in *Inbox, chunks ...change.Chunk) {
	t.Helper()
	for _, c := range chunks {
		must(t, in.put(t.Context(), c, c.Append(nil)))
	}
}

// readRows reads the next transaction and counts its rows, or returns -1 if there is none.
func readRows(r *Reader) (rows int, _ error) {
	if _, found, err := r.Peek(); !found {
		return -1, err
	}
	for {
		record, err := r.Next()
		if err != nil || record.Kind == change.Commit {
			return rows, err
		}
		if record.Kind == change.Insert {
			rows++
		}
	}
}

func requireRows(t *testing.T, r *Reader, want ...int) {
	t.Helper()
	var got []int
	for {
		rows, err := readRows(r)
		must(t, err)
		if rows < 0 {
			break
		}
		got = append(got, rows)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the transactions have %v rows, want %v", got, want)
	}
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestTransactionIsReadOnlyOnceItIsWhole(t *testing.T) {
	scratch := t.TempDir()
	in := NewInbox(scratch, noLimit)
	chunks := chunksOf(t, 1, 20)
	last := len(chunks) - 1
	r := in.NewReader(at(10))
	put(t, in, chunks[:last]...)
	requireRows(t, &r, 1)
	r.Release()
	if arrivals := in.Arrivals(); arrivals.Partial != last-1 || !arrivals.Through.IsZero() {
		t.Errorf("got %+v, want only the start of a transaction", arrivals)
	}

	put(t, in, chunks[last])
	if _, _, err := r.Peek(); err != nil || r.Extent().Chunks != last || in.Arrivals().Through != at(30) {
		t.Errorf("got %+v, %+v, %v", r.Extent(), in.Arrivals(), err)
	}
	if in.memory > inboxMemory || len(in.segments) != 1 {
		t.Errorf("%d bytes are in memory, and there are %d files", in.memory, len(in.segments))
	}
	again := r
	requireRows(t, &r, 20)
	requireRows(t, &again, 20)
	r.Release()
	if left, _ := os.ReadDir(scratch); r.At != at(30) || in.size != 0 || len(in.segments)+len(left) != 0 {
		t.Errorf("at %s, %d bytes and %d files are left", r.At, in.size, len(in.segments)+len(left))
	}
}

func TestIdleChunksMoveThePosition(t *testing.T) {
	in := NewInbox(t.TempDir(), noLimit)
	put(t, in, change.Chunk{After: at(10), Last: at(50)})
	r := in.NewReader(at(10))
	requireRows(t, &r)
	if r.At != at(50) {
		t.Errorf("the reader is at %s", r.At)
	}
}

func TestTransactionThatComesTwiceIsRefused(t *testing.T) {
	in := NewInbox(t.TempDir(), noLimit)
	put(t, in, chunksOf(t, 1)...)
	r := in.NewReader(at(20))
	if _, err := readRows(&r); !errors.Is(err, change.ErrMalformed) {
		t.Errorf("got %v", err)
	}
}

func TestFullInboxTakesNoMore(t *testing.T) {
	chunks := chunksOf(t, 20, 1)
	last := chunks[len(chunks)-1]
	for name, makeRoom := range map[string]func(*Inbox){
		"it grows": (*Inbox).Grow,
		"a transaction is applied": func(in *Inbox) {
			r := in.NewReader(at(10))
			requireRows(t, &r, 20)
			r.Release()
		},
	} {
		in := NewInbox(t.TempDir(), func() int64 { return 1 })
		put(t, in, chunks[:len(chunks)-1]...) // the only transaction may pass the limit
		if in.put(cancelled(), last, last.Append(nil)) == nil {
			t.Fatalf("%s: a full inbox took a chunk", name)
		}
		makeRoom(in)
		if err := in.put(cancelled(), last, last.Append(nil)); err != nil {
			t.Errorf("%s: there is still no room", name)
		}
	}
}

func TestLookingAheadHasAnEnd(t *testing.T) {
	chunks := chunksOf(t, 1, 1)
	in := NewInbox(t.TempDir(), func() int64 { return 1 })
	put(t, in, chunks[0])
	in.LookAhead()
	if in.put(cancelled(), chunks[0], chunks[0].Append(nil)) == nil || !in.IsAtLookAheadLimit() {
		t.Error("the inbox has grown past its limit")
	}
}

func TestResume(t *testing.T) {
	large := chunksOf(t, 20)
	withSchema := slices.Clone(large[:2])
	withSchema[1].Schema = true
	for name, test := range map[string]struct {
		chunks []change.Chunk
		after  change.Position
		part   uint32
	}{
		"an empty inbox":                   {nil, at(10), 0},
		"the start of a large transaction": {large[:2], at(10), 2},
		"from another position":            {large[:2], at(5), 0},
		"a whole transaction":              {large, at(10), 0},
		"a schema change":                  {withSchema, at(10), 0},
	} {
		in := NewInbox(t.TempDir(), noLimit)
		put(t, in, test.chunks...)
		if part := in.Resume(test.after); part != test.part || len(in.chunks) != int(part) {
			t.Errorf("%s: it asks for part %d, and keeps %d chunks", name, part, len(in.chunks))
		}
	}
}

func TestReadingATransactionAsItArrives(t *testing.T) {
	chunks := chunksOf(t, 20)
	last := len(chunks) - 1
	for name, test := range map[string]struct {
		then func(*Inbox)
		want error
	}{
		"the rest comes":  {func(in *Inbox) { put(t, in, chunks[last]) }, nil},
		"the link is cut": {func(in *Inbox) { in.setEnded(errors.New("cut")) }, errNotArrived},
	} {
		in := NewInbox(t.TempDir(), noLimit)
		put(t, in, chunks[:last]...)
		r := in.NewReader(at(10))
		r.ReadAsItArrives(t.Context())
		if _, found, err := r.Peek(); !found {
			t.Fatalf("%s: the transaction was not begun: %v", name, err)
		}
		test.then(in)
		if rows, err := readRows(&r); !errors.Is(err, test.want) || err == nil && rows != 20 {
			t.Errorf("%s: got %d rows, %v", name, rows, err)
		}
	}
}

func noLimit() int64 { return 0 }
