package capture

import (
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/jackc/pglogrepl"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

const (
	// lockPrefix marks the logical message that a transaction with a lock emits.
	lockPrefix = "satchel.lock"
	// functionsPrefix marks the one that follows DDL on functions, in a database with projections.
	functionsPrefix = "satchel.functions"
	// maxChunkAge is how long a chunk may go on filling while the server keeps sending.
	maxChunkAge = 25 * time.Millisecond
	// burstMessages is how many messages without a keepalive count as a burst.
	burstMessages = 200
)

// decoder turns pgoutput's messages into chunks.
//
// Decoding starts at the slot's position, which may be before the queue's head. The decoder
// skips the transactions that the queue has already, and checks that the head is among them.
// If it is not, the database was restored to an earlier state.
type decoder struct {
	capture    *Capture
	start      startPoint
	builder    *change.Builder
	compressor compressor
	// ready is called, and set to nil, once the queue's head has been found in the log.
	ready func()

	fingerprints   map[uint32]uint32 // of each table's columns, by OID
	burst          int               // messages since the last keepalive
	lastTimedFlush time.Time
	notices        []commitNotice // for commits that are not yet in the queue
	// lastDescribed is at or after the last commit that described a table.
	lastDescribed change.Position

	// These describe the current transaction.
	txn             change.Transaction
	inTransaction   bool
	changes         int // of rows
	hasRows         bool
	hasDescription  bool
	alreadyQueued   bool
	markerToken     string
	hasLock         bool
	altersFunctions bool
}

// commitNotice is a commit that somebody waits for: a marker, or a transaction with a lock.
type commitNotice struct {
	change.LockedCommit
	markerToken string
	hasLock     bool
}

func newDecoder(ctx context.Context, c *Capture, s startPoint, ready func()) *decoder {
	d := &decoder{
		capture:       c,
		start:         s,
		compressor:    compressor{queue: c.Queue},
		ready:         ready,
		lastDescribed: s.head,
		fingerprints:  map[uint32]uint32{},
	}
	d.builder = change.NewBuilder(s.head, func(header change.Chunk, records []byte) error {
		if err := c.awaitStandbys(ctx, header.Last); err != nil {
			return err
		}
		due := d.takeNotices(header.Last)
		return d.compressor.put(ctx, header, records, func() { c.notifyCommits(due) })
	})
	// The server will not send the head again if the slot has passed it, or if it is not a commit.
	if s.confirmed >= s.head.LSN || s.head.Time == 0 {
		d.headFound()
	}
	return d
}

func (d *decoder) headFound() {
	d.ready()
	d.ready = nil
}

// takeNotices removes and returns the notices of the commits up to a position.
func (d *decoder) takeNotices(through change.Position) (due []commitNotice) {
	n := 0
	for n < len(d.notices) && !through.Before(d.notices[n].At) {
		n++
	}
	due = d.notices[:n]
	d.notices = d.notices[n:]
	return due
}

// flush puts every decoded commit into the queue. It is called before each wait for the
// server, so that no commit is delayed until a later one arrives.
func (d *decoder) flush() error {
	buildErr := d.builder.Flush()
	queueErr := d.compressor.wait()
	return cmp.Or(buildErr, queueErr)
}

// flushIfOverdue ends the current chunk at most once in maxChunkAge. Smaller chunks would cost both nodes
// more than their rows do.
func (d *decoder) flushIfOverdue() error {
	if time.Since(d.lastTimedFlush) < maxChunkAge {
		return nil
	}
	d.lastTimedFlush = time.Now()
	return d.builder.Flush()
}

// inBurst reports whether much more is about to come: commits of a backlog, or the rest of a large transaction.
func (d *decoder) inBurst() bool { return d.burst > burstMessages }

// keepalive handles the server's report that it has sent every commit up to lsn.
func (d *decoder) keepalive(lsn uint64) error {
	d.burst = 0
	if d.inTransaction || d.isSeekingHead() {
		return nil
	}
	if err := d.flush(); err != nil {
		return err
	}
	d.capture.Queue.Advance(lsn)
	return nil
}

// message handles one pgoutput message, which must not be empty.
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
		d.changes++
		if d.alreadyQueued {
			return nil
		}
		return d.row(change.Kind(kind), body)
	case pglogrepl.MessageTypeRelation, pglogrepl.MessageTypeTruncate, pglogrepl.MessageTypeMessage:
		parsed, err := parseMessage(m)
		if err != nil {
			return err
		}
		return d.parsedMessage(parsed)
	default:
		return nil
	}
}

func (d *decoder) begin(body []byte) (err error) {
	d.txn, err = parseBegin(body)
	if err != nil {
		return err
	}
	d.changes = 0
	d.hasRows = false
	d.hasDescription = false
	d.inTransaction = true
	d.alreadyQueued = d.txn.CommitStart < d.start.head.LSN
	d.markerToken = ""
	d.hasLock = false
	d.altersFunctions = false
	if d.alreadyQueued {
		return nil
	}
	if d.isSeekingHead() {
		return ErrRewound // the log has passed the queue's head, and that commit was not in it
	}
	d.builder.Begin(d.txn)
	return nil
}

func (d *decoder) commit(body []byte) error {
	end, err := parseCommit(body)
	if err != nil {
		return err
	}
	d.inTransaction = false
	at := change.Position{Epoch: d.start.head.Epoch, LSN: end, Time: d.txn.Time}
	if d.alreadyQueued {
		if d.isSeekingHead() && at == d.start.head {
			d.headFound()
		}
		return nil
	}
	if d.hasDescription {
		d.lastDescribed = at
	}
	needed := d.lastDescribed
	if d.hasRows {
		needed = at
		d.capture.recent.add(commit{d.txn.XID, at})
	}
	if d.hasLock || d.markerToken != "" {
		d.notices = append(d.notices, commitNotice{change.LockedCommit{XID: d.txn.XID, At: at, Needed: needed}, d.markerToken, d.hasLock})
	}
	return d.builder.Commit(at.LSN)
}

// parsedMessage handles the infrequent messages, which are left to pglogrepl to parse.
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
		return d.logicalMessage(m)
	}
	return nil
}

// logicalMessage notes one of Satchel's. Any role can emit these, so their only effect is that the commit
// is reported, or that projections are checked.
func (d *decoder) logicalMessage(m *pglogrepl.LogicalDecodingMessage) error {
	switch {
	case !m.Transactional:
		return nil
	case m.Prefix == markerPrefix && len(m.Content) < 64:
		d.markerToken = string(m.Content)
	case m.Prefix == lockPrefix:
		d.hasLock = true
	case m.Prefix == functionsPrefix && !d.alreadyQueued && !d.altersFunctions:
		d.altersFunctions = true
		d.hasRows = true
		return d.builder.Describe(catalog.FunctionsEntry(d.txn.XID))
	}
	return nil
}

// row converts a row change without building its values: this is the hot path. It overwrites the message, as
// no part of a record is longer than the part that it is made from.
func (d *decoder) row(kind change.Kind, body []byte) error {
	if len(body) < 5 {
		return errMalformed
	}
	oid := binary.BigEndian.Uint32(body)
	rest := body[4:]
	converted := body[:0]
	d.hasRows = true
	if kind == change.Update && rest[0] == 'N' {
		// The key did not change, so there is no old row. The record gets an empty one.
		converted = change.AppendWidth(converted, 0)
	}
	// Each tuple follows a tag byte: K or O for the old one, and N for the new one. An update may have both.
	for len(rest) > 0 {
		var err error
		if converted, rest, err = appendTuple(converted, rest[1:]); err != nil {
			return err
		}
	}
	record := change.Record{Kind: kind, Body: converted}
	if oid != d.start.descriptionsOID {
		return d.builder.Change(oid, d.fingerprints[oid], record)
	}
	return d.description(record)
}

// description turns a new row of satchel_private.published into a Describe record. A delete,
// or an update that leaves the entry unchanged, describes nothing.
func (d *decoder) description(record change.Record) error {
	const entryColumn = 1
	_, row, _, err := record.Rows(nil)
	if err != nil {
		return err
	}
	if len(row) <= entryColumn || row[entryColumn].State != change.Text {
		return nil
	}
	d.hasDescription = true
	return d.builder.Describe(row[entryColumn].Text)
}

// isSeekingHead reports whether the log is still before the queue's last commit.
func (d *decoder) isSeekingHead() bool { return d.ready != nil }
