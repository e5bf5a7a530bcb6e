package status

// Watcher is told how a long command is getting on. It may be called from
// several goroutines.
type Watcher func(Progress)

// Comparison is the outcome for one replica table.
type Comparison struct {
	Origin  string `json:"origin"`
	Replica string `json:"replica"`
	Table   string `json:"table"`
	// Rows is the primary's row count.
	Rows int64 `json:"rows"`
	// More is set if Differences is only a sample.
	Differences []Difference `json:"differences"`
	More        bool         `json:"more"`
	// Repair is set once the table has been made equal.
	Repair *Repair `json:"repair,omitempty"`
}

// Differs reports whether the table was unequal, which it can be without any key being known.
func (c Comparison) Differs() bool { return len(c.Differences) > 0 || c.More }

// DifferenceKind says how a replica's row differs from the primary's.
type DifferenceKind string

// The ways in which a row can differ.
const (
	Missing DifferenceKind = "missing"
	Extra   DifferenceKind = "extra"
	Changed DifferenceKind = "changed"
)

// Difference is one differing row.
type Difference struct {
	// Key reads like "(id)=(7)".
	Key  string         `json:"key"`
	Kind DifferenceKind `json:"kind"`
}

// Repair is what making one table equal took. A changed row counts in both numbers.
type Repair struct {
	Origin  string `json:"origin"`
	Replica string `json:"replica"`
	Table   string `json:"table"`
	Removed int64  `json:"removed"`
	Added   int64  `json:"added"`
	// SavedTo is the file that holds the removed rows, if there were any.
	SavedTo string `json:"saved_to,omitempty"`
}
