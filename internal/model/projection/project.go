package projection

import (
	"slices"

	"satchel/internal/model/change"
)

// Evaluator takes rows of a plan's Inputs. For each it returns the values of the outputs that are not
// in the log, in a row that is nil if the filter leaves it out. It must not keep the inputs.
type Evaluator func(inputs []change.Row) ([]change.Row, error)

// Segment is some records of a projection, to be put among those of a chunk.
type Segment struct {
	// At is the offset in the chunk's records before which they belong. No run of a table's rows goes on there.
	At      int
	Records []byte
	// IsEntry is set for a description. Otherwise they are changes, after a Table record.
	IsEntry bool
}

// Project returns what a chunk's records mean for the projection, in order, and moves the state past them. It passes
// over the transactions that commit before an LSN. It fails with catalog.ErrNeedCopy if the log cannot say.
func (s *State) Project(records []byte, from uint64, evaluate Evaluator) ([]Segment, error) {
	r := newReader(s, from)
	defer r.release()
	if err := r.read(records); err != nil {
		return nil, err
	}
	w := &writer{id: s.Plan.ID, computed: []change.Row{{}}}
	if len(r.inputs) > 0 && s.Plan.NeedsEvaluator() {
		var err error
		w.computed, err = evaluate(r.inputs)
		if err != nil {
			return nil, err
		}
	}
	for _, e := range r.events {
		w.write(e)
	}
	return w.segments, nil
}

// writer turns events into records.
type writer struct {
	id       uint32
	computed []change.Row
	segments []Segment

	// These are space for one change.
	old, next change.Row
	body      []byte
}

func (w *writer) write(e event) {
	switch e.kind {
	case change.Describe:
		record := change.Record{Kind: e.kind, Body: e.entry}
		w.segments = append(w.segments, Segment{At: e.at, Records: record.Append(nil), IsEntry: true})
	case change.Truncate:
		w.add(e.at, e.old.layout, change.Record{Kind: e.kind})
	default:
		w.writeChange(e)
	}
}

// writeChange makes an insert of a row that enters the filter, and a delete of one that leaves.
func (w *writer) writeChange(e event) {
	w.old = w.project(w.old[:0], e.old)
	w.next = w.project(w.next[:0], e.next)
	wasIn := len(w.old) > 0
	isIn := len(w.next) > 0
	switch {
	case slices.EqualFunc(w.old, w.next, equal):
		return
	case !wasIn:
		w.body = appendRow(w.body[:0], w.next, func(_ int, v change.Value) change.Value { return whole(v) })
		w.add(e.at, e.next.layout, change.Record{Kind: change.Insert, Body: w.body})
	case !isIn:
		w.body = appendRow(w.body[:0], w.old, e.old.identifying)
		w.add(e.at, e.old.layout, change.Record{Kind: change.Delete, Body: w.body})
	default:
		w.writeUpdate(e.at, e.next.layout)
	}
}

// writeUpdate leaves out the old key if it stays, and large values that stay, as the log of a table does.
func (w *writer) writeUpdate(at int, l *layout) {
	keepsKey := l.isKey != nil
	for i, isKey := range l.isKey {
		keepsKey = keepsKey && (!isKey || equal(w.old[i], w.next[i]))
	}
	if keepsKey {
		w.body = change.AppendWidth(w.body[:0], 0)
	} else {
		w.body = appendRow(w.body[:0], w.old, l.identifying)
	}
	w.body = appendRow(w.body, w.next, func(i int, v change.Value) change.Value {
		if isUnchanged(v) && keepsKey && !l.isKey[i] {
			return change.Value{State: change.Unchanged}
		}
		return whole(v)
	})
	w.add(at, l, change.Record{Kind: change.Update, Body: w.body})
}

// project appends an image's outputs, or nothing if it has no row or the filter leaves that out.
func (w *writer) project(outputs change.Row, source image) change.Row {
	if source.row == nil || w.computed[source.input] == nil {
		return outputs
	}
	computed := w.computed[source.input]
	for _, place := range source.outputs {
		if place == isComputed {
			outputs = append(outputs, computed[0])
			computed = computed[1:]
		} else {
			outputs = append(outputs, source.row[place])
		}
	}
	return outputs
}

// identifying returns an output's value if a replica finds the row by it, and otherwise NULL.
func (l *layout) identifying(output int, v change.Value) change.Value {
	if l.isKey != nil && !l.isKey[output] {
		return change.Value{}
	}
	return v
}

func appendRow(body []byte, row change.Row, send func(int, change.Value) change.Value) []byte {
	body = change.AppendWidth(body, len(row))
	for i, value := range row {
		body = send(i, value).Append(body)
	}
	return body
}

func (w *writer) add(at int, l *layout, record change.Record) {
	last := len(w.segments) - 1
	if last < 0 || w.segments[last].At != at || w.segments[last].IsEntry {
		w.segments = append(w.segments, Segment{At: at, Records: change.AppendTable(nil, w.id, l.fingerprint)})
		last++
	}
	w.segments[last].Records = record.Append(w.segments[last].Records)
}
