package status

import (
	"fmt"
	"strings"
)

// RoleCounts says how many tables have each role.
type RoleCounts map[Role]int

// String reads like "1 primary, 2 replica".
func (c RoleCounts) String() string {
	var parts []string
	for _, role := range []Role{Primary, Replica, Unique} {
		if c[role] > 0 {
			parts = append(parts, fmt.Sprint(c[role], " ", role))
		}
	}
	return strings.Join(parts, ", ")
}

// ReplicatesByPartition reports whether the table has no role of its own, and yet some of its partitions replicate.
func (t Table) ReplicatesByPartition() bool {
	return t.Role == Unique && t.Partitions[Primary]+t.Partitions[Replica] > 0
}

// Notes says in words what the table's role leaves out.
func (t Table) Notes() []string {
	notes := t.ProjectionNotes()
	if len(t.Partitions) > 0 {
		notes = append(notes, "partitions: "+t.Partitions.String())
	}
	return notes
}
