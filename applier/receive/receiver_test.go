package receive

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"satchel/applier/progress"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/replication/spool"
)

// scriptedOrigin sends a fixed stream and a fixed copy.
type scriptedOrigin struct {
	Source
	stream []byte

	manifest wire.Manifest
	rows     string
	// cutAfter ends the next download after that many bytes, unless it is 0.
	cutAfter int
	requests []string
	offsets  []int64
}

type discard struct{ io.Writer }

func (discard) Close() error { return nil }

func (o *scriptedOrigin) Subscribe(context.Context, wire.Subscription) (*Conn, error) {
	return NewConn(io.NopCloser(bytes.NewReader(o.stream)), discard{io.Discard}), nil
}

func (o *scriptedOrigin) Copy(_ context.Context, request wire.CopyRequest) (wire.CopyState, error) {
	o.requests = append(o.requests, request.ID)
	return wire.CopyState{Manifest: &o.manifest}, nil
}

func (o *scriptedOrigin) Spool(_ context.Context, request wire.SpoolRequest) (io.ReadCloser, error) {
	o.offsets = append(o.offsets, request.Offset)
	rest := o.rows[request.Offset:]
	if o.cutAfter > 0 {
		rest = rest[:o.cutAfter]
		o.cutAfter = 0
	}
	return io.NopCloser(strings.NewReader(rest)), nil
}

func frame[T any](kind wire.Kind, message T) []byte {
	var b bytes.Buffer
	_ = wire.Send(&b, kind, message) // a buffer takes anything
	return b.Bytes()
}

var quiet = slog.New(slog.DiscardHandler)

func TestHowAStreamEnds(t *testing.T) {
	chunks := chunksOf(t, 1, 1)
	first := wire.Append(nil, wire.ChunkFrame, chunks[0].Append(nil))
	second := wire.Append(nil, wire.ChunkFrame, chunks[1].Append(nil))
	damaged := slices.Clone(second)
	damaged[len(damaged)/2]++
	notice := func(n wire.Notice) []byte { return frame(wire.NoticeFrame, n) }
	opening := notice(wire.Notice{})
	for name, test := range map[string]struct {
		frames  [][]byte
		through change.Position
		ending  string
	}{
		"the link is cut":       {[][]byte{opening, first, second}, at(30), "cannot reach"},
		"a chunk is left out":   {[][]byte{opening, second}, change.Position{}, "out of order"},
		"a chunk comes twice":   {[][]byte{opening, first, first}, at(20), "out of order"},
		"a chunk is damaged":    {[][]byte{opening, first, damaged}, at(20), "damaged"},
		"the queue has no more": {[][]byte{opening, first, notice(wire.Notice{Gone: true})}, at(20), "must be copied"},
		"tables are revoked":    {[][]byte{notice(wire.Notice{Revoked: []uint32{1}})}, change.Position{}, "revoked"},
		"the origin refuses":    {[][]byte{notice(wire.Notice{Refusal: &wire.Refusal{State: status.Blocked, Cause: "no"}})}, change.Position{}, "no"},
		"there is no opening":   {[][]byte{first}, change.Position{}, "cannot read"},
	} {
		inbox := NewInbox(t.TempDir(), noLimit)
		origin := &scriptedOrigin{stream: slices.Concat(test.frames...)}
		receiver, ended := Subscribe(t.Context(), origin, wire.Subscription{At: at(10)}, inbox, progress.NewTracker(quiet))
		if ended == nil {
			ended = awaitEnd(inbox)
			receiver.Close()
		}
		if through := inbox.Arrivals().Through; through != test.through || !strings.Contains(ended.Error(), test.ending) {
			t.Errorf("%s: it got to %s, and ended with %v", name, through, ended)
		}
	}
}

func awaitEnd(inbox *Inbox) error {
	for {
		arrivals := inbox.Arrivals()
		if arrivals.Ended != nil {
			return arrivals.Ended
		}
		<-arrivals.Changed
	}
}

func TestDownloadGoesOnOnlyForTheSameCopy(t *testing.T) {
	for name, test := range map[string]struct {
		between     func(*Download, *scriptedOrigin)
		sameRequest bool
		offset      int64
	}{
		"nothing has changed":           {func(*Download, *scriptedOrigin) {}, true, 4},
		"the origin has made it anew":   {func(_ *Download, o *scriptedOrigin) { o.manifest.ID = "second" }, true, 0},
		"the replica has moved on":      {func(d *Download, o *scriptedOrigin) { d.Commits++; o.manifest.ID = "second" }, false, 0},
		"another table is wanted":       {func(d *Download, o *scriptedOrigin) { d.Want = []uint32{7}; o.manifest.ID = "second" }, false, 0},
		"a table was lost in the while": {func(d *Download, o *scriptedOrigin) { d.Lost = []string{"x"}; o.manifest.ID = "second" }, false, 0},
	} {
		origin := &scriptedOrigin{manifest: wire.Manifest{ID: "first", At: at(20), Size: 10}, rows: "0123456789", cutAfter: 4}
		download := Download{Source: origin, Files: spool.Files{Dir: t.TempDir(), Name: "hr"}, Progress: progress.NewTracker(quiet), Log: quiet}
		if _, err := download.Run(t.Context()); progress.StateOf(err) != status.Offline {
			t.Fatalf("%s: a download that was cut short gave %v", name, err)
		}
		test.between(&download, origin)
		_, err := download.Run(t.Context())
		must(t, err)
		rows, err := os.ReadFile(download.Files.Rows())
		must(t, err)
		sameRequest := origin.requests[0] == origin.requests[1]
		if string(rows) != origin.rows || sameRequest != test.sameRequest || origin.offsets[1] != test.offset {
			t.Errorf("%s: got %q from offset %d; the same request: %t", name, rows, origin.offsets[1], sameRequest)
		}
	}
}

func TestCopyFromBeforeTheReplicasPositionIsUnusable(t *testing.T) {
	download := Download{
		Source:   &scriptedOrigin{manifest: wire.Manifest{At: at(20)}},
		Files:    spool.Files{Dir: t.TempDir(), Name: "hr"},
		Progress: progress.NewTracker(quiet),
		From:     wire.Subscription{At: at(30)},
	}
	if _, err := download.Run(t.Context()); !errors.Is(err, ErrUnusableCopy) {
		t.Errorf("got %v", err)
	}
}
