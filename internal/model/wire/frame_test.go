package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"testing"

	"satchel/internal/model/status"
)

func reader(b []byte) *bufio.Reader { return bufio.NewReader(bytes.NewReader(b)) }

func TestFramesOfAnySizeComeBack(t *testing.T) {
	for _, size := range []int{0, 1, 1 << 20, 3 << 20} {
		want := bytes.Repeat([]byte{7}, size)
		if kind, got, err := Read(reader(Append(nil, ChunkFrame, want))); err != nil || kind != ChunkFrame || !bytes.Equal(got, want) {
			t.Errorf("%d bytes: got %d, %v", size, len(got), err)
		}
	}
}

func TestARefusalComesBackAsTheError(t *testing.T) {
	var b bytes.Buffer
	if err := Send(&b, NoticeFrame, Notice{Refusal: &Refusal{State: status.Blocked, Cause: "no", Remedy: "ask"}}); err != nil {
		t.Fatal(err)
	}
	_, err := Receive[Barrier](reader(b.Bytes()))
	if refusal, ok := errors.AsType[*Refusal](err); !ok || refusal.State != status.Blocked || err.Error() != "no. Remedy: ask" {
		t.Fatalf("got %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(Append(nil, MessageFrame, []byte(`{"origin":"hr","rules":[{"match":["a.*"]}],"tables":[{"oid":1,"path":["a.b"]}]}`)))
	f.Add(Append(nil, NoticeFrame, []byte(`{"refusal":{}}`)))
	f.Add(binary.AppendUvarint([]byte{'c'}, maxChunk))
	f.Add(binary.AppendUvarint([]byte{'m'}, 1<<40))
	f.Fuzz(func(t *testing.T, input []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		sub, _ := Receive[Subscription](reader(input))
		for _, table := range sub.Tables {
			sub.Rules.Flows(sub.Origin, sub.Replica, table.Table)
		}
		_, _ = Receive[CopyState](reader(input))
		_, _ = Receive[Question](reader(input))
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > uint64(8<<20+2000*len(input)) {
			t.Fatalf("%d bytes of input took %d of memory", len(input), after.TotalAlloc-before.TotalAlloc)
		}
	})
}
