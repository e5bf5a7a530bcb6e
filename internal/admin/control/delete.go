package control

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

// DeleteRequest names the rows of a table that have all the values of Key.
type DeleteRequest struct {
	Table string `json:"table"`
	// Database, if set, is one that has the table; it chooses among namesakes.
	Database string `json:"database"`
	Key      []Term `json:"key"`
	Cascade  bool   `json:"cascade"`
}

// Term is a column and its value, as text.
type Term struct {
	Column string `json:"column"`
	Value  string `json:"value"`
}

// Deletion is what a delete found and did.
type Deletion struct {
	// References has what its last check met, and Cascaded, after a refusal, what --cascade would do.
	References []Reference `json:"references"`
	Cascaded   []Reference `json:"cascaded"`
	// Removed is in the order of the work, without what declared actions did.
	Removed []Removal `json:"removed"`
	// Saved is in the order of the work too. To put the rows back, the files are run from last to first.
	Saved []SavedFile `json:"saved"`
}

// SavedFile has rows as they were before a delete, as SQL that puts them back.
type SavedFile struct {
	Node     string `json:"node"`
	Database string `json:"database"`
	Path     string `json:"path"`
}

func (f SavedFile) String() string {
	return fmt.Sprintf("%s: rows saved on node %s in %s", f.Database, f.Node, f.Path)
}

// Effect is what a delete does to rows, or they to it.
type Effect string

// The effects, as they are shown.
const (
	Blocks     Effect = "blocks"
	Deleted    Effect = "deleted"
	SetNull    Effect = "set to NULL"
	SetDefault Effect = "set to default"
	Updated    Effect = "updated"
)

// Reference is the rows of one database that a foreign key leads to.
type Reference struct {
	Database   string   `json:"database"`
	Table      string   `json:"table"`
	Rows       int64    `json:"rows"`
	Constraint string   `json:"constraint"`
	DeclaredIn []string `json:"declared_in"`
	Effect     Effect   `json:"effect"`
	// Why explains a block that is not simply for want of an action.
	Why string `json:"why,omitempty"`
}

// Removal is rows that a delete has changed.
type Removal struct {
	Database string `json:"database"`
	Table    string `json:"table"`
	Rows     int64  `json:"rows"`
	Effect   Effect `json:"effect"`
}

func (r Removal) String() string {
	return fmt.Sprintf("%s: %s of %s %s", r.Database, Rows(r.Rows), r.Table, r.Effect)
}

// Rows words a number of rows.
func Rows(n int64) string {
	return fmt.Sprintf("%d %s", n, english.PluralWord(int(n), "row", ""))
}
