package tablesync

import (
	"bytes"
	"context"

	"satchel/applier/sqlgen"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/copyformat"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// saveAllRows is for a table of a resync whose rows a migration cannot convert. No merge will tell which of them differed.
func (l *Loader) saveAllRows(ctx context.Context, t *catalog.Table, local uint32) error {
	if !l.mayOverwrite(t.Table) {
		return nil
	}
	conn := l.writer.Tx.Conn.Raw()
	here, err := replica.Describe(ctx, conn, local)
	if err != nil {
		return err
	}
	names := catalog.Names(here.Stored())
	save := copyformat.Text.EachRow(func(line []byte) error {
		l.emptied[t.OID]++
		return l.saved.Add(here.SQL(), names, parseRow(line)[:len(names)])
	})
	_, err = conn.PgConn().CopyTo(ctx, save, "COPY "+pg.Columns(here.SQL(), names)+" TO STDOUT")
	return err
}

func parseRow(line []byte) (row change.Row) {
	for field := range bytes.SplitSeq(bytes.TrimSuffix(line, []byte("\n")), []byte("\t")) {
		value := change.Value{State: change.Text, Text: sqlgen.ParseCopyText(field)}
		if value.Text == nil {
			value.State = change.Null
		}
		row = append(row, value)
	}
	return row
}
