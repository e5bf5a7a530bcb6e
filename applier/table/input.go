package table

import (
	"slices"

	"satchel/internal/model/change"
	"satchel/internal/model/xmltext"
)

// Input is what satchel_private.inputs says of a column whose text a plain cast may misread.
type Input struct {
	XML *xmltext.Layout `json:"xml"`
	// Detour is a type to cast through, past a cast from text that has a function of its own.
	Detour string `json:"detour"`
	// Sorted is set if the values have parts, such as the keys of jsonb, whose order depends on the database's encoding.
	Sorted bool `json:"sorted"`
}

// Inputs are a table's, by column name.
type Inputs map[string]Input

func (in Input) cast(typeName string) string {
	if in.Detour == "" {
		return typeName
	}
	return in.Detour + "::" + typeName
}

// Readable returns a row of the named columns as it must be written to be read back.
func (all Inputs) Readable(names []string, row change.Row) change.Row {
	row = slices.Clone(row)
	for i, name := range names {
		row[i].Text = all[name].XML.Input(row[i].Text)
	}
	return row
}

// HasXML reports whether some column has xml, which PostgreSQL does not read back as it printed it.
func (t *Target) HasXML() bool {
	return slices.ContainsFunc(t.Columns, func(c Column) bool { return c.XML != nil })
}

// Readable returns rows of the stream as they must be stored. The given ones stay
// as they were printed, which is how a keyless table's rows are found, unless a value is Sorted.
func (t *Target) Readable(rows []change.Row) []change.Row {
	if !t.HasXML() {
		return rows
	}
	readable := make([]change.Row, len(rows))
	for i, row := range rows {
		readable[i] = slices.Clone(row)
		for _, c := range t.Columns {
			readable[i][c.Place].Text = c.XML.Input(row[c.Place].Text)
		}
	}
	return readable
}
