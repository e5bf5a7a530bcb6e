package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"satchel/internal/model/placement"
)

const projectionSample = `name = "north"
[databases]
hr = "postgres://u:hunter2@/hr"

[[projections]]
from = "public.person"
primary = "hr"
replicas = ["web"]
as = "directory.staff"
columns = [
  "id",
  """
    name
    AS full_name""",
  'left(phone, 2) AS "Área"',
]
where = '''
is_public
  AND NOT minor
'''
local_columns = ["visits"]
`

func TestProjectionIsReadWithItsLines(t *testing.T) {
	files := encodings(projectionSample)
	files["plain"] = projectionSample
	for name, text := range files {
		c := load(t, write(t, text))
		want := placement.Map{{
			Match: []string{"directory.staff"}, Primary: "hr", Replicas: []string{"web"},
			Projection: &placement.Projection{
				From:         "public.person",
				Columns:      []string{"id", "name\n    AS full_name", `left(phone, 2) AS "Área"`},
				Where:        "is_public\n  AND NOT minor",
				LocalColumns: []string{"visits"},
				Lines:        placement.Lines{From: c.at(place{line: 6}), Columns: []string{c.at(place{line: 11}), c.at(place{line: 12}), c.at(place{line: 15})}, Where: c.at(place{line: 17}), LocalColumns: c.at(place{line: 21})},
			},
		}}
		if !reflect.DeepEqual(c.Tables, want) || c.Warnings != nil {
			t.Errorf("%s: got %+v and the warnings %q", name, c.Tables[0].Projection, c.Warnings)
		}
	}
}

func TestInlineProjectionsHaveDefaultsAndLines(t *testing.T) {
	c := load(t, write(t, "name = 'a'\nprojections = [\n{from = 's.t', primary = 'a', replicas = ['b']},\n"+
		"{from = 's.u', primary = 'a', replicas = ['b'], columns = [\n'id']},\n]"))
	first := c.Tables[0]
	if first.Target() != "s.t" || first.Projection.Columns != nil || first.Projection.Where != "" {
		t.Errorf("the defaults are %+v", first.Projection)
	}
	if got := c.Tables[1].Projection.Lines; got.From != c.at(place{line: 4}) || got.Columns[0] != c.at(place{line: 5}) {
		t.Errorf("the lines are %+v", got)
	}
}

func TestProjectionMistakes(t *testing.T) {
	const last = `local_columns = ["visits"]`
	_, rest, _ := strings.Cut(projectionSample, "columns = ")
	columns, _, _ := strings.Cut(rest, "\nwhere")
	for _, c := range []struct {
		old, new string
		line     int
		words    string
	}{
		{"[[projections]]", "[[projection]]", 5, `did you mean "projections"?`},
		{"[[projections]]", "[projections]", 5, "start each entry with [[projections]]"},
		{"[[projections]]", "", 6, "from is inside [databases]; put a [[projections]] line above it"},
		{"[[projections]]", "[[tables]]", 6, "move it below a [[projections]] line"},
		{"from =", "match =", 6, `a projection has one table; write from = "schema.table"`},
		{"\ncolumns =", "\ncolums =", 10, `did you mean "columns"?`},
		{last, `exclude = ["salary"]`, 21, "list the columns to send"},
		{`from = "public.person"`, "", 5, "has no table"},
		{`"public.person"`, `["public.person"]`, 6, "one text in quotes"},
		{`"public.person"`, `"person"`, 6, "has no schema"},
		{`"public.person"`, `"public.*"`, 6, "has a wildcard"},
		{`"public.person"`, `"pg_catalog.pg_authid"`, 6, "PostgreSQL's own"},
		{`"directory.staff"`, `"satchel.staff"`, 9, "Satchel's"},
		{`"directory.staff"`, `""`, 9, "not a table name"},
		{"staff", strings.Repeat("s", 64), 9, "63 bytes"},
		{`primary = "hr"`, "", 5, "primary is missing"},
		{`["web"]`, `["hr"]`, 8, "take it out of replicas"},
		{columns, `"id, name"`, 10, `write columns = ["...", "..."]`},
		{columns, `[]`, 10, "columns is empty"},
		{columns, "[" + strings.Repeat("'a',", 1601) + "]", 10, "1600"},
		{`"id"`, `" "`, 11, "an item of columns is empty"},
		{`"id"`, `"id\u0000"`, 11, "NUL"},
		{`"id"`, `"` + strings.Repeat("x", 70_000) + `"`, 11, "64 KiB"},
		{`"id"`, "“id”", 11, "straight quotes"},
		{`"Área"`, "“Área”", 15, "U+201C"},
		{"AS full_name", "AS \u00a0full_name", 12, "U+00A0"},
		{"full_name", "full_name\u200b", 12, "U+200B"},
		{"NOT minor", "kind = ‘staff’", 17, "U+2018"},
		{"is_public\n  AND NOT minor", " ", 17, "where is empty"},
		{`["visits"]`, `"visits"`, 21, "must be a list"},
		{`"visits"`, `'"Visits"'`, 21, `as the catalog stores it: "Visits"`},
		{`"visits"`, `""`, 21, "not a column's name"},
		{last, "[[tables]]\nmatch = ['directory.staff']\nprimary = 'library'\nreplicas = ['web']", 5, "fed twice (the other rule is at line 21)"},
		{last, "[[projections]]\nfrom = 'directory.staff'\nprimary = 'web'\nreplicas = ['shop']", 21, "cannot be projected there (the other rule is at line 5)"},
	} {
		t.Run(c.words, func(t *testing.T) {
			path := write(t, strings.Replace(projectionSample, c.old, c.new, 1))
			_, err := Load(path)
			requireError(t, err, (&Config{Path: path}).at(place{line: c.line})+": ", c.words)
		})
	}
}

func TestSQLMayQuoteAnyCharacter(t *testing.T) {
	for _, sql := range []string{
		"name <> 'D’Ávila\u00a0Jr'", `"it’s" > 0`, `name <> E'\'’'`, "name <> $$’$$", "true -- it's Ana’s\nAND true", "true /* “why” */",
	} {
		c := load(t, write(t, strings.Replace(projectionSample, "is_public\n  AND NOT minor", sql, 1)))
		if got := c.Tables[0].Projection.Where; got != sql {
			t.Errorf("%q was read as %q", sql, got)
		}
	}
}

func TestLocalColumnsInOneTextAreQueried(t *testing.T) {
	got := load(t, write(t, strings.Replace(projectionSample, `"visits"`, `"visits, rating"`, 1))).Warnings
	if len(got) != 1 || !strings.Contains(got[0], `:21: "visits, rating" is read as one column's name`) {
		t.Errorf("the warnings are %q", got)
	}
}

func TestThousandsOfProjections(t *testing.T) {
	var file strings.Builder
	file.WriteString("name = 'a'\n")
	const entry = "[[projections]]\nfrom = 's.t'\nas = 's.t%d'\nprimary = 'hr'\nreplicas = ['web']\n"
	for i := range maxProjections {
		fmt.Fprintf(&file, entry, i)
	}
	if got := len(load(t, write(t, file.String())).Tables); got != maxProjections {
		t.Fatalf("%d were read", got)
	}
	fmt.Fprintf(&file, entry, maxProjections)
	_, err := Load(write(t, file.String()))
	requireError(t, err, fmt.Sprintf(`:%d: "hr" has more projections than the limit`, 2+5*maxProjections))
}
