package saved

import (
	"os"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStatements(t *testing.T) {
	f, err := Create(t.TempDir(), "hr")
	must(t, err)
	defer f.Close()
	a := Table{"a", []string{"id", "x"}}
	b := Table{"b", []string{"id"}}
	must(t, f.Insert(a, Row{new("it's"), nil}))
	must(t, f.InsertJointly(b, Row{new("1")}))
	must(t, f.InsertJointly(b, Row{new("2")}))
	must(t, f.InsertJointly(a, Row{new("3"), new("")}))
	must(t, f.Update(a, Change{Columns: []string{"x"}, Key: []string{"id"}}, Row{new("4"), new("old")}))
	must(t, f.Update(a, Change{Columns: []string{"x"}, Key: []string{"x"}, Defaults: map[string]string{"x": "7"}}, Row{nil, new("5")}))
	must(t, f.InsertJointly(b, Row{new("6")}))
	must(t, f.Sync())
	const want = `INSERT INTO a ("id", "x") OVERRIDING SYSTEM VALUE VALUES ('it''s', NULL);
WITH part1 AS (INSERT INTO b ("id") OVERRIDING SYSTEM VALUE VALUES
  ('1'),
  ('2')),
part2 AS (INSERT INTO a ("id", "x") OVERRIDING SYSTEM VALUE VALUES
  ('3', ''))
SELECT;
UPDATE ONLY a SET "x" = 'old' WHERE "id" = '4';
UPDATE ONLY a SET "x" = '5' WHERE ctid = (SELECT ctid FROM ONLY a WHERE num_nulls("id") = 1 AND "x" IS NOT DISTINCT FROM (7) LIMIT 1);
WITH part1 AS (INSERT INTO b ("id") OVERRIDING SYSTEM VALUE VALUES
  ('6'))
SELECT;
`
	text, err := os.ReadFile(f.Path())
	must(t, err)
	if got := strings.TrimPrefix(string(text), header); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// Files that are made within one millisecond must not overwrite each other.
func TestOnlyKeptFilesStay(t *testing.T) {
	folder := t.TempDir()
	for i := range 20 {
		f, err := Create(folder, "hr")
		must(t, err)
		if i%2 == 0 {
			f.Keep()
		}
		f.Close()
	}
	files, err := os.ReadDir(folder)
	must(t, err)
	if len(files) != 10 {
		t.Errorf("%d files are left, want 10", len(files))
	}
}
