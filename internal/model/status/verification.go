package status

import (
	"fmt"
	"time"

	"al.essio.dev/pkg/shellescape"
)

// Verification is what `verify` and the background verification have found of a replica table.
type Verification struct {
	// EqualAt is when it was last found equal to its primary, or nil if it never was.
	EqualAt *time.Time `json:"equal_at"`
	// DiffersAt is set while it is known to differ.
	DiffersAt *time.Time `json:"differs_at"`
	// IsOverdue says that it has not been compared for twice verify_every.
	IsOverdue bool `json:"overdue"`
}

// RepairRemedy says what to do about a table that differs.
func RepairRemedy(replica, table string) string {
	name := shellescape.Quote(table)
	return fmt.Sprintf("beside %q, run `satchel verify %s` to see the keys, and `satchel verify --repair %s` to save the rows that differ and make it equal",
		replica, name, name)
}

// shownDifferences is how many of a stream's tables get a sentence each.
const shownDifferences = 20

// Differences has the problems of the tables that differ.
func (s Stream) Differences() (problems []string) {
	for i, name := range s.Differing {
		if i == shownDifferences {
			return append(problems, fmt.Sprintf("%d more tables in %q differ from their primary %q. Remedy: beside it, run `satchel verify --repair`",
				len(s.Differing)-i, s.Replica, s.Origin))
		}
		problems = append(problems, fmt.Sprintf("%s in %q differs from its primary %q. Remedy: %s", name, s.Replica, s.Origin, RepairRemedy(s.Replica, name)))
	}
	return problems
}
