package enforce

import (
	"errors"
	"fmt"
	"io"
	"os"

	"satchel/internal/platform/disk"
)

// fate is what a declared action does to a row.
type fate byte

// A later fate takes the place of an earlier one.
const (
	untouched fate = iota
	updated
	deleted
)

// A region has a byte for each of so many items, in each of so many pages.
const regionPages, regionItems = 4096, 512

type region struct {
	table        string
	pages, items int64
}

// fates has the fate of rows, by their tables and places. One row may have any number of children,
// so those are in a sparse scratch file.
type fates struct {
	folder  string
	file    *os.File
	regions map[region]int64
}

// raise gives a row a fate, unless it has that or a later one. It returns the fate that the row had.
func (f *fates) raise(table, ctid string, to fate) (fate, error) {
	var page, item int64
	_, err := fmt.Sscanf(ctid, "(%d,%d)", &page, &item)
	if err == nil && f.file == nil {
		f.regions = map[region]int64{}
		f.file, err = disk.Scratch(f.folder)
	}
	if err != nil {
		return untouched, err
	}
	key := region{table, page / regionPages, item / regionItems}
	if _, isKnown := f.regions[key]; !isKnown {
		f.regions[key] = int64(len(f.regions)) * regionPages * regionItems
	}
	offset := f.regions[key] + page%regionPages*regionItems + item%regionItems
	var stored [1]byte
	if _, err := f.file.ReadAt(stored[:], offset); err != nil && !errors.Is(err, io.EOF) {
		return untouched, err
	}
	had := fate(stored[0])
	if had < to {
		_, err = f.file.WriteAt([]byte{byte(to)}, offset)
	}
	return had, err
}

func (f *fates) close() {
	if f.file != nil {
		_ = f.file.Close() // it has no name, and nothing to save
	}
}
