package tablesync

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/xmltext"
)

// withReadableXML makes the xml in the copy's rows fit to be read. A table that has xml at the origin is never copied in binary.
func (t *tableLoad) withReadableXML(rows io.Reader) io.Reader {
	if t.copied.Binary || !t.target.HasXML() {
		return rows
	}
	var layouts []*xmltext.Layout
	for place, theirs := range t.copied.Table.Sent() {
		if theirs.Generated != "" {
			continue
		}
		var layout *xmltext.Layout
		if c := catalog.Find(t.target.Columns, func(c table.Column) bool { return c.Place == place }); c != nil {
			layout = c.XML
		}
		layouts = append(layouts, layout)
	}
	return &xmlReader{rows: bufio.NewReader(rows), layouts: layouts}
}

// xmlReader makes the xml in a copy's rows readable. They are in COPY's text format.
type xmlReader struct {
	rows *bufio.Reader
	// layouts has an entry for each field.
	layouts []*xmltext.Layout
	rest    []byte
}

func (r *xmlReader) Read(p []byte) (int, error) {
	for len(r.rest) < len(p) {
		line, err := r.rows.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(r.rest) > 0 {
			break
		}
		if err != nil {
			return 0, err
		}
		r.rest = append(r.rest, r.convert(line[:len(line)-1])...)
		r.rest = append(r.rest, '\n')
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (r *xmlReader) convert(line []byte) []byte {
	fields := bytes.Split(line, []byte("\t"))
	for i := range min(len(fields), len(r.layouts)) {
		if r.layouts[i] == nil {
			continue
		}
		printed := sqlgen.ParseCopyText(fields[i])
		readable := r.layouts[i].Input(printed)
		if !bytes.Equal(readable, printed) {
			fields[i] = sqlgen.AppendCopyText(nil, readable)
		}
	}
	return bytes.Join(fields, []byte("\t"))
}
