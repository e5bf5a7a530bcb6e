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

var errMalformed = errors.New("cannot read a message from PostgreSQL")

// decoder turns pgoutput's messages into chunks.
type decoder struct {
	capture    *Capture
	start      startPoint
	builder    *change.Builder
	compressor compressor
	ready      func() // nil once the queue's head has been found in the log

	fingerprints   map[uint32]uint32
	body           []byte
	burst          int // messages since the server last ran out of log
	lastTimedFlush time.Time

	txn           change.Transaction
	inTransaction bool
	hasRows       bool // it has rows
	alreadyQueued bool // the queue has this transaction already
	markerToken   string
	hasLock       bool
	notices       []commitNotice // commits to announce once they can be read
}

type commitNotice struct {
	at          change.Position
	xid         uint32
	markerToken string
	hasLock     bool
}

func newDecoder(ctx context.Context, c *Capture, s startPoint, ready func()) *decoder {
	d := &decoder{capture: c, start: s, compressor: compressor{queue: c.Queue}, ready: ready, fingerprints: map[uint32]uint32{}}
	d.builder = change.NewBuilder(s.head, func(header change.Chunk, records []byte) error {
		due := d.takeNotices(header.Last)
		return d.compressor.put(ctx, header, records, func() { c.notifyCommits(due) })
	})
	// A head that the slot has passed, or that is no commit, cannot come again.
	if s.confirmed >= s.head.LSN || s.head.Time == 0 {
		d.headFound()
	}
	return d
}

func (d *decoder) headFound() {
	d.ready()
	d.ready = nil
}

func (d *decoder) takeNotices(through change.Position) (due []commitNotice) {
	n := 0
	for n < len(d.notices) && !through.Before(d.notices[n].at) {
		n++
	}
	due = d.notices[:n]
	d.notices = d.notices[n:]
	return due
}

// flush is called before each wait for the server: no commit waits for a later one.
func (d *decoder) flush() error { return cmp.Or(d.builder.Flush(), d.compressor.wait()) }

// flushIfOverdue bounds how long a burst may fill a chunk. Smaller chunks would cost both nodes more than their rows do.
func (d *decoder) flushIfOverdue() error {
	if time.Since(d.lastTimedFlush) < 25*time.Millisecond {
		return nil
	}
	d.lastTimedFlush = time.Now()
	return d.builder.Flush()
}

// inBurst reports whether much more is about to come: commits of a backlog, or the rest of a large transaction.
func (d *decoder) inBurst() bool { return d.burst > 200 }

// keepalive hears that the server has sent every commit up to lsn.
func (d *decoder) keepalive(lsn uint64) error {
	d.burst = 0
	if d.inTransaction || d.ready != nil {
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
		if d.alreadyQueued {
			return nil
		}
		return d.row(change.Kind(kind), body)
	case pglogrepl.MessageTypeRelation, pglogrepl.MessageTypeTruncate, pglogrepl.MessageTypeMessage:
		parsed, err := pglogrepl.Parse(m)
		if err != nil {
			return fmt.Errorf("%w: %w", errMalformed, err)
		}
		return d.parsedMessage(parsed)
	default:
		return nil
	}
}

func (d *decoder) begin(body []byte) error {
	if len(body) < 20 {
		return errMalformed
	}
	d.txn = change.Transaction{
		CommitStart: binary.BigEndian.Uint64(body),
		Time:        int64(binary.BigEndian.Uint64(body[8:])) + postgresEpoch,
		XID:         binary.BigEndian.Uint32(body[16:]),
	}
	d.hasRows = false
	d.inTransaction = true
	d.alreadyQueued = d.txn.CommitStart < d.start.head.LSN
	d.markerToken = ""
	d.hasLock = false
	if d.alreadyQueued {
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
		return errMalformed
	}
	d.inTransaction = false
	at := change.Position{Epoch: d.start.head.Epoch, LSN: binary.BigEndian.Uint64(body[9:]), Time: d.txn.Time}
	if d.alreadyQueued {
		if d.ready != nil && at == d.start.head {
			d.headFound()
		}
		return nil
	}
	if d.hasRows {
		d.capture.recent.add(commit{d.txn.XID, at})
	}
	if d.hasLock || d.markerToken != "" {
		d.notices = append(d.notices, commitNotice{at, d.txn.XID, d.markerToken, d.hasLock})
	}
	return d.builder.Commit(at.LSN)
}

func (d *decoder) parsedMessage(message pglogrepl.Message) error {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		var fingerprint catalog.Fingerprint
		for _, column := range m.Columns {
			fingerprint = fingerprint.With(column.Name, column.Flags&1 != 0)
		}
		d.fingerprints[m.RelationID] = uint32(fingerprint)
	case *pglogrepl.TruncateMessage:
		d.hasRows = true
		for _, oid := range m.RelationIDs {
			if d.alreadyQueued || oid == d.start.descriptionsOID {
				continue
			}
			if err := d.builder.Change(oid, d.fingerprints[oid], change.Record{Kind: change.Truncate}); err != nil {
				return err
			}
		}
	case *pglogrepl.LogicalDecodingMessage:
		// Any role can emit these, so they only ever draw attention to a commit.
		if m.Transactional && m.Prefix == markerPrefix && len(m.Content) < 64 {
			d.markerToken = string(m.Content)
		}
		d.hasLock = d.hasLock || m.Transactional && m.Prefix == "satchel.lock"
	}
	return nil
}

// row copies a row change without building its values: this is the hot path.
func (d *decoder) row(kind change.Kind, body []byte) error {
	if len(body) < 5 {
		return errMalformed
	}
	oid := binary.BigEndian.Uint32(body)
	rest := body[4:]
	d.body = d.body[:0]
	d.hasRows = true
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
	if oid != d.start.descriptionsOID {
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
		return nil, nil, errMalformed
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
			return nil, nil, errMalformed
		}
		out = value.Append(out)
	}
	return out, in, nil
}
