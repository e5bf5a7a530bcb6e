package wire

import (
	"time"

	"satchel/internal/model/ranges"
)

// CompareRequest asks for a snapshot.
type CompareRequest struct {
	Route
	// Within, unless it is 0, is when the origin ends the snapshot at the latest. The first release ignores it.
	Within time.Duration `json:"within,omitempty"`
}

// Question asks about a table in a snapshot. With only a Salt it asks for the table's total. Questions
// with Sums or RowsIn may follow, which are about the hashes that the total was made from.
type Question struct {
	OID  uint32 `json:"oid"`
	Salt string `json:"salt,omitempty"`
	// Keys, if any, narrow the table to those rows.
	Keys [][]string `json:"keys,omitempty"`
	// Sums is answered with ranges.Sums, and any other question with a digest.Answer.
	Sums   *ranges.Question `json:"sums,omitempty"`
	RowsIn *ranges.Set      `json:"rows_in,omitempty"`
	// The first release knows only OID and these two. Without Ranges it asks for the sums of all
	// its fixed ranges, and otherwise for the rows in some. Of is how many there are.
	Of     int   `json:"of,omitempty"`
	Ranges []int `json:"ranges,omitempty"`
	// Generated asks for the generated columns too.
	Generated bool `json:"generated,omitempty"`
	// Unicode asks for hashes that do not depend on the database's encoding.
	Unicode bool `json:"unicode,omitempty"`
}

// SumsRequest asks about the hashes of a copy's table, or about those of a finished scan.
type SumsRequest struct {
	Route
	// ID is the copy's if there is an OID, and otherwise the scan's.
	ID  string `json:"id"`
	OID uint32 `json:"oid,omitempty"`
	ranges.Question
}

// PatchRequest asks for a copied table's rows in some ranges, compressed, without COPY's header and trailer.
// The same request always gives the same bytes, so Offset resumes.
type PatchRequest struct {
	Route
	ID     string     `json:"id"`
	OID    uint32     `json:"oid"`
	Ranges ranges.Set `json:"ranges"`
	Offset int64      `json:"offset"`
}

// ScanRequest has the origin read the next slices of a table; see package scan. It keeps one scan for each
// replica. A request without an ID removes that.
type ScanRequest struct {
	Route
	ID   string `json:"id,omitempty"`
	Salt string `json:"salt,omitempty"`
	// Epoch is the one in which OID means the table. Columns and Key are as the replica reads it.
	Epoch   uint64   `json:"epoch,omitempty"`
	OID     uint32   `json:"oid,omitempty"`
	Columns []string `json:"columns,omitempty"`
	Key     []int    `json:"key,omitempty"`
	// AwaitCommits has the origin wait first until all that it has sent is visible there.
	// A commit is sent while it still waits for a synchronous standby.
	AwaitCommits bool `json:"await_commits,omitempty"`
}

// ScanState answers a ScanRequest.
type ScanState struct {
	// Total is nil until all of the table has been read.
	Total *ranges.Total `json:"total,omitempty"`
}
