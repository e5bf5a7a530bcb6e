package applier

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/replication/ddlsync"
)

// foldSize bounds the memory of the changes that are folded together.
const foldSize = 12 << 20

// batch is one stream's part in a transaction. It changes nothing of the stream until that commits.
type batch struct {
	*stream
	tx     *transaction
	cursor cursor
	held   catalog.ReplicaTables
	// shapes has the tables in use, and inspected those that are not from the stream's cache.
	shapes, inspected map[uint32]*shape
	folder            folder
	precise           bool

	txn     change.Transaction // the one under way, or the last
	applied change.Transaction // the last that changed something
	count   int
	table   *shape // of the rows being read; nil if they are passed over
	values  []change.Value
	entries []catalog.Entry // of one DDL statement
	labels  *ddlsync.Labels
	inserts int // how many of the latest changes were inserts into table
	pour    *pour
	poured  bool // which makes the batch large enough, whatever the folder holds

	// pending is the copy that the batch must begin with, until it has.
	pending *tableCopy
	copied  bool
	repairs []status.Repair
	saved   *savedRows
}

// newBatch starts a batch that rearranges changes no more than least allows.
func (s *stream) newBatch(tx *transaction, least order) *batch {
	b := &batch{stream: s, tx: tx, cursor: s.cursor, held: s.held, precise: least == single, pending: s.copy}
	b.shapes, b.inspected = map[uint32]*shape{}, map[uint32]*shape{}
	b.folder.orderOf = func(table *shape) order {
		if table.strict || table.entangled && s.unfoldable[table.held.Table.OID] {
			return max(least, sequential)
		}
		return least
	}
	return b
}

// step applies the next transaction, which peek has found.
func (b *batch) step(ctx context.Context, txn change.Transaction) error {
	if _, schema := b.cursor.extent(); schema && b.pending == nil {
		if err := b.prepareSchemaChange(ctx, txn); err != nil {
			return err
		}
	}
	b.tx.start()
	b.txn, b.table = txn, nil
	b.count++
	err := b.cursor.transaction(txn, func(r change.Record) error { return b.record(ctx, r) })
	if err := cmp.Or(err, b.endInserts()); err != nil {
		return err
	}
	return b.reshape(ctx)
}

func (b *batch) record(ctx context.Context, r change.Record) error {
	switch r.Kind {
	case change.Insert:
		return b.row(ctx, r)
	case change.Table:
		return b.choose(ctx, r)
	}
	if err := b.endInserts(); err != nil {
		return err
	}
	switch r.Kind {
	case change.Describe:
		return b.describe(ctx, r.Body)
	case change.Update, change.Delete, change.Truncate:
		return b.row(ctx, r)
	default:
		return change.ErrMalformed
	}
}

func (b *batch) choose(ctx context.Context, r change.Record) error {
	oid, fingerprint, err := r.Table()
	// Each part of a large transaction names its table again.
	if same := b.table != nil && b.table.held.Table.OID == oid && b.table.fingerprint == fingerprint; err != nil || same {
		return err
	} else if err := b.endInserts(); err != nil {
		return err
	}
	if b.table = nil; b.pending != nil && !b.pending.kept[oid] {
		return nil // the copy has these rows
	} else if err := b.reshape(ctx); err != nil {
		return err
	}
	if b.table, err = b.shape(ctx, oid); err == nil && b.table.fingerprint != fingerprint {
		return needCopy{oid}
	}
	return err
}

func (b *batch) row(ctx context.Context, r change.Record) (err error) {
	if b.table == nil {
		return nil
	}
	var old, row change.Row
	if r.Kind != change.Truncate {
		if cap(b.values)-len(b.values) < 2*b.table.width {
			b.values = make([]change.Value, 0, max(4*b.table.width, min(2*cap(b.values), 4096)))
		}
		if old, row, b.values, err = r.Rows(b.values); err != nil {
			return err
		}
		width := b.table.width
		if r.Kind != change.Delete && len(row) != width || (len(old) > 0 || r.Kind == change.Delete) && len(old) != width {
			return change.ErrMalformed
		}
	}
	b.applied = b.txn
	// A pour keeps no rows, so their generated columns could not be compared afterwards.
	if r.Kind == change.Insert && !b.table.comparesGenerated() {
		if poured, err := b.insert(ctx, b.table.readable(row)); poured || err != nil {
			b.values = b.values[:len(b.values)-len(row)]
			return err
		}
	}
	b.folder.add(b.table, r.Kind, old, row)
	// A delete waits for what follows it, which may show it to be half of a move.
	if b.folder.size += len(r.Body); b.folder.size < foldSize || r.Kind == change.Delete && b.folder.size < 2*foldSize {
		return nil
	} else if err := b.write(ctx); err != nil {
		return err
	}
	return b.tx.flush(ctx)
}

// write queues the changes that have gathered.
func (b *batch) write(ctx context.Context) error {
	if err := b.tx.confirmShapes(ctx); err != nil {
		return err
	}
	for _, w := range b.folder.take() {
		w.new = w.shape.readableRows(w.new)
		if err := b.tx.write(ctx, w, b.origin, b.txn, b.precise); err != nil {
			return err
		}
		if err := b.compareGenerated(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// shape returns how a table is written, from the cache if no DDL has been seen since.
func (b *batch) shape(ctx context.Context, oid uint32) (*shape, error) {
	if s := b.shapes[oid]; s != nil {
		return s, nil
	}
	held := b.held[oid]
	if held == nil || !held.Live {
		return nil, needCopy{oid}
	}
	if s := b.cache[oid]; s != nil && b.inspected != nil && (len(b.tx.unlocked) == 0 || b.tx.expected == b.cacheStamp) {
		b.shapes[oid], b.tx.unlocked, b.tx.expected = s, append(b.tx.unlocked, s.sql), b.cacheStamp
		return s, nil
	}
	s, stamp, err := b.inspect(ctx, held, b.held)
	if doubt, ok := errors.AsType[*doubtful](err); ok {
		return nil, doubt.inStream()
	}
	if err != nil {
		return nil, err
	}
	if stamp != b.cacheStamp {
		b.cache, b.cacheStamp = map[uint32]*shape{}, stamp
		clear(b.inspected)
	}
	if b.shapes[oid] = s; b.inspected != nil {
		b.inspected[oid] = s
	}
	return s, nil
}

// inspect locks a table and looks at it. The stamp counts the schema changes before that.
func (b *batch) inspect(ctx context.Context, held *catalog.ReplicaTable, all catalog.ReplicaTables) (_ *shape, stamp int64, _ error) {
	if err := b.tx.confirmShapes(ctx); err != nil {
		return nil, 0, err
	}
	conn, err := b.tx.direct(ctx)
	if err != nil {
		return nil, 0, err
	}
	var found *inspection
	var inputs inputs
	err = conn.QueryRow(ctx, `SELECT satchel_private.lock_table($1), satchel_private.schema_changes(), satchel_private.inspect($1, $2), satchel_private.inputs($1)`,
		held.Local, b.origin).Scan(nil, &stamp, &found, &inputs)
	if err != nil {
		return nil, 0, err
	} else if found == nil {
		return nil, 0, errReload // it was dropped by hand
	}
	s, err := newShape(b.origin, held, all, *found, inputs)
	if err == nil {
		err = s.weighGenerated(ctx, conn)
	}
	return s, stamp, err
}

// keep makes the stream what the committed batch has made it.
func (b *batch) keep() {
	s := b.stream
	if b.inspected == nil {
		s.cache = map[uint32]*shape{}
	}
	maps.Copy(s.cache, b.inspected)
	s.held = b.held
	s.tangled.Store(false)
	s.advance(b.cursor, true, b.applied)
	if b.copied {
		order := s.copy.order
		s.finishCopy()
		s.answer(order, b.repairs, nil)
	}
}
