package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/change"
)

// fixture is a queue for the replicas a and b, whose nth transaction ends at at(n).
type fixture struct {
	*testing.T
	*Queue
	path    string
	limit   int64
	builder *change.Builder
	epoch   uint64
	n       uint64
}

func (f *fixture) at(n uint64) change.Position {
	return change.Position{Epoch: f.epoch, LSN: 100 * (n + 1), Time: int64(n)}
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, path: filepath.Join(t.TempDir(), "hr.db"), limit: 1 << 40, epoch: 1}
	f.open()
	t.Cleanup(func() { f.must(f.Close()) })
	f.must(f.Restart(f.at(0)))
	f.resume()
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) open() {
	var err error
	f.Queue, err = Open(f.path, func(int64) int64 { return f.limit }, slog.New(slog.DiscardHandler))
	f.must(err)
	f.SetReplicas([]string{"a", "b"})
}

func (f *fixture) resume() {
	f.must(f.DiscardPartial())
	head, _ := f.Head()
	f.n = uint64(head.Time)
	f.builder = change.NewBuilder(head, func(c change.Chunk, records []byte) error { return f.Append(f.Context(), c.With(records)) })
}

// crash loses what has not been flushed.
func (f *fixture) crash() {
	f.must(f.file.close())
	f.open()
	f.resume()
}

func (f *fixture) begin(rows ...[]byte) {
	f.builder.Begin(change.Transaction{CommitStart: f.at(f.n+1).LSN - 10, Time: int64(f.n + 1)})
	for _, row := range rows {
		f.must(f.builder.Change(7, 0, change.Record{Kind: change.Insert, Body: row}))
	}
}

func (f *fixture) commit(rows ...[]byte) {
	f.begin(rows...)
	f.n++
	f.must(f.builder.Commit(f.at(f.n).LSN))
	f.must(f.builder.Flush())
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.Read(b) // never fails
	return b
}

// drain reads from a position, and returns where that ends.
func (f *fixture) drain(from change.Position) (change.Position, error) {
	from, err := f.Locate(from)
	for reader := f.Reader(change.Cursor{After: from}); err == nil; {
		var chunks []change.Chunk
		chunks, _, err = reader.Read()
		if len(chunks) == 0 {
			break
		}
		from = chunks[len(chunks)-1].Last
	}
	return from, err
}

func (f *fixture) reaches(from, want change.Position) {
	f.Helper()
	if got, err := f.drain(from); err != nil || got != want {
		f.Fatalf("from %v the queue reaches %v, want %v (%v)", from, got, want, err)
	}
}

func (f *fixture) lacks(from change.Position) {
	f.Helper()
	if _, err := f.drain(from); !errors.Is(err, change.ErrGone) {
		f.Fatalf("from %v: got %v, want ErrGone", from, err)
	}
}

func TestEveryCommitCanBeFoundAndReadFrom(t *testing.T) {
	f := newFixture(t)
	for i := range 30 {
		f.commit(noise(20))
		if i%7 == 3 {
			f.commit(noise(change.ChunkSize), noise(change.ChunkSize), noise(5))
		} else if i%9 == 8 {
			f.must(f.Flush())
		}
	}
	for n := range f.n + 1 {
		between := f.at(n)
		between.LSN += 50
		if got, err := f.Locate(between); err != nil || got != f.at(n) {
			t.Fatalf("before %v lies %v, want %v (%v)", between, got, f.at(n), err)
		}
		f.reaches(f.at(n), f.at(f.n))
	}
}

func TestOnlyWhatIsOnDiskIsDurable(t *testing.T) {
	f := newFixture(t)
	f.commit(noise(10))
	f.Advance(f.at(1).LSN + 5)
	f.must(f.Flush())
	f.commit(noise(10))
	f.reaches(f.at(0), f.at(2))
	if lsn, _ := f.Durable(); lsn != f.at(1).LSN+5 {
		t.Fatalf("durable through %d", lsn)
	}
	f.crash()
	f.reaches(f.at(0), f.at(1))
}

func TestAnUnfinishedTransactionIsDecodedAgain(t *testing.T) {
	f := newFixture(t)
	f.begin(noise(change.ChunkSize), noise(change.ChunkSize))
	f.must(f.Flush())
	reader := f.Reader(change.Cursor{After: f.at(0)})
	if chunks, _, err := reader.Read(); err != nil || !chunks[0].Open {
		t.Fatalf("got %d chunks, %v", len(chunks), err)
	}
	f.resume()
	f.commit(noise(10))
	if _, _, err := reader.Read(); !errors.Is(err, errPartialDiscarded) {
		t.Fatalf("a reader inside the transaction got %v", err)
	}
	f.must(f.Flush())
	f.reaches(f.at(0), f.at(1))
	if size, _ := f.Usage(); size > 1000 {
		t.Fatalf("%d bytes are left", size)
	}
}

func TestTheSlowestReplicaHoldsTheQueue(t *testing.T) {
	f := newFixture(t)
	for range 40 {
		f.commit(noise(200 << 10))
	}
	f.Acknowledge("a", f.at(40))
	f.Acknowledge("b", f.at(10))
	f.must(f.Flush())
	f.crash()
	f.lacks(f.at(9))
	f.reaches(f.at(10), f.at(40))
	a := f.Backlog("a")
	b := f.Backlog("b")
	if a != 0 || b/(200<<10) != 30 {
		t.Fatalf("backlogs of %d and %d", a, b)
	}
	f.Acknowledge("b", f.at(40))
	f.must(f.Flush())
	if info, err := os.Stat(f.path); err != nil || info.Size() > 2<<20 {
		t.Fatalf("the drained file has %d bytes (%v)", info.Size(), err)
	}
	f.commit(noise(10))
	f.reaches(f.at(40), f.at(41))
}

func TestTheLimitCutsTheSlowestReplicaLoose(t *testing.T) {
	f := newFixture(t)
	f.limit = 1 << 20
	for n := range uint64(20) {
		f.commit(noise(100 << 10))
		f.Acknowledge("a", f.at(max(n, 2)-2))
		f.must(f.Flush())
	}
	f.lacks(f.at(0))
	f.reaches(f.at(17), f.at(20))
	if size, _ := f.Usage(); size > 400<<10 || f.Acknowledged() != f.at(17) {
		t.Fatalf("%d bytes are kept, after %v", size, f.Acknowledged())
	}
}

func TestAnOldEpochCanBeReadToItsEnd(t *testing.T) {
	f := newFixture(t)
	f.commit(noise(10))
	old := f.at(0)
	end := f.at(1)
	f.epoch = 2
	f.must(f.Restart(f.at(0)))
	f.resume()
	f.commit(noise(10))
	if got, err := f.drain(old); got != end || !errors.Is(err, change.ErrGone) {
		t.Fatalf("the old epoch reaches %v, %v", got, err)
	}
	f.reaches(f.at(0), f.at(1))
}

func TestAGapKeepsThePlaceOfEveryReplica(t *testing.T) {
	f := newFixture(t)
	f.commit(noise(10))
	f.must(f.Restart(f.at(5)))
	f.resume()
	f.commit(noise(10))
	f.must(f.Flush())
	f.lacks(f.at(1))
	f.reaches(f.at(5), f.at(6))
}

// rewrite closes the queue and replaces some bytes in its file.
func (f *fixture) rewrite(from, to []byte) []byte {
	f.must(f.Close())
	content, err := os.ReadFile(f.path)
	f.must(err)
	if !bytes.Contains(content, from) {
		f.Fatal("the bytes are not in the file")
	}
	content = bytes.ReplaceAll(content, from, to)
	f.must(os.WriteFile(f.path, content, 0o600))
	return content
}

func TestDamageIsNeverRead(t *testing.T) {
	f := newFixture(t)
	row := noise(100 << 10)
	f.commit(noise(100 << 10))
	f.commit(row)
	f.commit(noise(100 << 10))
	f.rewrite(row[500:532], make([]byte, 32))
	f.open()
	if got, err := f.drain(f.at(0)); got != f.at(1) || !errors.Is(err, change.ErrGone) {
		t.Fatalf("read to %v, %v", got, err)
	}
	f.reaches(f.at(2), f.at(3))
}

func TestAnUnknownVersionIsRefusedAndLeftAlone(t *testing.T) {
	f := newFixture(t)
	before := f.rewrite([]byte(`"version":1`), []byte(`"version":9`))
	_, err := Open(f.path, nil, slog.New(slog.DiscardHandler))
	after, _ := os.ReadFile(f.path)
	if err == nil || !strings.Contains(err.Error(), "version 9") || !slices.Equal(before, after) {
		t.Fatalf("got %v; the file is unchanged: %v", err, slices.Equal(before, after))
	}
}
