package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
)

const examplePath = "../../../config.example.toml"

const sample = `name = "north"
data_dir = "data"
voters = ["north", "south"]

[databases]
finance = "postgres://u:hunter2@/finance"

[[tables]]
match = ["public.*"]
primary = "finance"
replicas = [
  "library",
]
`

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "satchel.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, path string) *Config {
	t.Helper()
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func requireError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got %v, want an error with %q", err, word)
		}
	}
	if strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("the password shows in: %v", err)
	}
}

func TestExample(t *testing.T) {
	c := load(t, examplePath)
	c.lines = nil
	c.entries = nil
	c.Tables[2].Projection.Lines = placement.Lines{}
	want := &Config{
		Path: c.Path, Name: "sao-paulo", DataDir: "/var/lib/satchel", Listen: "0.0.0.0:7400", Advertise: "sp.example.edu:7400",
		Join:       []string{"ribeirao.example.edu:7400", "sao-carlos.example.edu:7400"},
		Voters:     []string{"sao-paulo", "ribeirao", "sao-carlos"},
		SecretFile: filepath.Join(filepath.Dir(c.Path), "cluster.secret"), Dashboard: "127.0.0.1:7401", QueueLimit: 20e9,
		VerifyEvery: DefaultVerifyEvery,
		Locks:       []homes.Rule{{Match: []homes.Pattern{"course:sp:*"}, Home: "hr"}},
		Databases:   map[string]string{"hr": "postgres:///hr", "finance": "postgres:///finance"},
		Tables: placement.Map{
			{Match: []string{"public.person", "structure.*"}, Exclude: []string{"structure.scratch_*"}, Primary: "hr", Replicas: []string{"finance", "library"}},
			{Match: []string{"public.cost_center"}, Primary: "finance", Replicas: []string{"hr"}},
			{Match: []string{"directory.staff"}, Primary: "hr", Replicas: []string{"web"}, Projection: &placement.Projection{
				From: "public.person", Columns: []string{"id", "name AS full_name", "left(phone, 2) AS area"},
				Where: "is_public AND NOT minor", LocalColumns: []string{"visits"},
			}},
		},
	}
	if !filepath.IsAbs(c.Path) || !reflect.DeepEqual(c, want) {
		t.Fatalf("got  %+v\nwant %+v", c, want)
	}
}

func TestDefaults(t *testing.T) {
	c := load(t, write(t, `name = "são_paulo.1"`))
	if c.DataDir != DefaultDataDir || c.Listen != DefaultListen || c.Dashboard != DefaultDashboard || c.QueueLimit != 0 {
		t.Errorf("got %+v", c)
	}
	for _, off := range []string{"", "off", "OFF"} {
		if c := load(t, write(t, fmt.Sprintf("name = 'a'\ndashboard = %q", off))); c.Dashboard != "" {
			t.Errorf("dashboard = %q gives %q", off, c.Dashboard)
		}
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{`"20GB"`: 20e9, `"1.5 gb"`: 1.5e9, `"2GiB"`: 2 << 30, `"512k"`: 512e3, `1_000_000`: 1e6} {
		if got := load(t, write(t, "name = 'a'\nqueue_limit = "+text)).QueueLimit; got != want {
			t.Errorf("%s is %d, want %d", text, got, want)
		}
	}
}

func encodings(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(crlf)
	return map[string]string{"CRLF": crlf, "BOM": "\ufeff" + crlf, "UTF-16LE": little, "UTF-16BE": big, "no last newline": strings.TrimSpace(text)}
}

func TestWindowsFiles(t *testing.T) {
	text := strings.ReplaceAll(sample, "south", "são-paulo")
	path := write(t, text)
	want := load(t, path)
	for name, variant := range encodings(text) {
		if err := os.WriteFile(path, []byte(variant), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := load(t, path); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestMistakes(t *testing.T) {
	const top = `data_dir = "data"`
	for _, c := range []struct {
		old, new string
		line     int
		words    string
	}{
		{"data_dir", "datadir", 2, `unknown key "datadir"; did you mean "data_dir"?`},
		{"data_dir", "colour", 2, "use one of name, data_dir"},
		{"name =", "Name =", 1, `did you mean "name"?`},
		{"replicas", "replica", 11, `did you mean "replicas"?`},
		{"[databases]", "[database]", 5, `did you mean "databases"?`},
		{"[[tables]]", "[[table]]", 8, `did you mean "tables"?`},
		{"[[tables]]", "[tables]", 8, "double brackets"},
		{"[[tables]]", "", 9, "put a [[tables]] line above it"},
		{"\n]\n", "\n]\nqueue_limit = '1GB'", 14, "move it above the first [section]"},
		{"[databases]", "[databases]\ndashboard = 'off'", 6, "move it above the first [section]"},
		{`@/finance"`, `@/finance`, 6, "not valid TOML"},
		{`"north"`, "“north”", 1, "straight quotes"},
		{`"data"`, "\"dados-s\xe3o\"", 2, "save the file as UTF-8"},
		{top, top + "\n" + top, 3, "each key once"},
		{`name = "north"`, "", 0, "name is missing"},
		{`"north"`, "7", 1, "one text in quotes"},
		{`"north"`, `"../north"`, 1, "cannot be used as name"},
		{`"north"`, `"` + strings.Repeat("n", 64) + `"`, 1, "up to 63"},
		{`"data"`, `"~/data"`, 2, "write the path in full"},
		{`"data"`, `""`, 2, "data_dir is empty"},
		{`["north", "south"]`, `"north"`, 3, "must be a list"},
		{`["north", "south"]`, `["north, south"]`, 3, "its own quotes"},
		{`"south"`, `"north"`, 3, "twice"},
		{`["north",`, `["nroth",`, 3, `did you mean this node, "north"?`},
		{top, `listen = "7400"`, 2, "write host:port"},
		{top, `listen = "0.0.0.0:74000"`, 2, "1 to 65535"},
		{top, `listen = "127.0.0.1:7401"`, 0, "give dashboard another port"},
		{top, `advertise = "0.0.0.0:7400"`, 2, "names no one machine"},
		{top, `join = ["http://south:7400"]`, 2, "write host:port"},
		{top, `join = ["10.0.0.256:7400"]`, 2, "write host:port"},
		{top, `queue_limit = "lots"`, 2, `such as "20GB"`},
		{top, `queue_limit = "-1GB"`, 2, `such as "20GB"`},
		{top, `queue_limit = "1,5GB"`, 2, "has a comma"},
		{top, `queue_limit = 20`, 2, "give a unit"},
		{"finance =", `"a/b" =`, 6, "cannot be used as a database's name"},
		{"finance =", "Finance = 'dbname=x'\nfinance =", 7, "differ only in case"},
		{`"public.*"`, `"person"`, 9, `has no schema; write schema.table, as in "public.person"`},
		{`"public.*"`, `'public."Person"'`, 9, `as the catalog stores it: "public.Person"`},
		{`"public.*"`, `"public."`, 9, "not a table name"},
		{`"public.*"`, `"satchel.*"`, 9, "Satchel's own schema"},
		{`match = ["public.*"]`, "", 8, "matches nothing"},
		{`primary = "finance"`, "", 8, "primary is missing"},
		{`primary = "finance"`, `primary = "finanse"`, 10, `unknown database name "finanse"; did you mean "finance"`},
		{`"library"`, `"Finance"`, 12, `unknown database name "Finance"`},
		{`"library"`, `"ｆinance"`, 12, `did you mean "finance"`},
		{"\n", "\r", 1, "Windows line ends"},
		{"name = ", "name =\u00a0", 1, "no-break spaces"},
		{`"library"`, `"finance"`, 12, "take it out of replicas"},
		{"\n]\n", "\n]\n[[tables]]\nmatch = ['public.*']\nprimary = 'library'\nreplicas = ['finance']", 14, "two primaries, finance and library, which feed each other (the other rule is at line 8)"},
	} {
		t.Run(c.words, func(t *testing.T) {
			path := write(t, strings.Replace(sample, c.old, c.new, 1))
			_, err := Load(path)
			requireError(t, err, (&Config{Path: path}).at(place{line: c.line})+": ", c.words)
		})
	}
}

func TestInlineTablesHaveLines(t *testing.T) {
	_, err := Load(write(t, "name = 'a'\ntables = [\n{match = ['s.t'], primary = 'a'},\n{match = ['t'], primary = 'a'},\n]"))
	requireError(t, err, `:4: "t" has no schema`)
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(sample, `"library"`, `"finanse"`, 1):             `:12: unknown database name "finanse"`,
		strings.Replace(sample, `"public.*"`, `"public.a, public.b"`, 1): "its own quotes",
		strings.Replace(sample, `"public.*"`, `"public.a "`, 1):          "ends with a space",
		strings.Replace(sample, `"public.*"`, `"public.%"`, 1):           "the wildcard is *",
		strings.Replace(sample, "finance =", "hr = 'x=y'\nfinance =", 1): `:6: no rule names database "hr"`,
	} {
		if got := load(t, write(t, text)).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestVoterWithANameCloseToThisNodesIsOnlyQueried(t *testing.T) {
	got := load(t, write(t, "name = 'db-weu'\nvoters = ['db-neu']")).Warnings
	if !strings.Contains(strings.Join(got, "\n"), `did you mean this node, "db-weu"?`) {
		t.Errorf("the warnings are %q", got)
	}
}

func TestLikelyTypo(t *testing.T) {
	for want, pairs := range map[bool]string{
		true: "finance/finanse finance/finace finance/fiannce library/libraryy hr/HR sao-paulo/sao_paulo sao-paulo/saopaulo",
		false: "hr/hq a/b north/south east/west campus1/campus2 campus/campus2 site-a/site-b sitea/siteb anode/bnode " +
			"db_a_main/db_b_main db1_11/db11_1 node12/node21 sao-paulo/sao-carlos",
	} {
		for _, pair := range strings.Fields(pairs) {
			if a, b, _ := strings.Cut(pair, "/"); likelyTypo(a, b) != want || likelyTypo(b, a) != want {
				t.Errorf("%s: want %v", pair, want)
			}
		}
	}
}

func TestLimits(t *testing.T) {
	_, err := Load(write(t, strings.Repeat("# padding\n", maxFileBytes/9)))
	requireError(t, err, "larger than the limit")
	_, err = Load(write(t, "join = "+strings.Repeat("[", 1<<20)))
	requireError(t, err, ":1: not valid TOML")
	_, err = Load(write(t, "name = 'a'\njoin = ["+strings.Repeat("'x',", 100)+"]"))
	requireError(t, err, "and 80 more mistakes")
	_, err = Load(filepath.Join(t.TempDir(), "absent.toml"))
	requireError(t, err, "absent.toml", "satchel init")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("name='a'\ndatabases.b='c=d'\ntables=[{match=['s.t'],primary='b',replicas=['ccccc']}]\nqueue_limit='1GB'"))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := parse("/f.toml", text)
		if err != nil && !strings.HasPrefix(err.Error(), "/f.toml:") {
			t.Fatalf("the error names no place: %v", err)
		}
		if err == nil && (!ValidName(c.Name) || !filepath.IsAbs(c.DataDir) || len(c.Tables.Conflicts()) > 0) {
			t.Fatalf("accepted %+v", c)
		}
	})
}
