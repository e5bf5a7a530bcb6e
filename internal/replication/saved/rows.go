package saved

import (
	"slices"

	"satchel/internal/model/change"
)

// Rows is a File that is created with its first row. Folder and Subject are as for Create.
type Rows struct {
	Folder, Subject string
	*File
}

// Add writes an INSERT of a row into a table, which is given in SQL.
func (r *Rows) Add(table string, columns []string, row change.Row) error {
	if err := r.create(); err != nil {
		return err
	}
	return r.Insert(Table{SQL: table, Columns: columns}, textsOf(row))
}

// AddUpdate writes an UPDATE that gives a row some values back. The row has the change's key, and then its columns.
func (r *Rows) AddUpdate(table string, c Change, row change.Row) error {
	if err := r.create(); err != nil {
		return err
	}
	return r.Update(Table{SQL: table, Columns: slices.Concat(c.Key, c.Columns)}, c, textsOf(row))
}

func (r *Rows) create() (err error) {
	if r.File == nil {
		r.File, err = Create(r.Folder, r.Subject)
	}
	return err
}

func textsOf(row change.Row) Row {
	texts := make(Row, len(row))
	for i, v := range row {
		if v.State == change.Text {
			texts[i] = new(string(v.Text))
		}
	}
	return texts
}

// Close is that of the file, if there is one by then.
func (r *Rows) Close() { r.File.Close() }
