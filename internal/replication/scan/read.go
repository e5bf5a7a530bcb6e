package scan

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/copyformat"
	"satchel/internal/model/ranges"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
)

// reader moves a cursor on, and appends the hashes of what it passes.
type reader struct {
	conn *pgx.Conn
	salt string
	at   cursor
	out  io.Writer
}

// readSome is one transaction. If it fails, the connection is of no more use.
func (r *reader) readSome(ctx context.Context, find Find) error {
	// It writes nothing that lasts, but a contained query cannot run in a read-only transaction.
	if _, err := r.conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ`); err != nil {
		return err
	}
	t, err := find(ctx, r.conn)
	if pg.Code(err) == pgerrcode.LockNotAvailable {
		return pg.ErrTableChanged
	}
	if err != nil {
		return err
	}
	err = r.readSlices(ctx, t)
	if pg.Code(err) == pgerrcode.QueryCanceled && ctx.Err() == nil {
		r.at.shrink()
	} else if err != nil {
		return err
	}
	_, err = r.conn.Exec(ctx, `ROLLBACK`)
	return err
}

func (r *reader) readSlices(ctx context.Context, t Table) error {
	parts := slices.SortedFunc(slices.Values(t.Parts), func(a, b Part) int { return cmp.Compare(a.OID, b.OID) })
	began := time.Now()
	for {
		next := slices.IndexFunc(parts, func(p Part) bool { return p.OID >= r.at.Part })
		r.at.IsDone = next < 0
		if r.at.IsDone || time.Since(began) >= stepTime {
			return nil
		}
		if err := r.readSlice(ctx, t, parts[next]); err != nil {
			return err
		}
	}
}

func (r *reader) readSlice(ctx context.Context, t Table, part Part) error {
	if err := pg.LockForSnapshot(ctx, r.conn, part.SQL, part.OID, lockTimeout); err != nil {
		return err
	}
	var filenode uint32
	var pages int64
	err := r.conn.QueryRow(ctx, `
		SELECT coalesce(pg_relation_filenode($1::oid), 0), pg_relation_size($1::oid) / current_setting('block_size')::int
		FROM set_config('statement_timeout', $2::bigint::text, true)`, part.OID, r.at.timeout().Milliseconds()).Scan(&filenode, &pages)
	if err != nil {
		return err
	}
	if r.at.Part != part.OID || r.at.Page == 0 {
		r.at.Part = part.OID
		r.at.Page = 0
		r.at.Filenode = filenode
		r.at.Pages = pages
	}
	if r.at.Filenode != filenode {
		r.at = newCursor(r.at.ID)
		return ErrRewritten
	}
	began := time.Now()
	if r.at.Page < pages {
		query := part.Select(fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", r.at.Page, r.at.Page+r.at.Slice))
		if err := r.hashRows(ctx, t, query); err != nil {
			return err
		}
	}
	r.at.advance(pages, time.Since(began))
	return pg.UnlockForSnapshot(ctx, r.conn)
}

// hashRows appends all of a query's rows, or none.
func (r *reader) hashRows(ctx context.Context, t Table, query string) error {
	var hashes bytes.Buffer
	w := ranges.NewWriter(&hashes)
	w.Total = r.at.Total
	hasher := ranges.NewHasher(copyformat.Text, t.Key, r.salt)
	rows := copyformat.Text.EachRow(func(row []byte) error {
		entry := t.entryOf(row, hasher)
		if t.Watched.Has(entry.Place) {
			t.Watch(row)
		}
		return w.Add(entry)
	})
	source := digest.Source{Columns: t.selected(), EachQuery: func(read func(string) error) error { return read(query) }}
	if err := source.WriteRows(ctx, r.conn.PgConn(), rows); err != nil {
		return err
	}
	_ = w.Flush() // a buffer takes anything
	if _, err := hashes.WriteTo(r.out); err != nil {
		return err
	}
	r.at.Total = w.Total
	return nil
}

func (t Table) entryOf(row []byte, hasher *ranges.Hasher) ranges.Entry {
	if !t.HasVersions {
		return hasher.Entry(row)
	}
	last := bytes.LastIndexByte(row, '\t') + 1
	entry := hasher.Entry(row[:last])
	entry.Version = uint32(xxhash.Sum64(row[last:]))
	return entry
}
