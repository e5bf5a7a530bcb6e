package projection

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
)

// person has "secret" in all that belongs to its last two columns.
func person() *catalog.Table {
	return &catalog.Table{
		OID: 20000, Schema: "public", Name: "person", Key: []int16{1}, Full: true,
		Columns: []catalog.Column{
			{Num: 1, Name: "id", Type: "integer", NotNull: true, Identity: "a", Sequence: "secret_sequence"},
			{Num: 2, Name: "name", Type: "text", Default: "'nobody'::text", Collation: "public.sorted"},
			{Num: 3, Name: "home", Type: "public.address[]"},
			{Num: 4, Name: "initial", Type: "text", Generated: "s", Default: `"left"((name || secret), 1)`},
			{Num: 6, Name: "secret", Type: "text", Default: "'secret default'::text", Missing: new("secret"), Collation: "public.secret_order"},
			{Num: 7, Name: "secret_kind", Type: "public.secret_type"},
		},
		Indexes: []catalog.Index{
			{Name: "person_id_secret_key", IsKey: true, Definition: "PRIMARY KEY (id) INCLUDE (secret)"},
			{Name: "person_name_idx", Definition: "USING btree (lower(name)) WHERE (name <> 'name'::text)", Inherited: true},
			{Name: "secret_1", Definition: "USING btree (name) INCLUDE (secret)"},
			{Name: "secret_2", Definition: "USING btree (name) WHERE (secret IS NULL)"},
		},
		Checks: []catalog.Check{
			{Name: "positive", Definition: "CHECK ((id > 0))"},
			{Name: "secret_3", Definition: "CHECK ((name <> secret))"},
			{Name: "secret_4", Definition: "CHECK (public.secret_function(person.*))"},
		},
		ForeignKeys: []catalog.ForeignKey{{Name: "secret_5", Columns: []int16{1}}},
		Types: []catalog.Type{
			{OID: 1, Schema: "public", Name: "zip", Base: "ext.citext"},
			{OID: 2, Schema: "public", Name: "secret_type", Labels: []catalog.Label{{Name: "secret label"}}},
			{OID: 3, Schema: "public", Name: "address", Columns: []catalog.Column{{Name: "zip", Type: "public.zip"}}},
		},
		Extensions: []catalog.Extension{
			{Name: "citext", Schema: "ext", Types: []string{"ext.citext"}},
			{Name: "secret_extension", Schema: "ext", Types: []string{"ext.secret"}},
		},
		Collations: []catalog.Collation{{Name: "public.secret_order"}, {Name: "public.sorted"}},
	}
}

// planOf takes items of the forms "column", "column AS name" and "(expression) AS name".
func planOf(table *catalog.Table, filter string, items ...string) *Plan {
	p := &Plan{ID: 1, Schema: "web", Name: "staff", Table: table, Query: Query{Filter: filter}}
	for _, item := range items {
		sql, name, isNamed := strings.Cut(item, " AS ")
		if !isNamed {
			name = sql
		}
		output := Output{Name: name, Source: sql, SQL: sql}
		if strings.HasPrefix(sql, "(") {
			output.Source = ""
			p.Expressions.Columns = append(p.Expressions.Columns, catalog.Column{Name: name, Type: "text"})
		}
		p.Outputs = append(p.Outputs, output)
	}
	return p
}

func stateOf(table *catalog.Table, filter string, items ...string) *State {
	return NewState(planOf(table, filter, items...), table, []*catalog.Table{table})
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestDescriptionHasOnlyWhatIsGiven(t *testing.T) {
	d := stateOf(person(), "(secret_kind = 'secret label')", "name AS title", "id", "home", "initial", "name", "(upper(secret)) AS loud").Table
	text, err := json.Marshal(d)
	if err != nil || strings.Contains(string(text), "secret") {
		t.Errorf("the description is %s (%v)", text, err)
	}
	expect(t, "columns", d.Columns, []catalog.Column{
		{Num: 2, Name: "title", Type: "text", Default: "'nobody'::text", Collation: "public.sorted"},
		{Num: 1, Name: "id", Type: "integer", NotNull: true},
		{Num: 3, Name: "home", Type: "public.address[]"},
		{Num: 4, Name: "initial", Type: "text"},
		{Num: d.Columns[4].Num, Name: "name", Type: "text", Default: "'nobody'::text", Collation: "public.sorted"},
		{Num: d.Columns[5].Num, Name: "loud", Type: "text"},
	})
	expect(t, "indexes", d.Indexes, []catalog.Index{
		{Name: "staff_key", IsKey: true, Definition: "PRIMARY KEY (id)"},
		{Name: "staff_name_idx", Definition: `USING btree (lower("title")) WHERE ("title" <> 'name'::text)`},
	})
	expect(t, "checks", d.Checks, person().Checks[:1])
	expect(t, "types", d.Types, slices.Delete(person().Types, 1, 2))
	expect(t, "extensions", d.Extensions, []catalog.Extension{{Name: "citext", Schema: "ext"}})
	expect(t, "collations", d.Collations, person().Collations[1:])
}

func TestAnExpressionKeepsItsNumberAndNoOtherTakesIt(t *testing.T) {
	before := stateOf(person(), "", "id", "(upper(name)) AS loud").Table
	after := stateOf(person(), "", "id", "(upper(secret)) AS other", "(upper(name)) AS renamed", "(upper(name)) AS again", "id AS ref").Table
	expect(t, "the column with the old number", after.Column(before.Columns[1].Num).Name, "renamed")
	for _, c := range after.Columns[1:] {
		if c.Num < firstOwnNumber || after.Column(c.Num).Name != c.Name {
			t.Errorf("%s has the number %d, which is not its own", c.Name, c.Num)
		}
	}
}

func TestDescriptionHasAKeyOnlyIfAllOfItIsRepeated(t *testing.T) {
	table := person()
	table.Key = []int16{1, 2}
	for items, want := range map[string][]int16{"name,id AS ref": {1, 2}, "id,home": nil, "(id) AS id,name": nil} {
		d := stateOf(table, "", strings.Split(items, ",")...).Table
		expect(t, items, d.Key, want)
		expect(t, items, d.Full, want == nil)
	}
}

func TestRevisionFollowsWhatDecidesTheRows(t *testing.T) {
	revision := func(edit func(*Plan)) uint64 {
		p := planOf(person(), "(secret_kind > 'a')", "id", "name")
		edit(p)
		return NewState(p, p.Table, []*catalog.Table{p.Table}).Table.Revision
	}
	first := revision(func(*Plan) {})
	for name, edit := range map[string]func(*Plan){
		"the filter":            func(p *Plan) { p.Filter = "(secret_kind > 'b')" },
		"a function":            func(p *Plan) { p.Functions = "another body" },
		"the salt":              func(p *Plan) { p.Salt = "other" },
		"the table":             func(p *Plan) { p.Table.OID++ },
		"a given column":        func(p *Plan) { p.Table.Columns[1].NotNull = true },
		"the filter's column":   func(p *Plan) { p.Table.Columns[5].Num++ },
		"a label that it reads": func(p *Plan) { p.Table.Types[1].Labels[0].Name = "other" },
	} {
		if revision(edit) == first {
			t.Errorf("the revision stays with a change to %s", name)
		}
	}
	for name, edit := range map[string]func(*Plan){
		"a withheld column":  func(p *Plan) { p.Table.Columns[2].Type = "text" },
		"a withheld default": func(p *Plan) { p.Table.Columns[5].Default = "'a'" },
		"a withheld index":   func(p *Plan) { p.Table.Indexes = p.Table.Indexes[:2] },
	} {
		if revision(edit) != first {
			t.Errorf("the revision shows a change to %s", name)
		}
	}
}

func TestGeneratedColumnsAreComputedUnlessLogged(t *testing.T) {
	table := person()
	p := planOf(table, "", "id", "initial")
	expect(t, "inputs", catalog.Names(p.Inputs()), []string{"name", "secret"})
	expect(t, "needs an evaluator", p.NeedsEvaluator(), true)
	table.SendsGenerated = true
	expect(t, "needs an evaluator once it is logged", p.NeedsEvaluator(), false)
}

func TestPartitionThatGeneratesOtherwiseIsFound(t *testing.T) {
	generating := func(expression string) *catalog.Table {
		return &catalog.Table{Columns: []catalog.Column{
			{Num: 1, Name: "pay"}, {Num: 2, Name: "tax", Generated: "s", Default: expression},
		}}
	}
	parent := generating("(pay / 2)")
	usesTax := &Plan{Table: parent, Query: Query{Filter: "(tax > 0)", Outputs: []Output{{Name: "pay", Source: "pay"}}}}
	ignoresTax := &Plan{Table: parent, Query: Query{Outputs: usesTax.Outputs}}
	other := generating("(pay / 3)")
	if usesTax.GeneratesOtherwise(parent) || !usesTax.GeneratesOtherwise(other) || ignoresTax.GeneratesOtherwise(other) {
		t.Error("only another expression for a column that the plan uses should count")
	}
}
