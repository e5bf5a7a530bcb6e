package ddlsync

import (
	"fmt"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// normalize replaces the names of columns and enum labels in a definition by their numbers. The result is
// the same after a rename, and differs if a new column or label has taken over a name.
func normalize(definition string, t *catalog.Table) string {
	definition = catalog.ReplaceStrings(definition, func(literal string) string { return normalizeLabel(literal, t.Types) })
	return t.ReplaceColumns(definition, func(c catalog.Column) string { return fmt.Sprintf("$%d", c.Num) })
}

func normalizeLabel(literal string, types []catalog.Type) string {
	var oids []uint32
	for _, typ := range types {
		for _, label := range typ.Labels {
			if pg.Literal(label.Name) == literal {
				oids = append(oids, label.OID)
			}
		}
	}
	if oids == nil {
		return literal
	}
	return fmt.Sprint(oids)
}

// part is an index or a check, reduced to what identifies it from one description to the next.
type part struct {
	oid              uint32
	name, definition string
}

// unmatched is what matchParts gives for an old part that has been dropped.
const unmatched = -1

// matchParts returns, for each old part, its index among the new ones, or unmatched. A rename keeps a
// part's OID; a change of type or a concurrent REINDEX keeps only its definition.
func matchParts(old, now []part) []int {
	places := make([]int, len(old))
	taken := make([]bool, len(now))
	for i := range places {
		places[i] = unmatched
	}
	for _, same := range []func(a, b part) bool{
		func(a, b part) bool { return a.oid == b.oid },
		func(a, b part) bool { return a.definition == b.definition && a.name == b.name },
		func(a, b part) bool { return a.definition == b.definition },
	} {
		for i, a := range old {
			for j, b := range now {
				if places[i] == unmatched && !taken[j] && same(a, b) {
					places[i] = j
					taken[j] = true
				}
			}
		}
	}
	return places
}

func indexParts(t *catalog.Table) (parts []part) {
	for _, i := range t.Indexes {
		parts = append(parts, part{i.OID, i.Name, fmt.Sprint(i.Unique, i.Carried, normalize(i.Definition, t))})
	}
	return parts
}

func checkParts(t *catalog.Table) (parts []part) {
	for _, k := range t.Checks {
		parts = append(parts, part{k.OID, k.Name, normalize(k.Definition, t)})
	}
	return parts
}

// withOriginNumbers returns the table's columns here under the origin's numbers, so that normalize gives
// comparable results for both ends.
func (t *target) withOriginNumbers() *catalog.Table {
	table := catalog.Table{Types: t.was.Types}
	for theirs, ours := range t.numbers {
		if column := t.initial.Column(ours); column != nil {
			table.Columns = append(table.Columns, catalog.Column{Num: theirs, Name: column.Name})
		}
	}
	return &table
}
