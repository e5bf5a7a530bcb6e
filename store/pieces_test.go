package store

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"testing"

	"satchel/internal/model/change"
	"satchel/internal/platform/memory"
)

func TestHugeChunkOutlivesACrashAndLeavesNothingBehind(t *testing.T) {
	f := newFixture(t)
	f.commit([]byte("written in the first format"))
	f.must(f.Flush())
	if f.file.state.Version != firstVersion {
		t.Fatalf("the file has version %d before its first huge chunk", f.file.state.Version)
	}
	huge := noise(memory.Huge + 1)
	f.begin(append(huge, "of a transaction whose end never came"...))
	f.must(f.Flush())
	f.crash()
	f.begin(huge)
	f.must(f.Flush()) // the commit must wait for that
	f.must(f.builder.Commit(f.at(2).LSN))
	f.must(f.Flush())
	f.crash()

	f.reaches(f.at(0), f.at(2))
	chunks, _, err := f.Reader(change.Cursor{After: f.at(1)}).Read()
	f.must(err)
	records, err := chunks[0].Records()
	f.must(err)
	if !bytes.HasSuffix(records, huge) || f.file.state.Version != versionWithPieces {
		t.Fatalf("got %d bytes from a file of version %d", len(records), f.file.state.Version)
	}
	if size, _ := f.Usage(); size < memory.Huge || size > memory.Huge+1000 {
		t.Errorf("the queue counts %d bytes", size)
	}

	f.Acknowledge("a", f.at(2))
	f.Acknowledge("b", f.at(2))
	f.must(f.Flush())
	info, err := os.Stat(f.path)
	f.must(err)
	if size, _ := f.Usage(); size != 0 || info.Size() > minShrink {
		t.Errorf("the empty queue counts %d bytes, and its file has %d", size, info.Size())
	}
}

// The file has one transaction, whose row is "huge" over and over. It must never be made anew.
func TestQueueOfVersion2Opens(t *testing.T) {
	f := newFixture(t)
	f.must(f.file.close())
	packed, err := os.ReadFile("testdata/queue-v2.db.gz")
	f.must(err)
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	f.must(err)
	stored, err := io.ReadAll(unpacker)
	f.must(err)
	f.must(os.WriteFile(f.path, stored, 0o600))
	f.open()

	chunks, _, err := f.Reader(change.Cursor{After: f.at(0)}).Read()
	f.must(err)
	records, err := chunks[0].Records()
	f.must(err)
	if f.file.state.Version != versionWithPieces || bytes.Count(records, []byte("huge")) != 4<<20+1 {
		t.Fatalf("got %d bytes from a file of version %d", len(records), f.file.state.Version)
	}
}
