package projection

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

// event is a change or a new description that concerns the projection.
type event struct {
	kind change.Kind
	// at is the offset in the chunk's records before which its outcome belongs.
	at        int
	old, next image
	entry     []byte
}

// image is a row before or after a change. Its row is nil if there was or is none.
type image struct {
	*layout
	row change.Row
	// input is its place among the Evaluator's inputs.
	input int
}

// reader finds a projection's events in a chunk, and the distinct inputs of their rows.
type reader struct {
	*State
	// from is the LSN before which transactions are passed over.
	from   uint64
	events []event
	inputs []change.Row

	// placed counts the events whose offset is known.
	placed int
	passes bool
	// These describe the rows being read. Its layout is nil until one needs it.
	oid, fingerprint uint32
	isRead           bool
	layout           *layout

	seen   map[string]int
	key    []byte
	values []change.Value
}

// readers keeps the space that a chunk's rows took. Allocating it anew is most of the cost of reading them.
var readers = sync.Pool{New: func() any { return &reader{seen: map[string]int{}} }}

func newReader(s *State, from uint64) *reader {
	r := readers.Get().(*reader)
	r.State = s
	r.from = from
	return r
}

// release ends the use of the reader and its rows. It keeps no hold on the records, which may be huge.
func (r *reader) release() {
	clear(r.events)
	clear(r.inputs)
	clear(r.values)
	seen := make(map[string]int, len(r.seen)) // clearing would take as long as for the largest chunk so far
	*r = reader{events: r.events[:0], inputs: r.inputs[:0], values: r.values[:0], seen: seen}
	readers.Put(r)
}

func (r *reader) read(records []byte) error {
	for rest := records; len(rest) > 0; {
		start := len(records) - len(rest)
		record, after, err := change.Next(rest)
		if err != nil {
			return err
		}
		rest = after
		if err := r.readRecord(record, start, len(records)-len(rest)); err != nil {
			return err
		}
	}
	r.place(len(records))
	return nil
}

// place gives the latest events their offset. It is where a run of the table's rows ends, so that
// neither its rows nor the projection's are split into short runs.
func (r *reader) place(offset int) {
	for ; r.placed < len(r.events); r.placed++ {
		r.events[r.placed].at = offset
	}
}

func (r *reader) readRecord(record change.Record, start, end int) (err error) {
	switch record.Kind {
	case change.Begin:
		txn, err := record.Begin()
		r.passes = txn.CommitStart < r.from
		return err
	case change.Commit:
		r.place(start)
		return nil
	case change.Table:
		r.oid, r.fingerprint, err = record.Table()
		r.isRead = r.Reads(r.oid) && !r.passes
		r.layout = nil
		if !r.isRead {
			r.place(start)
		}
		return err
	case change.Describe:
		r.place(start)
		err = r.readEntry(record.Body)
		r.place(end)
		return err
	default:
		return r.readChange(record)
	}
}

func (r *reader) readEntry(body []byte) error {
	if r.passes {
		return nil
	}
	var entry catalog.Entry
	if err := json.Unmarshal(body, &entry); err != nil {
		return err
	}
	changed, err := r.follow(&entry)
	if !changed {
		return err
	}
	// With the same version, the replica takes it for a part of the same statement.
	body, err = json.Marshal(catalog.Entry{Version: entry.Version, Table: r.Table})
	r.events = append(r.events, event{kind: change.Describe, entry: body})
	return err
}

func (r *reader) readChange(record change.Record) (err error) {
	switch {
	case !r.isRead:
		return nil
	case record.Kind == change.Truncate && r.table.Partitioned():
		return catalog.ErrNeedCopy // nothing tells which of the replica's rows were that partition's
	case record.Kind == change.Truncate:
		only := &layout{fingerprint: uint32(r.Table.Fingerprint())}
		r.events = append(r.events, event{kind: change.Truncate, old: image{layout: only}})
		return nil
	case r.layout == nil:
		r.layout, err = r.layoutOf(r.oid, r.fingerprint)
		if err != nil {
			return err
		}
	}
	old, next, err := r.decode(record)
	if err != nil {
		return err
	}
	if record.Kind == change.Update && r.layout.touchesNothing(old, next) {
		return nil
	}
	e := event{kind: record.Kind, old: r.imageOf(old), next: r.imageOf(next)}
	if last := len(r.events) - 1; last >= r.placed && isMove(r.events[last], e) {
		r.events[last].kind = change.Update
		r.events[last].next = e.next
		return nil
	}
	r.events = append(r.events, e)
	return nil
}

// decode returns a change's rows, each whole or nil. A large value that an update left alone keeps the state
// Unchanged, and gets its text from the old row.
func (r *reader) decode(record change.Record) (old, next change.Row, err error) {
	width := r.layout.width
	old, next, r.values, err = record.Rows(r.values)
	if err != nil {
		return nil, nil, err
	}
	if record.Kind != change.Insert && len(old) != width || record.Kind != change.Delete && len(next) != width {
		return nil, nil, catalog.ErrNeedCopy
	}
	if slices.ContainsFunc(old, isUnchanged) || old == nil && slices.ContainsFunc(next, isUnchanged) {
		return nil, nil, catalog.ErrNeedCopy
	}
	for i, value := range next {
		if isUnchanged(value) {
			next[i].Text = old[i].Text
		}
	}
	return old, next, nil
}

func isUnchanged(v change.Value) bool { return v.State == change.Unchanged }

// whole returns a value from decode as one that stands by itself.
func whole(v change.Value) change.Value {
	if isUnchanged(v) {
		v.State = change.Text
	}
	return v
}

func equal(a, b change.Value) bool {
	return (a.State == change.Null) == (b.State == change.Null) && bytes.Equal(a.Text, b.Text)
}

func (l *layout) touchesNothing(old, next change.Row) bool {
	differs := func(place int) bool { return place != isComputed && !equal(old[place], next[place]) }
	return !slices.ContainsFunc(l.inputs, differs) && !slices.ContainsFunc(l.outputs, differs)
}

// isMove reports whether two changes are how the log shows an update that moves a row to another partition. In the
// projection that row stays where it is, with its local columns and the rows that reference it.
func isMove(first, second event) bool {
	if first.kind != change.Delete || second.kind != change.Insert || first.old.leaf == second.next.leaf {
		return false
	}
	old, next := first.old, second.next
	return len(old.steadyKey) > 0 && slices.EqualFunc(old.steadyKey, next.steadyKey, func(a, b int) bool { return equal(old.row[a], next.row[b]) })
}

// imageOf notes a row's inputs. Expressions are immutable, so rows with the same inputs are evaluated once.
func (r *reader) imageOf(row change.Row) image {
	if row == nil {
		return image{}
	}
	r.key = r.key[:0]
	for _, place := range r.layout.inputs {
		r.key = whole(row[place]).Append(r.key)
	}
	number, isKnown := r.seen[string(r.key)]
	if !isKnown {
		start := len(r.values)
		for _, place := range r.layout.inputs {
			r.values = append(r.values, whole(row[place]))
		}
		number = len(r.inputs)
		r.inputs = append(r.inputs, slices.Clip(r.values[start:]))
		r.seen[string(r.key)] = number
	}
	return image{layout: r.layout, row: row, input: number}
}
