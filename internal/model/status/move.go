package status

import (
	"cmp"
	"fmt"
	"slices"

	"satchel/internal/model/placement"
)

// Move is some tables on their way from one primary to another.
type Move struct {
	From   string   `json:"from"`
	To     string   `json:"to"`
	Tables []string `json:"tables"`
}

// Waits says that a file calls for the move.
func (m Move) Waits() string {
	return fmt.Sprintf("the move of %s from %s to %s waits for `satchel promote` beside %[3]s; until then %[2]s is the primary",
		placement.Brief(m.Tables), m.From, m.To)
}

// MergeMoves returns one for each pair of databases, sorted.
func MergeMoves(moves []Move) (merged []Move) {
	compare := func(a, b Move) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) }
	for _, m := range slices.SortedFunc(slices.Values(moves), compare) {
		if len(merged) == 0 || compare(m, merged[len(merged)-1]) != 0 {
			merged = append(merged, Move{From: m.From, To: m.To})
		}
		last := &merged[len(merged)-1]
		last.Tables = append(last.Tables, m.Tables...)
	}
	for i, m := range merged {
		merged[i].Tables = slices.Compact(slices.Sorted(slices.Values(m.Tables)))
	}
	return merged
}

// Promotion is what `satchel promote` has found and done.
type Promotion struct {
	// Gaps is what the old primaries have and the new one lacks.
	Gaps []Gap `json:"gaps"`
	// Notes has a sentence for each thing that deserves a look, and is no reason to refuse.
	Notes []string `json:"notes"`
	Moved []Move   `json:"moved"`
	// The others are for a lost primary. Unset has a phrase for each sequence that could not be set.
	Unasked []Unasked `json:"unasked"`
	Stale   []Stale   `json:"stale"`
	Unset   []string  `json:"unset"`
}

// Unasked is a database that may be further on.
type Unasked struct {
	Database string `json:"database"`
	Error    string `json:"error"`
}

// Stale is the age of the tables from a lost primary, as in Stream.
type Stale struct {
	Origin  string  `json:"origin"`
	Seconds float64 `json:"seconds"`
}
