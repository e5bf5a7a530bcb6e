// Package saved owns the files in which rows are kept before an operator's command
// destroys or changes them. A file is SQL that puts the rows back.
package saved

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"satchel/internal/platform/disk"
	"satchel/internal/platform/pg"
)

// header has the settings under which the values were printed.
const header = `SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SET lc_monetary = 'C';
SET DateStyle = 'ISO,YMD';
SET IntervalStyle = postgres;
SET TimeZone = 'UTC';
SET extra_float_digits = 3;
SET bytea_output = hex;
SET xmloption = content;
SET array_nulls = on;
`

// Row has each column's text, or nil for NULL.
type Row []*string

// Table names the rows' table, in SQL, and their columns.
type Table struct {
	SQL     string
	Columns []string
}

// File is one file of saved rows. Sync, Keep and Close do nothing on nil.
type File struct {
	file *os.File
	out  *bufio.Writer
	kept bool
	// joint is the table of the last row that InsertJointly has written, and parts counts such tables.
	joint string
	parts int
}

// Create starts a file in a folder. Its name has the time, and then the subject.
func Create(folder, subject string) (*File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	for at := time.Now().UTC(); ; at = at.Add(time.Millisecond) {
		name := fmt.Sprintf("%s-%s.sql", at.Format("20060102T150405.000Z"), subject)
		file, err := os.OpenFile(filepath.Join(folder, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		f := &File{file: file, out: bufio.NewWriter(file)}
		return f, f.write(header)
	}
}

// Path is where the file is.
func (f *File) Path() string { return f.file.Name() }

// write may leave an error for the next call to report, or for Sync.
func (f *File) write(text string) error {
	_, err := f.out.WriteString(text)
	return err
}

func insertInto(t Table) string {
	return "INSERT INTO " + pg.Columns(t.SQL, t.Columns) + " OVERRIDING SYSTEM VALUE VALUES"
}

func literal(value *string) string {
	if value == nil {
		return "NULL"
	}
	return pg.Literal(*value)
}

func values(row Row) string {
	literals := make([]string, len(row))
	for i, value := range row {
		literals[i] = literal(value)
	}
	return "(" + strings.Join(literals, ", ") + ")"
}

// Insert saves a row that is to be deleted.
func (f *File) Insert(t Table, row Row) error {
	return f.write(f.endJoint() + insertInto(t) + " " + values(row) + ";\n")
}

// InsertJointly is Insert for rows that reference each other in a circle. Those that
// follow one another share a statement, at whose end their foreign keys are checked.
func (f *File) InsertJointly(t Table, row Row) error {
	if f.joint == t.SQL {
		return f.write(",\n  " + values(row))
	}
	lead := "),\n"
	if f.parts == 0 {
		lead = "WITH "
	}
	f.joint = t.SQL
	f.parts++
	return f.write(fmt.Sprintf("%spart%d AS (%s\n  %s", lead, f.parts, insertInto(t), values(row)))
}

// endJoint returns what ends the statement of InsertJointly, if one is open.
func (f *File) endJoint() string {
	if f.parts == 0 {
		return ""
	}
	f.joint = ""
	f.parts = 0
	return ")\nSELECT;\n"
}

// Update saves a row in which some columns are to be changed.
func (f *File) Update(t Table, c Change, row Row) error {
	return f.write(f.endJoint() + c.undo(t, row))
}

// Sync makes the file durable. It must succeed before the rows are destroyed.
func (f *File) Sync() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.write(f.endJoint()), f.out.Flush(), f.file.Sync(), disk.SyncFolder(f.Path()), disk.SyncFolder(filepath.Dir(f.Path())))
}

// Keep stops Close from removing the file. Call it before the commit that destroys the rows, as a commit
// that seems to fail may have happened.
func (f *File) Keep() {
	if f != nil {
		f.kept = true
	}
}

// Close removes the file, unless Keep was called.
func (f *File) Close() {
	if f == nil {
		return
	}
	_ = f.file.Close() // what matters has been synced
	if !f.kept {
		_ = os.Remove(f.Path()) // a spare file does no harm
	}
}
