package applier

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"satchel/internal/change"
	"satchel/internal/disk"
	"satchel/internal/pg"
)

// savedRows is the file of the rows that a resync destroys, as INSERT statements.
// Its methods do nothing on nil.
type savedRows struct {
	file *os.File
	out  *bufio.Writer
	kept bool
}

// save writes one row, and returns the file's path.
func (b *batch) save(table string, columns []string, row change.Row) (string, error) {
	if b.saved == nil {
		name := fmt.Sprintf("%s-%s-from-%s.sql", time.Now().UTC().Format("20060102T150405.000Z"), b.db.Name, b.origin)
		file, err := disk.Create(filepath.Join(b.db.SavedDir, name))
		if err != nil {
			return "", err
		}
		b.saved = &savedRows{file: file, out: bufio.NewWriter(file)}
		if _, err := b.saved.out.WriteString("SET client_encoding = 'UTF8';\nSET standard_conforming_strings = on;\nSET lc_monetary = 'C';\n"); err != nil {
			return "", err
		}
	}
	values := make([]string, len(row))
	for i, v := range row {
		if values[i] = "NULL"; v.State == change.Text {
			values[i] = pg.Literal(string(v.Text))
		}
	}
	_, err := fmt.Fprintf(b.saved.out, "INSERT INTO %s OVERRIDING SYSTEM VALUE VALUES (%s);\n", pg.Columns(table, columns), strings.Join(values, ", "))
	return b.saved.file.Name(), err
}

// sync must succeed before the rows are destroyed.
func (s *savedRows) sync() error {
	if s == nil {
		return nil
	}
	return errors.Join(s.out.Flush(), s.file.Sync(), disk.SyncFolder(s.file.Name()))
}

func (s *savedRows) keep() {
	if s != nil {
		s.kept = true
	}
}

// closeSaved ends a batch: if that was rolled back, so is its file.
func (b *batch) closeSaved() {
	if b.saved == nil {
		return
	}
	_ = b.saved.file.Close() // what matters has been synced
	if !b.saved.kept {
		_ = os.Remove(b.saved.file.Name()) // a spare file does no harm
	}
}
