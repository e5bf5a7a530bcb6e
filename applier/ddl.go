package applier

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/replication/ddlsync"
)

func (b *batch) describe(ctx context.Context, body []byte) error {
	if b.table = nil; b.pending != nil {
		return nil // the copy has the outcome
	}
	var entry catalog.Entry
	if err := json.Unmarshal(body, &entry); err != nil {
		return err
	}
	if len(b.entries) > 0 && b.entries[0].Version != entry.Version {
		if err := b.reshape(ctx); err != nil {
			return err
		}
	}
	b.entries = append(b.entries, entry)
	return nil
}

// prepareSchemaChange adds the enum labels that the transaction brings, while
// no transaction is open. It also finds early whether a copy is needed.
func (b *batch) prepareSchemaChange(ctx context.Context, txn change.Transaction) error {
	ahead := b.cursor
	return ahead.transaction(txn, func(r change.Record) error {
		if r.Kind != change.Describe {
			return nil
		}
		var entry catalog.Entry
		if err := json.Unmarshal(r.Body, &entry); err != nil {
			return err
		} else if entry.Contents == catalog.Unlogged {
			return catalog.ErrNeedCopy
		} else if b.tx.begun {
			return nil
		}
		if b.labels == nil {
			b.labels = ddlsync.NewLabels(b.held)
		}
		return b.labels.Add(ctx, b.tx.conn, &entry.Table)
	})
}

// reshape follows the DDL statement whose entries have gathered, if any.
func (b *batch) reshape(ctx context.Context) error {
	if len(b.entries) == 0 {
		return nil
	}
	c, err := b.beginReshape(ctx, b.entries, false)
	if err == nil {
		b.held, err = c.Finish(ctx)
	}
	// The DBA runs such migrations here whole, so the states between them may never
	// come about. A copy goes straight to the last.
	if errors.Is(err, ddlsync.ErrShared) && b.superseded(b.entries) {
		err = catalog.ErrNeedCopy
	}
	b.entries, b.applied = nil, b.txn
	return err
}

// superseded reports whether a later description of one of the tables has arrived.
func (b *batch) superseded(entries []catalog.Entry) bool {
	for n := b.stream.cursor.next; ; n++ {
		f, ok := b.cursor.inbox.frame(n)
		if !ok {
			return false
		} else if !f.Schema {
			continue
		}
		// What is malformed is reported when the stream gets there.
		for records, err := f.records(); err == nil && len(records) > 0; {
			var r change.Record
			var later catalog.Entry
			if r, records, err = change.Next(records); err == nil && r.Kind == change.Describe && json.Unmarshal(r.Body, &later) == nil &&
				slices.ContainsFunc(entries, func(e catalog.Entry) bool { return e.Table.OID == later.Table.OID && e.Version < later.Version }) {
				return true
			}
		}
	}
}

func (b *batch) beginReshape(ctx context.Context, entries []catalog.Entry, copying bool) (*ddlsync.Migration, error) {
	if err := b.write(ctx); err != nil {
		return nil, err
	}
	// Readers queue behind a request for an exclusive lock, so it must not wait long.
	b.tx.queue(`SET LOCAL lock_timeout = '150ms'`)
	conn, err := b.tx.direct(ctx)
	if err != nil {
		return nil, err
	}
	// No shape from before is good any more, and none from now on is until this commits.
	b.shapes, b.inspected, b.tx.tainted = map[uint32]*shape{}, nil, true
	clear(b.tx.runners)
	b.tablesChanged.Store(true)
	b.noteDrops(entries)
	return ddlsync.Begin(ctx, ddlsync.Request{
		Conn: conn, Origin: b.origin, Epoch: b.cursor.at.Epoch, Tables: b.held, Entries: entries, Copying: copying, Accepts: b.accepts,
	})
}

// noteDrops remembers the tables that the entries drop, so that the log can say why once that has committed.
func (b *batch) noteDrops(entries []catalog.Entry) {
	for _, entry := range entries {
		held := b.held[entry.Table.OID]
		if entry.Fate == catalog.Dropped && held != nil && held.Live {
			b.dropping[entry.Table.OID] = held.Table.String()
		}
	}
}

func (s *stream) logDrops() {
	for oid, name := range s.dropping {
		if s.held[oid] == nil {
			s.log.Info("a table was dropped, as its primary recorded a DROP of it", "table", name)
		}
	}
	clear(s.dropping)
}
