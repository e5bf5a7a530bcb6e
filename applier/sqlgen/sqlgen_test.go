package sqlgen

import (
	"reflect"
	"strings"
	"testing"

	"satchel/applier/batch"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/testbed/records"
)

func person() *table.Target {
	id := table.Column{Place: 0, Name: "id", Cast: "int", Index: &table.IndexColumn{Type: "int", Equals: "="}}
	t := &table.Target{SQL: "person", Columns: []table.Column{id, {Place: 1, Name: "Name", Cast: "text"}}, Identity: []table.Column{id}, Indexed: true}
	t.Table.Columns = []catalog.Column{{Name: "id"}, {Name: "Name"}}
	return t
}

// requireParts checks that the SQL has the parts in order. One that starts with ! must not be in it at all.
func requireParts(t *testing.T, sql string, parts []string) {
	t.Helper()
	rest := sql
	for _, part := range parts {
		if absent, isAbsent := strings.CutPrefix(part, "!"); isAbsent {
			if strings.Contains(sql, absent) {
				t.Errorf("%q is in %s", absent, sql)
			}
			continue
		}
		var found bool
		_, rest, found = strings.Cut(rest, part)
		if !found {
			t.Fatalf("%q is not in its place in %s", part, sql)
		}
	}
}

func TestWrite(t *testing.T) {
	row := []change.Row{records.Row("1", "'; DROP TABLE person")}
	twins := []change.Row{row[0], row[0]}
	toasted := []change.Row{records.Row("1", records.Unchanged)}
	asIs := func(*table.Target) {}
	keyless := func(t *table.Target) {
		t.Columns[0].Index = nil
		t.Identity = t.Columns
		t.Keyless = true
		t.Indexed = false
	}
	always := func(t *table.Target) { t.Columns[1].Always = true }
	for _, test := range []struct {
		name   string
		edit   func(*table.Target)
		write  batch.Write
		params int
		parts  []string
	}{
		{"insert", asIs, batch.Write{Kind: change.Insert, New: row}, 2,
			[]string{`INSERT INTO person AS t ("id", "Name") OVERRIDING SYSTEM VALUE SELECT u.c1::int, u.c2::text`, "$1::text[]", "$2::text[]", "!RETURNING"}},
		{"update leaves the key alone", asIs, batch.Write{Kind: change.Update, Old: row, New: row}, 2,
			[]string{`UPDATE ONLY person t SET "Name" = u.c1::text FROM`, `WHERE t."id"::int = u.c2::int`}},
		{"update of the key", asIs, batch.Write{Kind: change.Update, Old: row, New: row, ChangesIdentity: true}, 3,
			[]string{`SET "id" = u.c1::int, "Name" = u.c2::text`, `WHERE t."id"::int = u.c3::int`}},
		{"an update of nothing still finds its row", asIs, batch.Write{Kind: change.Update, Old: toasted, New: toasted}, 1,
			[]string{"SELECT NULL::text[] FROM ONLY person t", "!UPDATE"}},
		{"an identity column is compared, not set", always, batch.Write{Kind: change.Update, Old: row, New: row}, 2,
			[]string{`pg_catalog.concat(t."Name") = u.c1`, "!SET"}},
		{"and changed by replacing the row", always, batch.Write{Kind: change.Update, Old: row, New: row, Alone: true}, 3,
			[]string{"DELETE FROM ONLY person", "INSERT INTO person", "OVERRIDING SYSTEM VALUE"}},
		{"delete", asIs, batch.Write{Kind: change.Delete, Old: row}, 1,
			[]string{"DELETE FROM ONLY person t USING", `WHERE t."id"::int = u.c1::int`}},
		{"a keyless delete looks for equal rows once", keyless, batch.Write{Kind: change.Delete, Old: twins}, 4,
			[]string{"row_number()", "LIMIT 1)", `ROW(o."id", o."Name")::text = ROW(u.c1, u.c2)::text`, "o.copy = u.c4::bigint"}},
		{"keyless updates share one pass", keyless, batch.Write{Kind: change.Update, Old: twins, New: twins, ChangesIdentity: true}, 6,
			[]string{"UPDATE ONLY person", "row_number()", "t.ctid = o.place", "!LATERAL"}},
		{"a keyless update changes one copy", keyless, batch.Write{Kind: change.Update, Old: row, New: row, ChangesIdentity: true}, 4,
			[]string{"UPDATE ONLY person", "LIMIT 1", "t.ctid = o.place"}},
		{"truncate", asIs, batch.Write{Kind: change.Truncate}, 0, []string{"DELETE FROM ONLY person t", "!TRUNCATE", "!WHERE"}},
		{"a checked update returns old and new keys", func(t *table.Target) { t.Returning = []string{"Name"} }, batch.Write{Kind: change.Update, Old: row, New: row}, 2,
			[]string{`o."Name"`, "RETURNING pg_catalog.array_cat(o.returned", `t."Name"`}},
		{"the owner gets one array", func(t *table.Target) { t.Runner = "run_as_app" }, batch.Write{Kind: change.Insert, New: row}, 2,
			[]string{"$1[1:1]", "$1[2:2]", "RETURNING", "!$2"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.write.Table = person()
			test.edit(test.write.Table)
			q := Write(test.write)
			requireParts(t, q.SQL, append(test.parts, "!DROP TABLE"))
			if len(q.Params) != test.params {
				t.Errorf("it has %d parameters, want %d", len(q.Params), test.params)
			}
		})
	}
}

func TestAction(t *testing.T) {
	columns := []constraint.Column{{Name: "site", Type: "int"}, {Name: "id", Type: "int"}}
	for _, test := range []struct {
		kind  change.Kind
		key   constraint.ForeignKey
		parts []string
	}{
		{change.Delete, constraint.ForeignKey{OnDelete: constraint.Cascade}, []string{"DELETE FROM ONLY loan t"}},
		{change.Delete, constraint.ForeignKey{OnDelete: constraint.SetNull}, []string{`SET "site" = NULL, "id" = NULL FROM`}},
		{change.Delete, constraint.ForeignKey{OnDelete: constraint.SetDefault, DeleteSets: []string{"id"}}, []string{`SET "id" = DEFAULT FROM`}},
		{change.Update, constraint.ForeignKey{OnUpdate: constraint.SetNull, DeleteSets: []string{"id"}}, []string{`SET "site" = NULL, "id" = NULL FROM`}},
		{change.Update, constraint.ForeignKey{OnUpdate: constraint.Cascade}, []string{`SET "site" = u.c3::int, "id" = u.c4::int FROM`}},
	} {
		test.key.Parent = &constraint.Table{Columns: columns}
		test.key.Child = &constraint.Table{SQL: "loan", Columns: columns, Replicas: []uint32{9}}
		test.key.Pairs = make([]constraint.ColumnPair, len(columns))
		q := Action(&test.key, "run_as_app", test.kind, []change.Row{records.Row("1", "2", "3", "4")})
		requireParts(t, q.SQL, append(test.parts, "t.tableoid <> 9::oid"))
	}
}

func TestArrayComesBack(t *testing.T) {
	want := records.Row("a", records.Null, `{"quoted", \}`, "ação")
	var rows []change.Row
	for _, v := range want {
		rows = append(rows, change.Row{{}, v})
	}
	if got := DecodeArray(Param{rows: rows, place: 1}.Array(), nil); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCopyText(t *testing.T) {
	rows := []change.Row{records.Row("1", "tab\there\nand \\N\r"), records.Row("2", records.Null)}
	const want = "1\ttab\\there\\nand \\\\N\\r\n2\t\\N\n"
	var got strings.Builder
	_, err := (&TextRows{Columns: person().Columns, Rows: rows}).WriteTo(&got)
	if err != nil || got.String() != want {
		t.Errorf("got %q, %v, want %q", got.String(), err, want)
	}
	text := rows[0][1].Text
	if back := ParseCopyText(AppendCopyText(nil, text)); string(back) != string(text) || ParseCopyText([]byte(CopyNull)) != nil {
		t.Errorf("%q came back as %q", text, back)
	}
}
