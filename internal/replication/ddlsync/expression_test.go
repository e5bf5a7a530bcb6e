package ddlsync

import (
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/internal/model/catalog"
)

func TestExpressionsAreRewrittenOutsideQuotesOnly(t *testing.T) {
	table := catalog.Table{Columns: []catalog.Column{
		{Num: 1, Name: "id", TypeOID: pgtype.Int4OID, Identity: "a"},
		{Num: 2, Name: "text", TypeOID: pgtype.TextOID},
		{Num: 3, Name: "upper", TypeOID: pgtype.TextOID},
		{Num: 4, Name: `It's "x"`, TypeOID: pgtype.VarcharOID},
	}}
	renamed := catalog.Table{Columns: []catalog.Column{{Num: 7, Name: "body"}}}
	held := &catalog.ReplicaTable{Table: table, Numbers: map[int16]int16{2: 7}}
	underC := func(expression string) string {
		expression, _ = collated(expression, &table, "c")
		return expression
	}
	equals := []catalog.Operator{{Schema: `"My ext"`, Name: "="}}
	for _, c := range [][2]string{
		{underC(`upper((upper COLLATE s."C")) || (id)::text`), `upper(((upper COLLATE c))) || (id)::text`},
		{underC(`("It's ""x""")::text || ' COLLATE text'::text`), `(("It's ""x""" COLLATE c))::text || (' COLLATE text'::text COLLATE c)`},
		{withLocalNames(held, `text || 'text'::text || s.text(id)`, &renamed), `"body" || 'text'::text || s.text(id)`},
		{castLiteralsFromText(`f('{1}'::s.d[], 'a''::s.'::text, "'", 'x'::"S'".e)`), `f('{1}'::text::s.d[], 'a''::s.'::text, "'", 'x'::text::"S'".e)`},
		{qualifyMovedOperators(`a OPERATOR("My ext".=) 'OPERATOR("My ext".=)' OPERATOR(s.=) b`, equals), `a OPERATOR(pg_catalog.=) 'OPERATOR("My ext".=)' OPERATOR(s.=) b`},
		{InputOf(catalog.Column{Default: `upper((id)::text || upper)`}, &table), "upper"},
	} {
		if c[0] != c[1] {
			t.Errorf("got  %s\nwant %s", c[0], c[1])
		}
	}
}

func TestMisreadSparesTheDBAsOwnExpression(t *testing.T) {
	theirs := catalog.Column{Generated: "s", Default: "(a IS DISTINCT FROM b)", Operators: []catalog.Operator{{Schema: "public", Name: "="}}}
	for expression, want := range map[string]bool{"((a)::text IS DISTINCT FROM (b)::text)": true, "((a)::text <> (b)::text)": false} {
		if got := differsOnlyInOperators(theirs, catalog.Column{Generated: "s", Default: expression}); got != want {
			t.Errorf("misread(%s) = %t", expression, got)
		}
	}
	if differsOnlyInOperators(theirs, theirs) {
		t.Error("a column that has the origin's operators would be made anew")
	}
}
