package differences

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
)

var person = Name{"hr", "Person"}

func TestDefinitionsCompareByMeaning(t *testing.T) {
	for _, c := range []struct {
		form func(string) string
		a, b string
		same bool
	}{
		{canonical, `(("json" > 0))`, `((json > 0))`, true},
		{canonical, `("A" > 0)`, `(a > 0)`, false},
		{canonical, `(a = 'x  y')`, `(a = 'x y')`, false},
		{canonical, `(a = '"b"')`, `(a = 'b')`, false},
		{canonical, `(((a) AND (b)) AND (c))`, `((a) AND (b) AND (c))`, true},
		{canonical, `(((a) OR (b)) AND (c))`, `((a) OR ((b) AND (c)))`, false},
		{canonical, `((NOT ((a) AND (b))) AND (c))`, `((NOT (a)) AND (b) AND (c))`, false},
		{canonical, `ANY ((ARRAY['a'::v, 'b'::v])::text[])`, `ANY (ARRAY[('a'::v)::text, ('b'::v)::text])`, true},
		{canonical, `ANY ((ARRAY['a'::v])::text[])`, `ANY (ARRAY[('b'::v)::text])`, false},
		{uniqueness, `PRIMARY KEY (a, b)`, `USING btree (b DESC NULLS LAST, a) INCLUDE (c) WITH (fillfactor='50')`, true},
		{uniqueness, `UNIQUE NULLS NOT DISTINCT (a)`, `USING btree (a) NULLS NOT DISTINCT`, true},
		{uniqueness, `UNIQUE NULLS NOT DISTINCT (a)`, `UNIQUE (a)`, false},
		{uniqueness, `UNIQUE (a)`, `USING btree (a) WHERE (b > 0)`, false},
		{uniqueness, `UNIQUE (a)`, `UNIQUE (a) DEFERRABLE`, false},
		{uniqueness, `EXCLUDE USING gist (a DESC WITH =)`, `EXCLUDE USING gist (a DESC WITH &&)`, false},
		{withoutActions, `FOREIGN KEY ("a") REFERENCES "s"."p" ("id")`, `FOREIGN KEY (a) REFERENCES s.p(id) ON DELETE CASCADE`, true},
		{withoutActions, `FOREIGN KEY (a) REFERENCES s.p(id) MATCH FULL`, `FOREIGN KEY (a) REFERENCES s.p(id)`, false},
	} {
		if same := c.form(c.a) == c.form(c.b); same != c.same {
			t.Errorf("%s and %s: the same is %v", c.a, c.b, same)
		}
	}
}

func TestOnlyArgumentsOfNextvalAreSequences(t *testing.T) {
	got := sequencesIn(`f("it's", nextval('"A.b"."it''s"'::regclass), 's.t'::regclass, 'nextval(''s.u''::regclass)')`)
	if want := []Name{{"A.b", "it's"}}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestComparisonGoesOneWay(t *testing.T) {
	bare := Inventory{Tables: []Table{{Name: person, Moving: true, Columns: []Column{{Name: "id", Type: "integer"}}}}}
	rich := Inventory{
		Tables: []Table{{
			Name: person, Moving: true,
			Columns: []Column{{Name: "id", Type: "integer", NotNull: true}},
			Objects: []Object{{Kind: KindCheck, Name: "fine", Definition: "CHECK (hr.f(id))", Constraint: true, Needs: Needs{Functions: []string{"hr.f(integer)"}}}},
			Grants:  []Grant{{Role: "app", Privilege: "INSERT", On: onTable, Object: person}},
		}},
		Functions: []Function{{Name: Name{"hr", "f"}, Signature: "hr.f(integer)", Definition: "CREATE OR REPLACE FUNCTION hr.f"}},
	}
	bare.Roles = []Role{{Name: "app"}}
	bare.found.Schemas = []string{"hr"}
	expectGaps(t, compare(bare, rich))
	want := []status.Gap{
		{Table: "hr.Person", Kind: "not null", Name: "id", SQL: []string{`ALTER TABLE ONLY "hr"."Person" ALTER COLUMN "id" SET NOT NULL;`}},
		{Table: "hr.Person", Kind: "check", Name: "fine", SQL: []string{
			`CREATE OR REPLACE FUNCTION hr.f;`, `ALTER TABLE "hr"."Person" ADD CONSTRAINT "fine" CHECK (hr.f(id));`,
		}},
		{Table: "hr.Person", Kind: "grant", Name: "app", SQL: []string{`GRANT INSERT ON TABLE "hr"."Person" TO "app";`}},
	}
	if got := compare(rich, bare); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDescriptionsTellOnlyWhatTheyKnow(t *testing.T) {
	all := catalog.ReplicaTables{1: {Table: catalog.Table{
		OID: 1, Schema: person.Schema, Name: person.Name,
		Columns:     []catalog.Column{{Num: 1, Name: "id", Type: "integer"}, {Num: 2, Name: "total", Type: "integer", Travels: true}},
		Checks:      []catalog.Check{{Name: "idle", Definition: "CHECK ((id > 0)) NOT ENFORCED"}},
		Indexes:     []catalog.Index{{Name: "plain", Definition: "USING btree (id)"}},
		ForeignKeys: []catalog.ForeignKey{{Name: "elsewhere", Columns: []int16{1}, Parent: 9, ParentColumns: []int16{1}}},
	}}}
	ours := Inventory{Tables: []Table{{Name: person, Columns: []Column{{Name: "id", Type: "integer"}, {Name: "total", Type: "integer"}}}}}
	gaps := compare(FromDescriptions(all, []uint32{1, 2}), ours)
	expectGaps(t, gaps, "Person generated column total")
	expectNote(t, gaps, "not known here")
}

func TestFreeNameKeepsItsNumber(t *testing.T) {
	long := "a" + strings.Repeat("é", 31)
	got := freeName(long, func(name string) bool { return name == long })
	if want := "a" + strings.Repeat("é", 28) + "_1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
