package catalog

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/status"
)

// Misfit is the fault for a partition whose rows are outside its bounds at a replica.
func (t *Table) Misfit(origin string) *status.Fault {
	root := t
	if n := len(t.Parents); n > 0 {
		root = &t.Parents[n-1]
	}
	cause := fmt.Sprintf("rows that %q keeps in %s belong in another partition here", origin, t)
	if slices.ContainsFunc(t.Parents, func(p Table) bool { return strings.HasPrefix(p.PartitionBy, "HASH") }) {
		return &status.Fault{
			Cause: cause + ", as the key hashes otherwise: an enum's hash differs in every database, and a text's between encodings",
			Remedy: fmt.Sprintf("at %q, replace %s by a table that is partitioned by LIST or on another key, and then use `satchel resync --origin %[1]s`; "+
				"or exclude it from the map", origin, root),
		}
	}
	return &status.Fault{
		Cause: cause + ", as the bounds, the collation or a function of the key differ",
		Remedy: fmt.Sprintf("drop %s here, and Satchel makes it anew with the primary's bounds; if it had those, "+
			"give this database the primary's locale and functions first", root),
	}
}
