package digest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
)

// SortsAsUnicode reports whether a database prints every value as one in UTF-8 does.
// AsPrinted makes no difference there.
func SortsAsUnicode(conn *pgconn.PgConn) bool {
	encoding := conn.ParameterStatus("server_encoding")
	return encoding == "UTF8" || encoding == "SQL_ASCII"
}

// inUnicodeOrder wraps a writer of COPY's rows, so that it gets them as from a database in UTF-8.
func (s Source) inUnicodeOrder(ctx context.Context, conn *pgconn.PgConn, w io.Writer) (io.Writer, error) {
	if s.AsPrinted || SortsAsUnicode(conn) {
		return w, nil
	}
	result := conn.ExecParams(ctx, `
		SELECT coalesce(jsonb_object_agg(attname, layout), '{}') FROM pg_attribute, satchel_private.sorted_layout(atttypid) AS layout
		WHERE attrelid = $1::regclass AND attnum > 0 AND layout IS NOT NULL`, [][]byte{[]byte(s.SQL)}, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	var byName map[string]*layout
	if err := json.Unmarshal(result.Rows[0][0], &byName); err != nil || len(byName) == 0 {
		return w, err
	}
	sorter := &sortingWriter{out: w}
	for _, name := range s.Columns {
		sorter.layouts = append(sorter.layouts, byName[name])
	}
	return sorter, nil
}

// sortingWriter relies on COPY sending one row per message.
type sortingWriter struct {
	out     io.Writer
	layouts []*layout
}

var (
	copyEscaper   = strings.NewReplacer(`\`, `\\`, "\b", `\b`, "\f", `\f`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\v", `\v`)
	copyUnescaper = strings.NewReplacer(`\\`, `\`, `\b`, "\b", `\f`, "\f", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\v`, "\v")
)

func (w *sortingWriter) Write(line []byte) (int, error) {
	fields := bytes.Split(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"))
	for i, field := range fields {
		// Every encoding sorts ASCII alike.
		if w.layouts[i] != nil && slices.ContainsFunc(field, func(char byte) bool { return char >= utf8.RuneSelf }) {
			sorted := w.layouts[i].inUnicodeOrder([]byte(copyUnescaper.Replace(string(field))))
			fields[i] = []byte(copyEscaper.Replace(string(sorted)))
		}
	}
	_, err := w.out.Write(append(bytes.Join(fields, []byte("\t")), '\n'))
	return len(line), err
}
