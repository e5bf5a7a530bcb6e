package applier

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"satchel/internal/model/change"
	"satchel/internal/model/xmltext"
)

// input is what satchel_private.inputs says of a column whose text a plain cast may misread.
type input struct {
	XML *xmltext.Layout `json:"xml"`
	// Detour is a type to cast through, past a cast from text that has a function of its own.
	Detour string `json:"detour"`
}

// inputs are a table's, by column name.
type inputs map[string]input

func (t *transaction) inputs(ctx context.Context, table uint32) (found inputs, _ error) {
	conn, err := t.direct(ctx)
	if err != nil {
		return nil, err
	}
	err = conn.QueryRow(ctx, `SELECT satchel_private.inputs($1)`, table).Scan(&found)
	return found, err
}

// cast is what follows "::" to read a text as the column's type.
func (in input) cast(typeName string) string {
	if in.Detour == "" {
		return typeName
	}
	return in.Detour + "::" + typeName
}

// readable returns a row of the named columns as it must be written to be read back.
func (all inputs) readable(names []string, row change.Row) change.Row {
	row = slices.Clone(row)
	for i, name := range names {
		row[i].Text = all[name].XML.Input(row[i].Text)
	}
	return row
}

func (c column) hasXML() bool { return c.xml != nil }

func (s *shape) hasXML() bool { return slices.ContainsFunc(s.columns, column.hasXML) }

// readable returns a row of the stream as it must be stored. The given one stays
// as it was printed, which is how a keyless table's rows are found.
func (s *shape) readable(row change.Row) change.Row {
	if !s.hasXML() {
		return row
	}
	row = slices.Clone(row)
	for _, c := range s.columns {
		row[c.place].Text = c.xml.Input(row[c.place].Text)
	}
	return row
}

func (s *shape) readableRows(rows []change.Row) []change.Row {
	if !s.hasXML() {
		return rows
	}
	readable := make([]change.Row, len(rows))
	for i, row := range rows {
		readable[i] = s.readable(row)
	}
	return readable
}

// xmlReader makes the xml in a copy's rows readable. They are in COPY's text format.
type xmlReader struct {
	rows *bufio.Reader
	// layouts has an entry for each field.
	layouts []*xmltext.Layout
	// appends leaves the fields as they are, and adds one for each that has xml: its
	// readable text, or NULL if that is the same.
	appends bool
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
		printed := unescapeCopy(fields[i])
		readable := r.layouts[i].Input(printed)
		changed := !bytes.Equal(readable, printed)
		switch {
		case r.appends && changed:
			fields = append(fields, appendCopyText(nil, readable))
		case r.appends:
			fields = append(fields, []byte(copyNull))
		case changed:
			fields[i] = appendCopyText(nil, readable)
		}
	}
	return bytes.Join(fields, []byte("\t"))
}
