package catalog

import (
	"fmt"
	"maps"
	"slices"

	"satchel/internal/model/status"
)

// Values names generated columns whose values must travel to a replica, as it cannot compute them. It goes
// by the tables' quoted names, which hold across epochs.
type Values map[string][]string

// Add adds some columns, and reports whether any is new.
func (v *Values) Add(more Values) (grew bool) {
	if *v == nil {
		*v = Values{}
	}
	for table, columns := range more {
		for _, column := range columns {
			if !slices.Contains((*v)[table], column) {
				(*v)[table] = append((*v)[table], column)
				grew = true
			}
		}
	}
	return grew
}

// Values returns the columns whose values travel already.
func (tables ReplicaTables) Values() (values Values) {
	for _, r := range tables {
		for _, c := range r.Table.Columns {
			if c.Travels {
				values.Add(Values{r.Table.SQL(): {c.Name}})
			}
		}
	}
	return values
}

// WithValues returns the description in which some stored generated columns are ordinary ones. Rows from a log
// that carries generated columns fit both descriptions.
func (t Table) WithValues(columns []string) Table {
	t.Columns = slices.Clone(t.Columns)
	for i, c := range t.Columns {
		if c.Generated == "s" && slices.Contains(columns, c.Name) {
			t.Columns[i] = Column{
				Num: c.Num, Name: c.Name, Type: c.Type, TypeOID: c.TypeOID, TypeMod: c.TypeMod,
				Collation: c.Collation, NotNull: c.NotNull, Travels: true,
			}
		}
	}
	t.Parents = slices.Clone(t.Parents)
	for i, parent := range t.Parents {
		t.Parents[i] = parent.WithValues(columns)
	}
	return t
}

// NeedValuesError says that a copy lacks the values of some generated columns.
type NeedValuesError struct{ Values Values }

func (NeedValuesError) Error() string { return ErrNeedCopy.Error() }
func (NeedValuesError) Unwrap() error { return ErrNeedCopy }

// Unanswered is the fault for an origin that was asked for the values, and sent the copy without them.
func (e NeedValuesError) Unanswered(origin string) *status.Fault {
	tables := slices.Sorted(maps.Keys(e.Values))
	return &status.Fault{
		Cause:  fmt.Sprintf("this database cannot compute the generated column %s of %s, and the node of %q is too old to send its values", e.Values[tables[0]][0], tables[0], origin),
		Remedy: "upgrade Satchel there; the stream then resumes by itself",
	}
}
