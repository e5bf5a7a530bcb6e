// Package spool owns the files in which a copy waits, at the origin until it is sent and at
// the replica until it is loaded. Each copy is a file of compressed rows, and one of JSON about them.
// A scan has such files too, with hashes in place of the rows.
package spool

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"satchel/internal/platform/disk"
)

// Files are those of one stream's copy. Name is the database at the stream's other end.
type Files struct{ Dir, Name string }

// List returns the copies in a folder. A folder that is not there has none.
func List(dir string) (copies []Files) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		files := Files{Dir: dir, Name: strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name()))}
		if !slices.Contains(copies, files) {
			copies = append(copies, files)
		}
	}
	return copies
}

// Rows is the path of the compressed rows.
func (f Files) Rows() string { return filepath.Join(f.Dir, f.Name+".rows") }

// Hashes is the path of the rows' hashes, if there are any.
func (f Files) Hashes() string { return filepath.Join(f.Dir, f.Name+".hashes") }

func (f Files) header() string { return filepath.Join(f.Dir, f.Name+".json") }

// ReadHeader reads what WriteHeader stored.
func ReadHeader[T any](f Files) (header T, err error) {
	err = disk.ReadJSON(f.header(), &header)
	return header, err
}

// WriteHeader durably stores what is known about the rows.
func WriteHeader[T any](f Files, header T) error { return disk.WriteJSON(f.header(), header) }

// Remove deletes the files, if they are there. The header goes first, so that it never describes missing rows.
func (f Files) Remove() error {
	for _, path := range []string{f.header(), f.Rows(), f.Hashes()} {
		err := os.Remove(path)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
