package differences

import (
	"cmp"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// FromDescriptions makes as much of an inventory as a replica's stored descriptions tell, for when
// the old primary is gone. The moving tables are given by the origin's OIDs; any that all lacks are passed over.
func FromDescriptions(all catalog.ReplicaTables, moving []uint32) Inventory {
	known := map[uint32]*catalog.Table{}
	for oid, r := range all {
		known[oid] = &r.Table
	}
	var family []*catalog.Table
	for _, oid := range moving {
		if all[oid] == nil {
			continue
		}
		t := known[oid]
		family = append(family, t)
		for i, parent := range t.Parents {
			if known[parent.OID] == nil {
				known[parent.OID] = &t.Parents[i]
			}
			family = append(family, known[parent.OID])
		}
	}
	slices.SortFunc(family, func(a, b *catalog.Table) int {
		return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
	})
	inv := Inventory{Described: true}
	for _, t := range slices.Compact(family) {
		table := describedTable(t, known)
		table.Moving = slices.Contains(moving, t.OID)
		inv.Tables = append(inv.Tables, table)
		inv.addDescribedDomains(t)
		inv.addSerialSequences(t)
	}
	inv.addOtherSequences()
	return inv
}

func nameOf(t *catalog.Table) Name { return Name{t.Schema, t.Name} }

func describedTable(t *catalog.Table, known map[uint32]*catalog.Table) Table {
	table := Table{Name: nameOf(t), Partitioned: t.Partitioned(), Partition: t.Bound != "", RowSecurity: t.RowSecurity}
	for _, oid := range t.Inherits {
		if parent := known[oid]; parent != nil {
			table.Parents = append(table.Parents, nameOf(parent))
		}
	}
	for _, c := range t.Columns {
		table.Columns = append(table.Columns, describedColumn(c))
	}
	table.Objects = describedChecks(t.Checks)
	for _, i := range t.Indexes {
		index := Object{Kind: KindUnique, Name: i.Name, Definition: i.Definition, Constraint: i.Constraint, Needs: Needs{Unknown: !i.Carried}}
		if strings.HasPrefix(i.Definition, "EXCLUDE ") {
			index.Kind = KindExclusion
		}
		if i.Unique || i.Constraint {
			table.Objects = append(table.Objects, index)
		}
	}
	for _, k := range t.ForeignKeys {
		// An inherited key is listed with the table that declares it.
		if parent := known[k.Parent]; parent != nil && !k.Inherited {
			table.Objects = append(table.Objects, describedForeignKey(k, t, parent))
		}
	}
	return table
}

func describedColumn(c catalog.Column) Column {
	column := Column{
		Name: c.Name, Type: c.Type, Collation: c.Collation, NotNull: c.NotNull,
		Identity: c.Identity, Generated: c.Generated, Default: c.Default,
	}
	if c.Travels {
		column.Generated = "s"
	}
	column.Needs.Sequences = sequencesIn(c.Default)
	column.Needs.Unknown = c.HasCode && column.Needs.Sequences == nil
	return column
}

func describedChecks(checks []catalog.Check) (objects []Object) {
	for _, k := range checks {
		if strings.HasSuffix(k.Definition, " NOT ENFORCED") {
			continue
		}
		objects = append(objects, Object{
			Kind: KindCheck, Name: k.Name, Definition: k.Definition, Constraint: true,
			Unproven: !k.Carried || k.Mutable, Needs: Needs{Unknown: !k.Carried},
		})
	}
	return objects
}

func describedForeignKey(k catalog.ForeignKey, child, parent *catalog.Table) Object {
	definition := "FOREIGN KEY (" + columnList(child, k.Columns) + ") REFERENCES " + parent.SQL() + " (" + columnList(parent, k.ParentColumns) + ")"
	if k.MatchFull {
		definition += " MATCH FULL"
	}
	return Object{
		Kind: KindForeignKey, Name: k.Name, Definition: definition, Constraint: true,
		Unproven: !k.Valid, Needs: Needs{Tables: []Name{nameOf(parent)}},
	}
}

func columnList(t *catalog.Table, numbers []int16) string {
	var names []string
	for _, number := range numbers {
		if column := t.Column(number); column != nil {
			names = append(names, column.Name)
		}
	}
	return pg.Idents(names)
}

func (inv *Inventory) addDescribedDomains(t *catalog.Table) {
	for _, typ := range t.Types {
		name := Name{typ.Schema, typ.Name}
		isListed := slices.ContainsFunc(inv.Domains, func(d Domain) bool { return d.Name == name })
		if typ.Kind == catalog.Domain && !isListed {
			inv.Domains = append(inv.Domains, Domain{Name: name, Table: nameOf(t), Base: typ.Base, NotNull: typ.NotNull, Checks: describedChecks(typ.Checks)})
		}
	}
}

func (inv *Inventory) addSerialSequences(t *catalog.Table) {
	for _, c := range t.Columns {
		if c.Sequence != "" {
			inv.Sequences = append(inv.Sequences, Sequence{Name: Name{t.Schema, c.Sequence}, Table: nameOf(t), Column: c.Name})
		}
	}
}

// addOtherSequences adds those that defaults use, and that belong to no listed column.
func (inv *Inventory) addOtherSequences() {
	listed := byKey(inv.Sequences, func(s Sequence) Name { return s.Name })
	for _, needs := range inv.needs() {
		for _, name := range needs.Sequences {
			if listed[name] == nil {
				listed[name] = &Sequence{Name: name}
				inv.Sequences = append(inv.Sequences, *listed[name])
			}
		}
	}
}
