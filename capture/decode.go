package capture

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

var errGarbled = errors.New("cannot read a message from PostgreSQL")

// decoder turns pgoutput's messages into chunks.
type decoder struct {
	capture *Capture
	start   start
	builder *change.Builder
	packer  packer
	ready   func() // nil once the queue's head has been found in the log

	fingerprints map[uint32]uint32
	body         []byte
	burst        int // messages since the server last ran out of log
	keptUp       time.Time

	txn     change.Transaction
	open    bool
	changed bool // it has rows
	known   bool // the queue has this transaction already
	mark    string
	hasLock bool
	notices []notice // commits to announce once they can be read
}

type notice struct {
	at      change.Position
	xid     uint32
	mark    string
	hasLock bool
}

func newDecoder(ctx context.Context, c *Capture, s start, ready func()) *decoder {
	d := &decoder{capture: c, start: s, packer: packer{queue: c.Queue}, ready: ready, fingerprints: map[uint32]uint32{}}
	d.builder = change.NewBuilder(s.head, func(header change.Chunk, records []byte) error {
		due := d.takeNotices(header.Last)
		return d.packer.put(ctx, header, records, func() { c.announce(due) })
	})
	// A head that the slot has passed, or that is no commit, cannot come again.
	if s.confirmed >= s.head.LSN || s.head.Time == 0 {
		d.found()
	}
	return d
}

func (d *decoder) found() {
	d.ready()
	d.ready = nil
}

func (d *decoder) takeNotices(through change.Position) (due []notice) {
	n := 0
	for n < len(d.notices) && !through.Before(d.notices[n].at) {
		n++
	}
	due = d.notices[:n]
	d.notices = d.notices[n:]
	return due
}

// flush is called before each wait for the server: no commit waits for a later one.
func (d *decoder) flush() error { return cmp.Or(d.builder.Flush(), d.packer.wait()) }

// keepUp bounds how long a burst may fill a chunk. Smaller chunks would cost both nodes more than their rows do.
func (d *decoder) keepUp() error {
	if time.Since(d.keptUp) < 25*time.Millisecond {
		return nil
	}
	d.keptUp = time.Now()
	return d.builder.Flush()
}

// behind reports whether much more is about to come: commits of a backlog, or the rest of a large transaction.
func (d *decoder) behind() bool { return d.burst > 200 }

// caughtUp hears that the server has sent every commit up to lsn.
func (d *decoder) caughtUp(lsn uint64) error {
	d.burst = 0
	if d.open || d.ready != nil {
		return nil
	}
	if err := d.flush(); err != nil {
		return err
	}
	d.capture.Queue.Advance(lsn)
	return nil
}

func (d *decoder) message(m []byte) error {
	d.burst++
	kind := pglogrepl.MessageType(m[0])
	body := m[1:]
	switch kind {
	case pglogrepl.MessageTypeBegin:
		return d.begin(body)
	case pglogrepl.MessageTypeCommit:
		return d.commit(body)
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		if d.known {
			return nil
		}
		return d.row(change.Kind(kind), body)
	case pglogrepl.MessageTypeRelation, pglogrepl.MessageTypeTruncate, pglogrepl.MessageTypeMessage:
		parsed, err := pglogrepl.Parse(m)
		if err != nil {
			return fmt.Errorf("%w: %w", errGarbled, err)
		}
		return d.rare(parsed)
	default:
		return nil
	}
}

func (d *decoder) begin(body []byte) error {
	if len(body) < 20 {
		return errGarbled
	}
	d.txn = change.Transaction{
		CommitStart: binary.BigEndian.Uint64(body),
		Time:        int64(binary.BigEndian.Uint64(body[8:])) + postgresEpoch,
		XID:         binary.BigEndian.Uint32(body[16:]),
	}
	d.changed = false
	d.open = true
	d.known = d.txn.CommitStart < d.start.head.LSN
	d.mark = ""
	d.hasLock = false
	if d.known {
		return nil
	}
	if d.ready != nil {
		return ErrRewound // the log went past the queue's last commit without it
	}
	d.builder.Begin(d.txn)
	return nil
}

func (d *decoder) commit(body []byte) error {
	if len(body) < 17 {
		return errGarbled
	}
	d.open = false
	at := change.Position{Epoch: d.start.head.Epoch, LSN: binary.BigEndian.Uint64(body[9:]), Time: d.txn.Time}
	if d.known {
		if d.ready != nil && at == d.start.head {
			d.found()
		}
		return nil
	}
	if d.changed {
		d.capture.recent.add(commit{d.txn.XID, at})
	}
	if d.hasLock || d.mark != "" {
		d.notices = append(d.notices, notice{at, d.txn.XID, d.mark, d.hasLock})
	}
	return d.builder.Commit(at.LSN)
}

func (d *decoder) rare(message pglogrepl.Message) error {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		var fingerprint catalog.Fingerprint
		for _, column := range m.Columns {
			fingerprint = fingerprint.With(column.Name, column.Flags&1 != 0)
		}
		d.fingerprints[m.RelationID] = uint32(fingerprint)
	case *pglogrepl.TruncateMessage:
		d.changed = true
		for _, oid := range m.RelationIDs {
			if d.known || oid == d.start.feed {
				continue
			}
			if err := d.builder.Change(oid, d.fingerprints[oid], change.Record{Kind: change.Truncate}); err != nil {
				return err
			}
		}
	case *pglogrepl.LogicalDecodingMessage:
		// Any role can emit these, so they only ever draw attention to a commit.
		if m.Transactional && m.Prefix == markPrefix && len(m.Content) < 64 {
			d.mark = string(m.Content)
		}
		d.hasLock = d.hasLock || m.Transactional && m.Prefix == "satchel.lock"
	}
	return nil
}

// row copies a row change without building its values: this is the hot path.
func (d *decoder) row(kind change.Kind, body []byte) error {
	if len(body) < 5 {
		return errGarbled
	}
	oid := binary.BigEndian.Uint32(body)
	rest := body[4:]
	d.body = d.body[:0]
	d.changed = true
	if kind == change.Update && rest[0] == 'N' {
		d.body = change.AppendWidth(d.body, 0)
	}
	for len(rest) > 0 {
		var err error
		if d.body, rest, err = appendTuple(d.body, rest[1:]); err != nil {
			return err
		}
	}
	record := change.Record{Kind: kind, Body: d.body}
	if cap(d.body) > bufferSize {
		d.body = nil
	}
	if oid != d.start.feed {
		return d.builder.Change(oid, d.fingerprints[oid], record)
	}
	const entryColumn = 1
	_, row, _, err := record.Rows(nil)
	if err != nil || len(row) <= entryColumn || row[entryColumn].State != change.Text {
		return err
	}
	return d.builder.Describe(row[entryColumn].Text)
}

func appendTuple(out, in []byte) (grown, rest []byte, err error) {
	if len(in) < 2 {
		return nil, nil, errGarbled
	}
	width := int(binary.BigEndian.Uint16(in))
	out = change.AppendWidth(out, width)
	in = in[2:]
	for range width {
		var value change.Value
		switch {
		case len(in) >= 1 && in[0] == pglogrepl.TupleDataTypeNull:
			in = in[1:]
		case len(in) >= 1 && in[0] == pglogrepl.TupleDataTypeToast:
			value.State = change.Unchanged
			in = in[1:]
		case len(in) >= 5 && in[0] == pglogrepl.TupleDataTypeText && int(binary.BigEndian.Uint32(in[1:])) <= len(in)-5:
			end := 5 + int(binary.BigEndian.Uint32(in[1:]))
			value = change.Value{State: change.Text, Text: in[5:end]}
			in = in[end:]
		default:
			return nil, nil, errGarbled
		}
		out = value.Append(out)
	}
	return out, in, nil
}
