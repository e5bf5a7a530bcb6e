package capture

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// The OIDs of the tables.
const (
	staff        = 1
	pay          = 2
	descriptions = 9
)

// after is the position after transaction n.
func after(n uint64) change.Position {
	return change.Position{Epoch: 7, LSN: 100 * n, Time: postgresEpoch + int64(n)}
}

// harness runs a decoder over prepared bytes. It stands in for the queue, and
// writes down all that comes out, in order.
type harness struct {
	Queue // the decoder uses only Append and Advance

	capture   *Capture
	decoder   *decoder
	stream    *walStream
	appendErr error
	chunks    []change.Chunk
	events    []string
}

// newHarness starts decoding with the slot at confirmed, into a queue that ends at head.
func newHarness(t *testing.T, confirmed uint64, head change.Position) *harness {
	h := &harness{stream: &walStream{socket: &socket{}, statusRequested: make(chan struct{}, 1)}}
	h.capture = New(Options{Queue: h})
	h.capture.markers.start()
	h.capture.OnCommit(func(c change.LockedCommit) { h.note("lock of %d at %d", c.XID, c.At.LSN) })
	start := startPoint{history{confirmed: confirmed, descriptionsOID: descriptions}, head}
	h.decoder = newDecoder(t.Context(), h.capture, start, func() { h.note("ready") })
	h.decoder.lastTimedFlush = time.Now().Add(time.Hour) // the clock must not decide where a chunk ends
	return h
}

// upToDate returns a harness whose slot and queue are both after transaction 1.
func upToDate(t *testing.T) *harness {
	h := newHarness(t, 100, after(1))
	h.events = nil
	return h
}

func (h *harness) note(format string, args ...any) {
	h.events = append(h.events, fmt.Sprintf(format, args...))
}

func (h *harness) Append(_ context.Context, c change.Chunk) error {
	if h.appendErr != nil {
		return h.appendErr
	}
	h.chunks = append(h.chunks, c)
	h.note("%s", formatChunk(c))
	return nil
}

func (h *harness) Advance(lsn uint64) { h.note("advance to %d", lsn) }

// receive decodes the frames, and then flushes as the socket does before it waits for more.
func (h *harness) receive(frames ...[]byte) error {
	h.stream.in = bufio.NewReaderSize(bytes.NewReader(slices.Concat(frames...)), bufferSize)
	err := h.stream.read(h.decoder)
	if errors.Is(err, io.EOF) {
		return h.stream.socket.beforeWait()
	}
	return errors.Join(err, h.decoder.compressor.wait())
}

func (h *harness) mustReceive(t *testing.T, frames ...[]byte) {
	t.Helper()
	if err := h.receive(frames...); err != nil {
		t.Fatal(err)
	}
}

// expect checks what has come out since its last call.
func (h *harness) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(h.events, want) {
		t.Errorf("got\n\t%s\nwant\n\t%s", strings.Join(h.events, "\n\t"), strings.Join(want, "\n\t"))
	}
	h.events = nil
}

// formatChunk gives a chunk's LSNs, flags and tables, and then its records.
func formatChunk(c change.Chunk) string {
	header := fmt.Sprintf("%d-%d", c.After.LSN, c.Last.LSN)
	if !c.Whole() {
		header += fmt.Sprint(" part ", c.Part)
	}
	if c.Open {
		header += " open"
	}
	if c.Schema {
		header += " schema"
	}
	var texts []string
	records, err := c.Records()
	for err == nil && len(records) > 0 {
		var r change.Record
		r, records, err = change.Next(records)
		texts = append(texts, formatRecord(r))
	}
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s %v: %s", header, c.Tables, strings.Join(texts, ", "))
}

func formatRecord(r change.Record) string {
	switch r.Kind {
	case change.Begin:
		txn, _ := r.Begin()
		return fmt.Sprint("begin ", txn.XID)
	case change.Commit:
		return "commit"
	case change.Table:
		oid, _, _ := r.Table()
		return fmt.Sprint("table ", oid)
	case change.Truncate:
		return "truncate"
	case change.Describe:
		return "describe " + string(r.Body)
	}
	old, next, _, err := r.Rows(nil)
	switch {
	case err != nil:
		return err.Error()
	case r.Kind == change.Insert:
		return "insert " + formatRow(next)
	case r.Kind == change.Delete:
		return "delete " + formatRow(old)
	default:
		return "update " + formatRow(old) + " to " + formatRow(next)
	}
}

func formatRow(row change.Row) string {
	var values []string
	for _, v := range row {
		switch {
		case v.State == change.Null:
			values = append(values, null)
		case v.State == change.Unchanged:
			values = append(values, unchanged)
		case len(v.Text) > 100:
			values = append(values, fmt.Sprintf("<%d kB>", len(v.Text)>>10))
		default:
			values = append(values, string(v.Text))
		}
	}
	return "(" + strings.Join(values, "|") + ")"
}

// step is what the server sends before it falls silent, and what must have come out by then.
type step struct {
	send []byte
	want []string
}

func send(frames ...[]byte) step { return step{send: slices.Concat(frames...)} }

func (s step) gives(events ...string) step {
	s.want = events
	return s
}

func TestDecoderScripts(t *testing.T) {
	large := strings.Repeat("x", 300<<10) // more than the read buffer, and than half a chunk
	lock := emittedMessage(true, lockPrefix, "")
	for name, script := range map[string][]step{
		"inserts": {
			send(transaction(2, insertMessage(staff, "1", "Ann"), insertMessage(staff, "2", null), insertMessage(pay, "3", ""))).
				gives("100-200 [1 2]: begin 2, table 1, insert (1|Ann), insert (2|<null>), table 2, insert (3|), commit"),
		},
		"an update that leaves the key and a TOASTed value alone": {
			send(transaction(2, updateMessage(staff, tuple('N', "1", unchanged, "b")))).
				gives("100-200 [1]: begin 2, table 1, update () to (1|<unchanged>|b), commit"),
		},
		"updates with the old key and with the old row": {
			send(transaction(2,
				updateMessage(staff, tuple('K', "1", null), tuple('N', "2", unchanged)),
				updateMessage(staff, tuple('O', "2", "a"), tuple('N', "2", "b")))).
				gives("100-200 [1]: begin 2, table 1, update (1|<null>) to (2|<unchanged>), update (2|a) to (2|b), commit"),
		},
		"deletes": {
			send(transaction(2, deleteMessage(staff, tuple('K', "1", null)), deleteMessage(staff, tuple('O', "2", "a")))).
				gives("100-200 [1]: begin 2, table 1, delete (1|<null>), delete (2|a), commit"),
		},
		"a truncate, which leaves out the table of descriptions": {
			send(transaction(2, truncateMessage(staff, descriptions, pay))).
				gives("100-200 [1 2]: begin 2, table 1, truncate, table 2, truncate, commit"),
		},
		"transactions that arrive together share a chunk": {
			send(transaction(2, insertMessage(staff, "a")), transaction(3, insertMessage(staff, "b"))).
				gives("100-300 [1]: begin 2, table 1, insert (a), commit, begin 3, table 1, insert (b), commit"),
		},
		"a commit does not wait for the next transaction to end": {
			send(transaction(2), xLogData(beginMessage(3), insertMessage(staff, "a"))).gives("100-200 []: begin 2, commit"),
			send(xLogData(commitMessage(3))).gives("200-300 [1]: begin 3, table 1, insert (a), commit"),
		},
		"a transaction with a description has a chunk to itself": {
			send(transaction(2), transaction(3, insertMessage(staff, "a"), insertMessage(descriptions, "1", "{v1}"), insertMessage(staff, "b")), transaction(4)).gives(
				"100-200 []: begin 2, commit",
				"200-300 schema [1]: begin 3, table 1, insert (a), describe {v1}, table 1, insert (b), commit",
				"300-400 []: begin 4, commit"),
		},
		"only a new entry is a description": {
			send(transaction(2, updateMessage(descriptions, tuple('N', "1", "{v2}")))).gives("100-200 schema []: begin 2, describe {v2}, commit"),
			send(transaction(3, updateMessage(descriptions, tuple('N', "1", unchanged)), deleteMessage(descriptions, tuple('O', "1", "{v2}")))).
				gives("200-300 []: begin 3, commit"),
		},
		"a large transaction comes in parts": {
			send(transaction(2), xLogData(beginMessage(3), lock, insertMessage(staff, large), insertMessage(staff, large))).gives(
				"100-200 []: begin 2, commit",
				"200-200 part 0 open [1]: begin 3, table 1, insert (<300 kB>), insert (<300 kB>)"),
			send(xLogData(insertMessage(pay, large), insertMessage(pay, large), insertMessage(pay, "a"))).
				gives("200-200 part 1 open [2]: table 2, insert (<300 kB>), insert (<300 kB>)"),
			send(xLogData(commitMessage(3)), transaction(4)).gives(
				"200-300 part 2 [2]: table 2, insert (a), commit",
				"lock of 3 at 300",
				"300-400 []: begin 4, commit"),
		},
		"a keepalive advances the queue after its commits": {
			send(keepalive(150, false)).gives("advance to 150"),
			send(transaction(2), keepalive(250, false)).gives("100-200 []: begin 2, commit", "advance to 250"),
		},
		"a keepalive inside a transaction advances nothing": {
			send(xLogData(beginMessage(2)), keepalive(250, false)),
			send(xLogData(commitMessage(2))).gives("100-200 []: begin 2, commit"),
		},
		"a lock's commit is reported once, after it is queued": {
			send(transaction(2, lock, lock), transaction(3)).gives("100-300 []: begin 2, commit, begin 3, commit", "lock of 2 at 200"),
		},
		"other messages are ignored": {
			send(transaction(2, emittedMessage(false, lockPrefix, ""), emittedMessage(true, "other", ""), []byte("Y type"), []byte("O origin")), frame('N', nil)).
				gives("100-200 []: begin 2, commit"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := upToDate(t)
			for _, step := range script {
				h.mustReceive(t, step.send)
				h.expect(t, step.want...)
			}
		})
	}
}

func TestDecoderResumes(t *testing.T) {
	old := [][]byte{insertMessage(staff, "old"), truncateMessage(staff), emittedMessage(true, lockPrefix, "")}
	otherTime := after(3)
	otherTime.Time++
	for name, c := range map[string]struct {
		confirmed uint64
		head      change.Position
		step      step
		err       error
	}{
		"the slot is at the head":  {confirmed: 300, head: after(3), step: send().gives("ready")},
		"the head is not a commit": {confirmed: 100, head: change.Position{Epoch: 7, LSN: 300}, step: send().gives("ready")},
		"the head has not come yet": {
			confirmed: 100, head: after(3), step: send(transaction(2, old...), keepalive(250, false)),
		},
		"queued transactions are skipped": {
			confirmed: 100, head: after(3),
			step: send(transaction(2, old...), transaction(3, old...), transaction(4, insertMessage(pay, "new"))).
				gives("ready", "300-400 [2]: begin 4, table 2, insert (new), commit"),
		},
		"the log lacks the head": {
			confirmed: 100, head: after(3), step: send(transaction(2), transaction(4)), err: ErrRewound,
		},
		"the log has another commit at the head's LSN": {
			confirmed: 100, head: otherTime, step: send(transaction(3), transaction(4)), err: ErrRewound,
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, c.confirmed, c.head)
			if err := h.receive(c.step.send); !errors.Is(err, c.err) {
				t.Errorf("got %v, want %v", err, c.err)
			}
			h.expect(t, c.step.want...)
		})
	}
}

func TestDecoderPositions(t *testing.T) {
	h := upToDate(t)
	h.mustReceive(t, transaction(2, insertMessage(staff, "a")), transaction(3), transaction(4, truncateMessage(staff)))
	if c := h.chunks[0]; c.After != after(1) || c.Last != after(4) {
		t.Errorf("the chunk lies from %#v to %#v", c.After, c.Last)
	}
	// A snapshot is checked only against the commits that changed a table.
	if got := h.capture.recent.commits; !slices.Equal(got, []commit{{2, after(2)}, {4, after(4)}}) {
		t.Errorf("the recent commits are %v", got)
	}
}

// The server describes a table once, so the description counts even in a transaction that is skipped.
func TestRowsCarryTheFingerprintOfTheirColumns(t *testing.T) {
	h := newHarness(t, 100, after(2))
	h.mustReceive(t,
		transaction(2, relationMessage(staff, "id")),
		transaction(3, insertMessage(staff, "1"), relationMessage(staff, "id", "name"), insertMessage(staff, "2", "Ann")))
	var got []catalog.Fingerprint
	records, err := h.chunks[0].Records()
	for err == nil && len(records) > 0 {
		var r change.Record
		r, records, err = change.Next(records)
		if r.Kind == change.Table {
			_, fingerprint, _ := r.Table()
			got = append(got, catalog.Fingerprint(fingerprint))
		}
	}
	narrow := catalog.Fingerprint(0).With("id", true)
	if want := []catalog.Fingerprint{narrow, narrow.With("name", false)}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}

func TestMarkersArrive(t *testing.T) {
	h := upToDate(t)
	heartbeat := h.capture.markers.takeNext(true)
	second := h.capture.markers.takeNext(false)
	third := h.capture.markers.takeNext(false)
	none := change.Position{}
	expect := func(why string, want ...change.Position) {
		t.Helper()
		var got []change.Position
		for _, m := range []*marker{heartbeat, second, third} {
			select {
			case <-m.done:
				got = append(got, m.beat.At)
			default:
				got = append(got, none)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: the markers are at %v, want %v", why, got, want)
		}
	}

	h.mustReceive(t, transaction(2, emittedMessage(true, markerPrefix, "unknown")), transaction(3, emittedMessage(false, markerPrefix, second.token)))
	expect("other messages complete no marker", none, none, none)
	h.mustReceive(t, xLogData(beginMessage(4), emittedMessage(true, markerPrefix, second.token)))
	expect("a marker waits for its commit", none, none, none)
	h.mustReceive(t, xLogData(commitMessage(4)), transaction(5))
	expect("a marker completes the earlier ones too", after(4), after(4), none)
	if beat, _ := h.capture.Heartbeat(); beat.At != after(4) {
		t.Errorf("the heartbeat is at %v", beat.At)
	}
}

func TestNothingIsReportedThatTheQueueRefused(t *testing.T) {
	// The second size is compressed in the background.
	for _, size := range []int{1, change.ChunkSize / 2} {
		h := upToDate(t)
		h.appendErr = errors.New("the queue is closed")
		err := h.receive(transaction(2, emittedMessage(true, lockPrefix, ""), insertMessage(staff, strings.Repeat("x", size))), keepalive(250, false))
		if !errors.Is(err, h.appendErr) {
			t.Errorf("%d bytes: got %v", size, err)
		}
		h.expect(t)
	}
}

func TestBurstsAndKeepalives(t *testing.T) {
	h := upToDate(t)
	h.mustReceive(t, transaction(2, slices.Repeat([][]byte{insertMessage(staff, "a")}, burstMessages)...))
	if !h.stream.socket.burst {
		t.Error("many messages in a row are no burst")
	}
	h.mustReceive(t, keepalive(250, false))
	if h.stream.socket.burst {
		t.Error("the burst outlasts a keepalive")
	}
	if len(h.stream.statusRequested) != 0 {
		t.Error("a status is sent that the server did not ask for")
	}
	h.mustReceive(t, keepalive(250, true))
	if len(h.stream.statusRequested) != 1 {
		t.Error("the server's request for a status is lost")
	}
}

func TestMalformedMessages(t *testing.T) {
	row := insertMessage(staff, "abc", null)
	for name, message := range map[string][]byte{
		"a short begin":         beginMessage(3)[:20],
		"a short commit":        commitMessage(2)[:17],
		"a row without a tuple": row[:5],
		"half a column count":   row[:7],
		"half a value's length": row[:11],
		"half a value":          row[:15],
		"a missing column":      row[:len(row)-1],
		"bytes after the tuple": slices.Concat(row, []byte{0}),
		"a binary value":        slices.Concat(row[:8], []byte{'b'}, row[9:]),
		"a length beyond 2 GB":  slices.Concat(row[:9], uint32Bytes(1<<32-1), row[13:]),
		"a short relation":      relationMessage(staff, "id")[:4],
		"a short truncate":      truncateMessage(staff)[:4],
		"a short message":       emittedMessage(true, lockPrefix, "")[:4],
	} {
		t.Run(name, func(t *testing.T) {
			h := upToDate(t)
			if err := h.receive(xLogData(beginMessage(2), message, commitMessage(2))); !errors.Is(err, errMalformed) {
				t.Errorf("got %v", err)
			}
			h.expect(t)
		})
	}
}

func TestTheStreamEnds(t *testing.T) {
	for name, last := range map[string][]byte{
		"CopyDone":             frame('c', nil),
		"CommandComplete":      frame('C', cString("COPY 0")),
		"an impossible length": {'d', 0, 0, 0, 0},
	} {
		if err := upToDate(t).receive(last); !errors.Is(err, pgconn.ErrConnClosed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	failure := frame('E', slices.Concat(cString("C"+pgerrcode.UndefinedObject), cString("Mno such publication"), []byte{0}))
	if err := upToDate(t).receive(failure); pg.Code(err) != pgerrcode.UndefinedObject {
		t.Errorf("the server's error came back as %v", err)
	}
}
