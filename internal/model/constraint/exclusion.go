package constraint

import (
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Exclusion is a deferrable unique, primary key or exclusion constraint. Its index lets any
// row in, and the trigger that should check it later does not fire in replica mode.
type Exclusion struct {
	OID        uint32 `json:"oid"`
	Name       string `json:"name"`
	Definition string `json:"definition"`
	Unique     bool   `json:"unique"`
	// Table has the columns that Terms and Predicate use.
	Table *Table `json:"table"`
	// Two rows collide if both meet the predicate, and every term's operator holds between them.
	Terms     []Term `json:"terms"`
	Predicate string `json:"predicate"`
	// NullsEqual is set for NULLS NOT DISTINCT.
	NullsEqual bool `json:"nulls_equal"`
}

// Term is one element of an Exclusion.
type Term struct {
	// Expression names its columns without a table.
	Expression string      `json:"expression"`
	Operator   pg.Operator `json:"operator"`
}

// EnforcedAtOrigin reports whether the origin has the same constraint, on columns that compare alike.
func (x *Exclusion) EnforcedAtOrigin(theirs *catalog.Table) bool {
	differs := func(c Column) bool { return !c.sameAs(theirs.ColumnNamed(c.Name)) }
	same := func(ix catalog.Index) bool {
		return ix.Constraint && ix.Carried && withoutTiming(ix.Definition) == withoutTiming(x.Definition)
	}
	return !slices.ContainsFunc(x.Table.Columns, differs) && slices.ContainsFunc(theirs.Indexes, same)
}

// withoutTiming reduces a constraint's definition to what says which rows collide.
func withoutTiming(definition string) string {
	definition = strings.TrimSuffix(definition, " INITIALLY DEFERRED")
	definition = strings.TrimSuffix(definition, " DEFERRABLE")
	if columns, isKey := strings.CutPrefix(definition, "PRIMARY KEY"); isKey {
		return "UNIQUE" + columns
	}
	return definition
}
