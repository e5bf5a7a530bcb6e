package table

import (
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/constraint"
)

const int4, int8, text = 23, 20, 25

func person() catalog.Table {
	return catalog.Table{OID: 7, Schema: "public", Name: "person", Key: []int16{1}, Columns: []catalog.Column{
		{Num: 1, Name: "id", Type: "integer", TypeOID: int4, TypeMod: -1, NotNull: true},
		{Num: 2, Name: "name", Type: "text", TypeOID: text, TypeMod: -1},
	}}
}

func uniqueOn(column string) Index {
	return Index{Columns: []IndexColumn{{Name: column}}, Width: 1, Unique: true}
}

func referenced(onDelete constraint.Action) *constraint.ForeignKey {
	return &constraint.ForeignKey{
		IsParent: true,
		OnDelete: onDelete,
		Parent:   &constraint.Table{Columns: []constraint.Column{{Name: "id"}}},
		Child:    &constraint.Table{Writable: true},
	}
}

// traits describes a target in a few words.
func traits(t *Target) string {
	words := []string{"writes " + strings.Join(Names(t.Columns), ","), "by " + strings.Join(Names(t.Identity), ",")}
	flags := map[string]bool{
		"indexed": t.Indexed, "ordered": t.NeedsRowOrder, "in-place": t.NeedsUpdateInPlace, "other-unique": t.HasOtherUnique, "no-copy": !t.TakesCopy(),
	}
	for flag, isSet := range flags {
		if isSet {
			words = append(words, flag)
		}
	}
	slices.Sort(words[2:])
	return strings.Join(words, " ")
}

func TestNew(t *testing.T) {
	for _, test := range []struct {
		name string
		// edit makes the two ends differ. They begin as person, with its primary key.
		edit func(theirs *catalog.Table, here *Inspection)
		want string
	}{
		{"the same table", func(*catalog.Table, *Inspection) {}, "writes id,name by id indexed"},
		{"no key", func(theirs *catalog.Table, _ *Inspection) { theirs.Key = nil }, "writes id,name by id,name other-unique"},
		{"a partial index finds no row", func(_ *catalog.Table, here *Inspection) { here.Indexes[0].Partial = true }, "writes id,name by id other-unique"},
		{"a second unique index", func(_ *catalog.Table, here *Inspection) { here.Indexes = append(here.Indexes, uniqueOn("name")) },
			"writes id,name by id indexed other-unique"},
		{"a column of its own", func(_ *catalog.Table, here *Inspection) {
			here.Table.Columns = append(here.Table.Columns, catalog.Column{Num: 3, Name: "seen"})
		}, "writes id,name by id in-place indexed"},
		{"renamed here first", func(_ *catalog.Table, here *Inspection) { here.Table.Columns[1].Name = "full_name" }, "writes id,full_name by id indexed"},
		{"wider here", func(_ *catalog.Table, here *Inspection) {
			here.Table.Columns[0].Type = "bigint"
			here.Table.Columns[0].TypeOID = int8
		}, "writes id,name by id indexed"},
		{"triggers", func(_ *catalog.Table, here *Inspection) { here.HasTriggers = true }, "writes id,name by id indexed ordered"},
		{"referenced", func(_ *catalog.Table, here *Inspection) { here.ForeignKeys = append(here.ForeignKeys, referenced("a")) },
			"writes id,name by id indexed no-copy"},
		{"referenced with a cascade", func(_ *catalog.Table, here *Inspection) {
			here.ForeignKeys = append(here.ForeignKeys, referenced(constraint.Cascade))
		}, "writes id,name by id indexed no-copy ordered"},
		{"dropped first under a shared parent", func(_ *catalog.Table, here *Inspection) {
			here.Shared = true
			here.Table.Columns = here.Table.Columns[:1]
		}, "writes id by id indexed"},
		{"dropped by hand", func(_ *catalog.Table, here *Inspection) { here.Table.Columns = here.Table.Columns[:1] }, "a table must be copied"},
		{"dropped and added again", func(_ *catalog.Table, here *Inspection) { here.Table.Columns[1].Num = 3 }, "a table must be copied"},
		{"narrower here", func(theirs *catalog.Table, _ *Inspection) {
			theirs.Columns[0].Type = "bigint"
			theirs.Columns[0].TypeOID = int8
		}, `TYPE bigint USING "id"::bigint;`},
		{"generated only here", func(_ *catalog.Table, here *Inspection) { here.Table.Columns[1].Generated = "s" }, "DROP EXPRESSION;"},
	} {
		replica := &catalog.ReplicaTable{Table: person(), Numbers: map[int16]int16{1: 1, 2: 2}}
		here := Inspection{Table: person(), Indexes: []Index{uniqueOn("id")}}
		test.edit(&replica.Table, &here)
		target, err := New("hr", replica, nil, here, nil)
		if err != nil && !strings.HasSuffix(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %s", test.name, err, test.want)
		}
		if err == nil && traits(target) != test.want {
			t.Errorf("%s: got %s, want %s", test.name, traits(target), test.want)
		}
	}
}
