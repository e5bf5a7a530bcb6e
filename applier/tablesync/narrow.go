package tablesync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"satchel/applier/receive"
	"satchel/applier/table"
	"satchel/internal/model/ranges"
	"satchel/internal/platform/pg"
)

// A merge of a whole table takes ten times as long as reading it. So if the copy was made of the table's
// own rows and a small patch, only the patch is merged, with the rows that are in its ranges.

// mostPlaces bounds the memory for the addresses of those rows.
const mostPlaces = 24 << 20

// inPatchedRanges follows a table's name, and picks those rows.
var inPatchedRanges = " t WHERE t.ctid" + amongPlaces("satchel_places", "place")

// narrowToPatch returns the patch, and the addresses of the rows in its ranges as COPY reads them. It returns
// no patch unless the table's other rows are the copy's, which it checks as they are now.
func (t *tableLoad) narrowToPatch(ctx context.Context) (_ *receive.Patch, places io.Reader, _ error) {
	patch := t.loader.Patch(t.copied.Table.OID)
	columns := table.Names(t.target.Columns)
	if patch == nil || len(columns) == 0 || !t.hasCopysColumns() || t.target.Runner != "" {
		return nil, nil, nil
	}
	hasher := t.copied.Hasher(t.loader.ID)
	rows, err := t.loader.OpenPatch(t.copied, patch)
	if err != nil {
		return nil, nil, err
	}
	defer rows.Close()
	total, err := hasher.Total(rows)
	if err != nil {
		return nil, nil, cmp.Or(rows.Err(), errors.Join(receive.ErrUnusableCopy, err))
	}
	inRanges, isComplete, err := t.readAround(ctx, columns, hasher, patch.Ranges, &total)
	if err != nil || !isComplete || total != *t.copied.Total {
		return nil, nil, err
	}
	format := t.copied.CopyFormat()
	return patch, io.MultiReader(strings.NewReader(format.Header()), inRanges, strings.NewReader(format.Trailer())), nil
}

// readAround adds the table's rows outside some ranges to a total, and returns the addresses of the others, unless those are too many.
func (t *tableLoad) readAround(ctx context.Context, columns []string, hasher *ranges.Hasher, skipped ranges.Set, total *ranges.Total) (*bytes.Buffer, bool, error) {
	conn, err := t.conn.Direct(ctx)
	if err != nil {
		return nil, false, err
	}
	format := t.copied.CopyFormat()
	var places bytes.Buffer
	var row, place []byte
	sort := format.EachRow(func(withPlace []byte) error {
		row, place = format.SplitLast(withPlace, len(columns), row[:0], place[:0])
		entry := hasher.Entry(row)
		if !skipped.Has(entry.Place) {
			total.Add(entry.Hash)
		} else if places.Len() < mostPlaces {
			places.Write(place)
		}
		return nil
	})
	quoted := make([]string, len(columns))
	for i, name := range columns {
		quoted[i] = pg.Ident(name)
	}
	sql := "COPY (SELECT " + strings.Join(quoted, ", ") + ", ctid FROM ONLY " + t.target.SQL + ") TO STDOUT (" + t.copied.Format() + ")"
	_, err = conn.PgConn().CopyTo(ctx, sort, sql)
	return &places, places.Len() < mostPlaces, err
}
