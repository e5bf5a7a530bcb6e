package applier

import (
	"context"
	"io"

	"satchel/internal/model/change"
)

const (
	// pourAfter is how many inserts in a row show that a transaction is a bulk load.
	pourAfter = 5000
	pourSize  = 64 << 10
)

// pour is an open COPY that takes a bulk load's rows as they are read, so that the
// server loads while the node decodes, and no row is kept. Until end it has the
// transaction's connection to itself.
type pour struct {
	shape *shape
	out   *io.PipeWriter
	text  []byte
	rows  int64
	done  chan error
	// loaded is set before done gives its outcome.
	loaded int64
}

func (t *transaction) startPour(ctx context.Context, s *shape) (*pour, error) {
	t.expectTriggers(s)
	if err := t.flush(ctx); err != nil {
		return nil, err
	}
	in, out := io.Pipe()
	p := &pour{shape: s, out: out, done: make(chan error, 1)}
	go func() {
		tag, err := t.conn.PgConn().CopyFrom(ctx, in, s.copyIn())
		p.loaded = tag.RowsAffected()
		_ = in.Close() // never fails
		p.done <- err
	}()
	return p, nil
}

// add reports false if the COPY has failed; end then says why.
func (p *pour) add(row change.Row) bool {
	p.text, p.rows = appendCopyRow(p.text, p.shape.columns, row), p.rows+1
	return len(p.text) < pourSize || p.send()
}

func (p *pour) send() bool {
	_, err := p.out.Write(p.text)
	p.text = p.text[:0]
	return err == nil
}

func (p *pour) end() error {
	p.send()
	_ = p.out.Close() // never fails
	if err := <-p.done; err != nil || p.loaded == p.rows {
		return err
	}
	return errNoRow
}

// insert takes a row into the open pour, or starts one. It reports whether it took the row.
func (b *batch) insert(ctx context.Context, row change.Row) (poured bool, err error) {
	if b.inserts++; b.inserts == pourAfter && !b.precise && b.table.takesCopy() {
		if err := b.write(ctx); err != nil {
			return false, err
		} else if b.pour, err = b.tx.startPour(ctx, b.table); err != nil {
			return false, err
		}
	}
	if b.pour != nil && !b.pour.add(row) {
		return true, b.endInserts()
	}
	return b.pour != nil, nil
}

// endInserts must come before anything but one more insert into the same table.
func (b *batch) endInserts() error {
	p := b.pour
	if b.pour, b.inserts = nil, 0; p == nil {
		return nil
	}
	b.poured = true
	return blameTriggers(write{shape: p.shape, kind: change.Insert}.fault(p.end(), b.origin, b.txn))
}
