package saved

import "satchel/internal/model/change"

// Rows is a File that is created with its first row. Folder and Subject are as for Create.
type Rows struct {
	Folder, Subject string
	*File
}

// Add writes an INSERT of a row into a table, which is given in SQL.
func (r *Rows) Add(table string, columns []string, row change.Row) (err error) {
	if r.File == nil {
		r.File, err = Create(r.Folder, r.Subject)
		if err != nil {
			return err
		}
	}
	texts := make(Row, len(row))
	for i, v := range row {
		if v.State == change.Text {
			texts[i] = new(string(v.Text))
		}
	}
	return r.Insert(Table{SQL: table, Columns: columns}, texts)
}

// Close is that of the file, if there is one by then.
func (r *Rows) Close() { r.File.Close() }
