package plan

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/unicode/norm"
)

var campus = []Application{{"Payroll", "hr"}, {"Matrícula", "academic"}, {"Loans", "library"}}

func fixture(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestMatrix(t *testing.T) {
	expect(t, roles(Elect(read(t, fixture(t, "matrix.csv"), campus...))), `course: academic=P library=R
department: academic=R hr=P library=R
old_import:
payslip: hr=U
país: academic=P hr=R
person: academic=R hr=P library=R
reading_list: academic=P library=R`)
}

func TestFilesAsSpreadsheetsSaveThem(t *testing.T) {
	separate := func(separator string) func(string) string {
		return strings.NewReplacer(`"r,w"`, "r,w", ",", separator).Replace
	}
	onHeader := func(change func(string) string) func(string) string {
		return func(s string) string {
			first, rest, _ := strings.Cut(s, "\n")
			return change(first) + "\n" + rest
		}
	}
	for name, vary := range map[string]func(string) string{
		"semicolons":       separate(";"),
		"tabs":             separate("\t"),
		"bom":              func(s string) string { return "\ufeff" + s },
		"crlf":             strings.NewReplacer("\n", "\r\n").Replace,
		"cr":               strings.NewReplacer("\n", "\r").Replace,
		"title":            func(s string) string { return "Payroll, 19\" table; \"draft\nDatabase,hr\n,,\n\n" + s },
		"sep line":         func(s string) string { return "sep=;\n" + separate(";")(s) },
		"empty rows":       strings.NewReplacer("\n", "\n,,,\n  \n\n").Replace,
		"header case":      onHeader(strings.ToUpper),
		"header words":     onHeader(strings.NewReplacer("max_latency", "Max Latency", "table", "Table name").Replace),
		"mark case":        strings.NewReplacer(`"r,w"`, `"W, R"`, ",r,", ",R,", ",-,", ",–,", "5s", "5 S").Replace,
		"spaces":           strings.NewReplacer(`"r,w"`, `"r,w"`, ",", ", ", "\n", "\u00a0\n").Replace,
		"padding":          strings.NewReplacer("\n", ",,\n").Replace,
		"row numbers":      func(s string) string { return "#," + strings.ReplaceAll(strings.TrimSpace(s), "\n", "\n7,") },
		"decomposed":       norm.NFD.String,
		"n/a":              strings.NewReplacer(",,\n", ",None,n/a\n").Replace,
		"repeated":         func(s string) string { return s + s },
		"schema sometimes": strings.NewReplacer("\nperson", "\npublic.person").Replace,
		"utf-16": func(s string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(separate("\t")(s))
			return encoded
		},
	} {
		for file, applications := range map[string][]Application{"usage.csv": nil, "matrix.csv": campus} {
			t.Run(name+"/"+file, func(t *testing.T) {
				clean := fixture(t, file)
				expect(t, Elect(read(t, vary(clean), applications...)).Report(), Elect(read(t, clean, applications...)).Report())
			})
		}
	}
}

func TestAnotherEncodingMustBeNamed(t *testing.T) {
	clean := fixture(t, "matrix.csv")
	encoded, _ := charmap.Windows1252.NewEncoder().String(clean)
	refused(t, encoded, campus, 1, "--encoding windows-1252")
	usage, err := Read(strings.NewReader(encoded), charmap.Windows1252, campus)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, Elect(usage).Report(), Elect(read(t, clean, campus...)).Report())
}

func TestCounts(t *testing.T) {
	for _, c := range []struct {
		separator, cell, other string
		want                   int64
	}{
		{",", `"1,234"`, "", 1234}, {";", "1.234", "", 1234}, {"\t", "1 234", "", 1234}, {"\t", "1\u202f234\u00a0567", "", 1234567},
		{"\t", "1'234", "", 1234}, {",", "1.234.567", "", 1234567}, {";", "1,234.00", "", 1234}, {"\t", "1.234,00", "", 1234},
		{"\t", "1.234", "9.000.000", 1234}, {";", "1,234", "9,000,000", 1234},
		{",", "12.0", "", 12}, {";", "12,00", "", 12}, {",", "1.2E+04", "", 12000}, {";", "1,2E+04", "", 12000}, {",", "１２", "", 12},
		{",", "X", "", 1}, {",", "Yes", "", 1}, {",", "W", "", 1}, {",", "TRUE", "", 1}, {",", "no", "", 0}, {",", "-", "", 0}, {",", "", "", 0},
	} {
		text := strings.ReplaceAll("table|application|database|reads|writes\nt|A|a|1|"+c.cell+"\nu|A|a|"+c.other+"|\n", "|", c.separator)
		if got := read(t, text).Tables["public.t"].Uses[0].Writes.N; got != c.want {
			t.Errorf("%q between %q is %d, want %d", c.cell, c.separator, got, c.want)
		}
	}
}

func TestLatencies(t *testing.T) {
	for cell, want := range map[string]float64{
		"500ms": 0.5, "30 S": 30, "5 min": 300, "5m": 300, "1.5h": 5400, `"1,5 hours"`: 5400, "1h 30min": 5400,
		"1 day": 86400, "00:05:00": 300, `"1,500 ms"`: 1.5, "0": 0,
	} {
		if got := read(t, header+"t,A,a,1,1,,"+cell).Tables["public.t"].Uses[0].MaxLatency; got != (Latency{Stated: true, Amount: want}) {
			t.Errorf("%s is %+v, want %v seconds", cell, got, want)
		}
	}
	expect(t, roles(Elect(read(t, header+"t,A,a,1,1,,60\nt,B,b,1,1,,9"))), "t: a=R b=P")
	inMinutes := strings.Replace(header, "max_latency", "Max latency (min)", 1)
	expect(t, roles(Elect(read(t, inMinutes+"t,A,a,1,1,,2\nt,B,b,1,1,,90s"))), "t: a=R b=P")
}

func TestNames(t *testing.T) {
	usage := read(t, `schema;table;application;database;reads;writes;references
;order items;A;a;1;1
;child;A;a;1;1;order items, x.one x.two|public."Person"
;public."Person";A;a;1;1
;person;A;a;1;1
sales;we"ird;A;a;1;1
sales;sales.deal;A;a;1;1
;s."a.b""c";A;a;1;1
`)
	expect(t, strings.ReplaceAll(roles(Elect(usage)), ": a=U", ""), "Person\nchild\norder items\nperson\ns.a.b\"c\nsales.deal\nsales.we\"ird\nx.one\nx.two")
}

func TestRepeatedRowsCompleteEachOther(t *testing.T) {
	usage := read(t, header+"t,A,a,7,0,p,1h\nt,A,a,0,5,q,1s\nt,A,a,7,5\np,,,,,q\nTotal,,,14,10\n")
	want := []Use{{"A", "a", Count{N: 5}, Latency{Stated: true, Amount: 1}}}
	if table := usage.Tables["public.t"]; !slices.Equal(table.Uses, want) || len(table.References) != 2 {
		t.Errorf("got %+v", table)
	}
	expect(t, roles(Elect(usage)), "p: a=U\nq: a=U\nt: a=U")
}

func TestNotesSayWhatWasAssumed(t *testing.T) {
	usage := read(t, `table,application,database,reads,writes,references,max_latnecy
Person,A,a,1,2,city;satchel.peer,1s
Person,A,a,1,2
flyway_schema_history,A,a,1,1
flyway_schema_history,B,b,1,1
`)
	expect(t, roles(Elect(usage)), "Person: a=U\ncity: a=U")
	expect(t, strings.Join(usage.Notes, "\n"), `ignored columns: "max_latnecy"
repeated rows were counted once: public.Person by A
referenced, but without a row of their own, so nobody is known to write them: public.city, satchel.peer
capitals are kept, so check that the catalog has them too: public.Person
left out, because each database keeps its own: public.flyway_schema_history, satchel.peer`)
}

// refused requires an error with the cause, at the line unless that is 0.
func refused(t *testing.T, text string, applications []Application, line int, cause string) {
	t.Helper()
	_, err := Read(strings.NewReader(text), unicode.UTF8, applications)
	got := 0
	if at, ok := errors.AsType[*LineError](err); ok {
		got = at.Line
	}
	if err == nil || got != line || !strings.Contains(err.Error(), cause) {
		t.Errorf("%.200q\ngot %v\nwant line %d: %s", text, err, line, cause)
	}
}

func TestAmbiguousListsAreRefused(t *testing.T) {
	// Each case follows a title, the header and the row t,A,a,1,5,,1s, so it is line 4.
	for rows, cause := range map[string]string{
		"u,A,a,1,1.234":                  `writes: "1.234" could be 1234 or a fraction`,
		"u,A,a,1,2.5":                    "is a fraction",
		`u,A,a,1,"1,234,56"`:             "neither a count nor a mark",
		"u,A,a,-3,1":                     `reads: "-3" is neither a count nor a mark`,
		"u,A,a,NaN,1":                    "neither a count nor a mark",
		"u,A,a,1,#N/A":                   "neither a count nor a mark",
		"u,A,a,1,r":                      "neither a count nor a mark",
		"u,A,a,1,1e30":                   "above the limit",
		"u,A,a,1,200,0,,":                "8 cells where the header has 7",
		"u,A,a,1,200,0":                  `"0" is a number, not a table`,
		"u,A,a,1":                        `ends before column "writes"`,
		"u,A,a,1,1,,5":                   "cannot be compared with line 3",
		"u,A,a,1,1,,5:00":                "is not a time",
		"u,A,a,1,1,,2 months":            "is not a time",
		"u,A,b,1,1":                      "has the database b here but a on line 3",
		"t,A,a,1,6":                      "line 3 gives other writes",
		"t,B,b,1,x":                      "a mark here but a count on line 3",
		"T,B,b,1,1":                      `is spelled "public.t" on line 3`,
		"u,a,a,1,1":                      `is spelled "A" on line 3`,
		"u,B,a.,1,1":                     `is spelled "a" on line 3`,
		"u,A,a,1,1,t(id)":                "matches no table's row",
		"u,A,a,1,1,order items":          "matches no table's row",
		"u,B,A,1,1":                      `is spelled "a" on line 3`,
		"u,A,a,1,1,T":                    `references: "public.T" is spelled`,
		"s.u,A,a,1,1,t\ns.t,A,a,1,1":     "could be public.t or s.t",
		"u,A,a,1,1,p\ns.p,A,a,1,1":       "could be public.p or s.p",
		",A,a,1,1":                       "the table's name is missing",
		"u,,a,1,1":                       "the application is missing",
		"u,A,,1,1":                       "the database is missing",
		"u,B,my db,1,1":                  "cannot be a database's name",
		"db.s.u,A,a,1,1":                 "not a table's name",
		"#REF!,A,a,1,1":                  "not a table's name",
		"\"u\nv\",A,a,1,1":               "line break",
		"u,A,a,1,1,\"p\nv,A,a,1,1":       "close its quote",
		"s\xe3o,A,a,1,1":                 "not UTF-8",
		"u\x00,A,a,1,1":                  "not a text file",
		strings.Repeat("u", 64) + ",,,,": "63 bytes",
	} {
		refused(t, "Usage\n"+header+"t,A,a,1,5,,1s\n"+rows, nil, 4, cause)
	}
	refused(t, "table;application;database;reads;writes\nt;A;a;1;1,234", nil, 2, "could be 1234 or a fraction")
	refused(t, "table\tapplication\tdatabase\treads\twrites\nt\tA\ta\t1\t1,234", nil, 2, "could be 1234 or a fraction")
	refused(t, "table,application,database,reads\nt,A,a,1", nil, 1, "lacks writes")
	refused(t, "table,application,database,reads,writes,Writes\nt,A,a,1,1,1", nil, 1, "two columns are headed writes")
	refused(t, header, nil, 1, "no rows")
	refused(t, " \n", nil, 0, "empty")
	refused(t, "a,b\n1,2\n", nil, 0, "no header")
}

func TestAmbiguousMatricesAreRefused(t *testing.T) {
	both := []Application{{"A", "a"}, {"B", "b"}}
	refused(t, "table,A,B\nt,r,w", nil, 1, "needs --app")
	refused(t, "table,A,B\nt,r,w", both[:1], 2, `column "B" has marks but no database`)
	refused(t, "table,A\nt,r", both, 1, `no column is headed "B"`)
	refused(t, "table,A,B,b\nt,r,w,w", both, 1, `two columns are headed "B"`)
	refused(t, "table,A,B\nt,r,w", append(both, Application{"a", "c"}), 0, "two databases")
	refused(t, "table,A,B\nt,r,x", both, 2, `"x" under B is not a mark`)
	refused(t, "table,A,B\nt,r,-\nu,r,w,", both, 3, "put quotes around")
	refused(t, "table,A,B\nt,r,w,", both, 2, "put quotes around")
	refused(t, "table,A,B\nt,r", both, 2, `ends before column "B"`)
}

func TestMatrixCornerMayBeAnything(t *testing.T) {
	for _, corner := range []string{"", "Tabela"} {
		expect(t, roles(Elect(read(t, ";"+corner+";A;B\n;t;r;rw", Application{"a", "a"}, Application{"b", "b"}))), "t: a=R b=P")
	}
}

func TestLimits(t *testing.T) {
	rows := func(n int, format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i)
		}
		return header + text.String()
	}
	refused(t, strings.Repeat("\n", MaxFileBytes+1), nil, 0, "limit of 32 MiB")
	refused(t, header+strings.Repeat(",", maxLineBytes+1), nil, 2, "limit of 64 KiB")
	refused(t, "table"+strings.Repeat(",", maxColumns), nil, 1, "limit of 2000 columns")
	refused(t, header+strings.Repeat("t\n", maxRows+1), nil, maxRows+2, "limit of 1000000 rows")
	refused(t, rows(MaxTables+1, "t%d,,,,\n"), nil, MaxTables+2, "limit of 100000 tables")
	refused(t, rows(MaxDatabases+1, "t,A%[1]d,d%[1]d,1,0\n"), nil, MaxDatabases+2, "limit of 200 databases")
}

func FuzzRead(f *testing.F) {
	f.Add(header + "t,A,a,1,1,p;q,5s\nt,B,b,1,1\n")
	f.Add("table;A;B\ns.\"t\";r,w;r\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, applications := range [][]Application{nil, {{"A", "a"}, {"B", "b"}}} {
			if usage, err := Read(strings.NewReader(text), unicode.UTF8, applications); err == nil {
				p := Elect(usage)
				if lines := strings.Count(p.Report(), "\n"); lines < len(p.Places) {
					t.Errorf("%d lines for %d tables", lines, len(p.Places))
				}
				loadRules(t, p)
			}
		}
	})
}
