package applier

import (
	"satchel/internal/model/change"
	"satchel/internal/replication/saved"
)

// savedRows is the file of the rows that a resync destroys. Its methods do nothing on nil.
type savedRows struct{ file *saved.File }

// save writes one row, and returns the file's path.
func (b *batch) save(table string, columns []string, row change.Row) (string, error) {
	if b.saved == nil {
		file, err := saved.Create(b.db.SavedDir, b.db.Name+"-from-"+b.origin)
		if err != nil {
			return "", err
		}
		b.saved = &savedRows{file}
	}
	texts := make(saved.Row, len(row))
	for i, v := range row {
		if v.State == change.Text {
			texts[i] = new(string(v.Text))
		}
	}
	return b.saved.file.Path(), b.saved.file.Insert(saved.Table{SQL: table, Columns: columns}, texts)
}

// sync must succeed before the rows are destroyed.
func (s *savedRows) sync() error {
	if s == nil {
		return nil
	}
	return s.file.Sync()
}

func (s *savedRows) keep() {
	if s != nil {
		s.file.Keep()
	}
}

// closeSaved ends a batch: if that was rolled back, so is its file.
func (b *batch) closeSaved() {
	if b.saved != nil {
		b.saved.file.Close()
	}
}
