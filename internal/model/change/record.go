package change

import (
	"encoding/binary"
	"errors"
)

// Kind says what a record is. A transaction is Begin, then its changes, then Commit.
type Kind byte

// The kinds of record. Each is its kind, its body's length as a uvarint, and its body.
const (
	Begin    Kind = 'B' // where the commit record starts, its time, the transaction ID
	Commit   Kind = 'C' // where the commit record ends
	Table    Kind = 'R' // the table of the rows that follow, and their fingerprint
	Insert   Kind = 'I' // the new row
	Update   Kind = 'U' // the old key or row, which is empty if the key stayed; the new row
	Delete   Kind = 'D' // the old key or row
	Truncate Kind = 'T' // no body
	Describe Kind = 'S' // a catalog.Entry as JSON
)

// ErrMalformed is returned for any bytes that are not in this format.
var ErrMalformed = errors.New("malformed change data")

// Record is one record, whose Body aliases the buffer that it was read from.
type Record struct {
	Kind Kind
	Body []byte
}

// Next splits the first record off records.
func Next(records []byte) (Record, []byte, error) {
	if len(records) == 0 {
		return Record{}, nil, ErrMalformed
	}
	d := decoder{rest: records[1:]}
	body := d.bytes(d.uint())
	return Record{Kind: Kind(records[0]), Body: body}, d.rest, d.err
}

// Append adds the record to records.
func (r Record) Append(records []byte) []byte {
	return append(binary.AppendUvarint(append(records, byte(r.Kind)), uint64(len(r.Body))), r.Body...)
}

func appendNumbers(records []byte, kind Kind, numbers ...uint64) []byte {
	var space [3 * binary.MaxVarintLen64]byte
	body := space[:0]
	for _, n := range numbers {
		body = binary.AppendUvarint(body, n)
	}
	return Record{kind, body}.Append(records)
}

// Transaction is what is known of a transaction from its start.
type Transaction struct {
	// CommitStart is before a position's LSN exactly if that position includes the transaction.
	CommitStart uint64
	Time        int64
	XID         uint32
}

// AppendBegin adds a Begin record.
func AppendBegin(records []byte, t Transaction) []byte {
	return appendNumbers(records, Begin, t.CommitStart, uint64(t.Time), uint64(t.XID))
}

// Begin reads a Begin record.
func (r Record) Begin() (Transaction, error) {
	d := decoder{rest: r.Body}
	t := Transaction{CommitStart: d.uint(), Time: int64(d.uint()), XID: uint32(d.uint())}
	return t, d.err
}

// AppendCommit adds the Commit record of t, which ends at lsn.
func AppendCommit(records []byte, t Transaction, lsn uint64) []byte {
	return appendNumbers(records, Commit, lsn-t.CommitStart)
}

// Commit reads the Commit record of t, and returns the position after it.
func (r Record) Commit(epoch uint64, t Transaction) (Position, error) {
	d := decoder{rest: r.Body}
	at := Position{Epoch: epoch, LSN: t.CommitStart + d.uint(), Time: t.Time}
	return at, d.err
}

// AppendTable adds a Table record.
func AppendTable(records []byte, oid, fingerprint uint32) []byte {
	return appendNumbers(records, Table, uint64(oid), uint64(fingerprint))
}

// Table reads a Table record.
func (r Record) Table() (oid, fingerprint uint32, err error) {
	d := decoder{rest: r.Body}
	oid = uint32(d.uint())
	fingerprint = uint32(d.uint())
	return oid, fingerprint, d.err
}

// State says whether a Value has text.
type State byte

// The states of a value. On the wire a value is one uvarint, its state plus the
// length of its text, and then the text.
const (
	Null State = iota
	// Unchanged is a large value that an update left alone, and the log left out.
	Unchanged
	Text
)

// Value is one column of a row, in PostgreSQL's text form.
type Value struct {
	State State
	Text  []byte
}

// Row is a row's values, in the order of the table's sent columns.
type Row []Value

// maxColumns is PostgreSQL's limit.
const maxColumns = 1600

// AppendWidth starts a row of n values in a record's body.
func AppendWidth(body []byte, n int) []byte { return binary.AppendUvarint(body, uint64(n)) }

// Append adds the value to a row.
func (v Value) Append(body []byte) []byte {
	return append(binary.AppendUvarint(body, uint64(v.State)+uint64(len(v.Text))), v.Text...)
}

// Rows reads an Insert, Update or Delete record. It appends the values to space,
// which it returns, so that a batch of rows takes few allocations.
func (r Record) Rows(space []Value) (old, next Row, grown []Value, err error) {
	d := decoder{rest: r.Body}
	if r.Kind != Insert {
		old, space = d.row(space)
	}
	if r.Kind != Delete {
		next, space = d.row(space)
	}
	return old, next, space, d.err
}

// decoder reads values from a buffer. After the first error, every read returns zero.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail() {
	d.rest = nil
	d.err = ErrMalformed
}

func (d *decoder) uint() uint64 {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) row(space []Value) (Row, []Value) {
	width := d.uint()
	if width > maxColumns {
		d.fail()
		return nil, space
	}
	start := len(space)
	for range width {
		if tag := d.uint(); tag < uint64(Text) {
			space = append(space, Value{State: State(tag)})
		} else {
			space = append(space, Value{State: Text, Text: d.bytes(tag - uint64(Text))})
		}
	}
	return space[start:len(space):len(space)], space
}
