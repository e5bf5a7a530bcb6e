package catalog

import (
	"slices"
	"strings"
	"testing"
)

func tableWith(names ...string) *Table {
	t := &Table{Schema: "public", Name: "person"}
	for i, name := range names {
		t.Columns = append(t.Columns, Column{Num: int16(i + 1), Name: name})
	}
	return t
}

func TestColumnsInADefinition(t *testing.T) {
	table := tableWith("id", "name", "text", "lower", "btree", "public", "Pay Grade", `a"b`, "null", "it's")
	for definition, want := range map[string][]string{
		`CHECK (((id > 0) AND (id < 9)))`:        {"id"},
		`USING btree (lower(name)) INCLUDE (id)`: {"name", "id"},
		`USING btree (btree, lower)`:             {"btree", "lower"},
		`(name <> 'id''s name, id'::text)`:       {"name"},
		`((text)::text IS NOT NULL)`:             {"text"},
		`public.name((id)::public.text)`:         {"id"},
		`((id).name = 1)`:                        {"id"},
		`("Pay Grade" > "a""b")`:                 {"Pay Grade", `a"b`},
		`(("it's" = 'x') AND ("null" = id))`:     {"it's", "null", "id"},
		`(identity = name_2)`:                    nil,
	} {
		if got := table.ColumnsIn(definition); !slices.Equal(got, want) {
			t.Errorf("%s has %q, want %q", definition, got, want)
		}
	}
}

func TestReplacingInADefinition(t *testing.T) {
	const definition = `((name = 'name''s') OR (lower("a'b") = name))`
	got := tableWith("name", "a'b").ReplaceColumns(definition, func(c Column) string { return "<" + c.Name + ">" })
	if want := `((<name> = 'name''s') OR (lower(<a'b>) = <name>))`; got != want {
		t.Errorf("with other columns it is %s, want %s", got, want)
	}
	if got, want := ReplaceStrings(definition, strings.ToUpper), `((name = 'NAME''S') OR (lower("a'b") = name))`; got != want {
		t.Errorf("with other strings it is %s, want %s", got, want)
	}
}

func TestWholeRowInADefinition(t *testing.T) {
	for definition, want := range map[string]bool{
		`public.f(person.*)`: true, `("The Table".* IS NULL)`: true, `(a * b)`: false, `(name ~ 'a.*'::text)`: false, `("a.*" > 1)`: false,
	} {
		if UsesWholeRow(definition) != want {
			t.Errorf("for %s, want %v", definition, want)
		}
	}
}

func TestQualifiedNamesInADefinition(t *testing.T) {
	got := QualifiedNames(`USING gin (public.f(name, 'a.b'::"My Types"."a.b"[]) ext.gin_trgm_ops)`)
	want := []QualifiedName{{"public", "f"}, {"My Types", "a.b"}, {"ext", "gin_trgm_ops"}}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	if extension := (Extension{Schema: `"My Types"`}); got[0].IsIn(extension) || !got[1].IsIn(extension) {
		t.Error("only the second is in the extension's schema")
	}
}

func TestFunctionsEntryIsNoTables(t *testing.T) {
	entry := FunctionsEntry(4_000_000_000)
	if xid, ok := ParseFunctionsEntry(entry); !ok || xid != 4_000_000_000 {
		t.Errorf("%s is read as %d, %v", entry, xid, ok)
	}
	if _, ok := ParseFunctionsEntry([]byte(`{"table": {"oid": 7}, "version": 1}`)); ok {
		t.Error("a table's entry is taken for it")
	}
}
