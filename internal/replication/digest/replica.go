package digest

import (
	"slices"

	"satchel/internal/model/catalog"
)

// AtReplica gives a source of the origin's table the names that it has at a replica, where the
// table is as here describes it. It also lists the columns that the replica lacks.
func (s Source) AtReplica(replica *catalog.ReplicaTable, here *catalog.Table) (_ Source, missing []string) {
	s.SQL = here.SQL()
	s.Columns = slices.Clone(s.Columns)
	for i, name := range s.Columns {
		if ours := replica.Column(*replica.Table.ColumnNamed(name), here); ours != nil {
			s.Columns[i] = ours.Name
		} else {
			missing = append(missing, name)
		}
	}
	return s, missing
}
